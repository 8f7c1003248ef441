"""Design matrices. Levels and transforms are those of the fitted rows, and contrasts are Formulaic's."""

import ast
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError
from fermiac.formula.expressions import evaluate, is_numeric
from fermiac.formula.frames import column_of
from fermiac.formula.parsing import AS_LABELS, INTERCEPT, Expression, Term
from fermiac.formula.spelling import listed, unknown
from fermiac.models import fixed
from fermiac.models.tracing.labels import encode
from fermiac.models.tracing.observations import place

_CONTRASTS = "Treatment", "Sum", "Helmert", "Diff", "Poly"
_MOST_CODES = 10  # distinct numbers in a column of text, beyond which they are more likely measurements


class Design(NamedTuple):
    """A design matrix, with a name for each column."""

    names: list[str]
    values: Any

    def columns(self, positions: Sequence[int]) -> "Design":
        return Design([self.names[i] for i in positions], self.values[:, list(positions)])


class DataRows:
    """The data of one run of a model function. `memory` holds, or gains, statistics of the fitted data."""

    def __init__(self, frame: Any, memory: dict[str, Any]) -> None:
        self.frame, self._memory, self._recalled = frame, memory, dict[str, Any]()

    def remember(self, name: str, compute: Callable[[], Any]) -> Any:
        """A statistic of the fitted data. That of an earlier fit wins, as in any use of `fm.fixed`."""
        if name not in self._recalled:
            if name not in self._memory:
                self._memory[name] = compute()
            self._recalled[name] = fixed(name, self._memory[name])
        return self._recalled[name]

    def subset(self, chosen: Any) -> "DataRows":
        """Some of the rows, with the same memory."""
        part = copy.copy(self)
        part.frame = self.frame if chosen.all() else self.frame[chosen]
        return part

    def values(self, x: Expression) -> Any:
        return evaluate(x, self.frame, self.remember)

    def numbers(self, x: Expression, finite: bool = True) -> Any:
        """The values, which must be numbers."""
        values = self.values(x)
        array = np.column_stack(list(values.values())) if isinstance(values, dict) else np.asarray(values)
        if array.size and not is_numeric(array):
            first = str(array.flat[0])[:40]
            raise ModelError(f"{x.label} must hold numbers, but it holds {first!r}: convert it")
        if finite and (wrong := ~np.isfinite(array)).any():
            raise ModelError(
                f"{x.label} is {array[wrong][0]:g}{place(wrong)}: drop those rows, or change the term"
            )
        return values

    def labels(self, x: Expression) -> Any:
        """The values as a pandas column of labels. Whole numbers lose their decimal point."""
        import pandas as pd

        x = x.unmarked()
        values = self.values(x)  # which refuses gaps
        labels = column_of(self.frame, x.label) if isinstance(x.node, ast.Name) else pd.Series(values)
        if isinstance(labels.dtype, pd.CategoricalDtype):
            return labels.cat.remove_unused_categories()
        return labels.astype(np.int64) if labels.dtype.kind == "f" and (labels % 1 == 0).all() else labels

    def levels(self, x: Expression) -> list[Any] | None:
        """The fitted levels, or None if the expression is a number."""
        levels: list[Any] | None = self.remember(f"levels of {x.label}", lambda: self._levels(x))
        return levels

    def _levels(self, x: Expression) -> list[Any] | None:
        if x.function not in AS_LABELS:
            values, plain = self.values(x), isinstance(x.node, ast.Name)
            if isinstance(values, dict):
                return None
            if is_numeric(values) and not (plain and self.frame[x.label].dtype == "category"):
                return None
            if values.dtype.kind in "Mm" or hasattr(values[0], "isoformat"):
                raise ModelError(
                    f"{x.label} holds dates or times: convert them to numbers, such as days from the start, "
                    f"or write C({x.label}) for labels"
                )
        levels = list(encode(x.label, self.labels(x), _option(x, "levels", 2), None)[1].tolist())
        if len(levels) < 2:
            raise ModelError(
                f"{x.label} is constant, as every row has {levels[0]!r}: drop it from the formula"
            )
        if x.function not in AS_LABELS and self.labels(x).dtype != "category":
            _refuse_measurements(x.label, levels)
        return levels

    def codes(self, x: Expression, levels: list[Any]) -> Any:
        """Each row's position among the fitted levels."""
        return codes_among(x.label, self.labels(x), levels)

    def matrix(self, terms: Sequence[Term]) -> Design:
        """The columns of these terms, without those that earlier terms span."""
        import pandas as pd
        from formulaic import SimpleFormula
        from formulaic.parser import types

        if all(not term for term in terms):
            return Design([INTERCEPT] * bool(terms), np.ones((len(self.frame), bool(terms) * 1)))
        factors = {x.label: self._factor(x) for term in terms for x in term}
        if INTERCEPT in factors:
            raise ModelError(
                f"a column may not be called {INTERCEPT}: rename it, or write 1 for the intercept"
            )
        one = [types.Factor("1", eval_method="literal")]
        formula = SimpleFormula(
            types.Term([types.Factor(x.label, eval_method="lookup") for x in term] or one) for term in terms
        )
        rows = pd.DataFrame(index=range(len(self.frame)))
        found = formula.get_model_matrix(rows, context=factors, output="numpy", na_action="ignore")
        return Design(list(found.model_spec.column_names), np.array(found, float))

    def _factor(self, x: Expression) -> Any:
        import pandas as pd
        from formulaic.transforms import C

        if (levels := self.levels(x)) is None:
            return self.numbers(x)
        labels = pd.Series(pd.Categorical.from_codes(self.codes(x, levels), levels))
        return C(labels, _contrasts(x, levels), levels=levels)


