"""Files that the first release wrote go on loading, predicting and extending."""

from pathlib import Path

import numpy as np
import pytest
from support.released import BATCH, MODELS

import fermiac as fm

FOLDER = Path(__file__).with_name("released")

pytestmark = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")  # the saved runs are short

#: A variable of each file, and the mean of its saved draws.
SAVED = {
    "hierarchy": ("tau", 1.4488609244100845),
    "series": ("phi", 0.8234058317400692),
    "change": ("day", 6.214),
    "metropolis": ("mu", 2.7570598840554803),
    "tailored": ("mu", 2.7624197848592567),
    "ensemble": ("mu", 2.766976480719715),
}


def assert_extends(fit, model):
    """The old draws stay, and the new ones follow the posterior."""
    longer, fresh = fit.extend(2000), fm.sample(model, 2000, rng=2)
    for name in set(fit) - {"day", "y"}:  # what is drawn given each draw is drawn anew in the last block
        assert np.array_equal(longer[name][:, :250], fit[name])
    found, expected = longer.summary(), fresh.summary()
    error = np.hypot(found["sd"] / np.sqrt(found["ess_bulk"]), expected["sd"] / np.sqrt(expected["ess_bulk"]))
    assert (abs(found["mean"] - expected["mean"]) < 5 * error).all()
    assert np.allclose(found["sd"], expected["sd"], rtol=0.25)


@pytest.mark.parametrize("name", SAVED)
def test_a_fit_loads_without_its_model(name):
    fit, (variable, mean) = fm.load(FOLDER / f"{name}.nc"), SAVED[name]
    assert fit[variable].shape == (2, 250) and fit.seed == 1
    assert fit.summary().loc[variable, "mean"] == pytest.approx(mean, abs=1e-12)


@pytest.mark.parametrize("name", SAVED)
def test_a_fit_extends(name):
    assert_extends(fm.load(FOLDER / f"{name}.nc", model=MODELS[name]), MODELS[name])


def test_a_hierarchy_predicts_and_updates():
    fit = fm.load(FOLDER / "hierarchy.nc", model=MODELS["hierarchy"])
    centre = MODELS["hierarchy"].arguments["x"].mean()
    new = fit.predict(county=["c", "unseen"], x=[centre + 2, centre], rng=1)["y"]
    expected = np.stack([fit["alpha"][..., 2] + 2 * fit["beta"], fit["mu"]], -1)
    assert np.allclose(new.mean((0, 1)), expected.mean((0, 1)), atol=0.3)
    assert list(fit.update(county=["0"], x=[0.0], y=[1.0], rng=1).coords["county"]) == [*"abcdef0"]


def test_a_series_predicts():
    fit = fm.load(FOLDER / "series.nc", model=MODELS["series"])
    assert np.std(fit.predict(rng=1)["y"] - fit["level"]) == pytest.approx(0.5, abs=0.02)


def test_a_batch_loads_predicts_and_extends():
    fits = fm.load(FOLDER / "batch.nc", model=BATCH)
    assert list(fits) == ["low", "high", 3]
    assert fits["high"].predict(rng=1)["y"].mean() == pytest.approx(fits["high"]["mu"].mean(), abs=0.05)
    assert_extends(fits[3], BATCH[3])
