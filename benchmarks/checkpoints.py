"""The same call with and without a checkpoint. Each case gives its call for a size."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import fermiac as fm
from benchmarks.batches import FLIPS, regression, rows, tosses
from benchmarks.models.fermiac import coin

#: Pairs of calls are repeated for this long, and at least this often: fresh memory makes large ones uneven.
ENOUGH_SECONDS, FEWEST_PAIRS = 5, 6


@fm.model
def means(y):
    fm.observe("y", fm.StudentT(8, fm.latent("mu", fm.Normal(0, 1), shape=len(y)), 1), y)


def noise(size):
    return means(np.random.default_rng(0).normal(size=size))


def line(size, logistic=True):
    return regression(logistic)(*rows([size], logistic)[0])


def batch(model, data):
    return lambda **options: fm.sample_many([model(*x) for x in data], **options)


CASES = {
    "brief": lambda draws: partial(fm.sample, coin(FLIPS, 57), draws),
    "long": lambda draws: partial(fm.sample, coin(FLIPS, 57), draws),
    "logistic": lambda size: partial(fm.sample, line(size)),
    "wide": lambda size: partial(fm.sample, noise(size)),
    "function": lambda draws: partial(fm.sample, lambda x: -0.5 * float(x @ x), draws, init=np.zeros(5)),
    "metropolis": lambda draws: partial(fm.sample, line(100, False), draws, thin=1, sampler=fm.Metropolis()),
    "ensemble": lambda draws: partial(fm.sample, line(100), draws, sampler=fm.Ensemble()),
    "smc": lambda size: partial(fm.sample, noise(size), sampler=fm.SMC()),
    "coins": lambda count: batch(coin, [(FLIPS, heads) for heads in tosses(count)]),
    "regressions": lambda count: batch(regression(True), rows([2000] * count, True)),
}


def seconds(call, checkpoint):
    """By the clock, and of all threads' CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    _kept = call(rng=1, progress=False, checkpoint=checkpoint)  # freeing it is not part of the call
    return time.perf_counter() - wall, time.process_time() - cpu


def measure(case):
    """The least seconds without and with a checkpoint, by each clock."""
    kind, _, size = case.partition(":")
    call, times = CASES[kind](int(size)), {False: [], True: []}
    # Beside the code, since the system's folder for such files may be in memory.
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as folder:
        path, end = Path(folder, "run.log"), time.perf_counter() + ENOUGH_SECONDS
        with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
            while len(times[True]) < FEWEST_PAIRS or time.perf_counter() < end:
                path.unlink(missing_ok=True)
                for logged in (True, False) if len(times[True]) % 2 else (False, True):
                    times[logged].append(seconds(call, path if logged else None))
        wall, cpu = np.min(list(times.values()), axis=1).T.tolist()
        return {"wall": wall, "cpu": cpu, "size": path.stat().st_size}
