"""Checks that what a row gets does not depend on which other rows are there, but for a carry-over in time.

The test is to join the old and the new rows: each part must get what it gets alone. Where it does not, the
rows may be a series. Then no row may depend on later ones, and the plain data must hold no statistic.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from fermiac.distributions import StateSpace
from fermiac.distributions.families.process import GaussianProcess
from fermiac.errors import ModelError
from fermiac.graph import Node
from fermiac.models.rebinding.arguments import join, length, map_columns, mixed, shared_part, stretched, take
from fermiac.models.rebinding.probe import Probe, close, grown, is_corner, plain_data
from fermiac.models.tracing.calls import Arguments
from fermiac.models.tracing.snapshots import same
from fermiac.models.tracing.trace import ModelTrace, Role

_MOST_ROWS = 200  # for a model that is probed with its own rows: that tests the function, and needs no more

_APPEND = (
    "append the new rows with their outcomes missing, and read those off the new fit: "
    'fit.update(x=new_x, y=np.full(len(new_x), np.nan))["y"]'
)
FORECAST = f"It belongs to the fitted rows, so it cannot move to others. Instead, {_APPEND}"
FIXED = (
    'Keep each statistic of the fitted data with fm.fixed, as in x - fm.fixed("centre", x.mean()), '
    "and code labels with fm.groups"
)


def check_latents(probe: Probe, trace: ModelTrace, names: str) -> None:
    """Refuse a latent that has draws, and has changed by anything but new groups."""
    for site in trace.with_role(Role.LATENT):
        if site.name not in probe.fitted.sites and not probe.on_own_rows:
            raise ModelError(f"with the new {names} there is a latent {site.name} without draws. {FORECAST}")
        before = probe.draws[site.name].shape[1:] if site.name in probe.draws else site.shape
        named = len(site.dims)
        carries = isinstance(site.d, GaussianProcess)  # to other points, by its own conditional
        if not carries and (len(before) != len(site.shape) or site.shape[named:] != before[named:]):
            way = "If not, use fit.update, which is exact" if probe.scored else f"If not, {_APPEND}"
            raise ModelError(
                f"the shape of the latent {site.name}, {before}, follows from {names}. If it has an element "
                f"for each group, declare it with fm.groups and dims=. {way}"
            )


def check_rows(probe: Probe, old: Arguments, changes: Arguments, new: ModelTrace) -> None:
    """Refuse `changes` to the `old` arguments, whose trace is `new`, if the latents would mean otherwise."""
    for rows in dict.fromkeys(length(old.get(name)) for name, x in changes.items() if x is not None):
        if rows is not None:
            _check_family(probe, old, changes, new, rows)


def _check_family(probe: Probe, old: Arguments, changes: Arguments, new: ModelTrace, rows: int) -> None:
    """Check the arguments that had this many rows. Others may have as many by chance, so try each way."""
    family = {name: x for name, x in old.items() if length(x) == rows}
    given = {name: x for name, x in family.items() if changes.get(name) is not None}
    kept = {name: x for name, x in family.items() if name not in changes}
    count = max((n for name in given if (n := length(changes[name])) is not None), default=1)
    choices = [(given, count), *([(given | kept, rows)] if kept and count in (1, rows) else [])]
    counters = [name for name, x in old.items() if isinstance(x, int | np.integer) and x == rows]
    ways = [
        _Parts(probe, old, changes, new, chosen, totals, added)
        for totals, (chosen, added) in itertools.product([[], counters] if counters else [[]], choices)
    ]
    joinable: list[_Parts] = []
    for parts in itertools.chain(ways, _sideways(probe, changes, new, given)):
        if parts.before and parts.joined and not (parts.transposed and joinable):
            parts.check_shapes()
            if not parts.dependent or parts.are_jumps():
                return
            joinable += [parts] if parts.grows else []
    first = [*joinable, *ways][0]
    if probe.on_own_rows and not joinable:  # their number is tied to something else, so nothing shows
        return
    if not (first.continues() or first.is_mixed_row_by_row() or any(x.is_series() for x in joinable)):
        raise first.refusal()


def _sideways(probe: Probe, changes: Arguments, new: ModelTrace, given: Arguments) -> Iterator["_Parts"]:
    """The same for matrices whose rows of data run along the second axis."""
    pairs = [(x, changes[name]) for name, x in given.items()]
    if all(np.ndim(a) == np.ndim(b) == 2 and hasattr(b, "T") and len(a) == len(b) for a, b in pairs):
        turned = changes | {name: changes[name].T for name in given}
        chosen = {name: x.T for name, x in given.items()}
        yield _Parts(probe, {}, turned, new, chosen, [], len(pairs[0][1].T), transposed=True)


class _Parts:
    """The old and the new rows of some arguments. `totals` are arguments that hold the number of rows."""

    def __init__(
        self,
        probe: Probe,
        fitted: Arguments,
        changes: Arguments,
        after: ModelTrace,
        chosen: Arguments,
        totals: list[str],
        added: int,
        transposed: bool = False,
    ) -> None:
        self.transposed = transposed
        self.probe, self.changes, self.after, self.totals = probe, changes, after, totals
        self.old = {name: shared_part(x, changes.get(name, x)) for name, x in chosen.items()}
        self.new = {name: stretched(changes.get(name, x), added) for name, x in chosen.items()}
        self.rows, self.added = _count(self.old), added
        self.names = ", ".join(n for n in chosen if n in changes)
        for name, value in changes.items():  # a number that the old rows shared
            if np.isscalar(fitted.get(name)) and length(value) == added:
                self.old[name], self.new[name] = stretched(fitted[name], self.rows), value
        self._has_new_groups = bool(grown(probe.fitted.coords, probe.coords))
        self._as_fitted = all(self.old.get(name) is probe.call.named_arguments.get(name) for name in changes)

    def run(self, *parts: Arguments) -> ModelTrace | None:
        """The trace on these rows, one part after another."""
        try:
            rows = {
                name: functools.reduce(functools.partial(join, name), (x[name] for x in parts))
                for name in self.old
            }
        except Exception:  # pandas may refuse in any way
            return None
        rows = {name: x.T for name, x in rows.items()} if self.transposed else rows
        return self.probe.run(self.changes | rows | dict.fromkeys(self.totals, sum(map(_count, parts))))

    @functools.cached_property
    def before(self) -> ModelTrace | None:
        differs = self._has_new_groups or self.totals or self.probe.redrawn
        return self.probe.fitted if self._as_fitted and not differs else self.run(self.old)

    @functools.cached_property
    def joined(self) -> ModelTrace | None:
        return self.run(self.old, self.new)

    def check_shapes(self) -> None:
        assert self.before and self.joined
        check_latents(self.probe, self.joined, self.names)
        for name in filter(
            self._is_joint, [] if self.probe.on_own_rows else self.probe.outcomes(self.before, self.joined)
        ):
            raise ModelError(f"{name} has a joint distribution along the rows of {self.names}. {FORECAST}")

    def _is_joint(self, name: str) -> bool:
        assert self.before and self.joined
        a, b = self.before.sites[name], self.joined.sites[name]
        if isinstance(a.d, StateSpace) and not self.probe.scored:  # its states follow from the new data
            return False
        return a.d is not None and a.shape[len(a.batch_shape) :] != b.shape[len(b.batch_shape) :]

    @functools.cached_property
    def sites(self) -> list[str]:
        """The sites to compare. A summary of all rows, such as a tracked mean, may change with them."""
        if not (self.before and self.joined):
            found = self.probe.outcomes(self.after, *filter(None, [self.before]))
            return [n for n in found if self.after.sites[n].d is not None or self.after.sites[n].shape]
        found = []
        for name in self.probe.outcomes(self.after, self.before, self.joined):
            a, b = self.before.sites[name], self.joined.sites[name]
            grows = len(a.shape) == len(b.shape) and np.not_equal(a.shape, b.shape).sum() == 1
            if not self._is_joint(name) and (
                grows or a.role is (Role.FACTOR if self.probe.scored else Role.OBSERVED)
            ):
                found.append(name)
        return found

    @functools.cached_property
    def dependent(self) -> list[str]:
        """The sites in which a part of the joined rows gets something else than it gets alone."""
        return [name for name in self.sites if not self._adds_up(name)]

    @functools.cached_property
    def grows(self) -> bool:
        """Whether the joined rows reach the sites. Those of a table that the rows look up do not."""
        if not (self.before and self.joined):
            return False
        return not all(self.probe.alike(self.before, self.joined, name) for name in self.dependent)

    def are_jumps(self) -> bool:
        """Whether the rows act on others only as doses do, and each is the same jump whatever follows it."""
        assert self.before and self.joined
        jumps = self.probe.jumps
        if not all(jumps(self.joined, name) and self._adds_up(name, jumps=False) for name in self.dependent):
            return False
        pairs = (self.before, self.joined), (self.after, self.run(self.new, self.old))
        return all(
            whole and jumps(part, x) <= jumps(whole, x) for part, whole in pairs for x in self.dependent
        )

    def _adds_up(self, name: str, jumps: bool = True) -> bool:
        assert self.before and self.joined
        readings = (
            self.probe.reading(trace, name, jumps) for trace in (self.before, self.after, self.joined)
        )
        for a, b, whole in zip(*readings, strict=False):
            if self.after.sites[name].role is Role.FACTOR:
                if not close(_total(a) + _total(b), _total(whole)).all():
                    return False
            elif not (is_corner(a, whole) and is_corner(b, whole, _longer(a, whole))):
                return False
        return True

    def continues(self) -> bool:
        """Whether the new rows begin with the old ones, which get what they got."""
        longer = self.added >= self.rows and all(
            same(take(self.new[n], slice(self.rows)), x) for n, x in self.old.items()
        )
        if not longer or self._starts(self.before, self.after):
            return longer
        # A table that the other new rows read past its old end, such as the inputs of a forecast.
        alone = None if self.probe.on_own_rows else self.probe.run(self.new)
        return self._starts(self.probe.baseline, alone)

    def _starts(self, part: ModelTrace | None, whole: ModelTrace | None) -> bool:
        if not (part and whole):
            return False
        rowwise = (name for name in self.sites if self.after.sites[name].role is not Role.FACTOR)
        return all(
            n in part.sites and n in whole.sites and self.probe.starts(part, whole, n) for n in rowwise
        )

    def is_mixed_row_by_row(self) -> bool:
        """Whether, with any of the new rows set back, each number is what the old or the new rows make it.

        This serves a changed series, and a table whose length is tied to something else, such as the groups.
        """
        if self.added < self.rows or self.probe.on_own_rows:
            return False
        order = np.random.default_rng(0).permutation(self.added)
        first = np.arange(self.added) == 0
        masks = [order % 2 == 0, order % 2 == 1, first, ~first]
        old, *mixtures = (self._restored(rows, self.run) for rows in (True, *masks))
        if self.added > self.rows and (self.grows or not self._grows_harmlessly(old)):
            return False
        if not old or not all(x and set(self.sites) <= x.sites.keys() & old.sites.keys() for x in mixtures):
            return False
        traces = [old, self.after, *filter(None, mixtures)]
        parameters = [[x for name in self.sites for x in self.probe.reading(trace, name)] for trace in traces]
        data = [[x.param for x in plain_data(trace, self.sites)] for trace in traces]
        if not self.grows:
            return _are_mixtures(parameters) or _are_mixtures(data)
        # The first row may not depend on the others, even through latents, as it does in s / s.max().
        pairs = zip(parameters[0] + parameters[1], parameters[-2] + parameters[-1], strict=False)
        return _are_mixtures(data, masks) and all(close(a.flat[:1], b.flat[:1]).all() for a, b in pairs)

    def _grows_harmlessly(self, restored: ModelTrace | None) -> bool:
        """Whether the rows that a table gains leave the fitted ones alone. Groups have their own check."""
        if alone := self._restored(True, self.probe.run):
            return self._starts(self.probe.baseline, alone)
        return self._has_new_groups or self._starts(self.before, restored)

    def _restored(self, rows: Any, run: Callable[[Arguments], ModelTrace | None]) -> ModelTrace | None:
        try:
            return run(
                {name: mixed(name, x, self.new[name], rows, not self.grows) for name, x in self.old.items()}
            )
        except Exception:  # pandas may refuse in any way
            return None

    def is_series(self) -> bool:
        """Whether the new rows are a whole series, in which a row depends only on those before it."""
        return (self.added >= self.rows or self.probe.on_own_rows) and self._carries_over

    @functools.cached_property
    def _carries_over(self) -> bool:
        if not (self.before and self.grows):
            return False
        swapped = self.run(self.new, self.old)
        return self._is_causal(self.old, self.before, self.joined, self.new, swapped) and self._is_causal(
            self.new, self.after, swapped, self.old, self.joined
        )

    def _is_causal(
        self,
        own: Arguments,
        alone: ModelTrace,
        first: ModelTrace | None,
        other: Arguments,
        last: ModelTrace | None,
    ) -> bool:
        """Whether the `own` rows, which come `first` and `last` in two joined traces, can be a series.

        Each array of their plain data must be unchanged by earlier rows, or by earlier rows of zeros as a
        running sum is, or else follow from the position alone.
        """
        zeros = {name: map_columns(x, np.zeros_like) for name, x in other.items()}
        if not (self._starts(alone, first) or self._starts(alone, self.run(own, zeros, other))):
            return False
        left = _unmatched(plain_data(alone, self.dependent), last, self.dependent)
        codes, numbers = ([x for x in left if (x.kind == "index") == kind] for kind in (True, False))
        left = codes + _unmatched(numbers, self.run(zeros, own) if numbers else None, self.dependent)
        if left and not self.probe.scored:  # under a learnt prior, the count of time would start again
            order = np.random.default_rng(0).permutation(_count(own))
            shuffled = {name: take(x, order) for name, x in own.items()}
            backwards = {name: take(x, slice(None, None, -1)) for name, x in other.items()}
            left = [
                x
                for rows in (shuffled, backwards)
                for x in _unmatched(left, self.run(rows, own), self.dependent, False)
            ]
        return not left

    def refusal(self) -> ModelError:
        if not (self.before and self.joined):
            return ModelError(
                f"the new {self.names} cannot be checked against the fitted one: the model neither runs on "
                f"the two joined nor treats their rows one by one. Give it rows along its first axis, and "
                f"keep the length of its other axes: for another grid, use a row for each cell. {FIXED}"
            )
        name = self.dependent[0]
        if self._carries_over:
            return ModelError(
                f"{name} carries over from row to row, and the new {self.names} is shorter than the fitted "
                "one, so it may be a series of its own or the rest of that one: pass the whole series from "
                "its start"
            )
        way = ", or use fit.update" if self.probe.scored else ""
        return ModelError(
            f"what {name} gets in one row depends on the other rows of {self.names}, so on other rows the "
            f"latents would mean something else. {FIXED}{way}"
        )


def _count(rows: Arguments) -> int:
    return length(rows) or 0


def _total(reading: Any) -> Any:
    return reading.reshape(len(reading), -1).sum(1)


def _longer(part: Any, whole: Any) -> list[int]:
    shape = (len(part), *[1] * (whole.ndim - part.ndim), *part.shape[1:])
    return [axis for axis in range(whole.ndim) if shape[axis] != whole.shape[axis]]


def _are_mixtures(versions: list[list[Any]], masks: Sequence[Any] = ()) -> bool:
    """Whether each element of each array is, in the later versions, as in one of the first two.

    Where `masks` say which rows are from the first, an array along the rows must follow them.
    """
    if len({tuple(x.shape for x in arrays) for arrays in versions}) > 1:
        return False
    for a, b, *rest in zip(*versions, strict=True):
        if masks and a.shape[:1] == masks[0].shape:
            agree = [close(np.where(mask, a.T, b.T), x.T) for mask, x in zip(masks, rest, strict=True)]
        else:
            agree = [close(a, x) | close(b, x) for x in rest]
        if not all(x.all() for x in agree):
            return False
    return True


def _unmatched(
    data: list[Node], trace: ModelTrace | None, names: list[str], at_end: bool = True
) -> list[Node]:
    """The arrays that are not the end, or else the start, of one of the trace's."""
    if not (trace and data and trace.sites.keys() >= set(names)):
        return data
    arrays = [x.param for x in plain_data(trace, names)]
    exact = {x.tobytes() for x in arrays}
    return [x for x in data if x.param.tobytes() not in exact and not any(_corners(x.param, arrays, at_end))]


