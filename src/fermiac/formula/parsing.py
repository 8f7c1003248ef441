"""From the text of a formula to its terms. Formulaic expands the operators, and nothing is evaluated."""

import ast
import keyword
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fermiac.errors import ModelError

INTERCEPT = "Intercept"
#: The functions that mark a column as labels. Their later arguments name contrasts, and not columns.
AS_LABELS = "C", "factor"
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")
_GROUP = "_group_{}_"


@dataclass(frozen=True)
class Expression:
    """A column, or arithmetic and calls on columns. In its `node`, any column or function is one `Name`."""

    label: str
    node: ast.expr = field(compare=False)

    @classmethod
    def of(cls, node: ast.expr) -> "Expression":
        return cls(ast.unparse(node), node)

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls(name, ast.Name(name))

    @property
    def function(self) -> str | None:
        """The name of the outermost call, if it is one."""
        return ast.unparse(self.node.func) if isinstance(self.node, ast.Call) else None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(_columns(self.node)))

    def unmarked(self) -> "Expression":
        """The expression without any `C()` round it."""
        if not (isinstance(self.node, ast.Call) and self.function in AS_LABELS):
            return self
        if not self.node.args or {word.arg for word in self.node.keywords} - {"contrasts", "levels"}:
            raise ModelError(f"{self.label} must be as in C(x), C(x, Sum) or C(x, levels=['low', 'high'])")
        return Expression.of(self.node.args[0])


