"""Mixtures of Student t densities that stand in for a posterior, and their fit to draws."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.target import Floats

_MOST_COMPONENTS = 16  # each costs a matrix product in every proposal
#: A proposal need only be near the posterior, so its fit takes few draws and few rounds of EM.
_MOST_DRAWS, _ITERATIONS = 2000, 12
#: One wide component keeps the ratio of posterior to mixture small where no draw has been (Hesterberg, 1995).
_GUARD_DEGREES, _GUARD_WIDTH = 3, 1.7


class StudentMixture(NamedTuple):
    """A row for each component."""

    weights: Floats
    means: Floats
    roots: Floats  # the lower Cholesky factors of the scale matrices
    whiteners: Floats  # their inverses
    degrees: Floats
    heights: Floats  # the log of the weight times the density at the mean


def mixture_of(weights: Floats, means: Floats, scales: Floats, degrees: Any) -> StudentMixture:
    """The mixture with these scale matrices and whole degrees of freedom."""
    size, degrees = means.shape[1], np.full(len(weights), degrees, float)
    roots: Any = np.linalg.cholesky(scales)
    weights = weights / weights.sum()
    constants = [
        math.lgamma((nu + size) / 2) - math.lgamma(nu / 2) - size / 2 * math.log(nu * math.pi)
        for nu in degrees
    ]
    heights = np.log(weights) + constants - np.log(roots.diagonal(0, 1, 2)).sum(1)
    return StudentMixture(weights, np.ascontiguousarray(means), roots, np.linalg.inv(roots), degrees, heights)


def blended(first: StudentMixture, second: StudentMixture, weight: float) -> StudentMixture:
    """The components of both mixtures, where those of the second have this weight together."""
    parts = (
        mixture._replace(weights=share * mixture.weights, heights=math.log(share) + mixture.heights)
        for mixture, share in ((first, 1 - weight), (second, weight))
    )
    return StudentMixture(*map(np.concatenate, zip(*parts, strict=True)))


def guarded(mixture: StudentMixture, weight: float) -> StudentMixture:
    """The mixture with one more component, which is wider than the whole and has heavy tails."""
    weights, means, roots = mixture[:3]
    mean = weights @ means
    whole = np.tensordot(weights, roots @ roots.mT, 1) + (means - mean).T * weights @ (means - mean)
    scale = _GUARD_WIDTH**2 * _shrunk(whole, 1e-12)
    return blended(mixture, mixture_of(np.ones(1), mean[None], scale[None], _GUARD_DEGREES), weight)


def thinned(points: Floats, most: int = _MOST_DRAWS) -> Floats:
    """Evenly spaced rows: by default, as many as the fit of a mixture can use."""
    return points[:: -(-len(points) // most)]


def refit(
    points: Floats,
    effective: float,
    old: StudentMixture | None,
    degrees: Sequence[int],
    rng: np.random.Generator,
) -> StudentMixture:
    """The best mixture by Akaike's criterion, for draws of which about `effective` are independent.

    The candidates are `old` as it is, one component, `old` refitted, and twice as many components as that.
    Each fit begins with the first of the `degrees` of freedom, and ends with the best.
    """
    points = thinned(points)
    (count, size), effective = points.shape, min(effective, len(points))
    centre, spread = np.median(points, 0), points.std(0)
    still = ~(spread > 1e-14 * np.abs(centre) + 1e-100) | (spread == np.inf)
    if still.any():  # a coordinate that never moved took steps that were too long
        spread[still] = (0.1 * np.linalg.norm(old.roots[0], axis=1) if old else np.ones(size))[still]
        points = np.where(still, centre + spread * rng.standard_normal(points.shape), points)
    price = (size + 1) * (size + 2) / 2 / effective  # of a component
    x = np.ascontiguousarray(points.T)
    starts, known = [np.ones((1, count))], len(old.weights) if old else 1
    if old and known > 1:
        starts.append(_shares(old, x)[0])
    if (more := min(max(2 * known, 3), _MOST_COMPONENTS, int(0.5 / price))) > 1:
        starts.append(_clusters((points - centre) / spread, more, rng))
    fits = [_fit(x, shares, spread, effective, degrees) for shares in starts]
    scored = [(score - price * len(mixture.weights), mixture) for score, mixture in fits]
    if old:
        scored.append((mean_log_density(old, points), old))
    return max(scored, key=lambda pair: pair[0])[1]


def mean_log_density(mixture: StudentMixture, points: Floats) -> float:
    """How well the mixture fits the rows of `points`."""
    return float(log_density(mixture, points).mean())


def log_density(mixture: StudentMixture, points: Floats) -> Floats:
    """The mixture's log density at each row."""
    return _shares(mixture, points.T)[2]


