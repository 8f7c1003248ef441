"""Ranks fits to the same data by cross-validation, and refuses those whose scores are on different scales."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.distributions import Censored
from fermiac.distributions.attributes import known_bounds
from fermiac.errors import ModelError
from fermiac.inference.fit import Fit, behind
from fermiac.inference.workflow import estimates
from fermiac.models.joint.terms import weigh
from fermiac.models.predictive.pointwise_likelihood import Pointwise, pointwise, present
from fermiac.models.tracing.trace import Site
from fermiac.results.loo import ranking

if TYPE_CHECKING:
    import pandas as pd


def compare(fits: Mapping[Any, Fit], name: str | None = None) -> "pd.DataFrame":
    """The `loo` of each fit, best first. `elpd_diff` is the loss against the best, and `se_diff` its error.

    `name` picks the observed variable if there are several. Fits to different data are refused, and so are
    fits of which one gives a value a probability and another a density.
    """
    if not (isinstance(fits, Mapping) and fits and all(isinstance(fit, Fit) for fit in fits.values())):
        raise ModelError('fm.compare takes a dict of fits by label, such as {"line": a, "curve": b}')
    outcomes = {label: behind(fit) for label, fit in fits.items()}
    parts = {label: pointwise(x.origin.model_for("fm.compare"), name) for label, x in outcomes.items()}
    for a, b in itertools.combinations(parts, 2):
        _check_comparable(f"{a!r} and {b!r}", parts[a], parts[b])
    table = ranking({label: estimates.cross_validate(outcomes[label], part) for label, part in parts.items()})
    estimates.warn_of_problems("The ranking", {repr(label): x for label, x in outcomes.items()})
    return table


def _check_comparable(labels: str, first: Pointwise, second: Pointwise) -> None:
    """The data within a factor are not declared, so only their number can be checked."""
    a, b = first.site, second.site
    if a and b and (a.shape != b.shape or not _same_outcomes(a, b).all()):
        raise ModelError(
            f"{labels} were fitted to different data, so their scores do not compare: fit the same values of "
            f"{a.name} in the same order and censored alike, and put any transform in the distribution"
        )
    if a and b and present(a).shape != present(b).shape:
        raise ModelError(
            f"{labels} leave out different parts of {a.name}: use vectors in both, or in neither"
        )
    if a and b and not np.allclose(weigh(a, 1), weigh(b, 1)):
        raise ModelError(f"{labels} weigh the values of {a.name} differently: give both the same weights")
    if first.node.size != second.node.size:
        raise ModelError(
            f"{labels} were fitted to different data, of {first.node.size:,} and {second.node.size:,} rows "
            "with those of factors, so their scores do not compare: fit the same rows in the same order"
        )
    if a and b and (unlike := (_is_probability(a) != _is_probability(b)) & ~np.isnan(a.value)).any():
        raise ModelError(
            f"{labels} do not compare: for {unlike.sum():,} values of {a.name}, such as "
            f"{b.value[unlike][0]:g}, one gives a probability and the other a density, which depends on the "
            "units. Make both discrete or both continuous, with the same censoring and point masses"
        )


def _records(site: Site) -> Any:
    """The lower and the upper end of each observation as it was given, along a first axis."""
    return np.stack([site.value, site.value if site.upper is None else site.upper])


def _intervals(site: Site) -> Any:
    """The same, with a value on a bound of `Censored` widened to the range that it stands for."""
    lower, upper = records = _records(site)
    if not isinstance(site.d, Censored):
        return records
    return np.stack([site.d.interval(lower)[0], site.d.interval(upper)[1]])


def _same_outcomes(a: Site, b: Site) -> Any:
    """Whether each pair of observations is recorded alike, or is one event under either distribution."""
    same = (_records(a) == _records(b)).all(0) | (np.isnan(a.value) & np.isnan(b.value))
    for d in a.d, b.d:
        support = known_bounds((d.d if isinstance(d, Censored) else d).support)
        ends = np.clip([_intervals(a), _intervals(b)], *support)
        if d.discrete:
            ends = np.stack([np.ceil(ends[:, 0]), np.floor(ends[:, 1])], axis=1)
        censored = np.less(*_intervals(a)) | np.less(*_intervals(b))
        same |= censored & (ends[0] == ends[1]).all(0)
    return same


def _is_probability(site: Site) -> Any:
    return np.less(*_records(site)) | site.d.has_atom_at(site.value)