def _refuse_measurements(name: str, levels: list[Any]) -> None:
    """One stray cell makes a reader take a column of numbers for text."""
    import pandas as pd

    words = [x for x, gap in zip(levels, pd.isna(pd.to_numeric(levels, errors="coerce")), strict=True) if gap]
    if len(levels) - len(words) > max(len(words), _MOST_CODES):
        among = f", among them {listed(words)}" if words else ""
        raise ModelError(
            f"{name} holds numbers as text{among}: convert it with pd.to_numeric, or write C({name}) for "
            f"{len(levels):,} labels"
        )


def codes_among(name: str, labels: Any, levels: list[Any]) -> Any:
    """The position of each label among the levels, which must hold it."""
    codes, every = encode(name, labels, None, levels)
    if (unseen := codes >= len(levels)).any():
        raise ModelError(
            f"{name} has the level {str(every[codes[unseen][0]])!r}, which the fit has not seen: use one of "
            f"{listed(levels)}, or fit all rows anew. Only a grouping, as in (1 | g), can take new levels"
        )
    return codes


def _argument(x: Expression, name: str, position: int) -> ast.expr | None:
    """An argument of `C()`."""
    if not (isinstance(x.node, ast.Call) and x.function in AS_LABELS):
        return None
    named = [word.value for word in x.node.keywords if word.arg == name]
    return next(iter(x.node.args[position : position + 1] + named), None)


def _option(x: Expression, name: str, position: int) -> Any:
    node = _argument(x, name, position)
    return None if node is None else _literal(x, node)


def _literal(x: Expression, node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ModelError(
            f"in {x.label}, {ast.unparse(node)} must be written out, with labels in quotes"
        ) from None


def _contrasts(x: Expression, levels: list[Any]) -> Any:
    from formulaic.transforms import TRANSFORMS

    if (node := _argument(x, "contrasts", 1)) is None:
        return None
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    if (name := ast.unparse(call.func).removeprefix("contr.").capitalize()) not in _CONTRASTS:
        raise unknown("there are no contrasts", ast.unparse(call.func), _CONTRASTS)
    given = [_literal(x, item) for item in (*call.args, *(word.value for word in call.keywords))]
    if given and (name != "Treatment" or len(given) > 1 or given[0] not in levels):
        raise ModelError(
            f"in {x.label}, only Treatment takes an argument: a reference among {listed(levels)}"
        )
    return TRANSFORMS[name](*given)
