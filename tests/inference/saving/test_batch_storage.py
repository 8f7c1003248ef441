import dataclasses
import datetime
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import resumable

import fermiac as fm
from fermiac.inference.parallel import jobs
from fermiac.inference.runs import running
from fermiac.inference.saving import entries


@fm.model
def coin(heads, prior=1):
    fm.observe("heads", fm.Binomial(100, fm.latent("p", fm.Beta(prior, prior))), heads)


@fm.model
def grouped(group, y):
    group = fm.groups("group", group)
    mu, shift = fm.latent("mu", fm.Normal(0, 1), dims="group"), fm.latent("shift", fm.Normal(0, 1))
    fm.observe("y", fm.Normal(shift + mu[group], 1), y)


COINS = [coin(heads) for heads in range(30, 60)]


@pytest.fixture
def fitted(monkeypatch):
    """The targets that were sampled."""
    targets, outcome_of = [], running.outcome_of
    monkeypatch.setattr(
        running, "outcome_of", lambda target, *x: targets.append(target) or outcome_of(target, *x)
    )
    return targets


def assert_same(fits, others):
    assert list(fits) == list(others)
    pd.testing.assert_frame_equal(fits.summary(), others.summary())
    for a, b in zip(fits.values(), others.values(), strict=True):
        np.testing.assert_equal([dict(a), dict(a.warmup)], [dict(b), dict(b.warmup)])


def test_a_killed_batch_resumes_to_the_same_draws(tmp_path, fitted):
    code = """
        import os, sys, time
        import fermiac as fm

        from fermiac.inference.runs import running

        @fm.model
        def coin(heads):
            fm.observe("heads", fm.Binomial(100, fm.latent("p", fm.Beta(1, 1))), heads)

        def killed_at_the_last(model, *rest, fit=running.outcome_of):
            if model.arguments["heads"] == 59:
                while os.path.getsize(sys.argv[1]) < 100_000:
                    time.sleep(0.01)
                os._exit(9)
            return fit(model, *rest)

        running.outcome_of = killed_at_the_last
        fm.sample_many([coin(heads) for heads in range(30, 60)], rng=7, cores=1, checkpoint=sys.argv[1])
    """
    path = tmp_path / "log"
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(code), path]).returncode == 9
    fits = fm.sample_many(COINS, checkpoint=path)
    assert 0 < len(fitted) <= 27
    assert_same(fits, unbroken := fm.sample_many(COINS, rng=7))
    assert np.array_equal(fits[0].extend(10)["p"], unbroken[0].extend(10)["p"])


@pytest.mark.parametrize("share", [0.1, 0.55, 0.999, 1.0])
def test_a_checkpoint_cut_anywhere_resumes(tmp_path, fitted, share, monkeypatch):
    resumable.write_at_once(monkeypatch.setattr)
    monkeypatch.setattr(jobs, "_QUICK", 0)
    whole = fm.sample_many(COINS, checkpoint=(path := tmp_path / "log"))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    fitted.clear()
    assert_same(fm.sample_many(COINS, checkpoint=path), whole)
    assert len(fitted) == pytest.approx(30 * (1 - share), abs=1.2)
    fitted.clear()
    assert_same(fm.sample_many(COINS, checkpoint=path), whole)
    assert not fitted


@pytest.mark.parametrize("quick", [0, np.inf])
@pytest.mark.parametrize("name", resumable.CALLS)
def test_every_part_of_a_fit_comes_back_from_the_checkpoint(name, quick, tmp_path, fitted, monkeypatch):
    monkeypatch.setattr(jobs, "_QUICK", quick)
    target, options = resumable.CALLS[name]()
    options |= {"checkpoint": tmp_path / "log", "cores": 1}
    first, second = (resumable.quietly(fm.sample_many, [target], 100, **options)[0] for _ in range(2))
    assert second.complete and repr(second) == repr(first) and len(fitted) == 1
    resumable.assert_same(pickle.loads(pickle.dumps(second)), first)
    assert len(fitted) == 1 + (quick and name not in ("NUTS", "no gradient", "SMC"))
    if name != "SMC":
        resumable.assert_same(*(resumable.quietly(fit.extend, 10) for fit in (first, second)))


def test_quick_fits_of_another_machine_are_made_again(tmp_path, fitted, monkeypatch):
    monkeypatch.setattr(jobs, "_QUICK", np.inf)
    fm.sample_many(COINS[:2], cores=1, checkpoint=tmp_path / "log")
    monkeypatch.setattr(entries, "machine", lambda: 0)
    for _ in range(2):
        fm.sample_many(COINS[:2], cores=1, checkpoint=tmp_path / "log")
    assert len(fitted) == 4


