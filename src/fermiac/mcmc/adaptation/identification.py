"""Variables that trade off exactly in the likelihood. Under vague priors they mix well, yet say nothing."""

import numpy as np

from fermiac.mcmc.adaptation.windows import variables_at
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import LP, Trace
from fermiac.target import Floats

_VAGUE = 100.0  # a coordinate's standard deviation, over the one it would have if the others were known
_FLAT = 1e-11  # above rounding, and below a predictor near 1e9 with a spread of 1 beside an intercept
_MOST_RIDGES = 4  # with more, as with more columns than rows, the priors are there on purpose


def unidentified(run: Run, window: Trace) -> list[str]:
    """The problem to report, if the likelihood is flat along a line on which the draws spread widely."""
    if window.points.shape[1] < 2:
        return []
    points = window.points[..., : run.target.size]
    spreads, scores = (x.std(axis=1).mean(axis=0) for x in (points, window.gradients))
    loose = np.flatnonzero(spreads * scores > _VAGUE)
    if len(loose) < 2:
        return []
    slopes = _likelihood_slopes(run, window)[:, loose]
    if len(slopes) < len(loose) + 8:
        return []
    slopes /= np.linalg.norm(slopes, axis=0)
    moved = np.isfinite(slopes).all(axis=0)  # the data do not see a hyperparameter at all
    _, sizes, directions = np.linalg.svd(slopes[:, moved], full_matrices=False)
    ridges = directions[sizes < _FLAT]
    if not 0 < len(ridges) <= _MOST_RIDGES:
        return []
    names = variables_at(run, loose[moved][np.linalg.norm(ridges, axis=0) > 1e-3])
    return [
        f"The model is unidentified: the data fix only a combination of {names}, and the rest comes from "
        "vague priors. Drop a redundant term or column, or give them tighter priors."
    ]


def _likelihood_slopes(run: Run, window: Trace) -> Floats:
    """Gradients of the log likelihood at the window's distinct draws: the posterior's less the prior's."""
    settings = run.settings
    run.resettle(np.append(0.0, settings[1:]), run.chains.points)
    slopes = window.gradients - run.evaluate(window.points, True)[1]
    run.resettle(settings, run.chains.points)
    fresh: Floats = slopes[:, 1:][np.diff(window.stats[LP]) != 0]
    return fresh
