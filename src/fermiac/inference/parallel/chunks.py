"""Many small jobs, sent to workers in chunks. The clock decides only who does a job."""

import collections
import contextlib
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent import futures
from typing import Any, NamedTuple

from fermiac.inference.parallel.executors import POLL, Workers, uninterrupted
from fermiac.inference.parallel.serialisation import portable

#: Seconds of a chunk, short enough to lose: on this machine, and beside a scheduler's milliseconds.
BRIEF, LONG = 0.04, 0.4
_AHEAD = 2  # chunks for each worker, so that none waits for its next one
_MOSTLY_PYTHON = 250  # jobs a second, from which the first team's threads only get in each other's way
_GROWTH = 8
_GRACE = 0.6  # seconds in which workers may still hand in what they have


class Stopped(BaseException):
    """Raised in a job that should give up."""


class Team(NamedTuple):
    """Workers that call `work(job)`, and the seconds that a chunk should take them."""

    workers: Workers
    work: Callable[[Any], Any]
    seconds: float


class Chunks:
    """Calls `deliver(key, result or error)` here as each chunk comes back.

    More `teams` may join at any time. Whatever fails with them goes to the first, whose word is final.
    """

    def __init__(self, team: Team, deliver: Callable[[Any, Any], None]) -> None:
        self.teams, self._deliver = [team], deliver
        self._running: dict[futures.Future[Any], tuple[Team, dict[Hashable, Any]]] = {}
        self._rate = 0.0  # jobs a second, of one worker of the last team
        self._most = 1

    def run(self, jobs: Mapping[Any, Any]) -> None:
        waiting = collections.deque(jobs.items())
        while waiting or self._running:
            with uninterrupted():
                self._hand_out(waiting)
                done = futures.wait(self._running, POLL, futures.FIRST_COMPLETED).done
            for future in done:
                self._collect(future)

    def cancel(self) -> list["futures.Future[Any]"]:
        """Cancel the chunks that have not begun, and return the others."""
        return [future for future in self._running if not future.cancel()]

    def salvage(self) -> None:
        """After an interrupt, deliver what has finished or is about to."""
        for future in futures.wait(self.cancel(), _GRACE).done:
            if future.exception() is None:
                self._collect(future)

    def _hand_out(self, waiting: collections.deque[tuple[Hashable, Any]]) -> None:
        rooms = [_AHEAD * team.workers.count() for team in self.teams] if waiting else []
        if len(rooms) > 1 and self._rate > _MOSTLY_PYTHON:
            rooms[0] = 1
        for team, room in zip(self.teams, rooms, strict=False):
            for _ in range(room - sum(own is team for own, _ in self._running.values())):
                # The last chunks shrink, to end together.
                size = min(int(self._rate * team.seconds), self._most, len(waiting) // sum(rooms))
                if waiting:
                    self._submit(team, dict(waiting.popleft() for _ in range(max(size, 1))))

    def _submit(self, team: Team, chunk: dict[Hashable, Any]) -> None:
        sent = not team.workers.share_memory
        self._running[team.workers.submit(_do, team.work, list(chunk.values()), sent)] = team, chunk

    def _collect(self, future: "futures.Future[Any]") -> None:
        (team, chunk), first = self._running[future], self.teams[0]
        try:
            outcomes, seconds = team.workers.result(future)
        except Exception as error:
            # One job that cannot be sent, or that kills its worker, must not take its whole chunk along.
            outcomes, final = [error] * len(chunk), team is first and len(chunk) == 1
            self.teams[1:] = [other for other in self.teams[1:] if other is not team]
        else:
            final = team is first
            if team is self.teams[-1]:
                self._rate = len(chunk) / max(seconds, 1e-6)
            self._most = max(self._most, _GROWTH * len(chunk))
        for (key, job), outcome in zip(chunk.items(), outcomes, strict=False):
            if isinstance(outcome, Exception) and not final:
                self._submit(first, {key: job})
            else:
                self._deliver(key, outcome)
        del self._running[future]


def _do(work: Callable[[Any], Any], jobs: list[Any], sent: bool) -> tuple[list[Any], float]:
    """The outcome of each job until one is stopped, and the seconds that they took."""
    outcomes, began = [], time.perf_counter()
    with contextlib.suppress(Stopped):
        for job in jobs:
            try:
                outcomes.append(work(job))
            except Exception as error:
                outcomes.append(portable(error) if sent else error)
    return outcomes, time.perf_counter() - began
