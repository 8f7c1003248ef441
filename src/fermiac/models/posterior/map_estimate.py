"""The maximum a posteriori (MAP) estimate of a model's latents."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fermiac.approx.laplace import conditional_scales, polished
from fermiac.approx.lbfgs import maximise
from fermiac.approx.objective import objective_of
from fermiac.distributions.numerics import generator_of
from fermiac.distributions.transforms import Interval
from fermiac.errors import ModelError, guided, warn
from fermiac.models.posterior.marginal_mode import marginal_mode
from fermiac.models.posterior.points import refuse_discrete
from fermiac.models.posterior.sources import posterior_of
from fermiac.models.posterior.target import Posterior
from fermiac.runtime import blas
from fermiac.target import Floats

_STARTS, _TRIES = 4, 64  # the best few of so many prior draws, and as many points of a box
_CHEAP_HESSIAN = 400  # coordinates, for which it is always worked out
_ITERATIONS = 2000  # also the coordinates for which a Hessian is no dearer than an optimisation that stalls
_TOLERANCE = 1e-13  # in log density
_STEP = 1e-3  # of the Hessian's differences, in standard deviations: short, to follow a curved ridge
_FARTHEST = 100  # the log of the least distance from a bound, so that an endless ascent ends among numbers
_GAIN = 1e-3  # a rise in the log density that rounding cannot explain


@guided
def optimize(model: Any, *, init: Any = None, rng: Any = 0) -> dict[str, Any]:
    """The MAP estimate: the latents at the maximum of `model.logp`, from a few starts or from `init`.

    Discrete latents are summed out, and are not among the values.

    Where there is no single peak, a `FitWarning` says so. If that is because a hierarchy's spread can shrink
    to 0, the result is the marginal mode of its parameters, with the effects at their conditional mode.
    Otherwise, as when two latents trade off, it is where the search ended.
    """
    posterior = posterior_of(model, init, "fm.optimize")
    refuse_discrete(posterior.joint.unknowns, "fm.optimize", "fm.sample")
    unknown = {site.variable_name for site in posterior.model.joint.unknowns if not site.d.discrete}
    if not (posterior.size and unknown and posterior.latents):
        raise ModelError("there is nothing to optimize: declare a continuous unknown with fm.latent")
    rng = generator_of(rng)
    with np.errstate(all="ignore"), blas.one_thread():
        search = _MapSearch(posterior, rng)
        search.polish()
        names = search.undetermined()
        values = posterior.record(search.point[None], posterior.settings, rng)
        marginal = marginal_mode(posterior, names, rng) if names else None
    if marginal:
        values |= marginal[0]
        outcome = (
            f"are the marginal mode of {', '.join(marginal[1])}, with the effects at their conditional mode. "
            "fm.approximate adds their spreads."
        )
    else:
        outcome = "mean little. Use fm.sample, or a prior that rules out the extreme."
    if names:
        warn(
            f"The density has no single peak: it stays level or keeps rising along "
            f"{', '.join(names[:8])}, so these values {outcome}"
        )
    return {name: value[0] for name, value in values.items() if name in unknown}


class _MapSearch:
    """Maximises the density in the variables' own spaces, over unbounded coordinates."""

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self.posterior, gradient, ones = posterior, posterior.has_gradient, np.ones(posterior.size)
        self.objective = objective_of(posterior, gradient, posterior.entry(gradient, jacobian=False))
        bounded = [c.site for c in posterior.unknowns if isinstance(c.transform, Interval)]
        marks = {site.name: np.full((1, *site.shape), np.nan) for site in bounded}
        self.bounded = np.isnan(posterior.unconstrain(marks, ones[None], posterior.settings)[0])
        self.limits = np.where(self.bounded, _FARTHEST, np.inf)
        starts = self._starts(rng)
        scales = ones if gradient else conditional_scales(self.objective, starts[0])
        limits = np.maximum(self.limits, np.abs(starts).max(0))
        self.ends = maximise(self.objective, starts, scales**2, _ITERATIONS, _TOLERANCE, limits=limits)
        self.point = self.ends.points[self.ends.heights.argmax()]
        self.axes: Floats | None = None  # of the Laplace approximation there, where it is worth its cost

    def _starts(self, rng: np.random.Generator) -> Floats:
        posterior = self.posterior
        points = np.vstack([posterior.guess(_TRIES, rng), rng.uniform(-2, 2, (_TRIES, posterior.size))])
        if posterior.inits:
            given = [{name: x[None] for name, x in init.items()} for init in posterior.inits]
            points = np.vstack([posterior.unconstrain(x, points[-1:], posterior.settings) for x in given])
        heights = np.where(np.isfinite(points).all(1), self.objective.at(points), -np.inf)
        if not (best := [i for i in np.argsort(-heights)[:_STARTS] if heights[i] > -np.inf]):
            why = posterior.explain(points[0], posterior.settings)
            raise ModelError(f"there is no start with a finite density: {why}. Pass one as init=")
        return points[best]

    def polish(self) -> None:
        """Go on from the best optimum, along the axes of its Laplace approximation."""
        curved = len(self.point) <= (_CHEAP_HESSIAN if self.ends.converged.all() else _ITERATIONS)
        self.point, fitted = polished(self.objective, self.point, _TOLERANCE, _STEP * curved, self.limits)
        self.axes = fitted.axes if fitted else None

    def _trials(self, slope: Floats) -> Iterator[tuple[Floats, float]]:
        """Steps from the point, each with the least fall in the density that a maximum would show."""
        point, axes = self.point, self.axes
        for axis in np.lexsort((-np.abs(slope), ~self.bounded))[:_CHEAP_HESSIAN]:
            yield np.sign(slope) * (np.arange(len(point)) == axis), -np.inf
        for row in () if axes is None else (*axes, *-axes):
            for share in 1, 0.1, min(1, 30 / np.abs(row).max()):
                yield share * row, _GAIN * share**2
        for end in self.ends.points if axes is None else ():  # optima on a level ridge show its direction
            if (apart := np.linalg.norm(end - point)) > 0.1:
                yield (1000 + np.linalg.norm(point) / apart) * (end - point), _GAIN
        yield point, 0.0

    def undetermined(self) -> list[str]:
        """The latents that can move without loss. At a maximum on a bound, only their coordinates can."""
        (top,), (slope,) = self.objective.with_gradients(self.point[None])
        if not self.objective.has_gradient:
            steps = _STEP * np.eye(len(slope))
            slope = (
                (self.objective.at(self.point + steps) - self.objective.at(self.point - steps)) / _STEP / 2
            )
        here = self._values(self.point)
        for step, least in self._trials(slope):
            fall = top - self.objective.at(self.point + step)
            rising = fall < -_GAIN or (least == -np.inf and fall == np.inf and slope @ step > 0.5)
            if rising or fall <= least:
                there = self._values(self.point + step)
                moved = {
                    name.partition("/")[0]: np.max(
                        np.abs(there[name] - x) / (np.abs(x) + (1e-300 if rising else 0.1)), initial=0
                    )
                    for name, x in here.items()
                }
                if (names := [name for name, move in moved.items() if not move < 0.01]) or rising:
                    return names or list(moved)
        return []

    def _values(self, point: Floats) -> dict[str, Any]:
        return self.posterior.constrain(point[None], self.posterior.settings)
