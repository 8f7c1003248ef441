"""Automatic differentiation variational inference (ADVI), with no learning rate.

At fixed draws of the noise the ELBO is a smooth function, which L-BFGS can maximise (arXiv 2304.05527). The
draws are doubled until fresh ones no longer change the answer (arXiv 2304.06803).
"""

import numpy as np

from fermiac.approx.gaussians import Gaussian, balanced_noise
from fermiac.approx.lbfgs import maximise
from fermiac.approx.objective import Objective, function_objective
from fermiac.target import Floats

_FEWEST_PAIRS, _ROUNDS = 16, 4  # of opposite draws, which then grow to 8 times as many at most
_MOST_NOISE = 1 << 22  # elements of half of the draws, beyond which they are not doubled
_ITERATIONS = 300
#: In the ELBO, for each parameter: the gain of the last step, and that of a round after which none is due.
_TOLERANCE, _SETTLED = 1e-6, 2e-3
_FAINT = 1e-3  # the diagonal's share in the spreads of a full covariance
_SHRINKS = np.log(2) * np.arange(30)  # of all spreads, until no draw lies beyond a wall


class _Family:
    """Gaussians with the covariance `D**2 + V.T @ V`, where D is diagonal and V has `rank` rows.

    The parameters are a table. Its rows are the log of D, the mean, and V, the last two in the units of a
    Gaussian at hand, so that a badly scaled posterior does not slow the optimiser.
    """

    def __init__(self, objective: Objective, base: Gaussian, rank: int) -> None:
        self._objective, self._base, self._rank = objective, base, rank

    def start(self, rng: np.random.Generator) -> Floats:
        """The base's spread of each coordinate given the others, and its longest axes."""
        base, rank, size = self._base, self._rank, self._objective.size
        log_scales = np.log(base.scales) - np.log1p((base.stretches**-2 - 1) @ base.basis**2) / 2
        if rank == size:
            return np.vstack([log_scales + np.log(_FAINT), np.zeros(size), np.eye(size)])
        axes = 0.1 * rng.standard_normal((rank, size)) / np.sqrt(size)  # at 0 they would have no gradient
        longest = base.basis[np.argsort(-base.stretches)[:rank]]
        axes[: len(longest)] += longest / 2
        return np.vstack([log_scales, np.zeros(size), axes])

    def _parts(self, table: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean, D, and V in units of D."""
        scales, rows = np.exp(table[0]), self._base.scales * self._base.stretched(table[1:])
        return self._base.mean + rows[0], scales, rows[1:] / scales

    def gaussian(self, table: Floats) -> Gaussian:
        mean, scales, axes = self._parts(table)
        _, lengths, basis = np.linalg.svd(axes, full_matrices=False)
        return Gaussian(mean, scales, basis, np.hypot(1, lengths))

    def elbo(self, table: Floats, noise: Floats) -> tuple[float, Floats]:
        """But for a constant, and with its gradient. The noise has columns for V, and then for D."""
        (mean, scales, axes), (shared, own) = self._parts(table), np.hsplit(noise, [self._rank])
        values, slopes = self._objective.with_gradients(mean + scales * (own + shared @ axes))
        inner = np.eye(self._rank) + axes @ axes.T
        if not np.isfinite(values.sum() + inner.sum()) or (log_det := np.linalg.slogdet(inner))[0] <= 0:
            return -np.inf, table
        pulls = np.linalg.solve(inner, axes)  # the entropy's gradient in `axes`
        by_scales = scales * np.einsum("ni,ni->i", slopes, own) / len(own) + 1 - np.sum(pulls * axes, 0)
        by_rows = np.vstack([slopes.mean(0), shared.T @ slopes / len(own) + pulls / scales])
        gradient = np.vstack([by_scales, self._base.stretched(self._base.scales * by_rows)])
        return values.mean() + table[0].sum() + log_det[1] / 2, gradient


def advi(objective: Objective, start: Gaussian, rank: int, rng: np.random.Generator) -> Gaussian:
    """The Gaussian of highest ELBO. A `rank` of 0 makes its covariance diagonal, and the dimension full."""
    family, size = _Family(objective, start, rank), objective.size
    table, pairs = family.start(rng), max(_FEWEST_PAIRS, 2 * rank + 1)
    for attempt in range(_ROUNDS):
        table, gain = _improved(family, table, balanced_noise(pairs << attempt, rank + size, rng, rank))
        if gain < _SETTLED * table.size or (pairs << attempt) * size > _MOST_NOISE:
            break
    return family.gaussian(table)


def _improved(family: _Family, table: Floats, noise: Floats) -> tuple[Floats, float]:
    """The best parameters for these draws, and by how much they beat those given."""

    def elbo(flat: Floats) -> tuple[float, Floats]:
        value, gradient = family.elbo(flat.reshape(table.shape), noise)
        return value, gradient.ravel()

    for shrink in _SHRINKS:
        start = np.vstack([table[0] - shrink, table[1], table[2:] * np.exp(-shrink)]).ravel()
        if (before := elbo(start)[0]) > -np.inf:
            objective = function_objective(elbo, table.size)
            found = maximise(
                objective, start[None], np.ones(table.size), _ITERATIONS, _TOLERANCE * table.size
            )
            return found.points.reshape(table.shape), found.heights[0] - before
    return table, 0.0
