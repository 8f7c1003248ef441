import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import fermiac as fm
from fermiac.cli import app, fitting

MODEL = """import fermiac as fm
print("loading")

@fm.model
def line(x, y):
    slope = fm.latent("slope", fm.Normal(0, 10))
    fm.track("one", 1.0)
    fm.observe("y", fm.Normal(slope * x, 1), y)
"""
DATA = "site,x,y\n007,1,2.5\nNA,1,-1\n007,2,3.5\nNA,2,-2\n"
FIT = "fit model.py data.csv --seed 1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text(MODEL)
    Path("data.csv").write_text(DATA)


def run(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_the_command_gives_the_fit_of_the_library():
    line = runpy.run_path("model.py")["line"]
    fit = fm.sample(line([1, 1, 2, 2], [2.5, -1, 3.5, -2]), rng=1)
    assert run(FIT).stdout == f"{fit}\n"
    rows = strict_json(run(f"{FIT} --json").stdout)
    assert rows["slope"] == fit.summary().loc["slope"].to_dict()
    assert rows["one"]["r_hat"] is None


def test_a_saved_fit_gives_the_same_summary_and_a_report_that_says_what_it_lacks():
    Path("data.csv").write_text(DATA + "NA,3,\n")
    printed = run(f"{FIT} -o fit.nc --report full.html").stdout
    assert run("summary fit.nc").stdout == printed and "y[4]" in printed and "y[0]" not in printed
    assert run("summary fit.nc --json").stdout == (rows := run(f"{FIT} --json").stdout)
    assert list(strict_json(rows)) == ["slope", "one", "y[4]"]
    run("report fit.nc")
    full, saved = (Path(name).read_text("utf-8") for name in ("full.html", "fit.html"))
    assert (full.count("<img"), saved.count("<img")) == (3, 1)
    assert saved.count("which a saved fit does not hold") == 2
    assert saved.partition("<svg")[2].partition("</svg>")[0] in full and ">slope</text>" in saved


def test_each_group_gets_its_own_fit_and_keeps_its_name():
    printed = run(f"{FIT} --by site --labels site --json -o fits.nc --report fits.html").stdout
    rows = strict_json(printed)
    for label, exact in (("007", 9.5 / 5.01), ("NA", -5 / 5.01)):
        assert abs(rows[f"{label}/slope"]["mean"] - exact) < 5 * rows[f"{label}/slope"]["mcse_mean"]
    assert run("summary fits.nc --json").stdout == printed
    assert run("summary fits.nc").stdout.startswith("007\n")
    run("report fits.nc -o again.html")
    for name in "fits.html", "again.html":
        assert all(text in Path(name).read_text("utf-8") for text in ("<th>007</th>", ">slope</text>"))


def test_a_group_that_fails_is_explained_and_stops_no_other():
    Path("data.csv").write_text(DATA.replace("NA,2", "NA,"))
    result = run(f"{FIT} --by site --labels site --json", 3)
    assert list(strict_json(result.stdout)) == ["007/slope", "007/one"]
    assert "group NA" in result.stderr and "row 5 of data.csv, where column 'x' holds ''" in result.stderr


@pytest.mark.parametrize("predictor", ["x - x.mean()", "(x - x.mean()) / x.std()", "x[::-1]", "x"])
@pytest.mark.parametrize(("gap", "options"), [("NA", ""), ("", "--by site")])
def test_a_gap_in_a_predictor_is_traced_to_its_own_row(predictor, gap, options):
    Path("model.py").write_text(MODEL.replace("slope * x", f"slope * ({predictor})"))
    Path("data.csv").write_text(f"site,x,y\na,1,2\na,2,\n\na,4,1\na,{gap},3\na,5,\n")
    message = run(f"{FIT} {options}", 2).stderr
    assert f"row 6 of data.csv, where column 'x' holds '{gap}'" in message and "index" not in message.lower()


def test_no_row_is_blamed_for_a_nan_that_the_model_spread_over_all():
    Path("model.py").write_text(MODEL.replace("slope * x", "slope * (x - (x**0.5).mean())"))
    Path("data.csv").write_text("x,y\n1,2\n2,\n-4,1\n")
    message = run(FIT, 2).stderr
    assert "NaN" in message and "of data.csv" not in message


def test_a_doubtful_fit_is_still_written():
    result = run(f"{FIT} --draws 10 --json -o fit.nc --report report.html", 3)
    assert "slope" in strict_json(result.stdout) and "problem:" in result.stderr
    assert "Do not trust" in Path("report.html").read_text("utf-8")
    assert "Do not trust" in run("summary fit.nc", 3).stdout
    run("report fit.nc", 3)


@pytest.mark.parametrize("options", ["", "--by site --labels site"])
@pytest.mark.parametrize(
    ("right", "wrong", "parts"),
    [
        ("slope * x", "slop * x", ["NameError", "model.py, line 8", "slop * x"]),
        ("Normal(0, 10)", "Normal(0, -1)", ["sigma", "model.py, line 6"]),
        ("(x, y):", "(x, y)", ["SyntaxError", "model.py, line 5: def line(x, y)"]),
        ('print("loading")', "import absent", ["ModuleNotFoundError", "model.py, line 2"]),
        ("@fm.model", "", ["has no model"]),
    ],
)
def test_a_mistake_shows_the_users_line_and_no_stack(right, wrong, parts, options):
    Path("model.py").write_text(MODEL.replace(right, wrong))
    result = run(f"{FIT} --json {options}", 2)
    assert not result.stdout and all(part in result.stderr for part in parts)
    assert result.stderr.count(".py") == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\nx,y\n1,2\n\n,3\n", "row 5 of data.csv, where column 'x' holds ''"),
        ("x,y\n1 kg,2\n2 kg,3\n", "column 'x', row 2 holds '1 kg', so the model got text"),
        ("x,y\n1,2 kg\n2,3 kg\n", "column 'y', row 2 holds '2 kg', so the model got text"),
        ("x,\x1b[2J\n1,2\n", r"Its columns are 'x', '\x1b[2J'"),
    ],
)
def test_wrong_data_are_traced_to_the_file(content, message):
    Path("data.csv").write_text(content)
    assert message in run(FIT, 2).stderr


