"""`fm.regression`, and the model function that it makes."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.diagnostics import printable
from fermiac.errors import ModelError, guided
from fermiac.formula.design import DataRows
from fermiac.formula.frames import as_frame, column_of, complete_rows
from fermiac.formula.parsing import columns_of
from fermiac.formula.specification import Specification, specify
from fermiac.formula.statements import Statements
from fermiac.models.definition import Model, ModelFunction
from fermiac.models.tracing.handlers import run_under
from fermiac.models.tracing.tracer import Tracer


@guided
def regression(
    formula: str,
    data: Any,
    family: str = "normal",
    priors: Mapping[str, Any] | None = None,
    *,
    link: str | None = None,
    trials: Any = None,
    weights: Any = None,
    se: Any = None,
    upper: Any = None,
    **parameters: str,
) -> Model:
    """The model of a formula such as `"y ~ x * f + s(t) + (1 + x | g)"`. Print it to see its priors.

    `data` is a pandas or Polars frame, or a dict of columns, and is the model's one argument. `priors` has
    distributions by variable or row, as in `{"b": fm.Normal(0, 1), "sd_g[x]": fm.Exponential(2)}`. `trials`,
    `weights`, a known error `se` and the `upper` end of a censored outcome each name a column. Any other
    parameter of the family takes a formula, as in `sigma="~ x"`. Rows with a missing predictor are left out,
    with a warning.
    """
    frame, about = as_frame(data), {"trials": trials, "weights": weights, "se": se, "upper": upper}
    for role, x in about.items():
        if np.ndim(x):
            frame, about[role] = _with_column(frame, role, x)
    specification = specify(formula, list(frame.columns), family, link, priors, about, parameters)
    for name in specification.columns:
        column_of(frame, name)
    kept, notes = complete_rows(frame, specification.complete_columns)
    frame = frame.iloc[kept].reset_index(drop=True)
    try:
        return FormulaModel(specification, list(frame.columns), notes).learnt_from(frame)(frame)
    except ModelError as error:  # the user counts the rows that were left out too
        error.args = (re.sub(r"(?<= at index )\d+", lambda row: _counted(row[0], kept), str(error)),)
        raise


def _counted(row: str, kept: Any) -> str:
    return str(kept[int(row)]) if int(row) < len(kept) else row


def _with_column(frame: Any, role: str, values: Any) -> tuple[Any, str]:
    """The frame with a column of these values, and its name. One that has them already serves."""
    if np.shape(values) != (len(frame),):
        raise ModelError(f"{role}= has shape {np.shape(values)}, but data has {len(frame):,} rows")
    column = as_frame({role: values})[role]
    for name in (getattr(values, "name", None), role):
        if name in frame.columns and frame[name].equals(column):
            return frame, str(name)
    if role in frame.columns:
        raise ModelError(f"{role}= differs from the column {role!r}: add it to data, and pass its name")
    return frame.assign(**{role: column}), role


class FormulaModel(ModelFunction):
    """The model function of a formula, with what it has learnt from the data that it was made for."""

    def __init__(self, specification: Specification, columns: list[str], notes: tuple[str, ...]) -> None:
        super().__init__(self.regression)
        self.specification, self.columns, self.notes = specification, columns, notes
        self.predictors = tuple(columns_of([x for t in specification.terms.values() for x in t.predictors]))
        self.labels = tuple(specification.label_columns)
        self.memory: dict[str, Any] = {}

    def regression(self, data: Any) -> None:
        """The function itself."""
        Statements(self.specification, DataRows(as_frame(data), dict(self.memory)))

    def _run(self, frame: Any, memory: dict[str, Any], tracer: Tracer) -> Statements:
        runs = []
        run_under(
            lambda: tracer, lambda _: runs.append(Statements(self.specification, DataRows(frame, memory)))
        )
        return runs[0]

    def learnt_from(self, frame: Any) -> "FormulaModel":
        """This function, once it has taken levels, knots and the scales of priors from the fitted rows."""
        latents = self._run(frame, self.memory, Tracer({}, {})).latents
        latents.check_all_used()
        self.event_dims = latents.event_dims
        return self

    def accept(self, arguments: Mapping[str, Any], to_fit: bool = False) -> Mapping[str, Any]:
        if "data" not in arguments:
            return arguments
        frame = as_frame(arguments["data"])
        if to_fit:
            for name in self.specification.columns:
                column_of(frame, name)
            kept, _ = complete_rows(frame, self.specification.complete_columns)
            frame = frame.iloc[kept].reset_index(drop=True).reindex(columns=self.columns)
        return {**arguments, "data": frame}

    def describe(self, model: Model) -> str:
        spec, frame, trace = self.specification, as_frame(model.arguments["data"]), model.trace
        run = self._run(frame, dict(self.memory), Tracer(trace.coords, trace.fixed))
        links = [f"{spec.link} link", *(f"{_link_of(spec, x)} link for {x}" for x in spec.terms if x)]
        about = [f"{role}={x.label}" for role, x in spec.about.items()]
        groups = [f"{len(trace.coords[dim]):,} groups of {dim}" for dim in spec.dims.values()]
        learnt = model.prior.shapes if model.prior else ()
        priors = [(name, d) for name, d in run.latents.listing if name.partition("[")[0] not in learnt]
        priors += [(name, "the posterior of an earlier fit") for name in learnt]
        width = max((len(name) for name, _ in priors), default=0)
        lines = [
            *spec.formulas,
            f"Family: {', '.join([spec.family_name, *links, *about])}",
            *_coding(spec, run.outcome.levels),
            f"Rows: {', '.join([f'{len(frame):,}', *groups])}",
            *self.notes,
            "Priors:",
            *(f"  {name:{width}} ~ {d}" for name, d in priors),
        ]
        return "\n".join(map(printable, lines))

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"memory": self.memory, "event_dims": self.event_dims}
        return FormulaModel, (self.specification, self.columns, self.notes), state


def _link_of(specification: Specification, name: str) -> str:
    return getattr(specification.family.parameters[name], "link", "log")


def _coding(specification: Specification, levels: list[Any] | None) -> list[str]:
    """A line on the outcome, if its numbers or its name are not the column's own."""
    name, label = specification.name, specification.outcome.label
    parts = [f"{name} is {label}"] * (name != label)
    if levels:
        parts.append(", ".join(f"{level!r} counts as {code}" for code, level in enumerate(levels)))
    return [f"Outcome: {'; '.join(parts)}"] * bool(parts)
