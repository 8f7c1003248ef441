"""The data that a cross-validation scored, and whether two such scores are on one scale."""

from typing import Any, NamedTuple, Self

import numpy as np

from fermiac.distributions import Censored
from fermiac.distributions.attributes import known_bounds
from fermiac.errors import ModelError
from fermiac.models.joint.terms import weigh
from fermiac.models.predictive.pointwise_likelihood import Pointwise
from fermiac.models.tracing.trace import Site


class ObservedVariable(NamedTuple):
    """An observed variable as plain arrays."""

    name: str
    #: The lower and the upper end of each value as it was given, along a first axis.
    records: Any
    #: The same, with a value on a bound of `Censored` widened to the range that it stands for.
    intervals: Any
    support: Any
    discrete: bool
    #: Where the likelihood is a probability, and not a density.
    is_probability: Any
    weights: Any

    @classmethod
    def of(cls, site: Site) -> Self:
        d = site.d
        intervals = records = np.stack([site.value, site.value if site.upper is None else site.upper])
        if isinstance(d, Censored):
            intervals = np.stack([d.interval(records[0])[0], d.interval(records[1])[1]])
        support = known_bounds((d.d if isinstance(d, Censored) else d).support)
        is_probability = np.less(*records) | d.has_atom_at(site.value)
        return cls(site.name, records, intervals, support, d.discrete, is_probability, weigh(site, 1))


class Observations(NamedTuple):
    """What was left out in turn. The data within a factor are not declared, so only their number is known."""

    present: Any
    outcomes: ObservedVariable | None
    #: The group of each observation, if whole groups were held out.
    groups: Any

    @classmethod
    def of(cls, likelihood: Pointwise, groups: Any = None) -> Self:
        return cls(
            likelihood.present, ObservedVariable.of(likelihood.site) if likelihood.site else None, groups
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """That of their scores: as in the data, or flat if any are missing."""
        return self.present.shape if self.present.all() and self.present.ndim else (int(self.present.sum()),)


def check_comparable(labels: str, first: Observations, second: Observations) -> None:
    """Refuse two scores that are of different data, or on different scales."""
    a, b, counts = first.outcomes, second.outcomes, (first.present.sum(), second.present.sum())
    if a and b and a.records.shape != b.records.shape and counts[0] != counts[1]:
        raise ModelError(
            f"{labels} were fitted to different data, of {counts[0]:,} and {counts[1]:,} values, so their "
            "scores do not compare: fit the same rows. Drop from both any that one leaves out for a gap"
        )
    if a and b and (a.records.shape != b.records.shape or not _same_outcomes(a, b).all()):
        raise ModelError(
            f"{labels} were fitted to different data, so their scores do not compare: fit the same values of "
            f"{a.name} in the same order and censored alike, and put any transform in the distribution"
        )
    if a and b and counts[0] != counts[1] and first.present.ndim != second.present.ndim:
        raise ModelError(
            f"{labels} leave out different parts of {a.name}: use vectors in both, or in neither"
        )
    if counts[0] != counts[1]:
        raise ModelError(
            f"{labels} were fitted to different data, of {counts[0]:,} and {counts[1]:,} rows "
            "with those of factors, so their scores do not compare: fit the same rows in the same order"
        )
    if a and b and not np.allclose(a.weights, b.weights):
        raise ModelError(f"{labels} weigh the values of {a.name} differently: give both the same weights")
    if a and b and (unlike := (a.is_probability != b.is_probability) & ~np.isnan(a.records[0])).any():
        raise ModelError(
            f"{labels} do not compare: for {unlike.sum():,} values of {a.name}, such as "
            f"{b.records[0][unlike][0]:g}, one gives a probability and the other a density, which depends on "
            "the units. Make both discrete or both continuous, with the same censoring and point masses"
        )
    if not np.array_equal(first.groups, second.groups):
        raise ModelError(
            f"{labels} held out different groups, so they score different predictions: give each "
            "fit.kfold the same by="
        )


def _same_outcomes(a: ObservedVariable, b: ObservedVariable) -> Any:
    """Whether each pair of observations is recorded alike, or is one event under either distribution."""
    same = (a.records == b.records).all(0) | (np.isnan(a.records[0]) & np.isnan(b.records[0]))
    censored = np.less(*a.intervals) | np.less(*b.intervals)
    for x in a, b:
        ends = np.clip([a.intervals, b.intervals], *x.support)
        if x.discrete:
            ends = np.stack([np.ceil(ends[:, 0]), np.floor(ends[:, 1])], axis=1)
        same |= censored & (ends[0] == ends[1]).all(0)
    return same
