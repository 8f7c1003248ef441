"""A run whose chains each take their rounds on a worker. Starts, pooling and recording stay here."""

import functools
import os
import pickle
import pkgutil
import threading
import time
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from fermiac.inference.parallel.executors import POLL, Workers, uninterrupted
from fermiac.inference.parallel.serialisation import serialise
from fermiac.mcmc import Run, Transition
from fermiac.mcmc.scheduler import Scheduler, Timing
from fermiac.mcmc.state import KernelArgs
from fermiac.models import Posterior, standardised_posterior
from fermiac.runtime.blas import one_thread_for
from fermiac.target import Expanded

_CHAIN_SECONDS = 1.0  # of a round, which is long beside its trip
_KEPT = threading.local()  # on a worker: the last run's name and its compiled posterior


class _ChainRound(NamedTuple):
    parts: list[Any]
    calls: int
    seconds: float
    nans: list[str]


def remote_run(workers: Workers, posterior: Posterior, count: int, rng: Any, cores: int) -> Run:
    """A run with the draws of a local one, since a round's length and place change none."""
    run = Run(posterior, count, rng, cores)
    if not isinstance(posterior, Expanded):  # whose rounds are shorter than the trip of its rows
        run.scheduler = _RemoteScheduler(workers, posterior, run.rows, count, cores)
    return run


class _RemoteScheduler(Scheduler):
    def __init__(self, pool: Workers, posterior: Posterior, rows: int, count: int, cores: int) -> None:
        super().__init__(posterior, rows, count, cores)
        self.round_seconds = _CHAIN_SECONDS * min(count, pool.count())
        self._pool, self._name = pool, os.urandom(16)
        self._model = serialise((posterior.model, posterior.standardised))

    def run_round(self, transition: Transition, prepared: tuple[Any, Any], args: KernelArgs) -> None:
        (kernel, own), (density, chains, trace, span, _, count) = prepared, args
        where = f"{kernel.function.__module__}:{kernel.function.__name__}"
        move = where, own, transition.gradient, transition.carried, trace.gradients.shape[2] > 0
        moves = self._gather(serialise((move, density.settings, chains, span)), count)
        for chain, moved in enumerate(moves):
            for place, part in zip(_parts(args, transition.carried, chain), moved.parts, strict=True):
                place[...] = part
            self.nans = self.nans or moved.nans
        calls, steps = sum(moved.calls for moved in moves), count * (span.end - span.begin) * span.thin
        self.timing = Timing(sum(moved.seconds for moved in moves) / max(calls, 1), calls / steps)

    def _gather(self, work: bytes, count: int) -> list[_ChainRound]:
        """Each chain's round. The model and its data travel only to a worker that asks for them."""
        submit = functools.partial(self._pool.submit, _take_round, self._name, work)
        running, moves = {submit(chain, None): chain for chain in range(count)}, {}
        try:
            while running:
                with uninterrupted():
                    done = futures.wait(running, POLL, futures.FIRST_COMPLETED).done
                for future in done:
                    chain = running.pop(future)
                    moves[chain] = self._pool.result(future)
                    if moves[chain] is None:
                        running[submit(chain, self._model)] = chain
        finally:
            for future in running:
                future.cancel()
        return [moves[chain] for chain in range(count)]


def _parts(args: KernelArgs, carried: Any, chain: int) -> list[Any]:
    """Views of all that one chain's round changes."""
    _, chains, trace, span, _, _ = args
    made = [x[chain, span.begin : span.end] for x in (trace.points, trace.gradients, *trace.stats)]
    return [*(x[chain : chain + 1] for x in (*chains, *carried)), *made]


@np.errstate(all="ignore")
def _take_round(name: bytes, work: bytes, chain: int, model: bytes | None) -> _ChainRound | None:
    """On a worker: one chain's round. None asks for the model."""
    if getattr(_KEPT, "name", None) != name:
        if model is None:
            return None
        own, standardised = pickle.loads(model)
        _KEPT.name, _KEPT.posterior = name, (standardised_posterior if standardised else Posterior)(own)
    (where, own, gradient, carried, gradients), settings, chains, span = pickle.loads(work)
    run = Run(_KEPT.posterior, len(chains.points), np.random.default_rng(0), 1)
    run.settings, trace = settings, run.new_trace(span.end, gradients)
    args = KernelArgs(run.density(gradient), chains, trace, span, chain, chain + 1)
    call, began = pkgutil.resolve_name(where).bind(*own, args), time.perf_counter()
    with one_thread_for(run.target.size):
        calls = run.scheduler.share(lambda first, last: call, 1, 0)
    seconds = time.perf_counter() - began
    return _ChainRound(_parts(args, carried, chain), calls, seconds, run.scheduler.nan_reports(settings))
