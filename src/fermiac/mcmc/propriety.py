"""Improper posteriors whose far plateau no chain need ever find."""

from collections.abc import Iterator

import numpy as np

from fermiac.approx.objective import Objective
from fermiac.mcmc.adaptation.discontinuities import is_rounding
from fermiac.mcmc.adaptation.windows import variables_at
from fermiac.mcmc.run import Run
from fermiac.target import FlatPriors, Floats, Ints

#: Pairs of distances, with the most that the log density falls between them if its integral is infinite.
#: First for a variable itself, where 1 / x is the limit, then for its log, as far as floats go and nearer.
_PROBES = {(1e30, 2e30): np.log(2), (250.0, 500.0): 0.0, (20.0, 40.0): 0.0}
_MOST_PROBED = 64  # coordinates


def improper_coordinates(run: Run) -> Ints:
    """Those that no proper prior holds, as far as the target tells."""
    return run.target.improper() if isinstance(run.target, FlatPriors) else np.empty(0, np.int64)


def levelling_off(run: Run, objective: Objective, point: Floats) -> Iterator[str]:
    """A problem if, along such a coordinate from a point, the density falls too slowly for a finite mass."""
    suspects = improper_coordinates(run)[:_MOST_PROBED]
    if not (len(suspects) and run.target.compiled):
        return
    axes = suspects[:, None] == np.arange(len(point))
    lines, found = np.vstack([axes, -1.0 * axes]), set[int]()
    for distances, fall in _PROBES.items():
        points = point + lines[:, None] * np.array(distances)[:, None]
        near, far = objective.at(points).T
        finite = np.isfinite(near + far)
        for line in np.flatnonzero(finite & (far >= near - fall - 1e-6)):
            # A density that stops short of the farthest pair meets a wall, unless it only ran out of digits.
            if fall or is_rounding(run, points[line, 1]):
                found.add(int(np.abs(lines[line]).argmax()))
        lines = lines[~finite]
    if found:
        yield (
            "The posterior is improper: the density levels off however far "
            f"{variables_at(run, sorted(found))} goes. Give it a proper prior, or bounds."
        )
