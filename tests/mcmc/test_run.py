import signal
import threading

import numpy as np
import pytest
import threadpoolctl
from support import targets
from support.targets import run_chains

from fermiac.mcmc import NUTS, Metropolis, scheduler
from fermiac.runtime import blas
from fermiac.runtime.parallel import policy

BOTH = pytest.mark.parametrize("sampler", [NUTS(), Metropolis()], ids=["NUTS", "Metropolis"])


@BOTH
def test_neither_threads_nor_the_length_of_rounds_change_a_draw(sampler, monkeypatch):
    target = targets.count_and_switch(3)
    plain = run_chains(target, sampler, draws=50)[2]
    monkeypatch.setattr(policy, "THREAD_SECONDS", 0.0)
    monkeypatch.setattr(scheduler, "ROUND_SECONDS", 1e-4)
    np.testing.assert_array_equal(run_chains(target, sampler, draws=50, cores=3)[2].points, plain.points)


@BOTH
def test_a_run_goes_on_where_it_stopped(sampler):
    target = targets.log_gammas(1, 2)
    run, transition, first = run_chains(target, sampler, draws=30)
    joined = np.concatenate([first.points, run.advance(transition, 70, transition.thin).points], axis=1)
    np.testing.assert_array_equal(joined, run_chains(target, sampler, draws=100)[2].points)


@BOTH
@pytest.mark.parametrize("last", [1, 20, 700])
def test_a_failure_stops_the_run_at_once_and_reaches_the_caller(sampler, last):
    calls = []

    def density(x, gradient, parameters):
        calls.append(x[0])
        if len(calls) == last:
            raise KeyboardInterrupt
        gradient[:] = -x
        return -x @ x / 2

    with pytest.raises(KeyboardInterrupt):
        run_chains(targets.Callback(density, 1), sampler)
    assert len(calls) == last


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_stops_a_kernel_in_the_middle_of_a_draw(cores):
    run, transition, _ = run_chains(targets.log_gammas(1, 2), NUTS(), draws=1, cores=cores)
    threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run.advance(transition, 1, thin=10**12)


def test_blas_is_held_until_the_last_of_overlapping_runs_ends():
    def counts():
        return {
            library["num_threads"]
            for library in threadpoolctl.threadpool_info()
            if library["user_api"] == "blas"
        }

    with threadpoolctl.threadpool_limits(2):
        before, first, second = counts(), blas.one_thread_for(100), blas.one_thread_for(100)
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert counts() <= {1}
        assert counts() == before
