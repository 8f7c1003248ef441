"""The examples run, and so does the code in the README and the docs. The reference leaves nothing out."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fermiac as fm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

#: What a page's prose says about its output, as code to run after its blocks.
CLAIMS = {
    "flight-delays.md": """
assert first.ok and second.ok and len(arrived) == 955
replicates = second.predict(rng=1)["delay"]
for minutes in 15, 60, 120:
    assert 0.05 < ((replicates > minutes).mean(-1) > (delay > minutes).mean()).mean() < 0.95
assert ranking.loc["linear", "elpd_diff"] < -5 * ranking.loc["linear", "se_diff"]
assert second.sensitivity()["prior"].max() < 0.05
assert 20 <= best["mixture", 7] < best["linear", 7] / 2 and best["mixture", 18] > 60
""",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run(command, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "MPLBACKEND": "agg", "PATH": path}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, tmp_path):
    assert script.name in (ROOT / "docs/tutorials.md").read_text("utf-8")
    assert "Warning" not in run([sys.executable, script], tmp_path).stderr


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:python|sh)")], ids=lambda path: path.name)
def test_page(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", copy_function=shutil.copyfile)  # for Wine
    for block in [*blocks(page, "python"), CLAIMS.get(page.name, "")]:
        named = re.match(r"# (\w+\.py)\n", block)
        with (tmp_path / (named[1] if named else "page.py")).open("a", encoding="utf-8") as script:
            script.write(block)
    if (tmp_path / "page.py").exists():
        run([sys.executable, "page.py"], tmp_path)
    if commands := blocks(page, "sh"):
        if os.name != "posix":
            pytest.skip("its commands need a POSIX shell")
        run(["sh", "-ec", "\n".join(commands)], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_paths_in_a_page_exist(page):
    known = list(ROOT.glob("[!.]*/**/*.py"))
    known += {path.parent for path in known}
    named = re.findall(r"`([\w/]+\.py|(?!docs/_build)\w[\w/]*/)`", page.read_text("utf-8"))
    missing = {name for name in named if not any(path.match(name) for path in known)}
    assert not missing


def test_every_public_name_is_documented():
    listed = re.findall(r":: fermiac\.(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert set(fm.__all__) <= set(listed)
    public = {name: getattr(package, name) for package in (fm, fm.math) for name in package.__all__}
    for name, thing in public.items():
        assert thing.__doc__ and not thing.__doc__.startswith(f"{name}("), name
        members = inspect.getmembers(thing) if inspect.isclass(thing) else []
        methods = [key for key, x in members if inspect.isroutine(x) or isinstance(x, property)]
        for key in (key for key in methods if not key.startswith("_")):
            assert any(vars(base)[key].__doc__ for base in thing.__mro__ if key in vars(base)), (name, key)
