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
from fermiac.mcmc.state import KernelArgs, Round, Trace
from fermiac.models import Posterior
from fermiac.runtime.blas import one_thread_for

_CHAIN_SECONDS = 1.0  # of a round, which is long beside its trip
_KEPT = threading.local()  # on a worker: the last run's name and its compiled posterior


class _Moved(NamedTuple):
    parts: list[Any]
    calls: int
    seconds: float
    nans: list[str]


class RemoteRun(Run):
    """Has the draws of a `Run`, since a round's length and place change none."""

    def __init__(self, workers: Workers, posterior: Posterior, *arguments: Any) -> None:
        super().__init__(posterior, *arguments)
        self._round_seconds = _CHAIN_SECONDS * min(self.count, workers.count())
        self._workers, self._name, self._model = workers, os.urandom(16), serialise(posterior.model)

    def _move(self, transition: Transition, prepared: tuple[Any, Any], trace: Trace, span: Round) -> int:
        kernel, own = prepared
        where = f"{kernel.function.__module__}:{kernel.function.__name__}"
        motion = where, own, transition.gradient, transition.carried, trace.gradients.shape[2] > 0
        moves = self._gather(serialise((motion, self.settings, self.chains, span)))
        for chain, moved in enumerate(moves):
            places = _parts(self, transition.carried, trace, span, chain)
            for place, part in zip(places, moved.parts, strict=True):
                place[...] = part
            self._nans = self._nans or moved.nans
        calls = sum(moved.calls for moved in moves)
        self._seconds_per_call = sum(moved.seconds for moved in moves) / max(calls, 1)
        return calls

    def _gather(self, work: bytes) -> list[_Moved]:
        """Each chain's round. The model and its data travel only to a worker that asks for them."""
        submit = functools.partial(self._workers.submit, _take_round, self._name, work)
        running, moves = {submit(chain, None): chain for chain in range(self.count)}, {}
        try:
            while running:
                with uninterrupted():
                    done = futures.wait(running, POLL, futures.FIRST_COMPLETED).done
                for future in done:
                    chain = running.pop(future)
                    moves[chain] = self._workers.result(future)
                    if moves[chain] is None:
                        running[submit(chain, self._model)] = chain
        finally:
            for future in running:
                future.cancel()
        return [moves[chain] for chain in range(self.count)]


def _parts(run: Run, carried: Any, trace: Trace, span: Round, chain: int) -> list[Any]:
    """Views of all that one chain's round changes."""
    made = [x[chain, span.begin : span.end] for x in (trace.points, trace.gradients, *trace.stats)]
    return [*(x[chain : chain + 1] for x in (*run.chains, *carried)), *made]


@np.errstate(all="ignore")
def _take_round(name: bytes, work: bytes, chain: int, model: bytes | None) -> _Moved | None:
    """On a worker: one chain's round. None asks for the model."""
    if getattr(_KEPT, "name", None) != name:
        if model is None:
            return None
        _KEPT.name, _KEPT.posterior = name, Posterior(pickle.loads(model))
    (where, own, gradient, carried, gradients), settings, chains, span = pickle.loads(work)
    run = Run(_KEPT.posterior, len(chains.points), np.random.default_rng(0), 1)
    run.chains, run.settings = chains, settings
    trace, kernel = run.new_trace(span.end, gradients), pkgutil.resolve_name(where)
    call = kernel.bind(*own, KernelArgs(run.density(gradient), chains, trace, span, chain, chain + 1))
    began = time.perf_counter()
    with one_thread_for(run.target.size):
        run.share(lambda first, last: call, 1, 0)
    seconds = time.perf_counter() - began
    return _Moved(_parts(run, carried, trace, span, chain), run.calls, seconds, run.nan_reports())
