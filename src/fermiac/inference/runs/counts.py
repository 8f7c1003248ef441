"""Checks the draws of counts that have no upper bound against the bounds to which they were summed."""

from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.inference.runs.outcome import Ending, Outcome
from fermiac.models import Posterior
from fermiac.models.marginalisation.count_bounds import Bounds, Reach, problems_of, raised, reach_of
from fermiac.results import Draws
from fermiac.target import Floats


def checked(
    posterior: Posterior, draws: Draws, ending: Ending, points: Floats, settings: Floats
) -> tuple[Draws, Ending]:
    """The draws and the ending with any problem. Counts that were not stored are drawn anew at the points."""
    bounds, outputs = posterior.joint.bounds, posterior.joint.outputs
    if not isinstance(draws.values, dict):  # Ctrl-C has stopped the run
        return draws, ending | {"bounds": bounds}
    values = _stored(bounds, draws)
    if unstored := {name: outputs[name] for name in bounds if name not in values}:
        rows = points.reshape(-1, points.shape[-1])
        values |= posterior.record(rows, settings, np.random.default_rng(0), only=unstored)
    reaches = {name: reach_of(x) for name, x in values.items()}
    alarms = (*problems_of(bounds, reaches), *draws.alarms)
    plain = {name: (x.mean, x.needed) for name, x in reaches.items()}
    return replace(draws, alarms=alarms), ending | {"bounds": bounds, "reaches": plain, "alarms": alarms}


def next_bounds(outcome: Outcome) -> Bounds | None:
    """The bounds for another fit, if this one's were too low and can be raised."""
    ending = outcome.origin.ending
    bounds = ending.get("bounds", {})
    higher = raised(bounds, {name: Reach(*x) for name, x in ending.get("reaches", {}).items()})
    return None if higher == bounds else higher


def cut_off(posterior: Posterior, draws: Draws) -> list[str]:
    """The problems of a fit that has gone on, whose bounds had room to spare: only draws that reach one."""
    bounds = posterior.joint.bounds
    return problems_of(bounds, {name: Reach(x.mean(), x.max()) for name, x in _stored(bounds, draws).items()})


def _stored(bounds: Bounds, draws: Draws) -> dict[str, Any]:
    return {name: np.concatenate(draws.values[name]) for name in bounds if name in draws.values}
