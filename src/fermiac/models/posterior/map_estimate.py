"""The most likely values of a model's latents."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fermiac.distributions.numerics import generator_of
from fermiac.distributions.transforms import Interval
from fermiac.errors import ModelError, guided, warn
from fermiac.models.posterior.points import Density, refuse_discrete
from fermiac.models.posterior.sources import posterior_of
from fermiac.models.posterior.target import Posterior
from fermiac.runtime import blas
from fermiac.target import Floats

_STARTS, _TRIES = 4, 64
_ROUNDS = 5
_MOST_CURVED = 400  # coordinates for which the whole Hessian is worked out
_MOST_STEPS = 2000  # of a climb, and the coordinates for which a Hessian is no dearer than one that stalls
_WIDEST = 1e8
_FARTHEST = 100  # the log of the least distance from a bound, so that an endless climb ends among numbers
_GAIN = 1e-3  # a rise in the log density that rounding cannot explain


@guided
def optimize(model: Any, *, init: Any = None, rng: Any = 0) -> dict[str, Any]:
    """The values of the latents at the peak of `model.logp`: the best of a few climbs, or that from `init`.

    Discrete latents are summed out, and are not among the values.

    Where there is no single peak, as when a hierarchy's spread can shrink to 0 or two latents trade off, the
    values at which the search ended are returned with a `FitWarning`.
    """
    posterior = posterior_of(model, init, "fm.optimize")
    refuse_discrete(posterior.joint.unknowns, "fm.optimize", "fm.sample")
    unknown = {site.variable_name for site in posterior.model.joint.unknowns if not site.d.discrete}
    if not (posterior.size and unknown and posterior.latents):
        raise ModelError("there is nothing to optimize: declare a continuous unknown with fm.latent")
    rng = generator_of(rng)
    with np.errstate(all="ignore"), blas.one_thread():
        hill = _Hill(posterior)
        ends = [hill.climb(start) for start in hill.starts(rng)]
        point = max(ends, key=hill.height)
        for _ in range(_ROUNDS):
            before, basis = hill.height(point), hill.basis(point)
            point = hill.climb(point, basis)
            if hill.height(point) - before < 1e-10:
                break
        names = hill.undetermined(point, ends)
        values = posterior.record(point[None], posterior.settings, rng)
    if names:
        warn(
            f"The density has no single peak: it stays level or keeps rising as "
            f"{', '.join(names[:8])} changes, so these values mean little. "
            "Use fm.sample, or a prior that rules out the extreme."
        )
    return {name: value[0] for name, value in values.items() if name in unknown}


class _Hill:
    """The density in the variables' own spaces, over unbounded coordinates."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.scales, self.stalled = posterior, np.ones(posterior.size), False
        self.height = Density(posterior, posterior.has_gradient, jacobian=False)
        bounded = [c.site for c in posterior.unknowns if isinstance(c.transform, Interval)]
        marks = {site.name: np.full((1, *site.shape), np.nan) for site in bounded}
        self.bounded = np.isnan(posterior.unconstrain(marks, self.scales[None], posterior.settings)[0])

    def starts(self, rng: np.random.Generator) -> list[Floats]:
        posterior = self.posterior
        points = np.vstack([posterior.guess(_TRIES, rng), rng.uniform(-2, 2, (_TRIES, posterior.size))])
        if posterior.inits:
            given = [{name: x[None] for name, x in init.items()} for init in posterior.inits]
            points = np.vstack([posterior.unconstrain(x, points[-1:], posterior.settings) for x in given])
        heights = np.where(np.isfinite(points).all(1), self.height.at_each(points), -np.inf)
        best = [points[i] for i in np.argsort(-heights)[:_STARTS] if heights[i] > -np.inf]
        if not best:
            why = posterior.explain(points[0], posterior.settings)
            raise ModelError(f"there is no start with a finite density: {why}. Pass one as init=")
        return best

    def slope(self, point: Floats) -> Floats:
        if self.posterior.has_gradient:
            self.height(point)
            return self.height.gradient.copy()
        steps = np.diag(1e-5 * self.scales)
        rises = self.height.at_each(point + steps) - self.height.at_each(point - steps)
        return rises / (2 * steps.diagonal())

    def climb(self, start: Floats, basis: Floats | None = None) -> Floats:
        """L-BFGS, along the columns of `basis` if there is one. Those keep what is at its limit there."""
        from scipy.optimize import Bounds, minimize

        base, best = self.height(start), list[Any]([0.0, start])
        reach = np.where(self.bounded, _FARTHEST, np.inf)
        bounds = Bounds(-reach - start, reach - start) if basis is None and self.bounded.any() else None
        basis = None if basis is None else basis * (np.abs(start) < reach - 1)[:, None]

        def loss(step: Floats) -> tuple[float, Floats]:
            point = start + (step if basis is None else basis @ step)
            gain = self.height(point) - base
            slope = self.height.gradient.copy() if self.posterior.has_gradient else self.slope(point)
            if not (gain > -np.inf and np.isfinite(slope).all()) or (np.abs(point) > reach + 1).any():
                return 1 + abs(best[0]), np.zeros(len(step))  # the line search cannot back away from infinity
            if gain > best[0]:
                best[:] = gain, point
            return -gain, -(slope if basis is None else slope @ basis)

        options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": _MOST_STEPS, "maxls": 50}
        with blas.one_thread():  # SciPy's own, which has only now been loaded
            found = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        self.stalled |= found.nit >= _MOST_STEPS
        return np.asarray(best[1])

    def basis(self, point: Floats) -> Floats | None:
        """Steps along each of which the density would fall by a half, if it were Gaussian."""
        if len(point) > (_MOST_STEPS if self.stalled else _MOST_CURVED):
            return None
        for _ in range(2):  # the first pass finds the scales at which the second takes its differences
            widths = np.maximum(1e-4 * np.minimum(self.scales, 1e3 + np.abs(point)), 1e-13 * np.abs(point))
            rows = [self.slope(point + step) - self.slope(point - step) for step in np.diag(widths)]
            hessian = np.nan_to_num(np.array(rows) / (2 * widths[:, None]), posinf=0, neginf=0)
            self.scales = np.minimum(np.abs(hessian.diagonal()) ** -0.5, _WIDEST)
        scaled = np.clip(hessian * self.scales * self.scales[:, None], -_WIDEST, _WIDEST)
        curvatures, axes = np.linalg.eigh(scaled + scaled.T)
        return np.asarray(self.scales[:, None] * axes / np.sqrt(np.maximum(np.abs(curvatures) / 2, 1e-9)))

    def _trials(self, point: Floats, ends: list[Floats]) -> Iterator[tuple[Floats, float]]:
        """Steps from the point, each with the least fall in the density that a peak would show."""
        slope, basis = self.slope(point), self.basis(point)
        for axis in np.lexsort((-np.abs(slope), ~self.bounded))[:_MOST_CURVED]:
            yield np.sign(slope) * (np.arange(len(point)) == axis), -np.inf
        for column in () if basis is None else (*basis.T, *-basis.T):
            for share in 1, 0.1, min(1, 30 / np.abs(column).max()):
                yield share * column, _GAIN * share**2
        for end in ends if basis is None else ():  # climbs that end apart on a level ridge show its direction
            if (apart := np.linalg.norm(end - point)) > 0.1:
                yield (1000 + np.linalg.norm(point) / apart) * (end - point), _GAIN
        yield point, 0.0

    def undetermined(self, point: Floats, ends: list[Floats]) -> list[str]:
        """The latents that can move without loss. At a peak on a bound, only their coordinates can."""
        top, slope, here = self.height(point), self.slope(point), self._values(point)
        for step, least in self._trials(point, ends):
            fall = top - self.height(point + step)
            rising = fall < -_GAIN or (least == -np.inf and fall == np.inf and slope @ step > 0.5)
            if rising or fall <= least:
                there = self._values(point + step)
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
