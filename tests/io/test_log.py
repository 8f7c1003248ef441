import os
import subprocess
import sys
import time

import numpy as np
import pytest

import fermiac as fm
from fermiac.io import log


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.log"


def extend(path, *records):
    """What the log held before these were added."""
    with log.held(path, "header") as held:
        earlier = list(held)
        for record in records:
            held.append(record)
    return earlier


def test_arrays_come_back_however_they_lay_in_memory(path):
    x = np.random.default_rng(0).random((3, 100_000))
    record = [x[:, 7:-5], "text", x.ravel()[1:] > 0.5, x.T, *x[:, :30_000]]
    extend(path, record, record)
    np.testing.assert_equal(extend(path), [record, record])


def test_damage_to_any_byte_loses_only_the_records_from_there_on(path):
    extend(path, "first")
    start = path.stat().st_size
    extend(path, ["second", np.arange(3)])
    content = path.read_bytes()
    for place in range(start, len(content)):
        flipped = content[:place] + bytes([content[place] ^ 8]) + content[place + 1 :]
        for spoilt in content[:place], flipped, content[:start] + bytes(place):
            path.write_bytes(spoilt)
            assert extend(path, "third") == ["first"]
            assert extend(path) == ["first", "third"]


def test_whole_records_behind_a_damaged_one_do_not_return(path):
    extend(path, "a", "b", "c")
    path.write_bytes(path.read_bytes().replace(b'"b"', b'"?"'))
    assert extend(path, "B") == ["a"] and extend(path) == ["a", "B"]


def test_rewinding_drops_all_but_the_header(path):
    extend(path, "earlier", "unread")
    with log.held(path, None) as held:
        assert held.read() == "earlier"
        held.rewind()
        assert held.read() is None
        held.append("written")
        held.rewind()
        held.append("kept")
    assert extend(path) == ["kept"]


def test_records_are_written_while_the_run_is_busy(path):
    with log.held(path, "header") as held:
        held.append("record")
        assert any(time.sleep(0.01) or b"record" in path.read_bytes() for _ in range(3000))
        path.with_name("copy").write_bytes(path.read_bytes())
    assert extend(path.with_name("copy")) == ["record"]


def test_a_checkpoint_of_the_first_release_is_named_and_left(path):
    path.write_bytes(content := b"fermiac checkpoint 1   \n" + bytes(4072))
    with pytest.raises(fm.ModelError, match="older or newer Fermiac"):
        extend(path)
    assert path.read_bytes() == content


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_does_not_keep_the_lock(path):
    code = (
        "import os, sys; from fermiac.io import log\n"
        "with log.held(sys.argv[1], 'header'):\n"
        "    os.fork() or (print(flush=True), sys.stdin.read()); os._exit(0)"
    )
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        assert process.wait() == 0
        with log.held(path, None) as held:
            assert held.header == "header"
