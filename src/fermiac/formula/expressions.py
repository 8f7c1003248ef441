"""The values of a formula's expressions on some rows. Only the functions listed here can be called."""

import ast
import functools
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.formula.frames import column_of
from fermiac.formula.parsing import Expression
from fermiac.formula.spelling import unknown
from fermiac.models.tracing.observations import place

#: Gives the value that a name had on the fitted data. The function works it out on those.
Remember = Callable[[str, Callable[[], Any]], Any]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_UFUNCS = [name for name, f in vars(np).items() if isinstance(f, np.ufunc) and not f.signature]
_ROW_BY_ROW = [*_UFUNCS, "where", "clip", "round", "isin", "digitize", "interp", "sinc"]
_STATISTICS = ["mean", "std", "var", "median", "min", "max", "sum", "ptp", "quantile", "percentile"]
#: Formulaic's transforms, each of which keeps what it learns from the fitted rows.
_TRANSFORMS = ["scale", "center", "poly", "bs", "cr", "cc"]
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf}
_NUMERIC = "boolean", "integer", "floating", "mixed-integer-float", "decimal"  # as pandas infers them


@np.errstate(all="ignore")
def evaluate(expression: Expression, frame: Any, remember: Remember) -> Any:
    """An array with an entry for each row: floats, or else labels."""
    try:
        value = _Interpreter(frame, remember).value(expression.node)
    except ModelError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise ModelError(f"{expression.label} cannot be worked out: {error}") from None
    if isinstance(value, dict):  # the columns of a basis
        return value
    if not np.ndim(value):
        return np.full(len(frame), value)
    if len(value) != len(frame):
        raise ModelError(f"{expression.label} must have one value for each row")
    return value


def is_numeric(values: Any) -> bool:
    return np.asarray(values).dtype.kind in "biuf"


class _Interpreter:
    def __init__(self, frame: Any, remember: Remember) -> None:
        self._frame, self._remember = frame, remember

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return _CONSTANTS[node.id] if node.id in _CONSTANTS else self._column(node.id)
            case ast.List() | ast.Tuple():
                return [self.value(item) for item in node.elts]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._operate(op, operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._operate(op, left, right)
            case ast.BinOp(op=ast.BitXor()):
                raise ModelError(f"a formula cannot hold {ast.unparse(node)}: write a power with **")
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
                return self._operate(comparison, left, right)
            case ast.Call(ast.Name(name)):
                return self._call(name.removeprefix("np."), node)
        raise ModelError(
            f"a formula cannot hold {ast.unparse(node)}: use columns, numbers, + - * / **, comparisons, "
            "& | ~ and NumPy's functions, or make a column of it first"
        )

    def _operate(self, op: ast.AST, *operands: ast.expr) -> Any:
        return _as_floats(_OPERATORS[type(op)](*map(self.value, operands)))

    def _column(self, name: str) -> Any:
        column = column_of(self._frame, name)
        if (gaps := column.isna().to_numpy()).any():
            raise ModelError(f"{name} is missing{place(gaps)}: fill it in, or drop those rows")
        if _holds_numbers(column):
            return column.to_numpy(float, copy=True)
        return column.to_numpy()

    def _call(self, name: str, node: ast.Call) -> Any:
        if name not in (known := ["I", *_TRANSFORMS, *_STATISTICS, *_ROW_BY_ROW]):
            if hasattr(np, name):
                raise ModelError(f"{ast.unparse(node)} does not work row by row: make a column of it first")
            raise unknown("a formula has no function", name, known)
        arguments = [self.value(x) for x in node.args]
        options = {str(word.arg): self.value(word.value) for word in node.keywords}
        if name in _TRANSFORMS:
            from formulaic.transforms import TRANSFORMS

            transform = functools.partial(TRANSFORMS[name], *arguments, **options)
            return transform(_state=self._remember(ast.unparse(node), lambda: _state_of(transform)))
        call = functools.partial(np.asarray if name == "I" else getattr(np, name), *arguments, **options)
        return self._remember(ast.unparse(node), call) if name in _STATISTICS else _as_floats(call())


def _holds_numbers(column: Any) -> bool:
    """Whether each cell is a number or a truth value, whatever the column's type."""
    from pandas.api.types import infer_dtype

    if column.dtype.kind in "biuf" or (kind := infer_dtype(column)) in _NUMERIC:
        return True
    return kind.startswith("mixed") and all(isinstance(x, Real | np.bool_) for x in column)


def _as_floats(value: Any) -> Any:
    """Truth values as 0 and 1, so that they add up."""
    return value.astype(float) if getattr(value, "dtype", None) == np.bool_ else value


def _state_of(transform: Callable[..., Any]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    transform(_state=state)
    return state
