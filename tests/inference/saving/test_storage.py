import datetime
import os
import pickle
import subprocess
import sys
import zoneinfo
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.resumable import CALLS, assert_same, opaque, quietly, sampled
from support.workflow import coin, grouped, grouped_data, grouped_fit, line, line_data, line_fit

import fermiac as fm
from fermiac.inference.runs import limits

EXTENSIBLE = pytest.mark.parametrize("name", [name for name in CALLS if name != "SMC"])
OSLO = zoneinfo.ZoneInfo("Europe/Oslo")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("name", CALLS)
def test_a_fit_comes_back_as_it_was_also_if_saved_again(name, path):
    (fit := sampled(name, rng=2**128 - 1)).save(path)
    fm.load(path).save(path)
    assert_same(loaded := fm.load(path, model=CALLS[name]()[0]), fit)
    assert loaded.seed == 2**128 - 1 and loaded.problems == fit.problems


def test_a_seed_that_was_drawn_repeats_the_run():
    fit = sampled("NUTS", rng=None)
    assert_same(sampled("NUTS", rng=fit.seed), fit)


@EXTENSIBLE
def test_an_extended_fit_equals_a_longer_run(name, path):
    half, whole = sampled(name, 500), sampled(name, 1000)
    assert_same(quietly(half.extend, 500), whole)
    quietly(half.extend, 123).save(path)
    assert_same(quietly(fm.load(path, model=CALLS[name]()[0]).extend, 377), whole)
    np.testing.assert_equal(dict(half), {key: x[:, :500] for key, x in dict(whole).items()})


@pytest.mark.parametrize("name", ["NUTS", "whole numbers", "no gradient"])
def test_a_fit_of_another_version_is_extended_by_tuning_afresh(name, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fm, "__version__", "0.0.1")
        (old := sampled(name, 250)).save(path)
    longer = quietly(fm.load(path, model=CALLS[name]()[0]).extend, 600)
    np.testing.assert_equal({key: x[:, :250] for key, x in dict(longer).items()}, dict(old))
    assert longer.stats["lp"].shape[1] == 850 and "Another version" in str(longer)
    found, expected = longer.summary(), sampled(name, 2000).summary()
    assert (abs(found["mean"] - expected["mean"]) < 6 * np.hypot(found.mcse_mean, expected.mcse_mean)).all()
    assert_same(quietly(quietly(longer.extend, 70).extend, 30), quietly(longer.extend, 100))


def test_extending_clears_a_verdict_of_too_few_draws():
    with pytest.warns(fm.FitWarning):
        short = fm.sample(coin(57, 100), 20, rng=1)
    assert short.extend(1000).ok and not short.ok


def test_what_cannot_be_extended_says_why(path):
    class Flat(fm.Distribution):
        support = (0, 1)

        def logpdf(self, x):
            return 0 * x

        def sample(self, size, rng):
            return rng.random(size)

    with pytest.raises(fm.ModelError, match="SMC"):
        sampled("SMC").extend(10)
    with pytest.raises(fm.ModelError, match="whole number"):
        line_fit().extend(0)
    with pytest.raises(fm.ModelError, match="GB"):
        line_fit().extend(10**10)
    for name in "untuned", "no gradient":
        sampled(name).save(path)
        with pytest.raises(fm.ModelError, match="model="):
            fm.load(path).extend(10)
    sampled("independent", sampler=fm.Metropolis(independent=Flat())).save(path)
    with pytest.raises(fm.ModelError, match="your Flat"):
        fm.load(path, model=coin(57, 100)).extend(10)


def test_a_function_whose_data_changed_is_not_extended():
    data = [0.0]
    fit = quietly(fm.sample, lambda x: -abs(float(x) - data[0]), 50, init={"x": 0.0}, chains=2, rng=1)
    assert pickle.loads(pickle.dumps(fit))["x"].shape == (2, 50)
    data[0] = 1.0
    with pytest.raises(fm.ModelError, match="not what it was"):
        fit.extend(10)


