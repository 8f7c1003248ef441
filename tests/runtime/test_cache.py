import os
import shutil
import subprocess
import sys
from concurrent import futures
from pathlib import Path

import pytest

import fermiac
from fermiac.runtime import cache

HELPER = "from fermiac.runtime import jit\n@jit\ndef step(x):\n    return x + {}\n"
MAIN = """import sys
from helper import step
from fermiac.runtime import kernel
@kernel
def run(x):
    return step(x)
print(run(1), "numba" in sys.modules)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FERMIAC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_processes_share_code_until_an_imported_file_changes(folder, tmp_path):
    def run(count):
        command = [sys.executable, "-B", tmp_path / "main.py"]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(count)]
        return [process.communicate()[0].split() for process in processes]

    (tmp_path / "main.py").write_text(MAIN)
    (tmp_path / "helper.py").write_text(HELPER.format(1))
    assert [result for result, _ in run(2)] == ["2", "2"]
    assert run(1) == [["2", "False"]]
    (tmp_path / "helper.py").write_text(HELPER.format(5))
    assert run(1) == [["6", "True"]]
    assert len(os.listdir(folder)) == 2


def test_a_kernel_is_keyed_by_the_modules_that_it_imports_from_other_packages(tmp_path):
    def key_after_editing(name):
        with (package / name).open("a") as file:
            file.write("\n")
        code = "from fermiac.approx import pathfinder as p; from fermiac.runtime import cache"
        command = [sys.executable, "-B", "-c", f"{code}; print(cache.source_digest(p.__file__))"]
        return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)})

    package = tmp_path / "fermiac"
    shutil.copytree(Path(fermiac.__file__).parent, package, copy_function=shutil.copyfile)  # for Wine
    unused, also_unused, used = map(key_after_editing, ["__main__.py", "mcmc/run.py", "density.py"])
    assert unused == also_unused != used


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!"])
def test_a_damaged_file_is_rebuilt(folder, damage):
    cache.cached("k", b"key", lambda: b"first")
    assert cache.cached("k", b"key", lambda: b"second") == b"first"
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("k", b"key", lambda: b"third") == b"third"
    assert cache.cached("k", b"key", lambda: b"fourth") == b"third"


def test_an_unwritable_cache_is_skipped(folder):
    folder.write_text("a file where the folder should be")
    assert cache.cached("k", b"key", lambda: b"code") == b"code"


@pytest.mark.parametrize(("owner", "name"), [(sys, "abiflags"), (sys.implementation, "cache_tag")])
def test_code_of_another_python_is_not_loaded(folder, monkeypatch, owner, name):
    monkeypatch.setattr(cache, "toolchain", cache.toolchain.__wrapped__)
    cache.cached("k", b"key", lambda: b"ours")
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, "t", raising=False)
        assert cache.cached("k", b"key", lambda: b"theirs") == b"theirs"
    assert cache.cached("k", b"key", lambda: b"again") == b"ours"


def test_code_that_is_being_built_elsewhere_is_awaited(folder):
    def slowly():
        others.append(pool.submit(cache.cached, "k", b"key", lambda: b"second"))
        assert not futures.wait(others, timeout=0.2).done
        return b"first"

    others = []
    with futures.ThreadPoolExecutor() as pool:
        assert cache.cached("k", b"key", slowly) == others[0].result() == b"first"


def test_a_build_that_hangs_elsewhere_is_not_awaited_for_ever(folder, monkeypatch):
    monkeypatch.setattr(cache, "_PATIENCE", 0.05)
    assert cache.cached("k", b"key", lambda: cache.cached("k", b"key", lambda: b"own")) == b"own"


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_is_told_of_compiling_and_only_once(folder, monkeypatch, capsys, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    cache._announce.cache_clear()
    for key in b"a", b"b":
        cache.cached("k", key, bytes)
    assert capsys.readouterr().err.count("Compiling") == terminal
