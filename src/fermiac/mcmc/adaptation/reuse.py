"""The draws of an earlier fit, as a head start for warm-up.

With their gradients under the new density they do the work of a window, for one gradient each. They give the
centring and the metric that suit the new data, whatever groups those add.
"""

from typing import Any

import numpy as np

from fermiac.mcmc.run import Run
from fermiac.target import Floats, Recentring, Values

_OUTDATED = 12.0  # in log density, with one more for each coordinate
_VALLEY = 0.5  # a dip in log density that parts two modes
_STOPS = 12  # on the way to a peak
_MOST_DRAWS = 160  # of all chains together


def adopt(run: Run) -> tuple[Floats, Floats] | None:
    """Move the chains to earlier draws, under settings that suit those, and return some with their gradients.

    The chains have searched for their starts as always. They stay there if that search found another mode, or
    if the new data have left the earlier draws behind.
    """
    if not run.earlier.keys() >= run.target.shapes.keys():
        return None
    starts, settings, peaks, size = run.chains.points.copy(), run.settings, run.peaks, run.target.size
    points = _points(run, max(min(32 + 8 * size, _MOST_DRAWS) // run.count, 8))
    found, old = run.evaluate(np.stack([starts, points[:, -1]], 1), True)[0].T
    if not old.min() > np.median(found) - _OUTDATED - size:
        return None
    gradients = run.evaluate(points, True)[1]
    pooled = np.concatenate(points), np.concatenate(gradients)
    if isinstance(run.target, Recentring) and (change := run.target.recentre(*pooled, settings, True)):
        centring, move = change
        points, peaks = move(np.concatenate(points)).reshape(points.shape), move(peaks)
        run.resettle(centring, starts)
        gradients = run.evaluate(points, True)[1]
    if not np.isfinite(gradients).all() or _meets_valley(run, points, peaks):
        run.resettle(settings, starts)
        return None
    run.chains.points[:] = points[:, -1]
    return points, gradients


def _meets_valley(run: Run, points: Floats, peaks: Floats) -> bool:
    """Whether the density falls and rises again on the line from some chain's earlier mean to its peak."""
    mean, size = points.mean(axis=1, keepdims=True), run.target.size
    way = mean + np.linspace(0, 1, _STOPS)[:, None] * (peaks[:, None] - mean)
    way[..., size:] = points[:, -1:, size:]
    heights = run.evaluate(way, True)[0]
    behind, ahead = np.maximum.accumulate(heights, 1), np.maximum.accumulate(heights[:, ::-1], 1)[:, ::-1]
    return not np.all(np.minimum(behind, ahead) - heights < _VALLEY)


def _points(run: Run, draws: int) -> Floats:
    starts = run.target.constrain(run.chains.points, run.settings)
    values: Values = {}
    for name, start in starts.items():
        old = run.earlier[name]
        old = old[:, :: max(old.shape[1] // draws, 1)][:, :draws]
        values[name] = _grown(old, start).reshape(-1, *start.shape[1:])
    around = np.repeat(run.chains.points, old.shape[1], axis=0)
    points = run.target.unconstrain(values, around, run.settings)
    return np.where(np.isfinite(points), points, around).reshape(run.count, old.shape[1], -1)


def _grown(old: Any, start: Any) -> Any:
    """Draws with the elements of new groups added: at each chain's start, and varying as old groups do."""
    if old.shape[2:] == start.shape[1:]:
        return old
    growth = [(0, 0), (0, 0), *((0, n - m) for m, n in zip(old.shape[2:], start.shape[1:], strict=True))]
    # In reverse order, or a new group would look tied to the one that lends it its variation.
    grown = start[:, None] + np.pad((old - old.mean(axis=1, keepdims=True))[:, ::-1], growth, "wrap")
    grown[tuple(map(slice, old.shape))] = old
    return grown
