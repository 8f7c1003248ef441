"""On a machine's first fit, compile the kernels of its later stages while the first stages compile theirs.

A kernel is compiled when it is called, so each stage is rehearsed on a tiny problem: the sampler in another
process, which leaves its kernels in the cache, and the diagnostics in a thread of this one.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fermiac import mcmc
from fermiac.diagnostics.statistics import summarize
from fermiac.distributions import Normal
from fermiac.models import latent, model, posterior_of
from fermiac.runtime import cache
from fermiac.runtime.parallel.threads import thread_pool

_CHAINS, _DRAWS = 4, 10  # a kernel depends on the types of its arguments, and not on their sizes


@contextlib.contextmanager
def precompiling(sampler: mcmc.Sampler, cores: int) -> Iterator[None]:
    """Start the rehearsals as soon as any kernel is missing from the cache, if there is a core to spare."""
    with contextlib.ExitStack() as stack:

        def start() -> None:
            with contextlib.suppress(OSError):
                process = stack.enter_context(_spawn(type(sampler).__name__))
                stack.callback(process.kill)
                thread_pool().submit(summarize, np.random.default_rng(0).random((_CHAINS, _DRAWS)))

        # Where Python is embedded or frozen, the executable is the application.
        if cores > 1 and Path(sys.executable or "").name.lower().startswith("python"):
            stack.enter_context(cache.on_first_miss(start))
        yield


def _spawn(sampler: str) -> "subprocess.Popen[bytes]":
    code = f"from {__name__} import rehearse; rehearse({sampler!r})"
    return subprocess.Popen(
        [sys.executable, "-BPc" if sys.dont_write_bytecode else "-Pc", code],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def rehearse(sampler: str) -> None:
    """Take a few steps with the sampler of this name, from a given start and with no warm-up."""
    posterior = posterior_of(model(lambda: latent("x", Normal(), shape=2))(), {"x": 0.0})
    run = mcmc.Run(posterior, _CHAINS, np.random.default_rng(0), 1)
    run.inits = posterior.inits
    schedule = getattr(mcmc, sampler)().initialise(run, 0)
    run.advance(schedule.finish(run, schedule.state), _DRAWS)