def draw(mixture: StudentMixture, count: int, rng: np.random.Generator) -> Floats:
    """Independent draws, a row each."""
    k = rng.choice(len(mixture.weights), count, p=mixture.weights)
    z = rng.standard_normal((count, mixture.means.shape[1]))
    z *= np.sqrt(mixture.degrees[k] / rng.chisquare(mixture.degrees[k]))[:, None]
    return np.asarray(mixture.means[k] + np.einsum("nij,nj->ni", mixture.roots[k], z))


def _shares(mixture: StudentMixture, x: Floats) -> tuple[Floats, Floats, Floats]:
    """Each component's share of each column of `x`, the column's weight in it, and its log density."""
    z = mixture.whiteners @ (x - mixture.means[..., None])
    nu = mixture.degrees[:, None]
    stretch = 1 + np.einsum("kin,kin->kn", z, z) / nu
    terms = mixture.heights[:, None] - (nu + len(x)) / 2 * np.log(stretch)
    top = terms.max(0)
    shares = np.exp(terms - top)
    total = shares.sum(0)
    return shares / total, (1 + len(x) / nu) / stretch, top + np.log(total)


def _clusters(points: Floats, count: int, rng: np.random.Generator) -> Any:
    """Membership of the cells around seeds chosen as in k-means++ (Arthur and Vassilvitskii, 2007)."""
    distances, nearest = [], np.full(len(points), 1e100)
    for _ in range(count):
        gaps = points - points[np.searchsorted(nearest.cumsum(), rng.random() * nearest.sum()) % len(points)]
        distances.append(np.vecdot(gaps, gaps))
        nearest = np.minimum(nearest, distances[-1])
    return np.equal.outer(np.arange(count), np.argmin(distances, 0)).astype(float)


def _fit(
    x: Floats, shares: Floats, spread: Floats, effective: float, degrees: Sequence[int]
) -> tuple[float, StudentMixture]:
    """Expectation-maximisation (Peel and McLachlan, 2000), then the degrees of freedom that fit best."""

    def improved(
        shares: Floats, precisions: Floats, nu: int, rounds: int
    ) -> tuple[float, StudentMixture, Floats, Floats]:
        score = -math.inf
        for _ in range(rounds):
            mixture = _maximise(x, shares, precisions, nu, spread, effective)
            shares, precisions, densities = _shares(mixture, x)
            before, score = score, float(densities.mean())
            if score - before < 0.003:
                break
        return score, mixture, shares, precisions

    first = improved(shares, np.ones_like(shares), degrees[0], _ITERATIONS)
    others = [improved(first[2], first[3], nu, 2) for nu in degrees[1:]]
    return max([first, *others], key=lambda fit: fit[0])[:2]


def _maximise(
    x: Floats, shares: Floats, precisions: Floats, nu: int, spread: Floats, effective: float
) -> StudentMixture:
    size, weights = len(x), shares.mean(1)
    kept = (weights * effective > size + 1) | (weights == weights.max())
    weights, precisions = weights[kept], (shares * precisions)[kept]
    precisions /= precisions.sum(1, keepdims=True)
    means = precisions @ x.T
    gaps = x - means[..., None]
    scales = (gaps * precisions[:, None]) @ gaps.mT + np.diag((1e-7 * spread) ** 2)
    # Too few draws flatten a covariance in random directions, which a chain would then never explore.
    doubt = np.clip(size / (weights * effective), 0, 1) ** 3 + 1e-12
    return mixture_of(weights, means, _shrunk(scales, doubt[:, None, None]), nu)


def _shrunk(scales: Floats, share: Any) -> Floats:
    """Scale matrices with their correlations cut by `share`."""
    shrunk: Floats = scales * (1 - share * (1 - np.eye(scales.shape[-1])))
    return shrunk