def test_a_gap_in_a_json_predictor_is_named():
    Path("data.json").write_text('{"x": [1, null], "y": [2, 3]}')
    assert "In data.json, 'x'[1] holds None" in run("fit model.py data.json", 2).stderr


def test_one_of_several_models():
    Path("model.py").write_text(MODEL + MODEL.replace("line", "other").replace('"slope"', '"rate"'))
    assert "choose from line, other with --model" in run(FIT, 2).stderr
    assert "rate" in run(f"{FIT} --model other").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o data.csv", "is an input"),
        ("--report ./model.py", "is an input"),
        ("-o link.nc", "is an input"),
        ("-o other.csv", "overwrite a model or data"),
        ("-o new.csv", "a fit is saved as .nc"),
        ("-o same --report same", "already an output"),
        ("-o absent/fit.nc", "no folder"),
        ("--report .", "is a folder"),
    ],
)
def test_a_bad_output_is_refused_before_sampling(options, message, monkeypatch):
    monkeypatch.setattr(fitting, "sample", pytest.fail)
    os.link("data.csv", "link.nc")
    Path("other.csv").write_text(DATA)
    assert message in run(f"{FIT} {options}", 2).stderr
    assert (Path("data.csv").read_text(), Path("model.py").read_text()) == (DATA, MODEL)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit model.py absent.csv", "does not exist"),
        ("fit data.csv model.py", "give the model first"),
        ("fit model.py data.csv --init 3", "--init takes NAME=VALUE"),
        ("summary data.csv", "not a saved Fermiac fit"),
        ("report data.csv -o data.csv", "is an input"),
        ("demo --plot plot.unknown", "plot.unknown"),
    ],
)
def test_a_wrong_file(command, message):
    assert message in run(command, 2).stderr


@pytest.mark.parametrize(
    ("file", "text", "status", "message"),
    [
        ("model.py", MODEL + "fm.sample(line(xs, ys))", 2, 'if __name__ == "__main__"'),
        ("model.py", MODEL + "raise SystemExit", 2, "exits before its model can be fitted"),
        ("model.py", MODEL.replace("line(x, y):", "line():\n    x = y = 1"), 0, "data.csv: it is not used"),
        ("data.csv", "1,2.5\n2,3.5\n", 2, "a first row of names"),
    ],
)
def test_a_file_that_was_written_for_another_use(file, text, status, message):
    Path(file).write_text(text)
    assert message in run(FIT, status).stderr


