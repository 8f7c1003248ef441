"""Checkpointing by replay: a resumed run repeats its Python code, and reads each costly result from a log.

So no sampler has to describe its state in the middle of warm-up.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from fermiac.errors import ModelError
from fermiac.mcmc.scheduler import Scheduler, Timing
from fermiac.target import Floats


class Records(Protocol):
    """An append-only sequence of plain data."""

    def read(self) -> Any:
        """The next record of an earlier run, or None once there are no more."""

    def append(self, record: Any) -> None: ...


class Journal:
    """Writes the results of a run's work to `records`, or replays those that are there already."""

    def __init__(self, records: Records, scheduler: Scheduler) -> None:
        self._records, self._scheduler = records, scheduler
        self._next, self._rounds = records.read(), 0

    def _read(self, kind: type) -> Any:
        if type(record := self._next) is not kind:
            _refuse()
        self._next = self._records.read()
        return record

    def summary(self) -> Any:
        """The dict with which the records begin, if one has replaced those of warm-up."""
        return self._read(dict) if type(self._next) is dict else None

    @property
    def replaying(self) -> bool:
        """Whether the earlier run got further than this one has."""
        return self._next is not None

    def choice(self, value: int) -> int:
        """A number that the clock chose: the earlier run's, if it got this far."""
        if self.replaying:
            return int(self._read(int))
        self._records.append(value)
        return value

    def step(
        self,
        compute: Callable[[], object],
        settings: Floats,
        results: Sequence[Any],
        state: Sequence[Any] = (),
        final: bool = False,
    ) -> bool:
        """Call `compute`, or restore what it did and return True.

        It fills the `results`, and may update the arrays of `state`, of which only changes are written.
        Results that are `final` never change afterwards, and need no copy.
        """
        scheduler, checksum = self._scheduler, float(np.abs(settings).sum())
        if not self.replaying:
            before = [x.copy() for x in state]
            compute()
            changes = [
                None if np.array_equal(x, old) else x.copy() for x, old in zip(state, before, strict=True)
            ]
            results = [_compact(x) if final else x.copy() for x in results]
            scheduler.nans = scheduler.nan_reports(settings)
            self._records.append([[*results, *changes], checksum, scheduler.timing, scheduler.nans])
            return False
        arrays, earlier, timing, scheduler.nans = self._read(list)
        scheduler.timing, places = Timing(*timing), [*results, *state]
        if len(places) != len(arrays) or not math.isclose(checksum, earlier, rel_tol=1e-6):
            _refuse()
        for place, array in zip(places, arrays, strict=True):
            if array is not None:
                place[...] = array if array.shape in (place.shape, ()) else _refuse()
        return True

    def check_round(self, logged: Floats, found: Callable[[], Floats]) -> None:
        """Compare the log density after ever fewer replayed rounds: two models may differ only there."""
        self._rounds += 1
        if self._rounds.bit_count() == 1 and not np.allclose(found(), logged, 1e-9, 1e-9):
            raise ModelError(
                "the checkpoint comes from another model or other data, whose log density differs, and is "
                "left as it is: repeat the call that began it, or choose a new path"
            )


def _compact(array: Any) -> Any:
    """The same numbers in fewer bytes, if they are all alike or are small counts, as most statistics are."""
    if array.size and (first := array.flat[0]) == array.flat[-1] and (array == first).all():
        return np.array(first)
    if array.size and first % 1 == 0 and np.array_equal(small := array.astype(np.uint8), array):
        return small
    return array


def _refuse() -> NoReturn:
    raise ModelError(
        "this run takes another course than the one in its checkpoint, which is left as it is: "
        "resume on the machine and with the library versions that began it, or choose a new path"
    )
