"""Bounds to which counts that have none are summed, and how far their draws say that those must reach."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import attributes
from fermiac.distributions.composite import is_simple
from fermiac.distributions.numerics import traced
from fermiac.models.joint.joint import Joint
from fermiac.models.marginalisation.value_ranges import least_count
from fermiac.models.tracing.trace import Site

#: With more values than this, a sum at every gradient takes longer than Metropolis steps do.
MOST_VALUES = 2048
_FEWEST_VALUES = 32
_SEEN = 3  # times the largest count observed: enough if a third of each is seen, and else it is raised
_PRIOR_TAIL, _PRIOR_VALUES = 1e-6, 256  # a prior is covered up to this tail, if that takes no more values

#: By name, the least and the greatest value of each sum.
Bounds = dict[str, tuple[int, int]]


class Reach(NamedTuple):
    """What the draws of a count show, for its largest element."""

    mean: float
    #: As far again beyond the largest draw as that is from the mean. Past this, the mass is negligible.
    needed: float


def first_bounds(joint: Joint) -> Bounds:
    """A guess for each latent count that has a lower bound alone, unless it is too large to sum."""
    counts = [site for site in joint.unknowns if _is_open_count(site)]
    found = {site.name: _guess(joint, site) for site in counts}
    return {name: (low, high) for name, (low, high) in found.items() if high - low < MOST_VALUES}


def _is_open_count(site: Site) -> bool:
    if not site.d.discrete or site.d.event_ndim or not site.node.size or site.name != site.variable_name:
        return False
    lower, upper = attributes.bounds(site.d.support)
    return not traced(lower, upper) and bool(np.isfinite(lower).all() and np.isinf(upper).any())


def _guess(joint: Joint, site: Site) -> tuple[int, int]:
    least = np.maximum(least_count(joint, site), attributes.bounds(site.d.support)[0])
    low, high = least.min(), least.max() + (_SEEN - 1) * abs(least).max()
    if is_simple(site.d) and site.d.is_plain():
        middle, far = (np.max(site.d.ppf(q)) for q in (0.5, 1 - _PRIOR_TAIL))
        high = max(high, min(far, max(2 * middle, _PRIOR_VALUES)))
    return int(np.ceil(low)), int(high) + _FEWEST_VALUES


def reach_of(draws: Any) -> Reach:
    """From draws with one leading axis. The largest of a few lies less far out, so it needs more room."""
    mean, room = draws.mean(0), 2 if len(draws) >= 400 else 4
    return Reach(float(mean.max()), float(np.max(mean + room * (draws.max(0) - mean))))


def too_low(bounds: Bounds, reaches: Mapping[str, Reach]) -> list[str]:
    """The counts whose draws come too near their bounds."""
    return [name for name, reach in reaches.items() if reach.needed >= bounds[name][1]]


def raised(bounds: Bounds, reaches: Mapping[str, Reach]) -> Bounds:
    """The bounds for another fit. A count whose bulk lies beyond any sum gets none, and so takes steps."""
    new = dict(bounds)
    for name in too_low(bounds, reaches):
        (low, high), reach = bounds[name], reaches[name]
        crowded = high - reach.mean < 0.1 * (high - low)  # so the draws say little about how far to go
        if crowded and high - low + 1 >= MOST_VALUES:
            del new[name]
        else:
            width = max((4 if crowded else 2) * (high - low), int(reach.needed) - low)
            new[name] = low, low + min(width, MOST_VALUES - 1)
    return new


def problems_of(bounds: Bounds, reaches: Mapping[str, Reach]) -> list[str]:
    """The lines for the verdict."""
    return [
        f"{name} has no upper bound and was summed up to {bounds[name][1]:,}, but its draws come near that, "
        f"so the tail of the posterior is cut off. The data say little about how large {name} is: give it, "
        "or what it trades off against, a more informative prior, or state a bound with fm.Truncated."
        for name in too_low(bounds, reaches)
    ]
