import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(os.name != "posix", reason="only there does a worker see its parent die")
def test_workers_do_not_outlive_a_killed_parent():
    script = "import os; from fermiac.runtime.parallel.processes import process_pool\n"
    script += "process_pool(1).submit(int).result(); os.kill(os.getpid(), 9)"
    # The output closes only once the worker, which shares it, has ended. Left alone, it would idle for 60 s.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=45)
    assert (done.returncode, done.stderr) == (-9, b"")


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_does_not_strike_a_worker_that_is_starting():
    script = "import os, signal, time; from fermiac.runtime.parallel.processes import process_pool\n"
    script += "signal.signal(signal.SIGINT, lambda *_: None); future = process_pool(1).submit(int)\n"
    script += "while not future.done(): os.killpg(0, signal.SIGINT); time.sleep(0.01)\n"
    script += "future.result()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, start_new_session=True)
    assert (done.returncode, done.stderr) == (0, b"")
