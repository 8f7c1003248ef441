"""The search for modes that comes before an approximation."""

from typing import NamedTuple

import numpy as np

from fermiac.approx.laplace import conditional_scales
from fermiac.approx.modes import Mode, shares_of, substantial
from fermiac.approx.objective import Objective
from fermiac.inference.approximation.verdict import ADVICE
from fermiac.mcmc import Run, initialisation, modes
from fermiac.mcmc.propriety import levelling_off
from fermiac.target import Floats

_MOST_PEAKS = 8  # that get a Gaussian of their own
_FAR = 0.1  # the share of a variance that makes a mode matter, however light it is


class Places(NamedTuple):
    """Where the search began, and the optima that stand for the modes."""

    starts: Floats
    peaks: Floats


def search(run: Run, objective: Objective) -> Places:
    """Search as warm-up does, and leave in `run.alarms` what speaks against any approximation."""
    initialisation.place(run, run.inits, gradient := objective.has_gradient)
    starts = initialisation.chains_and_further_starts(run, gradient)
    scales = 1.0 if gradient else conditional_scales(objective, starts[0])
    found = _that_matter(initialisation.search(run, starts, gradient, scales).modes)
    run.alarms += levelling_off(run, objective, run.modes.highest)
    if found[1:]:
        run.alarms.append(
            f"The posterior has several modes in {modes.differing(run, found)}, and an approximation may "
            f"miss some or misjudge their shares. {ADVICE}"
        )
    return Places(run.chains.points, np.array([x.point for x in found[:_MOST_PEAKS]] or [run.modes.highest]))


def _that_matter(found: list[Mode]) -> list[Mode]:
    """Heaviest first: those of some mass, and those so far away that a little would change a spread."""
    if not (found := sorted(found, key=lambda mode: -mode.log_mass)):
        return []
    heavy, main = {id(mode) for mode in substantial(found)}, found[0]
    gaps = np.array([np.max(np.abs(mode.point - main.point) / main.widths) for mode in found])
    return [
        x for x, far in zip(found, shares_of(found) * gaps**2 > _FAR, strict=True) if far or id(x) in heavy
    ]
