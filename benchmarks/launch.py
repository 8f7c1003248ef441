"""Starts a worker in a fresh process, with the same environment for every contestant."""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".bench_cache"

#: These hold OpenBLAS to the kernels of another processor.
UNSET = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}


def environment(cache):
    return {name: value for name, value in os.environ.items() if name not in UNSET} | {
        "FERMIAC_CACHE": f"{cache}/fermiac",
        "NUMBA_CACHE_DIR": f"{cache}/numba",
        "PYTENSOR_FLAGS": f"base_compiledir={cache}/pytensor",
        "JAX_ENABLE_X64": "1",
        "JAX_NUM_CPU_DEVICES": "4",  # one for each chain, as numpyro.set_host_device_count gives
    }


def cached_files():
    return set(CACHE.rglob("*"))


def measurements(path):
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def launch(name, names, folder, steps, package="models", cold=False):
    """One process's measurements by case, and its ending: {}, {"timeout": its age} or {"error": why}.

    The runs of a race are gathered under "runs". A `cold` process has empty disk caches.
    """
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "measurements")
        output.touch()
        job = {"name": name, "package": package, "names": names, "folder": folder, "steps": steps}
        command = [sys.executable, "-m", "benchmarks.worker", json.dumps({"output": str(output), **job})]
        start = time.time()
        process = subprocess.run(
            command, cwd=ROOT, env=environment(scratch if cold else CACHE), capture_output=True, text=True
        )
        age = time.time() - start
        records = {case: {} for case in names}
        for measurement in measurements(output):
            record = records[measurement.pop("case")]
            if "answered" in measurement:
                record["answer"] = measurement.pop("answered") - start
            if "seed" in measurement:
                record.setdefault("runs", []).append(measurement)
            else:
                record.update(measurement)
    return records, ending(process, age)


def run_python(*arguments):
    """What a fresh process prints, and its age or its error."""
    start, command = time.time(), [sys.executable, *arguments]
    process = subprocess.run(command, cwd=ROOT, env=environment(CACHE), capture_output=True, text=True)
    age = time.time() - start
    return process.stdout, ending(process, age) or {"answer": age}


def ending(process, age):
    if process.returncode == -signal.SIGALRM:
        return {"timeout": age}
    if process.returncode:
        print(process.stderr, file=sys.stderr)
        last_line = process.stderr.strip().rpartition("\n")[2]
        return {"error": f"exit status {process.returncode}: {last_line}"}
    return {}


def measure(name, case, folder, steps, cold=False, package="models"):
    """The measurements of one case in a process of its own."""
    records, end = launch(name, [case], folder, steps, package, cold)
    return records[case] | end
