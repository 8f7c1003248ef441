"""Where work runs. The clock decides only that, and never a result.

Machine code goes to threads, once there is enough of it to repay waking one. Python, which threads cannot
share, goes to worker processes if there is enough of it to repay their start, and for as long as it pays.
"""

import collections
import time
from collections.abc import Callable, Collection

from fermiac.runtime.parallel.threads import blocks_of, for_each

#: Gives the call that does the work of the chains from `first` up to `last`.
ChainTask = Callable[[int, int], Callable[[], None]]

THREAD_SECONDS = 3e-4  # of work, that repay waking a thread
ROUND_TRIP_SECONDS = 1.5e-3  # of work, that repay the trip to a worker process and back
START_SECONDS = 0.5  # of work, that repay starting worker processes
_BRIEF_SECONDS = 2e-3  # of machine code, that the caller can run without being slow to see Ctrl-C
_SMALL_FIT_SECONDS = 0.01  # a longer fit is mostly machine code, which threads share well enough
_MOST_PROCESSES = 6  # for a batch: receiving their fits keeps this process busy
_RECENT = 32  # calls or fits, over which the noise of the clock averages out


def run_chains(task: ChainTask, count: int, cores: int, seconds: float, stop: Callable[[], None]) -> float:
    """Do the work of `count` chains, expected to take `seconds` on one core, and return the seconds it took.

    On Ctrl-C, `stop` is called, and must make the machine code return.
    """
    brief, cores = seconds < _BRIEF_SECONDS, 1 if seconds < THREAD_SECONDS else cores
    calls = [task(x.start, x.stop) for x in blocks_of(count, -(-count // cores) if brief else 1)]
    spent: list[float] = []

    def timed(call: Callable[[], None]) -> None:
        began = time.perf_counter()
        call()
        spent.append(time.perf_counter() - began)

    for_each(timed, calls, cores, None if brief else stop)
    return sum(spent)


class CallTimes:
    """The recent calls of a Python function, by which each further call goes to a worker or stays here."""

    def __init__(self) -> None:
        self._inside = collections.deque[float](maxlen=_RECENT)
        self._waited = collections.deque[float](maxlen=_RECENT)
        self._total, self._patience, self._sending = 0.0, START_SECONDS, False

    def record(self, inside: float, waited: float) -> None:
        """Note the seconds of a call: inside the function, and with any trip to a worker and back."""
        self._inside.append(inside)
        self._waited.append(waited)
        self._total += inside

    def favour(self, workers: int) -> bool:
        """Whether so many workers, called at once, are now faster than this process alone.

        Each time that they stop being so, twice as much work must pass before they get another try.
        """
        if self._total < self._patience:
            return False
        faster = _typical(self._inside) > max(ROUND_TRIP_SECONDS, _typical(self._waited) / workers)
        if self._sending and not faster:
            self._total, self._patience = 0.0, 2 * self._patience
        self._sending = faster
        return faster


def _typical(seconds: Collection[float]) -> float:
    """The mean without the slowest, which may have imported or compiled something."""
    ordered = sorted(seconds)[:-1]
    return sum(ordered) / max(len(ordered), 1)


class CoreUsage:
    """How many cores a batch keeps busy with threads alone. Make it once the first fit has compiled."""

    def __init__(self, cores: int) -> None:
        self._cores, self._fits = cores, 0
        self._began = time.perf_counter(), time.process_time()

    def record(self, fits_left: int) -> tuple[int, int]:
        """Note a finished fit, and give the threads and the worker processes that should do the rest."""
        seconds, busy = time.perf_counter() - self._began[0], time.process_time() - self._began[1]
        self._fits += 1
        small = self._fits >= _RECENT and busy < _SMALL_FIT_SECONDS * self._fits
        if not small or seconds / self._fits * fits_left < START_SECONDS:
            return self._cores, 0
        threads = min(max(round(busy / seconds), 1), self._cores)
        return threads, min(self._cores - threads, _MOST_PROCESSES)