def test_changing_an_array_afterwards_changes_no_extension():
    x, y = line_data()
    fit, whole = fm.sample(line(x, y), 500, rng=1), fm.sample(line(x, y), rng=1)
    x += 1
    y[:] = 0
    assert_same(fit.extend(500), whole)


def test_another_model_is_refused(path):
    x, y = line_data()
    line_fit().save(path)
    assert fm.load(path, model=line(pd.Series(x), list(y))).predict(x=[1.0], rng=1)["y"].shape == (4, 1000, 1)
    for wrong, message in [
        (coin(5, 10), "another model"),
        (line(x[:-1], y[:-1]), "other data"),
        (line(x, y + 1e-3), "other data for y"),
        (line(x * 1.001, y), "log density differs"),
        (line, "no data yet"),
        (opaque, "needs a model"),
    ]:
        with pytest.raises(fm.ModelError, match=message):
            fm.load(path, model=wrong)
    sampled("no gradient").save(path)
    with pytest.raises(fm.ModelError, match="log density differs"):
        fm.load(path, model=lambda x: 1.01 * opaque(x))


def test_an_updated_fit_takes_the_joined_data_and_keeps_its_order_of_groups(path):
    group, y = grouped_data()
    (fit := grouped_fit().update(group=["a"], y=[2.0], rng=1)).save(path)
    loaded = fm.load(path, model=grouped([*group, "a"], [*y, 2.0]))
    assert_same(loaded.extend(10), fit.extend(10))
    assert list(loaded.update(group=["A"], y=[1.0], rng=1).coords["group"]) == list("bcdefghaA")
    with pytest.raises(fm.ModelError, match="other"):
        fm.load(path, model=grouped([*group, "z"], [*y, 2.0]))