def test_a_tracked_value_that_changed_is_not_read_from_the_checkpoint(tmp_path):
    model = fm.model(lambda scale: fm.track("twice", scale * fm.latent("x", fm.Normal(0, 1))))
    fm.sample_many([model(2)], rng=1, checkpoint=tmp_path / "log")
    with pytest.raises(fm.ModelError, match="another model"):
        fm.sample_many([model(3)], checkpoint=tmp_path / "log")


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([coin(30), coin(32)], {}, "other data for 1"),
        ([coin(30), coin(31, prior=2)], {}, "another model"),
        ([coin(30)], {}, "other data sets"),
        (COINS[:2], {"draws": 500}, "draws=1000"),
        (COINS[:2], {"sampler": fm.Metropolis()}, "sampler"),
        (COINS[:2], {"rng": 2}, "seed"),
    ],
)
def test_the_checkpoint_of_another_batch_is_refused_and_left_alone(tmp_path, models, options, message):
    fm.sample_many(COINS[:2], rng=1, checkpoint=(path := tmp_path / "log"))
    before = path.read_bytes()
    with pytest.raises(fm.ModelError, match=message):
        fm.sample_many(models, checkpoint=path, **{"rng": 1, **options})
    with pytest.raises(fm.ModelError, match="sample_many"):
        fm.sample(COINS[0], checkpoint=path)
    assert path.read_bytes() == before


def test_a_data_set_that_failed_can_be_mended(tmp_path, fitted):
    with pytest.warns(fm.FitWarning):
        fm.sample_many([coin(30), coin(310)], rng=1, checkpoint=tmp_path / "log")
    fits = fm.sample_many(COINS[:2], rng=1, checkpoint=tmp_path / "log")
    assert fitted[2:] == [COINS[1]]
    assert_same(fits, fm.sample_many(COINS[:2], rng=1))


def test_a_batch_comes_back_from_its_file(tmp_path):
    models = {
        "007": grouped(["a", "b"], [1.0, 2.0]),
        7: grouped(["b", "c", "d"], [1.0, 2.0, 3.0]),
        (datetime.date(2020, 1, 2), 0.5): grouped(["a"], [0.0]),
        "bad": coin(101),
    }
    with pytest.warns(fm.FitWarning):
        fits = fm.sample_many(models, rng=1)
    fits.save(tmp_path / "fits.nc")
    loaded = fm.load(tmp_path / "fits.nc", model=models)
    assert_same(loaded, fits)
    assert repr(loaded) == repr(fits) and str(loaded.failed["bad"]) == str(fits.failed["bad"])
    assert np.array_equal(loaded[7].extend(50)["mu"], fits[7].extend(50)["mu"])
    with xr.open_datatree(tmp_path / "fits.nc", engine="h5netcdf") as tree:
        assert np.array_equal(tree.posterior["shift"].sel(dataset="007"), fits["007"]["shift"])


@dataclasses.dataclass(frozen=True, order=True)
class Patient:
    number: int
    name: str = "anonymous"

    def __str__(self):
        return self.name


@pytest.mark.parametrize(
    "labels", [[Patient(1), Patient(2), "anonymous"], [None, np.nan, float("nan"), pd.NaT, pd.NA]]
)
def test_labels_that_read_alike_or_stand_for_nothing_lose_no_fit(tmp_path, labels):
    models = dict(zip(labels, COINS, strict=False))
    fits = fm.sample_many(models, rng=1)
    fits.save(tmp_path / "fits.nc")
    for loaded in fm.load(tmp_path / "fits.nc"), (reunited := fm.load(tmp_path / "fits.nc", model=models)):
        np.testing.assert_equal([x["p"] for x in loaded.values()], [x["p"] for x in fits.values()])
    assert all(a is b for a, b in zip(reunited, labels, strict=True))


def test_groups_of_the_users_own_class_come_back_with_the_model(tmp_path):
    patients = [Patient(1, "b"), Patient(2, "a")]
    models = [grouped(patients, [1.0, 2.0])]
    fits = fm.sample_many(models, rng=1, checkpoint=tmp_path / "log")
    fits[0].save(tmp_path / "fit.nc")
    resumed = fm.sample_many(models, rng=1, checkpoint=tmp_path / "log")[0]
    for fit in resumed, fm.load(tmp_path / "fit.nc", model=models[0]):
        assert list(fit.coords["group"]) == patients
        np.testing.assert_equal(fit.predict(rng=1), fits[0].predict(rng=1))
