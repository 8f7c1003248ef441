"""What a process that lives long, or in a restricted place, can rely on."""

import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.resumable import CALLS, assert_same, quietly, sampled

import fermiac as fm
from fermiac.compiler.program import machine_code

STEPS = (np.sin, np.cos, np.square, np.tanh, np.abs, lambda x: x + 1, lambda x: 0.5 * x)


@fm.model
def numbered(number):
    """A different graph for each number, whose digits choose the steps."""
    x = fm.latent("x", fm.Normal(0, 1))
    for digit in np.base_repr(number, len(STEPS)):
        x = x * STEPS[int(digit)](x)
    fm.observe("y", fm.Normal(x, 1), 0.3)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth_over_models(first, last):
    """The bytes that each model adds once the first ones have filled the caches, and the compilations."""
    for number in range(last):
        if number == first:
            before = resident_bytes()
        quietly(fm.sample, numbered(number), 4, chains=1, warmup=0, init={"x": 0.1}, rng=1)
    return (resident_bytes() - before) / (last - first), machine_code.cache_info().misses


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_2000_different_models_do_not_grow_memory():
    code = "import test_process; print(*test_process.growth_over_models(1000, 2000))"
    places = os.pathsep.join(map(str, [*Path(__file__).parents[:2], Path(fm.__file__).parents[1]]))
    done = subprocess.run(
        [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": places}, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    growth, compilations = map(float, done.stdout.split())
    assert compilations >= 2000
    assert growth < 5000


def test_fits_checkpoints_and_files_on_several_threads(tmp_path):
    def through_a_file(name):
        target, options = CALLS[name]()
        fm.sample(target, 200, rng=1, checkpoint=tmp_path / name, **options).save(tmp_path / f"{name}.nc")
        return fm.load(tmp_path / f"{name}.nc")

    with ThreadPoolExecutor(4) as pool:
        fits = quietly(lambda: list(pool.map(through_a_file, CALLS)))
    for name, fit in zip(CALLS, fits, strict=True):
        assert_same(fit, sampled(name))


def test_a_read_only_install_works_and_nothing_is_written_there(tmp_path):
    install = tmp_path / "site"
    shutil.copytree(
        Path(fm.__file__).parent,
        install / "fermiac",
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=shutil.copyfile,
    )
    files = sorted(install.rglob("*"))
    code = (
        "import fermiac as fm; fit = fm.sample(lambda x: -x @ x, init=[0.0], rng=1, checkpoint='run'); "
        "fit.save('fit.nc'); print(fm.__file__, fm.load('fit.nc').ok)"
    )
    for path in install, *files:
        path.chmod(0o555)
    try:
        environment = {**os.environ, "PYTHONPATH": str(install)}
        done = subprocess.run(
            [sys.executable, "-Bc", code], cwd=tmp_path, env=environment, capture_output=True
        )
    finally:
        for path in install, *files:
            path.chmod(0o755)
    assert done.stdout.decode().strip() == f"{install / 'fermiac' / '__init__.py'} True", done.stderr
    assert sorted(install.rglob("*")) == files  # permissions alone would not stop root
