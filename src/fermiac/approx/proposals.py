"""An approximation as a proposal for importance sampling.

A Gaussian's own draws never show that the posterior has a heavier tail. So some come from t densities, as
in defensive importance sampling (Hesterberg, 1995): wide along one coordinate, or along many at once.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fermiac.approx.gaussians import Gaussian
from fermiac.approx.objective import Objective
from fermiac.target import Floats, Ints

_SHARES = np.array([0.8, 0.1, 0.1])  # of draws that are plain, wide along one coordinate, and wide along all
_DEGREES, _WIDTH = 3, 2.0  # of the t densities, and the scale of that along one coordinate
_WEIGHED = 64  # draws of each Gaussian, for its share of a mixture
_LEAST_SHARE = 0.01  # that is worth a further Gaussian's cost
_NONE = np.empty(0, np.int64)
#: Standard deviations at which a tail is probed. Each stands for the distances within a factor of root 3.
_DISTANCES = 6 * 3.0 ** np.arange(6)
#: Shares of a variance: in a tail that draws should explore, and in its far part, which they hardly reach.
_HEAVY, _UNREACHED = 0.01, 0.2


class Proposal(NamedTuple):
    """A mixture of Gaussians, with heavier tails in some coordinates."""

    gaussians: Sequence[Gaussian]
    shares: Floats
    #: The coordinates that are widened together, and those that are widened one at a time.
    together: Ints = _NONE
    singly: Ints = _NONE

    @classmethod
    def of(cls, objective: Objective, gaussians: Sequence[Gaussian], rng: np.random.Generator) -> Self:
        """Each Gaussian has a share by the mass that its draws find. No coordinate is widened."""
        masses = np.zeros(1)
        if gaussians[1:]:
            noise = rng.standard_normal((_WEIGHED, objective.size))
            masses = np.fmax(
                [np.logaddexp.reduce(x.log_weights(objective, noise)) for x in gaussians], -1e300
            )
        shares = np.exp(masses - masses.max())
        kept = np.flatnonzero(shares > _LEAST_SHARE)
        return cls([gaussians[int(i)] for i in kept], shares[kept] / shares[kept].sum())

    @property
    def main(self) -> Gaussian:
        return self.gaussians[int(self.shares.argmax())]

    def plain(self) -> Self:
        """The Gaussians alone."""
        return self._replace(together=_NONE, singly=_NONE)

    def widened(self, objective: Objective, coordinates: Ints) -> tuple[Self, Ints]:
        """With wide draws in these coordinates, and those among them whose tails are too long even so.

        The density is probed along each, so that the few wide draws go where they are needed.
        """
        main, tails, steps = (
            self.main,
            np.zeros((len(coordinates), len(_DISTANCES))),
            np.outer([1, -1], _DISTANCES),
        )
        height = objective.at(main.mean)
        for tail, coordinate in zip(tails, coordinates, strict=True):
            axis = main.scales * main.stretched(1.0 * (np.arange(objective.size) == coordinate))
            tail[:] = np.exp(objective.at(main.mean + steps[..., None] * axis) - height).sum(0)
        tails *= _DISTANCES**3 * math.log(3) / math.sqrt(2 * math.pi)
        heavy, unreached = coordinates[tails.sum(1) > _HEAVY], coordinates[tails[:, 1:].sum(1) > _UNREACHED]
        return self._replace(together=coordinates, singly=heavy if len(heavy) else coordinates), unreached

    def fill(self, points: Floats, rng: np.random.Generator) -> None:
        """Put an independent draw in each row."""
        count = len(rng.standard_normal(out=points))
        if len(self.together):
            kinds, stretches = (
                rng.choice(3, count, p=_SHARES),
                np.sqrt(_DEGREES / rng.chisquare(_DEGREES, count)),
            )
            one, every = np.flatnonzero(kinds == 1), np.flatnonzero(kinds == 2)
            points[one, rng.choice(self.singly, len(one))] *= _WIDTH * stretches[one]
            points[np.ix_(every, self.together)] *= stretches[every, None]
        picks = rng.choice(len(self.shares), count, p=self.shares)
        for i, gaussian in enumerate(self.gaussians):
            if not gaussian.is_standard:
                points[picks == i] = gaussian.points(points[picks == i])

    def log_densities(self, points: Floats) -> Any:
        """Two rows: the log density of the proposal and that of its Gaussians alone, but for a constant."""
        terms = []
        for gaussian, share in zip(self.gaussians, self.shares, strict=True):
            noise = points if gaussian.is_standard else gaussian.noise(points)
            plain = math.log(share) - gaussian.log_volume - np.vecdot(noise, noise) / 2
            terms.append([plain + self._widening(noise), plain])
        return np.logaddexp.reduce(terms)

    def _widening(self, noise: Floats) -> Any:
        """The log of the factor by which the wide draws change the density of the noise."""
        if not len(self.together):
            return 0.0
        squares, total = noise[:, self.singly] ** 2, np.sum(noise[:, self.together] ** 2, 1)
        each = _log_student(squares / _WIDTH**2, 1) - math.log(_WIDTH) + squares / 2
        one = np.log(np.exp(each - (top := each.max(1))[:, None]).mean(1)) + top
        every = _log_student(total, len(self.together)) + total / 2
        return np.logaddexp.reduce(np.log(_SHARES)[:, None] + [0 * total, one, every])


def _log_student(squares: Floats, size: int) -> Any:
    """Without the constant of a standard normal."""
    half = _DEGREES / 2
    constant = math.lgamma(half + size / 2) - math.lgamma(half) - size / 2 * math.log(half)
    return constant - (half + size / 2) * np.log1p(squares / _DEGREES)
