"""The move between centred and non-centred parameterisations during warm-up. The target does the fitting."""

import numpy as np

from fermiac.mcmc.run import Run
from fermiac.mcmc.state import LP, Trace
from fermiac.target import Recentring


def recentre(run: Run, window: Trace, always: bool) -> Trace | None:
    """Give the run settings that suit a window better, if the target knows any, and return it under those."""
    if not isinstance(run.target, Recentring):
        return None
    points, gradients = (x.reshape(-1, x.shape[2]) for x in (window.points, window.gradients))
    if (change := run.target.recentre(points, gradients, run.settings, always)) is None:
        return None
    settings, move = change
    moved, stats = np.ascontiguousarray(move(points)).reshape(window.points.shape), window.stats.copy()
    run.resettle(settings, moved[:, -1])
    stats[LP], gradients = run.evaluate(moved, True)
    return Trace(moved, gradients, stats)