def test_a_cluster_gives_the_local_fit_without_the_model_file(cluster):
    for options in "--json", "--json --by site --labels site":
        remote = run(f"{FIT} {options} --scheduler {cluster.scheduler_address}").stdout
        assert remote == run(f"{FIT} {options}").stdout
    assert cluster.scheduler.n_tasks >= 2
    Path("model.py").write_text(MODEL.replace("slope * x", "slop * x"))
    assert (
        "model.py, line 8"
        in run(f"{FIT} --by site --labels site --scheduler {cluster.scheduler_address}", 2).stderr
    )


def test_the_verdict_on_a_batch_names_no_python_call():
    Path("data.csv").write_text(DATA + "bad,1,inf\n")
    for options in "", "--json":
        output = run(f"{FIT} --by site --labels site --draws 20 {options}", 3).output
        assert "failed" in output and "should not be trusted" in output
        assert "fits." not in output and "summary()" not in output


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar_and_the_json_stays_clean():
    Path("model.py").write_text(MODEL + "import os; os.write(1, b'past sys.stdout')")
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "fermiac", *FIT.split(), "--json"]
    printed = subprocess.check_output(command, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    shown = os.read(screen, 2**16)
    os.close(terminal), os.close(screen)
    assert b"Sampling" in shown and np.isfinite(strict_json(printed)["slope"]["mean"])


def test_version_and_help():
    assert run("--version").stdout == f"fermiac {fm.__version__}\n"
    assert all(name in run("--help").stdout for name in ("fit", "summary", "report", "demo"))


def test_a_warm_fit_of_a_csv_file_imports_nothing_heavy():
    run(FIT)
    command = [sys.executable, "-X", "importtime", "-m", "fermiac", *FIT.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    heavy = {"pandas", "scipy", "numba", "matplotlib", "jinja2", "openpyxl", "pyarrow", "rich", "xarray"}
    assert "typer" in imported and not imported & heavy


def test_the_options_of_sampling_are_those_of_the_library():
    model = runpy.run_path("model.py")["line"]([1, 1, 2, 2], [2.5, -1, 3.5, -2])
    fit = fm.sample(model, warmup=300, thin=2, sampler=fm.NUTS(target_accept=0.9), init={"slope": 3}, rng=1)
    options = "--warmup 300 --thin 2 --sampler NUTS(target_accept=0.9) --init slope=3"
    assert run(f"{FIT} {options}").stdout == f"{fit}\n"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--sampler Gibbs", "one of NUTS, SMC"),
        ("--sampler NUTS(accept=0.9)", "one of NUTS, SMC"),
        ("--sampler NUTS(target_accept=2)", "target_accept must"),
        ("--init slope", "NAME=VALUE"),
        ("--init slop=1", "slop"),
        ("--init slope=1 --sampler SMC", "leave out --init"),
    ],
)
def test_wrong_options_of_sampling(option, message):
    assert message in run(f"{FIT} {option}", 2).stderr


def test_the_advice_of_a_verdict_can_be_typed_and_the_saved_fit_keeps_that_of_python():
    Path("model.py").write_text(MODEL.replace("fm.Normal(slope * x, 1)", "fm.Normal(slope**2 * x, 0.05)"))
    stuck = f"{FIT} --init slope=-1 --sampler NUTS()"
    printed = run(f"{stuck} -o fit.nc --report report.html", 3).stdout
    for text in printed, run("summary fit.nc", 3).stdout, run(f"{stuck} --json", 3).stderr:
        assert '--sampler "SMC()"' in " ".join(text.split()) and "fm." not in text and "sampler=" not in text
    assert "(--draws)" in run(f"{FIT} --draws 20", 3).stdout
    assert "--sampler" in Path("report.html").read_text("utf-8")
    assert "sampler=fm.SMC()" in " ".join(fm.load("fit.nc").problems)
    run(f"{FIT} --sampler SMC()")
