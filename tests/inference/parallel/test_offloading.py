"""Processes that join a batch of small fits."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.resumable import assert_same

import fermiac as fm
from fermiac.runtime.parallel import policy


@pytest.fixture
def eager(monkeypatch, awaited_processes):
    """Processes start after the second fit, whatever the clock says."""
    monkeypatch.setattr(policy.CoreUsage, "record", lambda self, left: (1, 1))


def coins(abroad):
    """Models that call `abroad(heads)` in any other process, and add what it returns to their heads."""
    home = os.getpid()

    @fm.model
    def coin(heads):
        heads = heads + (0 if os.getpid() == home else abroad(heads))
        fm.observe("heads", fm.Binomial(100, fm.latent("p", fm.Uniform(0, 1))), heads)

    return [coin(h) for h in range(20, 80)]


def assert_as_at_home(models):
    fits = fm.sample_many(models, rng=1, cores=2)
    with ThreadPoolExecutor(1) as thread:
        alone = fm.sample_many(models, rng=1, executor=thread)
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
        lambda heads: 0 if heads < 30 else 1 // 0,
        lambda heads: 0 if heads < 30 else os._exit(1),
    ],
    ids=["other results", "no pickle", "an error", "a crash"],
)
def test_what_goes_wrong_in_a_process_is_done_at_home(eager, abroad):
    assert_as_at_home(coins(abroad))
