import datetime
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from fermiac.results import Draws, Evidence, Loo, diagnose, summary, tables


def normal(*shape):
    return np.random.default_rng(0).normal(size=(4, 500, *shape))


def text_of(values, **fields):
    draws = Draws(values, **fields)
    return tables.page(draws, diagnose(draws)).text()


def test_rows_and_columns():
    draws = Draws(
        {"mu": normal() + 3, "none": normal(0), "L": normal(1, 2), "alpha": normal(2, 1), "t": normal(1, 1)},
        dims={"alpha": ("county",), "t": (None, "day")},
        coords={"county": np.array(["AITKIN", 7], object), "day": np.array([datetime.date(2020, 1, 2)])},
    )
    table = summary(draws, diagnose(draws))
    assert " ".join(table.columns) == "mean sd q5 q50 q95 mcse_mean ess_bulk ess_tail r_hat"
    assert "; ".join(table.index) == "mu; L[0, 0]; L[0, 1]; alpha[AITKIN, 0]; alpha[7, 0]; t[0, 2020-01-02]"
    assert table.loc["L[0, 1]", "mean"] == pytest.approx(draws.values["L"][:, :, 0, 1].mean())


def test_notes_and_verdict():
    assert text_of({"x": normal()}, notes=("NUTS ran.",)).endswith("NUTS ran.\nNo problems found.")
    assert text_of({"x": normal()}, alarms=("Warm-up ran out.",)).endswith("1 problem.\n- Warm-up ran out.")


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (299_852.4, 8), (1e9, 1e-3), (3e-12, 1e-13), (-2e30, 1e28)])
def test_printed_digits_resolve_the_spread(mean, sd):
    x = mean + sd * normal()
    cells = text_of({"x": x}).splitlines()[1].split()
    assert float(cells[1]) == pytest.approx(x.mean(), rel=0, abs=sd / 100)
    assert float(cells[2]) == pytest.approx(x.std(), rel=0.01, abs=0)
    assert len(cells[2]) <= 9


def test_a_long_table_keeps_every_variable():
    names = [
        line.split()[0]
        for line in text_of({"a": normal(300), "mid": normal(), "b": normal(300)}).splitlines()
        if line
    ]
    assert len(names) < 40
    assert {"a[0]", "...", "a[299]", "mid", "b[0]", "b[299]"} <= set(names)


def test_names_stay_text():
    label = "<script>&\x1b[2J\n"
    draws = Draws(
        {"a": normal(1).cumsum(axis=1)}, dims={"a": ("g",)}, coords={"g": np.array([label])}, notes=(label,)
    )
    diagnosis = diagnose(draws)
    assert diagnosis.problems
    assert "\x1b" not in tables.page(draws, diagnosis).text() + "".join(diagnosis.problems)
    page = ElementTree.fromstring(tables.page(draws, diagnosis).html())
    assert page.find(".//script") is None
    assert page.find(".//tbody//th").text == r"a[<script>&\x1b[2J\n]"
    assert len(page.findall(".//li")) == len(diagnosis.problems)


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0, 1e308])
def test_odd_values_print(value):
    assert text_of({"x": np.full((2, 10), value)}).splitlines()[1].split()[1] in ("nan", "0", "1e+308")


def test_a_warm_printed_fit_imports_nothing_heavy_and_leaves_the_warmup_alone():
    text_of({"x": normal()})
    script = """if True:
        import sys
        import numpy as np
        from fermiac.results import Draws, diagnose, tables
        draws = Draws({"x": np.arange(400.0).reshape(4, 100)}, warmup=None, latents=("x",))
        tables.page(draws, diagnose(draws)).text()
        print(*{"numba", "pandas", "scipy", "matplotlib"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_a_short_variable_is_shown_whole_beside_long_ones():
    text = text_of({"b": normal(12), **{name: normal(300) for name in "uvw"}})
    assert all(f"b[{i}]" in text for i in range(12)) and "u[150]" not in text


def test_the_first_variable_is_shown_whole_beside_many_of_middling_length():
    text = text_of({"b": normal(25), "sd": normal(7), **{name: normal(18) for name in "uvw"}})
    assert all(f"b[{i}]" in text for i in range(25)) and "sd[3]" in text and "u[9]" not in text


def test_printed_scores_are_rounded_and_count_their_unreliable_terms():
    loo = Loo(-383.826, 10.1497, 1.905, np.zeros(3), np.array([0.1, 0.9, 0.5]), 0.7)
    assert str(loo).startswith("elpd -383.8 (se 10.1), with 1.9 ") and "0.7 for 1 of 3 obs" in str(loo)
    assert str(Evidence(-390.28559, 0.001012)) == "log evidence -390.286 (se 0.001)"
