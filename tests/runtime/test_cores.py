import threading

import pytest

from fermiac.runtime.cores import for_each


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