def _columns(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and not node.id.startswith("np."):
        yield node.id
    children: list[Any] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        children = node.args[:1] if ast.unparse(node.func) in AS_LABELS else children[1:]
    for child in children:
        yield from _columns(child)


#: A product of expressions. The intercept is the empty one.
Term = tuple[Expression, ...]


class Varying(NamedTuple):
    """The left side of `(x | g)`."""

    terms: list[Term]
    correlated: bool


class Curve(NamedTuple):
    """A term `s(x, by=, period=, k=)`."""

    x: Expression
    by: Expression | None
    period: float | None
    k: int | None


class Process(NamedTuple):
    """A term `gp(x, z, nu=, iso=, method=)`."""

    columns: tuple[Expression, ...]
    nu: float = 2.5
    iso: bool = True
    method: str | None = None


@dataclass
class Terms:
    """The right side of a formula."""

    common: list[Term] = field(default_factory=list)
    groupings: dict[Term, list[Varying]] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    offsets: list[Expression] = field(default_factory=list)

    @property
    def predictors(self) -> list[Expression]:
        """The expressions that have an effect, unlike groupings and offsets."""
        varying = [term for parts in self.groupings.values() for part in parts for term in part.terms]
        terms = [*self.common, *varying, *(process.columns for process in self.processes)]
        return [*(x for term in terms for x in term), *(curve.x for curve in self.curves)]

    @property
    def labels(self) -> list[Expression]:
        """The expressions that are read as labels, whatever they hold."""
        marked = [x for x in self.predictors if x.function in AS_LABELS]
        return marked + [x for grouping in self.groupings for x in grouping]

    @property
    def expressions(self) -> list[Expression]:
        return self.predictors + self.labels + self.offsets


def columns_of(expressions: Sequence[Expression]) -> list[str]:
    """The columns that any of these read."""
    return list(dict.fromkeys(name for x in expressions for name in x.columns))


def label_of(term: Term) -> str:
    return ":".join(x.label for x in term)


class Parser:
    """Reads one formula. Names in backticks are set aside first, so that no parser sees their text."""

    def __init__(self, text: Any) -> None:
        if not isinstance(text, str):
            raise ModelError(f'a formula is text, such as "y ~ x", not {text!r:.60}')
        self.text, self._quoted = text, dict[str, str]()
        left, tilde, self._right = _QUOTED.sub(self._set_aside, " ".join(text.splitlines())).partition("~")
        self._left, self.has_tilde = left.strip(), bool(tilde)

    def _set_aside(self, match: re.Match[str]) -> str:
        return match[1] or f" {self._stand_in(match[2])} "

    def _stand_in(self, column: str) -> str:
        """A name for a column that any parser takes for a plain word."""
        if re.fullmatch(r"[A-Za-z]\w*", column, re.ASCII) and not keyword.iskeyword(column):
            return column
        self._quoted[name := f"_quoted_{column.encode().hex()}"] = column
        return name

    def _refusal(self, cause: str) -> ModelError:
        return ModelError(f"in the formula {self.text!r}, {cause}")

    def left(self) -> Expression | None:
        """What stands before any tilde."""
        if re.search(r"\bcbind\(|\|\s*\w+\(|^(p|prop|c|Surv|censored)\(", self._left):
            raise self._refusal(
                "the left side is the outcome alone: name other columns by trials=, weights=, se= or upper="
            )
        return self._expression(self._left) if self._left else None

    def right(self, columns: Sequence[str]) -> Terms:
        """What follows the tilde. A dot stands for each of these columns that has no other use."""
        if not self._right.strip() or "~" in self._right:
            raise self._refusal('one tilde must come before the terms, as in "y ~ x" or "y ~ 1"')
        rest, groups = self._split_groups(self._right)
        found, kept = Terms(), {x.label for term in self._terms(rest) for x in term}
        for left, bar, right in (group for name, group in groups.items() if name in kept):
            varying = Varying(self._plain_terms(left), bar == "|")
            for grouping in filter(None, self._plain_terms(right)):
                found.groupings.setdefault(grouping, []).append(varying)
            if not (varying.terms and any(self._plain_terms(right))):
                raise self._refusal("a group term needs terms and a grouping, as in (1 | g)")
        used = columns_of([*found.labels, *(x for term in self._terms(rest) for x in term if x.function)])
        for term in self._terms(rest, [name for name in columns if name not in used]):
            special = [x for x in term if x.label in groups or x.function in ("s", "gp", "offset")]
            if not special:
                found.common.append(term)
            elif len(term) > 1:
                raise self._refusal(
                    "a group term, a curve or an offset is in a product: add it on its own, with +. For a "
                    "curve that differs by f, write s(x, by=f)"
                )
            elif term[0].function:
                self._add_special(term[0], found)
        return found

    def _add_special(self, call: Expression, found: Terms) -> None:
        assert isinstance(call.node, ast.Call)
        options = {word.arg: word.value for word in call.node.keywords}
        if call.function == "gp":
            return self._add_process(call, options, found)
        allowed = {"by", "period", "k"} if call.function == "s" else set()
        if len(call.node.args) != 1 or not allowed.issuperset(options):
            usage = "s(x, by=f, period=12, k=20)" if allowed else "offset(np.log(x))"
            raise self._refusal(f"{call.label} must have one column and no other options than in {usage}")
        x = Expression.of(call.node.args[0])
        if call.function == "offset":
            return found.offsets.append(x)
        by = Expression.of(options.pop("by")) if "by" in options else None
        numbers: dict[Any, Any] = {name: _number(node) for name, node in options.items()}
        for name, number in numbers.items():
            if not isinstance(number, int if name == "k" else int | float) or number <= 2 * (name == "k"):
                needed = "a whole number from 3" if name == "k" else "a positive number"
                raise self._refusal(f"{name}= of {call.label} must be {needed}")
        found.curves.append(Curve(x, by, numbers.get("period"), numbers.get("k")))
        # A curve's height and straight part are not penalised, so they are ordinary terms.
        height = (by,) if by else ()
        found.common += filter(None, [height, () if "period" in numbers else (x, *height)])

    def _add_process(self, call: Expression, options: dict[Any, ast.expr], found: Terms) -> None:
        assert isinstance(call.node, ast.Call)
        values: dict[str, Any] = {name: getattr(node, "value", node) for name, node in options.items()}
        kinds: dict[str, Any] = {"nu": int | float, "iso": bool, "method": str}
        if not call.node.args or not all(isinstance(x, kinds.get(name, ())) for name, x in values.items()):
            usage = "gp(x, z, nu=1.5, iso=False, method='exact')"
            raise self._refusal(f"{call.label} must have columns, and no other options than in {usage}")
        found.processes.append(Process(tuple(map(Expression.of, call.node.args)), **values))

    def _split_groups(self, text: str) -> tuple[str, dict[str, tuple[str, str, str]]]:
        """The text with a name in place of each `(x | g)`, and the two sides and the bar of each."""
        from formulaic.parser.algos import tokenize

        groups: dict[str, tuple[str, str, str]] = {}
        opened, rest, done, previous = list[list[Any]](), "", 0, None
        for token in self._guarded(lambda: list(tokenize(text))):
            kind = token.kind.value
            if kind == "operator" and token.token in ("^", "**") and previous != "context":
                raise self._refusal("a power of a column must be written I(x**2), or poly(x, 2)")
            if kind == "context" and token.token == "(":
                opened.append([token])
            elif kind == "operator" and "|" in token.token:
                if not opened or len(opened[-1]) > 1 or token.source_start < done:
                    raise self._refusal("each group term needs its own brackets, as in (1 | g) + (1 | h)")
                opened[-1].append(token)
            elif kind == "context" and opened and len(inner := opened.pop()) > 1:
                start, bar = inner[0].source_start, inner[1]
                if start < done:
                    raise self._refusal("a group term is inside another: for nesting, write (1 | a/b)")
                sides = text[start + 1 : bar.source_start], text[bar.source_end + 1 : token.source_start]
                name = _GROUP.format("".join(text[start : token.source_start].split()).encode().hex())
                groups[name] = sides[0], bar.token, sides[1]
                rest, done = f"{rest}{text[done:start]} {name} ", token.source_start + 1
            previous = kind
        return rest + text[done:], groups

    def _plain_terms(self, text: str) -> list[Term]:
        terms = self._terms(text)
        if special := [x for term in terms for x in term if x.function in ("s", "gp", "offset")]:
            raise self._refusal(f"{special[0].label} is inside a group term: add it on its own, with +")
        return terms

    def _terms(self, text: str, dot: Sequence[str] = ()) -> list[Term]:
        from formulaic import Formula

        context = list(map(self._stand_in, dot))
        parsed = self._guarded(lambda: Formula(text, _context={"__formulaic_variables_available__": context}))
        return [
            tuple(self._factor(x) for x in term.factors if x.expr != "1" or x.eval_method.value != "literal")
            for term in parsed
        ]

    def _factor(self, factor: Any) -> Expression:
        if factor.eval_method.value == "lookup":
            return Expression.column(self._quoted.get(factor.expr, factor.expr))
        return self._expression(factor.expr)

    def _expression(self, text: str) -> Expression:
        if re.fullmatch(r"[^\W\d][\w.]*", text):  # it may be a word of Python's, such as yield
            return Expression.column(self._quoted.get(text, text))
        return Expression.of(
            _Names(self._quoted).visit(self._guarded(lambda: ast.parse(text, mode="eval"))).body
        )

    def _guarded(self, parse: Any) -> Any:
        from formulaic.errors import FormulaicError

        try:
            return parse()
        except (FormulaicError, SyntaxError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0].rstrip(".")
            raise self._refusal(
                f"something cannot be read ({cause}). A column with spaces or signs in its name goes in "
                "`backticks`"
            ) from None


def _number(node: ast.expr) -> Any:
    """The value of a number, or of products and ratios such as 2 * np.pi. Otherwise None."""
    match node:
        case ast.BinOp(left, ast.Mult() | ast.Div() as op, right):
            a, b = _number(left), _number(right)
            return a and b and (a * b if isinstance(op, ast.Mult) else a / b)
        case ast.Name("np.pi"):
            return math.pi
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int | float) else None


class _Names(ast.NodeTransformer):
    """Makes one `Name` of each quoted column, and of each dotted name such as Sepal.Length or np.log."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self._quoted = quoted

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self._quoted.get(node.id, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)
        if not isinstance(owner, ast.Name):
            return node
        return ast.Name(f"{'np' if owner.id == 'numpy' else owner.id}.{node.attr}")
