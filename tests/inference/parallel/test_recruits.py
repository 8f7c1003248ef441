"""Processes that join a batch of small fits."""

import itertools
import os
import subprocess
import sys
import threading
from concurrent import futures

import numpy as np
import pytest
from support.resumable import assert_same

import fermiac as fm
from fermiac.inference.parallel import recruits
from fermiac.inference.parallel.recruits import Recruiter


@pytest.fixture
def eager(monkeypatch):
    """Recruit after the first fit, whatever the clock says, and wait for the trial."""
    note = Recruiter.__call__

    def waiting(self, label, done):
        team = note(self, label, done)
        futures.wait([self._trial[1]] if self._trial else [])
        return team

    monkeypatch.setattr(Recruiter, "_wanted", lambda self: self._cores - 1)
    monkeypatch.setattr(Recruiter, "__call__", waiting)


def coins(abroad):
    """Models that call `abroad(heads)` in any other process, and add what it returns to their heads."""
    home = os.getpid()

    @fm.model
    def coin(heads):
        heads = heads + (0 if os.getpid() == home else abroad(heads))
        fm.observe("heads", fm.Binomial(100, fm.latent("p", fm.Uniform(0, 1))), heads)

    return [coin(h) for h in range(20, 80)]


def assert_as_at_home(models):
    fits, alone = (fm.sample_many(models, rng=1, cores=cores) for cores in (2, 1))
    assert list(fits) == list(range(len(models)))
    for label in fits:
        assert_same(fits[label], alone[label])


def test_processes_take_a_share_and_change_no_draw(eager, tmp_path):
    assert_as_at_home(coins(lambda heads: (tmp_path / str(heads)).touch() or 0))
    assert len([*tmp_path.iterdir()]) > 1


@pytest.mark.parametrize(
    "abroad",
    [
        lambda heads: 1,
        lambda heads, lock=threading.Lock(): 0,  # noqa: B008
        lambda heads: 0 if heads < 24 else 1 // 0,
        lambda heads: 0 if heads < 24 else os._exit(1),
    ],
    ids=["other results", "no pickle", "an error", "a crash"],
)
def test_what_goes_wrong_in_a_process_is_done_at_home(eager, abroad):
    assert_as_at_home(coins(abroad))


@pytest.mark.parametrize(
    ("seconds", "busy", "jobs", "wanted"),
    [(0.1, 0.11, 5000, 3), (0.1, 0.39, 5000, 0), (0.1, 0.11, 100, 0), (5.0, 5.0, 5000, 0)],
    ids=["idle cores", "busy cores", "nearly done", "large fits"],
)
def test_processes_start_only_where_they_pay(monkeypatch, seconds, busy, jobs, wanted):
    monkeypatch.setattr(recruits, "_clocks", lambda: (seconds, busy))
    recruiter = Recruiter(recruits.Fitter({}, None, None, None), 4, dict.fromkeys(range(jobs)))
    recruiter._done = 49
    assert recruiter._wanted() == wanted


def test_none_start_beside_more_busy_threads_than_the_batch_has_cores(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(recruits, "_clocks", lambda: np.multiply(next(ticks), (0.002, 0.006)))
    monkeypatch.setattr(recruits, "_WORTH", 0)
    assert len(fm.sample_many(coins(None), rng=1, cores=1)) == 60


@pytest.mark.skipif(os.name != "posix", reason="only there does a worker see its parent die")
def test_workers_do_not_outlive_a_killed_parent():
    script = "import os; from fermiac.runtime.processes import pool\n"
    script += "pool(1).submit(int).result(); os.kill(os.getpid(), 9)"
    # The output closes only once the worker, which shares it, has ended. Left alone, it would idle for 60 s.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=45)
    assert (done.returncode, done.stderr) == (-9, b"")


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_does_not_strike_a_worker_that_is_starting():
    script = "import os, signal, time; from fermiac.runtime.processes import pool\n"
    script += "signal.signal(signal.SIGINT, lambda *_: None); future = pool(1).submit(int)\n"
    script += "while not future.done(): os.killpg(0, signal.SIGINT); time.sleep(0.01)\n"
    script += "future.result()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, start_new_session=True)
    assert (done.returncode, done.stderr) == (0, b"")
