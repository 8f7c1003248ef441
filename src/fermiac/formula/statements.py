"""The body of a regression's model function."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.distributions import Distribution, HalfNormal, Normal, Ordered
from fermiac.errors import ModelError
from fermiac.formula.design import DataRows
from fermiac.formula.families import Parameter
from fermiac.formula.latents import REAL, WIDTH, Latents
from fermiac.formula.links import LINKS
from fermiac.formula.outcomes import Response, Scale, check_ends, outcome_scale, read_outcome
from fermiac.formula.predictors import Predictor
from fermiac.formula.specification import Specification
from fermiac.graph import Array, Operand
from fermiac.models import observe
from fermiac.models.tracing.observations import place


class Statements:
    """Making one declares the latents and observes the outcome, on these rows."""

    def __init__(self, specification: Specification, rows: DataRows) -> None:
        self._spec, self._rows = specification, rows
        self.latents = Latents(specification.priors, [specification.name, *specification.dims.values()])
        self.outcome: Response = read_outcome(rows, specification.outcome, specification.family.outcome)
        self._observe(self._distribution())

    def _predictor(self, parameter: str | None) -> Predictor:
        return Predictor(self._spec.terms[parameter], parameter, self._rows, self.latents, self._spec.dims)

    def _distribution(self) -> Distribution:
        spec, rows, (values, levels) = self._spec, self._rows, self.outcome
        kind, mean = spec.family.outcome, self._predictor(None)
        given = {"trials": rows.numbers(spec.about["trials"])} if "trials" in spec.about else {}
        location, spread, noise = rows.remember(
            f"scale of {spec.name}",
            lambda: outcome_scale(values, kind, spec.link, mean.offset, given.get("trials", 1)),
        )
        scale = Scale(location, spread)
        if levels and kind != "binary":
            self.latents.dimension("category", levels)
        if levels and kind == "ranks":
            eta, centre = mean.without_intercept(scale)
            given["cuts"] = self._cuts(len(levels) - 1, centre)
        else:
            eta = mean.for_each(levels[1:], scale) if levels and kind == "categories" else mean.declare(scale)
        for name, parameter in spec.family.parameters.items():
            given[name] = self._parameter(name, parameter) if parameter else self._sigma(noise)
        return spec.family.distribution(spec.link, eta, **given)

    def _parameter(self, name: str, parameter: Parameter) -> Array:
        if name not in self._spec.terms:
            return self.latents.scalar(name, parameter.prior, parameter.bounds)
        link, predictor = LINKS[parameter.link], self._predictor(name)
        location = self._rows.remember(
            f"location of {name}", lambda: float(link.forward(parameter.typical) - np.mean(predictor.offset))
        )
        return link.inverse(predictor.declare(Scale(location, 1.0)))

    def _sigma(self, noise: float) -> Array:
        """A known error stands for `sigma`, unless that is given a formula or a prior."""
        spec, parameter = self._spec, Parameter("log", noise, HalfNormal(WIDTH * noise))
        if "se" not in spec.about:
            return self._parameter("sigma", parameter)
        se: NDArray[Any] = self._rows.numbers(spec.about["se"])
        if (wrong := se <= 0).any():
            raise ModelError(
                f"se= must be positive, but {spec.about['se'].label} is {se[wrong][0]:g}{place(wrong)}"
            )
        if "sigma" not in spec.terms and "sigma" not in spec.priors:
            return se
        total: Array = np.sqrt(se**2 + self._parameter("sigma", parameter) ** 2)
        return total

    def _cuts(self, count: int, centre: Operand) -> Array:
        """By default they lie round the `centre` of the predictor, and so follow a shift of a column."""
        if (d := self.latents.prior("cuts", REAL, count)) is None:
            text = f"Ordered(Normal(the predictor at the mean row, {WIDTH}))"
            return self.latents.declare("cuts", Ordered(Normal(centre, WIDTH)), shape=count, text=text)
        d = d if isinstance(d, Ordered) else Ordered(d)
        return self.latents.declare("cuts", d, shape=count if -1 in d.shape else None)

    def _observe(self, d: Distribution) -> None:
        """Weights and upper ends bear only on outcomes that are known, so new rows need neither."""
        spec, values = self._spec, self.outcome.values
        known, options = ~np.isnan(values), dict[str, Any]()
        for role in ("upper", "weights"):
            if (x := spec.about.get(role)) and set(x.columns) <= set(self._rows.frame.columns):
                options[role] = np.ones(len(values))
                options[role][known] = self._rows.subset(known).numbers(x, finite=False)
        exact = np.where(options.get("upper", values) == values, values, np.nan)
        check_ends(
            spec.name, exact, spec.family_name, spec.family.outcome, "p_zero" in spec.family.parameters
        )
        observe(spec.name, d, values, **options)
