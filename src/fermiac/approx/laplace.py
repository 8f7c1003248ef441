"""Peaks of a density that has no gradient, and the Gaussians around them, by finite differences."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.mcmc.run import Run
from fermiac.target import Floats

#: Steps for slopes and curvatures, in standard deviations. They are long, since a solver's error is noise.
_SLOPE_STEP, _CURVATURE_STEP = 0.003, 0.1
_FLAT = 0.02  # a gain in log density that is not worth another gradient
_RESTARTS = 4


class Peak(NamedTuple):
    """Where a climb ended. `root @ root.T` is the covariance there, if it is a smooth peak."""

    point: Floats
    height: float
    root: Floats
    smooth: bool = False

    @property
    def mass(self) -> float:
        """Laplace's estimate of the log mass, but for a constant."""
        return self.height + float(np.linalg.slogdet(self.root)[1])

    def holds(self, point: Floats) -> bool:
        """Whether a point lies within two standard deviations."""
        return bool(np.linalg.norm(np.linalg.solve(self.root, (point - self.point)[: len(self.root)])) < 2)


def find_peaks(run: Run) -> list[Peak]:
    """The end of a climb from each chain. Later climbs borrow the curvature of the best peak so far."""
    ends: list[Peak] = []
    for point in run.chains.points:
        known = [peak for peak in ends if peak.smooth]
        here = Peak(point.copy(), float(run.evaluate(point[None, None], False)[0].item()), np.empty(0))
        root = max(known, key=lambda peak: peak.mass).root if known else _scales(run, here)
        here = here._replace(root=root)
        for _ in range(_RESTARTS):
            if (here := _climb(run, here, known)).smooth or (here := _curved(run, here)).smooth:
                break
        ends.append(here)
    return ends


def _rises(run: Run, here: Peak, moves: Floats) -> Floats:
    """The change in log density for each row of `moves`."""
    points = np.repeat(here.point[None], len(moves), 0)
    points[:, : moves.shape[1]] += moves
    even = len(points) - len(points) % run.count
    parts = points[:even].reshape(run.count, -1, points.shape[1]), points[even:, None]
    return np.concatenate([run.evaluate(part, False)[0].ravel() for part in parts if part.size]) - here.height


def _scales(run: Run, here: Peak) -> Floats:
    """A diagonal of distances over which the log density bends by about 1."""
    size = run.target.size
    scale, pending = np.full(size, 0.1), np.arange(size)
    for _ in range(10):
        moves = np.diag(scale)[pending]
        bend = np.abs(_rises(run, here, np.vstack([moves, -moves])).reshape(2, -1).sum(0))
        scale[pending] *= np.clip(bend**-0.5, 0.05, 20)
        if not (pending := pending[(bend < 0.03) | (bend > 30)]).size:
            break
    return np.diag(scale)


def _slopes(run: Run, here: Peak) -> Any:
    """The gradient, from a step along each column of the root."""
    rises = _rises(run, here, _SLOPE_STEP * here.root.T)
    return np.linalg.solve(here.root.T, np.where(np.isfinite(rises), rises, 0) / _SLOPE_STEP)


def _climb(run: Run, here: Peak, known: Sequence[Peak]) -> Peak:
    """BFGS, with the inverse Hessian kept as a root so that it stays positive (Brodlie et al., 1973)."""
    size, slopes = len(here.root), _slopes(run, here)
    for _ in range(40 + 5 * size):
        white = here.root.T @ slopes
        length, rise = _search(run, here, here.root @ white, float(white @ white))
        if not length:
            break
        step, point = length * here.root @ white, here.point.copy()
        point[:size] += step
        here = here._replace(point=point, height=here.height + rise)
        for peak in known:
            if peak.holds(point):
                return peak
        if rise < _FLAT and white @ white < 10 * _FLAT:
            break
        before, slopes = slopes, _slopes(run, here)
        bend = float(step @ (before - slopes))
        if bend > 1e-3 * length * (white @ white):
            change = white / math.sqrt(bend * (white @ white)) - here.root.T @ (before - slopes) / bend
            root = here.root + np.outer(step, change)
            here = here._replace(root=root) if _usable(root) else here
    return here


def _usable(root: Floats) -> bool:
    """Whether the root's square can be factorised again, whatever the coordinates' units."""
    spread = np.linalg.norm(root, axis=1, keepdims=True)
    return bool(1e-100 < spread.min() <= spread.max() < 1e100 and np.linalg.cond(root / spread) < 1e7)


def _search(run: Run, here: Peak, direction: Floats, slope: float) -> tuple[float, float]:
    """A multiple of `direction` that climbs, and by how much; 0 if there is none."""
    length, best = 1.0, (0.0, 0.0)
    for _ in range(20):
        if not 1e-3 * _FLAT < length * slope < math.inf:
            break
        rise = _rises(run, here, length * direction[None]).item()
        if rise > best[1]:
            best = length, rise
            if rise < 0.8 * length * slope or length < 1:
                break
            length *= 4
        elif best[0]:
            break
        else:
            length *= max(0.5 / (1 - rise / (length * slope)), 0.1)  # the top of a parabola
    return best


def _curved(run: Run, here: Peak) -> Peak:
    """The point with the root of its measured curvature, and whether that shows it to be a peak."""
    size, axes = len(here.root), _CURVATURE_STEP * here.root.T
    up, down = _rises(run, here, np.vstack([axes, -axes])).reshape(2, size)
    hessian, (i, j) = np.diag(up + down), np.triu_indices(size, 1)
    if size > 1 and np.isfinite(hessian).all():
        hessian[i, j] = hessian[j, i] = _rises(run, here, axes[i] + axes[j]) - up[i] - up[j]
    if not np.isfinite(hessian).all():
        return here._replace(root=here.root / 4) if _usable(here.root / 4) else here
    bends, vectors = np.linalg.eigh(-hessian / _CURVATURE_STEP**2)
    turn = vectors / np.sqrt(np.maximum(np.abs(bends), 1e-3))
    if not _usable(here.root @ turn):
        return here
    distance = np.linalg.norm((up - down) @ turn) / (2 * _CURVATURE_STEP)
    return here._replace(
        root=here.root @ turn, smooth=bool(0.02 < bends[0] <= bends[-1] < 50 and distance < 1)
    )
