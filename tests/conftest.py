import signal
import sys

import pytest

# A shell starts background jobs with Ctrl-C ignored, and the tests that send it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on loopback, on ports that the system picks."""
    distributed = pytest.importorskip("distributed")  # whose clock hangs under Wine
    web = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # its health checks would take port 8787
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": web}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


@pytest.fixture(autouse=True)
def close_figures():
    """No test sees the figures of an earlier one."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def awaited_processes(monkeypatch):
    """Work waits for the trial of its worker processes, so that even a brief run uses them."""
    from concurrent import futures

    from fermiac.runtime.parallel.processes import Processes

    ready = Processes.ready
    monkeypatch.setattr(Processes, "ready", lambda self: futures.wait(self._trials) and ready(self))
