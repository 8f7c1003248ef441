"""What the user asked of a regression, checked and parsed. It holds no data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fermiac.errors import ModelError
from fermiac.formula.families import FAMILIES, Glm, checked_link
from fermiac.formula.parsing import Expression, Parser, Term, Terms, columns_of, label_of
from fermiac.formula.predictors import name_of
from fermiac.formula.spelling import listed


@dataclass(frozen=True)
class Specification:
    """`terms` has the mean under None, and other parameters by name. `about` has `trials`, `se` and so on."""

    formulas: list[str]
    outcome: Expression
    family_name: str
    link: str
    terms: dict[str | None, Terms]
    about: dict[str, Expression]
    priors: dict[str, Any]

    @property
    def family(self) -> Glm:
        return FAMILIES[self.family_name]

    @property
    def _reserved(self) -> list[str]:
        return ["b", "cuts", "chain", "draw", *self.family.parameters]

    @property
    def name(self) -> str:
        """The observed variable's: that of the outcome's column, if a variable may be so called."""
        label = self.outcome.label
        return (
            label
            if self.outcome.columns == [label] and "/" not in label and label not in self._reserved
            else "y"
        )

    @property
    def dims(self) -> dict[Term, str]:
        """The dimension of each grouping."""
        names = {x: name_of(label_of(x)) for terms in self.terms.values() for x in terms.groupings}
        return {x: name + "_level" * (name in (*self._reserved, self.name)) for x, name in names.items()}

    @property
    def complete_columns(self) -> list[str]:
        """The columns in which a gap makes a row useless."""
        about = [x for role, x in self.about.items() if role != "upper"]
        return columns_of([*(x for terms in self.terms.values() for x in terms.expressions), *about])

    @property
    def columns(self) -> list[str]:
        """All that a fit reads."""
        return list(dict.fromkeys(columns_of([self.outcome, *self.about.values()]) + self.complete_columns))

    @property
    def label_columns(self) -> list[str]:
        """The columns that are read as labels, whatever they hold."""
        labels = (x.unmarked() for terms in self.terms.values() for x in terms.labels)
        return list(dict.fromkeys(x.label for x in labels if x.columns == [x.label]))


def specify(
    formula: str,
    columns: Sequence[str],
    family: str,
    link: str | None,
    priors: Mapping[str, Any] | None,
    about: Mapping[str, Any],
    others: Mapping[str, Any],
) -> Specification:
    """Check and parse the arguments of `fm.regression`, for data with these columns."""
    link, parser = checked_link(family, link), Parser(formula)
    if not parser.has_tilde or (outcome := parser.left()) is None:
        raise ModelError(f'the formula {formula!r} needs an outcome and a tilde, as in "y ~ x"')
    if not isinstance(priors, Mapping | None):
        raise ModelError(f'priors must be a dict, such as {{"b": fm.Normal(0, 1)}}, not {priors!r:.60}')
    expressions = {role: _expression(role, x, columns) for role, x in about.items() if x is not None}
    _check_roles(family, expressions)
    free = [name for name in columns if name not in columns_of([outcome, *expressions.values()])]
    terms: dict[str | None, Terms] = {None: parser.right(free)}
    formulas = [formula.strip()]
    for name, text in others.items():
        if name not in (parameters := FAMILIES[family].parameters):
            advice = f"its other parameters are {listed(parameters)}" if parameters else "it has only a mean"
            raise ModelError(
                f"{name}= is neither an option of fm.regression nor a parameter of {family}: {advice}"
            )
        parser = Parser(text)
        if not parser.has_tilde or getattr(parser.left(), "label", name) != name:
            raise ModelError(f'{name}= takes a formula without an outcome, as in "~ x", not {text!r}')
        terms[name] = parser.right(free)
        formulas.append(f"{name} ~ {text.partition('~')[2].strip()}")
    read = columns_of([x for part in terms.values() for x in part.expressions])
    if len(outcome.columns) == 1 and outcome.columns[0] in read:
        raise ModelError(f"{outcome.columns[0]} is the outcome, so it cannot also predict it: drop that term")
    return Specification(formulas, outcome, family, link, terms, expressions, dict(priors or {}))


def _expression(role: str, given: Any, columns: Sequence[str]) -> Expression:
    """A column by its name, a number, or an expression."""
    if given in columns:
        return Expression.column(given)
    parser = Parser(str(given))
    if parser.has_tilde or (expression := parser.left()) is None:
        raise ModelError(f"{role}= takes the name of a column, not {given!r}")
    return expression


def _check_roles(family: str, about: Mapping[str, Expression]) -> None:
    kind = FAMILIES[family].outcome
    if kind == "successes" and "trials" not in about:
        raise ModelError(
            f'the family {family} needs trials=, a column of totals: for 0 or 1, use "bernoulli"'
        )
    if kind != "successes" and "trials" in about:
        raise ModelError(f'trials= is for family="binomial", not for {family}')
    if kind != "real" and "se" in about:
        raise ModelError(f'se= is for the families "normal" and "student_t", not for {family}')
    if kind in ("binary", "categories", "ranks") and "upper" in about:
        raise ModelError(f"upper= censors a number, which the outcome of the family {family} is not")
