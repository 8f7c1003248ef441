import subprocess
import sys

import numpy as np
import pytest

import fermiac as fm
from fermiac.inference.runs import precompiling
from fermiac.runtime import Jitted, arguments, cache

pytestmark = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")


@fm.model
def normal(y):
    fm.observe("y", fm.Normal(fm.latent("mu", fm.Normal()), fm.latent("sigma", fm.HalfNormal(1))), y)


@pytest.mark.parametrize("name", ["NUTS", "Metropolis", "Ensemble"])
def test_a_rehearsal_compiles_the_very_kernel_that_a_fit_calls(name, monkeypatch):
    def steps_of(work):
        seen.clear()
        work()
        return {call for call in seen if call[0].__module__.startswith("fermiac.mcmc")}

    def bind(self, *args):
        seen.add((self.function, arguments.flatten(args, [])))
        return original(self, *args)

    seen, original = set(), Jitted.bind
    monkeypatch.setattr(Jitted, "bind", bind)
    needed = steps_of(lambda: fm.sample(normal(np.arange(5.0)), 20, sampler=getattr(fm, name)(), rng=1))
    assert needed and needed <= steps_of(lambda: precompiling.rehearse(name))


def test_the_other_process_can_rehearse():
    assert precompiling._spawn("Metropolis").wait() == 0


@pytest.mark.parametrize(("cores", "misses", "count"), [(2, 0, 0), (1, 2, 0), (2, 2, 1)])
def test_one_process_starts_on_a_miss_and_ends_with_the_fit(cores, misses, count, tmp_path, monkeypatch):
    def spawn(name):
        started.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]))
        return started[-1]

    started = []
    monkeypatch.setenv("FERMIAC_CACHE", str(tmp_path))
    monkeypatch.setattr(precompiling, "_spawn", spawn)
    monkeypatch.setattr(precompiling, "summarize", len)
    with precompiling.precompiling(fm.NUTS(), cores):
        for key in range(misses):
            cache.cached("k", bytes(key), bytes)
    cache.cached("k", b"later", bytes)
    assert len(started) == count and all(process.returncode for process in started)
