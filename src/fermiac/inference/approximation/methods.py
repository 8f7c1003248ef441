"""The methods, and the choice between them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fermiac.approx.advi import advi
from fermiac.approx.gaussians import Gaussian
from fermiac.approx.laplace import polished
from fermiac.approx.moment_matching import moment_matched
from fermiac.approx.objective import Objective
from fermiac.approx.pathfinder import gaussians_along_paths
from fermiac.approx.proposals import Proposal
from fermiac.errors import ModelError
from fermiac.inference.approximation.search import Places
from fermiac.models import Posterior
from fermiac.target import Ints

METHODS, COVARIANCES = ("laplace", "pathfinder", "advi"), ("diagonal", "low-rank", "full")
#: Coordinates: the most for a Hessian and for a full covariance, by default and when they are asked for.
_CHEAP_HESSIAN, _MOST_HESSIAN, _CHEAP_FULL, _MOST_FULL = 400, 2000, 60, 500
_SHORT = 32  # elements of a variable that is not one of a hierarchy's effects
_RANK = 8  # of a low-rank covariance: its draws are then about as few as those of a diagonal one
_TOLERANCE = 1e-6  # in log density, which places a mode to a thousandth of a standard deviation
#: Of the Hessian's differences, in standard deviations. It is long, to step over kinks and a solver's noise.
_STEP = 0.5


class Fitted(NamedTuple):
    """An approximation, and what the printed fit calls it."""

    name: str
    proposal: Proposal


def short_coordinates(posterior: Posterior) -> Ints:
    """Those of the variables that are no long vectors of effects."""
    sizes = np.array([c.free.size for c in posterior.unknowns])
    return np.flatnonzero(np.repeat(sizes <= _SHORT, sizes))


def checked_method(method: Any, covariance: Any) -> dict[str, Any]:
    for name, value, known in ("method", method, METHODS), ("covariance", covariance, COVARIANCES):
        if not (value is None or (isinstance(value, str) and value in known)):
            raise ModelError(f"{name} must be one of {', '.join(map(repr, known))}, not {value!r:.60}")
    if covariance and method not in (None, "advi"):
        raise ModelError(f'covariance= is for method="advi": leave it out for {method!r}')
    return {"method": "advi" if covariance else method, "covariance": covariance}


def check_suitable(posterior: Posterior, method: str | None, covariance: str | None) -> None:
    """Refuse a method that the model rules out."""
    size = posterior.size
    if not posterior.has_gradient and (method == "advi" or size > _CHEAP_HESSIAN):
        way = 'use method="laplace"' if size <= _CHEAP_HESSIAN else "write it in NumPy"
        raise ModelError(
            f"this approximation needs a gradient, which the log density lacks: {way}, or fm.sample"
        )
    if covariance == "full" and size > _MOST_FULL:
        raise ModelError(
            f'a full covariance is limited to {_MOST_FULL} unknowns, not {size:,}: use covariance="low-rank"'
        )
    if method == "laplace" and size > _MOST_HESSIAN and not posterior.standardised:
        raise ModelError(
            f"without Gaussian effects to integrate out, the Laplace approximation is limited to "
            f'{_MOST_HESSIAN:,} unknowns, not {size:,}: use method="advi" or "pathfinder"'
        )


class Methods:
    """Fits the approximations of one posterior."""

    def __init__(
        self, posterior: Posterior, objective: Objective, places: Places, rng: np.random.Generator
    ) -> None:
        self._posterior, self._objective, self._places, self._rng = posterior, objective, places, rng

    def in_turn(self, method: str | None, covariance: str | None) -> Iterator[Fitted]:
        """The one that was asked for. By default, the quickest that suits, and one to try if that fails."""
        standardised, size = self._posterior.standardised, self._objective.size
        if method == "pathfinder":
            yield self._pathfinder()
        elif method == "laplace" or not self._objective.has_gradient:
            yield self._laplace()[0]
        elif standardised and not method:
            yield (nested := self._laplace()[0])
            gaussian = moment_matched(self._objective, short_coordinates(self._posterior), self._rng)
            yield self._fitted(f"{nested.name} and the moments adjusted by Hamiltonian dynamics", [gaussian])
        else:
            first, is_peak = self._laplace() if standardised or size <= _CHEAP_HESSIAN else (None, False)
            if first and is_peak and not method:
                yield first
            yield self._advi(first if first and is_peak else self._pathfinder(), covariance)

    def _fitted(self, name: str, gaussians: list[Gaussian]) -> Fitted:
        return Fitted(name, Proposal.of(self._objective, gaussians, self._rng))

    def _laplace(self) -> tuple[Fitted, bool]:
        """With whether it sits at a smooth maximum."""
        if self._posterior.standardised:  # whose coordinates are those of the nested approximation
            standard = Gaussian.diagonal(np.zeros(self._objective.size))
            return self._fitted(
                "Laplace's method, with the Gaussian effects integrated out", [standard]
            ), True
        gaussians, is_peak = [], True
        for start in self._places.peaks:
            point, fitted = polished(self._objective, start, _TOLERANCE, _STEP)
            assert fitted
            gaussians.append(Gaussian.along(point, fitted.axes))
            is_peak &= fitted.is_maximum
        return self._fitted("Laplace's method", gaussians), is_peak

    def _pathfinder(self) -> Fitted:
        starts, peaks = self._places
        starts = np.vstack([starts, peaks]) if len(peaks) > 1 else starts
        gaussians = gaussians_along_paths(self._objective, starts, self._rng)
        return self._fitted(f"Pathfinder, from {len(starts)} starts", gaussians)

    def _advi(self, start: Fitted, covariance: str | None) -> Fitted:
        size, (gaussians, shares, *_) = self._objective.size, start.proposal
        usual = "diagonal" if self._posterior.standardised else "low-rank"
        covariance = covariance or ("full" if size <= _CHEAP_FULL else usual)
        rank = dict(zip(COVARIANCES, (0, min(_RANK, size), size), strict=True))[covariance]
        starts = [gaussians[i] for i in np.argsort(-shares)[: len(self._places.peaks)]]
        fitted = [advi(self._objective, gaussian, rank, self._rng) for gaussian in starts]
        return self._fitted(f"ADVI, with a {covariance} covariance", fitted)