def _corners(part: Any, arrays: list[Any], at_end: bool) -> Iterator[bool]:
    for whole in arrays:
        if whole.ndim == part.ndim:
            longer = _longer(part[None], whole[None])
            ends = (far for n in range(1, len(longer) + 1) for far in itertools.combinations(longer, n))
            yield any(
                is_corner(part[None], whole[None], far) for far in (ends if at_end and longer else [()])
            )


def check_own_rows(probe: Probe, names: Collection[str], thorough: bool = True) -> None:
    """Refuse a model whose latents would mean something else on some of the rows of these arguments."""
    arguments, probe.on_own_rows = probe.call.named_arguments, True
    for rows in dict.fromkeys(filter(None, (length(arguments[name]) for name in names))):
        family = {name: x for name, x in arguments.items() if length(x) == rows}
        totals = [name for name, x in arguments.items() if isinstance(x, int | np.integer) and x == rows]
        first = np.linspace(0, rows - 1, min(rows, _MOST_ROWS), dtype=int)
        old = arguments | {name: take(x, first) for name, x in family.items() if rows > _MOST_ROWS}
        for picked in _selections(rows, thorough):
            part = {name: take(x, picked) for name, x in family.items()}
            for changes in (part, part | dict.fromkeys(totals, len(picked)))[: 1 + bool(totals)]:
                if new := probe.run(changes):
                    check_latents(probe, new, ", ".join(family))
                    check_rows(probe, old | dict.fromkeys(totals, len(first)), changes, new)
                    break


def _selections(rows: int, thorough: bool) -> Iterator[Any]:
    """Some rows backwards, and single rows, which lack most labels and have a mean of their own."""
    yield np.unique(np.linspace(rows // 3, rows - 1, min(rows, _MOST_ROWS) // 2 + 1, dtype=int))[::-1]
    if thorough:
        yield from np.unique(np.linspace(0, rows - 1, 4, dtype=int))[:, None]
