import signal
import threading

import pytest

from fermiac.runtime.parallel import for_each


@pytest.mark.parametrize("cores", [1, 4])
def test_each_item_is_done_once(cores):
    done = []
    for_each(done.append, range(1000), cores)
    assert sorted(done) == list(range(1000))


def test_the_first_item_to_fail_gives_the_error_and_ends_the_work():
    second_failed, begun = threading.Event(), []

    def work(item):
        begun.append(item)
        if item == 0:
            second_failed.wait(10)
        second_failed.set()
        raise ValueError(item)

    with pytest.raises(ValueError, match=r"^0$"):
        for_each(work, range(100), 2)
    assert sorted(begun) == [0, 1]


def test_nested_loops_each_get_their_threads():
    everyone = threading.Barrier(64, timeout=30)
    for_each(lambda _: for_each(lambda _: everyone.wait(), range(8), 8, everyone.abort), range(8), 8)
    assert not everyone.broken


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_calls_stop_and_waits_for_the_work_under_way():
    stopped, ended = threading.Event(), []

    def work(item):
        threading.Timer(0.1, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        ended.append(stopped.wait(30))

    with pytest.raises(KeyboardInterrupt):
        for_each(work, range(1), 1, stopped.set)
    assert ended == [True]
