import errno
import os
import signal
import threading

import h5py
import numpy as np
import pytest

from fermiac.io import netcdf


@pytest.fixture
def path(tmp_path):
    write(path := tmp_path / "fit.nc", 0.0)
    return path


def write(path, value):
    x = np.full((4, 50_000), value)
    group = netcdf.Group({"x": (["chain", "draw"], x)}, {})
    netcdf.write(path, {"posterior": group}, {}, {"value": value}, {"posterior": {"x": x}})


def assert_untouched(path):
    record, arrays = netcdf.read(path)
    assert record == {"value": 0.0} and not arrays["posterior"]["x"].any()
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("options", [{"mode": "r"}, {"mode": "r+"}, {"mode": "r", "locking": False}], ids=str)
def test_a_file_is_read_however_else_it_is_open(path, options):
    with h5py.File(path, **options):
        assert_untouched(path)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_at_the_last_moment_leaves_the_earlier_file(error, path, monkeypatch):
    def fail(descriptor):
        assert netcdf.read(path)[0] == {"value": 0.0}  # what a kill would leave
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        write(path, 1.0)
    assert_untouched(path)


def test_a_file_that_the_system_will_not_replace_is_named_with_the_cause(path, monkeypatch):
    def refuse(self, target):  # as Windows does while the target is open
        raise PermissionError(errno.EACCES, "Access is denied", str(self))

    monkeypatch.setattr(type(path), "replace", refuse)
    with pytest.raises(PermissionError, match=r"open in a program .*fit\.nc"):
        write(path, 1.0)
    assert_untouched(path)


@pytest.mark.parametrize("share", [0, 0.0005, 0.3, 0.7, 0.99999])
def test_a_disk_that_fills_at_any_point_is_reported(share, path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * path.stat().st_size), limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write(path, 0.0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(path)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_during_a_write_never_reaches_hdf5(path, monkeypatch):
    original, failures = netcdf._Sink.write, []

    def struck(file, block):
        monkeypatch.undo()
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return original(file, block)
        except BaseException as error:
            failures.append(error)
            raise

    monkeypatch.setattr(netcdf._Sink, "write", struck)
    with pytest.raises(KeyboardInterrupt):
        write(path, 1.0)
    assert not failures
    assert_untouched(path)
