"""The form of all approximations: a Gaussian whose covariance is a diagonal with some axes stretched."""

from typing import Any, NamedTuple, Self

import numpy as np

from fermiac.approx.objective import Objective
from fermiac.target import Floats


class Gaussian(NamedTuple):
    """Standard normal noise, stretched along some axes, then scaled and moved in each coordinate."""

    mean: Floats
    scales: Floats
    basis: Floats  # orthonormal rows: none for a diagonal covariance, and as many as columns for a full one
    stretches: Floats

    @classmethod
    def diagonal(cls, mean: Floats, scales: Any = 1.0) -> Self:
        return cls(mean, np.full(len(mean), scales), np.empty((0, len(mean))), np.empty(0))

    @classmethod
    def along(cls, mean: Floats, axes: Floats) -> Self:
        """With the covariance `axes.T @ axes`."""
        scales = np.linalg.norm(axes, axis=0)
        _, stretches, basis = np.linalg.svd(axes / scales)
        return cls(mean, scales, basis, stretches)

    @property
    def is_standard(self) -> bool:
        return not (len(self.basis) or self.mean.any() or (self.scales != 1).any())

    @property
    def log_volume(self) -> float:
        """The entropy, less that of a standard normal."""
        return float(np.log(self.scales).sum() + np.log(self.stretches).sum())

    def stretched(self, rows: Floats, power: float = 1.0) -> Floats:
        """The rows times a power of the symmetric matrix that stretches."""
        if not len(self.basis):
            return rows
        return rows + (rows @ self.basis.T * (self.stretches**power - 1)) @ self.basis

    def points(self, noise: Floats) -> Floats:
        """The draws that standard normal rows stand for."""
        return self.mean + self.scales * self.stretched(noise)

    def noise(self, points: Floats) -> Floats:
        """The inverse of `points`."""
        return self.stretched((points - self.mean) / self.scales, -1)

    def log_weights(self, objective: Objective, noise: Floats) -> Floats:
        """The log importance ratios of some draws, but for a constant. Their mean estimates the ELBO."""
        return np.asarray(objective.at(self.points(noise)) + self.log_volume + np.vecdot(noise, noise) / 2)


def balanced_noise(pairs: int, size: int, rng: np.random.Generator, leading: int = 0) -> Floats:
    """Opposite draws that match as many of a standard normal's moments as they can, to take out chance.

    If they are too few for all correlations to be 0, those of the `leading` columns are.
    """
    half = rng.standard_normal((pairs, size))
    exact = np.linalg.qr(half[:, : size if size <= pairs else leading])[0]
    rest = half[:, exact.shape[1] :]
    rest = rest - exact @ (exact.T @ rest)
    half = np.hstack([exact, rest / np.linalg.norm(rest, axis=0)]) * np.sqrt(pairs)
    return np.vstack([half, -half])