LABELS = {
    "whole": [3, -1],
    "huge": [2**70, 1],
    "real": [0.1, np.inf],
    "truth": [True, False],
    "text": ["", "Å\0/\n<b>\ud800x"],
    "bytes": [b"a", b"\xff"],
    "mixed": [1, "1"],
    "pairs": [("a", 1), ("b", 2.5)],
    "picoseconds": np.array([1, 2], "M8[ps]"),
    "days": np.array(["1066-10-14", "2020-01-01"], "M8[D]"),
    "moments": pd.date_range("2020", periods=2),
    "spans": np.array([1, 2], "m8[M]"),
    "dates": [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
    "zoned": pd.date_range("2020", periods=2, tz=OSLO),
    "months": pd.period_range("2020", periods=2, freq="M"),
    "bins": pd.cut([1, 9], 2),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_as_they_were(kind, path):
    model = grouped(LABELS[kind], [1.0, 2.0])
    (fit := quietly(fm.sample, model, 5, warmup=5, rng=1)).save(path)
    before, after = fit.coords["group"], fm.load(path, model=model).coords["group"]
    assert after.dtype == before.dtype
    assert [(type(x), x) for x in after] == [(type(x), x) for x in before]
    with xr.open_datatree(path) as tree:
        assert len(set(tree["posterior"]["group"].values)) == 2
        assert kind != "moments" or list(tree["posterior"]["group"].values) == list(LABELS[kind])


@pytest.mark.parametrize("name", [".", "a b\0c", "σ²", "byte", "record"])
def test_any_name_can_be_saved(name, path):
    (fit := fm.sample(fm.model(lambda: fm.latent(name, fm.Normal(0, 1), shape=2))(), rng=1)).save(path)
    assert_same(fm.load(path), fit)


def test_the_file_has_arvizs_schema(path):
    (fit := sampled("NUTS", 100)).save(path, log_likelihood=True)
    np.testing.assert_equal(dict(fm.load(path).stats), dict(fit.stats))
    with xr.open_datatree(path) as tree:
        for group, expected in fit.to_arviz(log_likelihood=True, warmup=True).children.items():
            xr.testing.assert_identical(tree[group].to_dataset(), expected.to_dataset())
        assert tree["sample_stats"]["diverging"].dtype == bool
        assert tree.attrs["fermiac_format"] == 1 and tree.attrs["seed"] == "1"


def test_a_file_of_format_1_opens():
    fit = fm.load(Path(__file__).with_name("released") / "labels.nc", model=grouped([1, "b"], [1.0, 2.0]))
    assert fit.seed == 2**127 + 5 and list(fit.coords["group"]) == [1, "b"]
    assert fit["alpha"].shape == (2, 5, 2) and fit.warmup["tau"].shape == (2, 10)
    assert fit.stats["diverging"].dtype == bool and not fit.ok
    assert fit.summary().loc["mu", "mean"] == pytest.approx(1.7598096332207045, abs=1e-12)


def flip_a_draw(path):
    content, draw = path.read_bytes(), line_fit()["a"][1, 500].tobytes()
    path.write_bytes(content.replace(draw, draw[::-1]))


def mark_as_newer(path):
    with h5py.File(path, "r+") as file:
        file.attrs["fermiac_format"] = 2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        *[(lambda path, size=size: os.truncate(path, size), "truncated") for size in (0, 4, 100, 500_000)],
        (flip_a_draw, "damaged.*checksum"),
        (mark_as_newer, "newer format 2"),
        (lambda path: path.write_text("x,y\n1,2\n"), "not a saved Fermiac fit"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "not a saved Fermiac fit"),
        (lambda path: xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf"), "another program"),
        (lambda path: path.unlink() or sampled("untuned", checkpoint=path), "is a checkpoint"),
    ],
)
def test_a_file_that_cannot_be_loaded_is_explained(spoil, message, path):
    line_fit().save(path)
    spoil(path)
    with pytest.raises(fm.ModelError, match=message):
        fm.load(path)


def test_a_file_that_xarray_has_open_is_loaded_here_and_elsewhere_and_can_be_replaced(path):
    line_fit().save(path)
    code = "import sys, fermiac as fm; print(fm.load(sys.argv[1])['a'].sum())"
    with xr.open_datatree(path, engine="h5netcdf"):
        assert_same(fm.load(path), line_fit())
        assert float(subprocess.check_output([sys.executable, "-c", code, path])) == line_fit()["a"].sum()
        if os.name == "posix":
            grouped_fit().save(path)
            assert_same(fm.load(path), grouped_fit())


def test_a_dimension_may_have_the_name_that_another_axis_would_get(path):
    @fm.model
    def model():
        fm.groups("x_dim_0", ["a", "b"])
        fm.latent("x", fm.Normal(), shape=3), fm.latent("z", fm.Normal(), dims="x_dim_0")

    fm.sample(model(), rng=1).save(path)
    with xr.open_datatree(path) as tree:
        assert list(tree.posterior["x_dim_0"]) == ["a", "b"] and tree.posterior["x"].shape == (4, 1000, 3)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_follows_a_link_and_keeps_the_permissions(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    line_fit().save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and fm.load(path).ok


@pytest.mark.parametrize("sampler", [fm.SMC(particles=10**7), fm.Ensemble(walkers=10**6)], ids=repr)
def test_the_memory_limit_counts_particles_and_walkers(sampler, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 4e8)
    with pytest.raises(fm.ModelError, match=r"limit is 0\.2 GB.*fewer (particles|walkers)"):
        fm.sample(coin(57, 100), sampler=sampler)


@pytest.mark.parametrize("big", ["tracked", "y"])
def test_the_memory_limit_counts_tracked_and_imputed_values(big, monkeypatch):
    @fm.model
    def wide():
        mu = fm.latent("mu", fm.Normal(0, 1))
        fm.track("tracked", mu * np.ones(10_000 if big == "tracked" else 1))
        fm.observe("y", fm.Normal(mu, 1), [0.0, *[np.nan] * (10_000 if big == "y" else 1)])

    monkeypatch.setattr(limits, "memory", lambda: 4e8)
    with pytest.raises(fm.ModelError, match=f"0.3 GB, most of it for {big}, and the limit is 0.2 GB"):
        fm.sample(wide())
