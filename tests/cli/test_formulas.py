import json
import shlex
from pathlib import Path

import pytest
from support.formulas import table
from typer.testing import CliRunner

import fermiac as fm
from fermiac.cli import app

DATA = table().round(3).assign(g=lambda data: data.g.map({x: f"00{i}" for i, x in enumerate("ABCDE")}))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)


def run(formula, options="", status=0):
    command = ["fit", formula, "data.csv", "--seed", "1", *shlex.split(options)]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_the_command_gives_the_fit_of_the_library():
    printed = run("y ~ x + f + (1 | g)", "--report report.html").stdout
    assert printed == f"{fm.sample(fm.regression('y ~ x + f + (1 | g)', DATA), rng=1)}\n"
    assert "u_g[003]" in printed and "u_g[003]" in Path("report.html").read_text()


def test_it_approximates():
    printed = run("y ~ x", "--approximate --method pathfinder -o fit.nc").stdout
    assert printed == f"{fm.approximate(fm.regression('y ~ x', DATA), method='pathfinder', rng=1)}\n"
    assert fm.load("fit.nc").pareto_k < 0.7
    run("y ~ x", "--approximate --by f -o fits.nc")
    assert [fit.pareto_k < 0.7 for fit in fm.load("fits.nc").values()] == [True] * DATA.f.nunique()
    for options in "--approximate --thin 2", "--method advi":
        assert "--method is for --approximate" in run("y ~ x", options, status=2).stderr


@pytest.mark.parametrize(
    ("formula", "options", "keywords"),
    [
        (
            "h ~ x",
            "--family binomial --link probit --trials 3",
            {"family": "binomial", "link": "probit", "trials": 3},
        ),
        ("y ~ x", "--weights h --also 'sigma ~ z'", {"weights": "h", "sigma": "~ z"}),
        (
            "y ~ . - g",
            "--se z --prior 'b[x]=Normal(0, sigma=0.1)'",
            {"se": "z", "priors": {"b[x]": fm.Normal(0, 0.1)}},
        ),
    ],
)
def test_options_reach_the_model(formula, options, keywords):
    assert run(formula, options).stdout == f"{fm.sample(fm.regression(formula, DATA, **keywords), rng=1)}\n"


def test_empty_cells_leave_their_rows_out():
    DATA.assign(f=DATA.f.mask(DATA.index == 4), x=DATA.x.mask(DATA.index < 2)).to_csv("data.csv", index=False)
    assert "Left out 3 of 60 rows for a missing predictor: 2 in x, 1 in f." in run("y ~ x + f").stdout


def test_a_group_that_fails_leaves_the_others():
    DATA.assign(x=DATA.x.mask(DATA.f == "mid", 1)).to_csv("data.csv", index=False)
    result = run("y ~ x", "--by f --json --report report.html", 3)
    assert {row.partition("/")[0] for row in json.loads(result.stdout)} == {"high", "low"}
    assert "group mid: x is constant" in result.stderr and "x is constant" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ xx", "", "data.csv: it has no column 'xx': did you mean 'x'?"),
        ("I(h / 2) ~ x", "--family poisson", "row 2 of data.csv"),
        ("f ~ x", "", "--family bernoulli"),
        ("y ~ x + I(2 * x)", "", '--prior "b=Normal(0, 1)"'),
        ("y ~ x", "--prior b=open(1)", "--prior takes NAME=CALL"),
        ("y ~ x", "--model line", "--model is for a model file"),
    ],
)
def test_wrong_input_is_explained(formula, options, message):
    assert message in run(formula, options, 2).stderr
