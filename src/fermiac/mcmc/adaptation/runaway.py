"""Chains that run away, as they do on an improper posterior. Such a run is hopeless, and is ended cheaply."""

import math

import numpy as np

from fermiac.mcmc.run import Run

_ENDLESS = 1e100  # from which the verdict calls a posterior improper, whatever its draws do later


def check_for_runaway(run: Run) -> None:
    """Give up on the run if most chains have taken a variable towards the end of the floats."""
    if run.hopeless or not np.abs(run.chains.points).max() > math.log(_ENDLESS):  # no transform beats exp
        return
    values = run.target.constrain(run.chains.points, run.settings)
    beyond = {name: (np.abs(x) > _ENDLESS).reshape(run.count, -1).any(axis=1) for name, x in values.items()}
    if names := [name for name, chains in beyond.items() if chains.mean() > 0.5]:
        run.hopeless = True
        run.alarms.append(
            f"The posterior looks improper: {', '.join(names[:3])} ran beyond {_ENDLESS:.0e} in warm-up. "
            "Use a proper prior. The run was cut short, so its draws and any other problems mean nothing."
        )


def spreading(run: Run, coordinate: int) -> float:
    """By what factor the chains' range in a coordinate has changed since halfway through warm-up.

    It is of the middle half of a typical chain, which one trip into a heavy tail leaves alone.
    """
    windows = (run.burn_in[i].trace.points[..., coordinate] for i in (len(run.burn_in) // 2, -1))
    halfway, last = (np.median(np.ptp(np.quantile(x, [0.25, 0.75], axis=1), axis=0)) for x in windows)
    return float(last / halfway)
