"""A gradient that is NaN where the density is finite, as a cause of divergences."""

import numpy as np

from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Trace
from fermiac.target import Rounding

_PROBES = 64  # draws, spread over the run, beside each of which the gradient is tried
_REACH = np.array([1.0, 1.5, 2.0, 3.0, -1.0, -2.0])  # in multiples of a draw's distance from the mean


def nan_gradient_alarms(run: Run, trace: Trace) -> list[str]:
    """The problem to report if there is such a place at or beside the draws. It names the statement.

    A Python function is not probed: it may raise an error there, and it reports its own NaNs.
    """
    if not run.target.compiled:
        return []
    size, draws = run.target.size, trace.points[:, :: -(-trace.points.shape[1] * run.count // _PROBES)]
    draws = draws.reshape(-1, draws.shape[2])
    gaps = np.zeros_like(draws)
    gaps[:, :size] = draws[:, :size] - draws[:, :size].mean(axis=0)
    for reach in _REACH:
        points = draws + (reach - 1) * gaps
        heights, gradients = run.evaluate(points[None], True, logged=False)
        for point in points[np.isfinite(heights[0]) & np.isnan(gradients[0]).any(axis=1)][:1]:
            if isinstance(run.target, Rounding) and run.target.runs_out_of_digits(point, run.settings):
                continue
            return [
                "The gradient is NaN in a region where the density is finite, and trajectories cannot cross "
                f"it: {run.target.explain(point, run.settings)}. Look in that statement for an overflow, as "
                "in np.exp where SciPy's expit would do, or for a root, a log or a division at 0."
            ]
    return []
