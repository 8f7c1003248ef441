"""A model is fixed when it is called: nothing that changes later reaches it."""

import collections
import dataclasses
import functools
import pickle
import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fermiac as fm

UNIT = 1.0
SETTINGS = {"unit": 1.0}
UNITS = np.ones(1)


class Constants:
    unit = 1.0


@dataclasses.dataclass
class Options:
    unit: float

    def read(self):
        return self.unit


def unit_by_helper():
    return UNIT


def line_with(unit):
    @fm.model
    def line(x, y):
        fm.observe("y", fm.Normal(fm.track("mu", fm.latent("b", fm.Flat()) * x * unit()), 0.1), y)

    return line


@fm.model
def in_a_global(x, y):
    fm.observe("y", fm.Normal(fm.track("mu", fm.latent("b", fm.Flat()) * x * UNIT), 0.1), y)


def sources(monkeypatch):
    """Functions that read a unit of 1, and a function that sets them all to 10."""
    options, namespace, listed, cell = Options(1.0), types.SimpleNamespace(unit=1.0), [1.0], 1.0
    monkeypatch.setitem(globals(), "UNITS", np.ones(1))

    def change():
        nonlocal cell
        monkeypatch.setitem(globals(), "UNIT", 10.0)
        monkeypatch.setitem(SETTINGS, "unit", 10.0)
        options.unit = namespace.unit = listed[0] = UNITS[0] = cell = 10.0

    readers = [lambda: UNIT, unit_by_helper, lambda: SETTINGS["unit"], lambda: UNITS[0], lambda: cell]
    readers += [options.read, lambda: namespace.unit, functools.partial(max, listed)]
    return readers, change


@pytest.mark.parametrize("index", range(8))
def test_later_changes_reach_neither_the_fit_nor_its_predictions(index, monkeypatch):
    readers, change = sources(monkeypatch)
    model = line_with(readers[index])([1.0, 2], [2.0, 4])
    change()
    fit = fm.sample(model, rng=1)
    assert fit["b"].mean() == pytest.approx(2, abs=0.01)
    np.testing.assert_allclose(fit.predict(x=[3.0])["mu"][..., 0], 3 * fit["b"])
    assert fit.update(x=3.0, y=6.0, rng=1)["b"].mean() == pytest.approx(2, abs=0.01)


def test_a_sweep_over_a_global_gives_each_model_its_own_value(monkeypatch):
    models = []
    for unit in (1.0, 10.0):
        monkeypatch.setitem(globals(), "UNIT", unit)
        models.append(in_a_global([1.0], [20.0]))
    for each in models, pickle.loads(pickle.dumps(models)):
        assert list(fm.sample_many(each, rng=1).means("b")) == pytest.approx([20, 2], abs=0.02)


def test_what_cannot_be_copied_is_fixed_for_the_fit_and_refused_afterwards(monkeypatch):
    model = line_with(lambda: Constants.unit)([1.0, 2], [2.0, 4])
    monkeypatch.setattr(Constants, "unit", 10.0)
    fit = fm.sample(model, rng=1)
    assert fit["b"].mean() == pytest.approx(2, abs=0.01)
    for rerun in lambda: fit.predict(x=[3.0]), lambda: fit.update(x=3.0, y=6.0), fit.as_prior:
        with pytest.raises(fm.ModelError, match="no longer gives mu what it gave"):
            rerun()


@fm.model
def in_a_class(y):
    fm.observe("y", fm.Normal(fm.latent("b", fm.Flat()) * Constants.unit, 1), y)


def test_a_copy_in_another_process_must_reproduce_the_model(monkeypatch):
    sent = pickle.dumps(in_a_class([1.0]))
    assert pickle.loads(sent).logp(b=1) == stats.norm.logpdf(0)
    monkeypatch.setattr(Constants, "unit", 10.0)
    with pytest.raises(fm.ModelError, match="no longer gives y"):
        fm.sample(pickle.loads(sent))


def test_an_external_function_keeps_what_it_read(monkeypatch):
    calls = []

    def scaled(b):
        calls.append(b)
        return b * UNIT

    model = fm.model(
        lambda: fm.observe("y", fm.Normal(fm.external(scaled, fm.latent("b", fm.Flat())), 1), 2.0)
    )()
    before = len(calls)
    assert model.logp(b=2) == stats.norm.logpdf(0) and len(calls) > before  # the function itself is called
    monkeypatch.setitem(globals(), "UNIT", 10.0)
    assert model.logp(b=2) == stats.norm.logpdf(0)
    assert fm.sample(model, rng=1)["b"].mean() == pytest.approx(2, abs=0.15)


def test_an_own_density_that_reads_a_changed_global_is_refused(monkeypatch):
    class Scaled(fm.Distribution):
        def logpdf(self, x):
            return -UNIT * x**2

    model = fm.model(lambda: fm.latent("x", Scaled()))()
    monkeypatch.setitem(globals(), "UNIT", 10.0)
    with pytest.raises(fm.ModelError, match="no longer gives x"):
        fm.sample(model)


Row = collections.namedtuple("Row", "y")


@pytest.mark.parametrize(
    ("wrap", "read"),
    [
        (lambda y: collections.defaultdict(list, y=y), lambda data: data["y"]),
        (lambda y: collections.OrderedDict(y=y), lambda data: data["y"]),
        (lambda y: collections.UserDict(y=y), lambda data: data["y"]),
        (lambda y: collections.deque([y]), lambda data: data[0]),
        (Row, lambda data: data.y),
        (Options, lambda data: data.unit),
        (lambda y: types.SimpleNamespace(y=y), lambda data: data.y),
        (lambda y: pd.DataFrame({"y": y}, copy=False), lambda data: data.y),
    ],
)
def test_any_container_is_copied(wrap, read):
    @fm.model
    def normal(data, shift=0.0):
        fm.track("data", read(data) + shift)
        fm.observe("y", fm.Normal(fm.latent("mu", fm.Flat()), 0.1), read(data))

    y = np.zeros(3)
    model = normal(wrap(y))
    y += 10
    fit = fm.sample(model, rng=1)
    assert fit["mu"].mean() == pytest.approx(0, abs=0.02)
    assert (fit.predict(shift=1.0)["data"] == 1).all()


def test_an_iterator_starts_afresh_at_each_run():
    model = fm.model(lambda pairs: [fm.observe(name, fm.Normal(), y) for name, y in pairs])
    assert model(zip("pq", [0.0, 0.0], strict=True)).logp() == 2 * stats.norm.logpdf(0)


def test_an_argument_keeps_its_identity():
    wide = Options(5.0)
    model = fm.model(lambda kind: fm.latent("x", fm.Normal(0, 5 if kind is wide else 1)))(wide)
    assert model.logp(x=0) == pytest.approx(stats.norm(0, 5).logpdf(0))


def test_errors_wait_for_first_use():
    models = {"good": in_a_global([1.0], [2.0]), "bad": in_a_global([1.0, 2], [2.0, 4, 6])}
    with pytest.warns(fm.FitWarning):
        fits = fm.sample_many(models, rng=1)
    assert list(fits) == ["good"] and "shape" in str(fits.failed["bad"])


def test_what_a_fit_hands_out_cannot_change_it():
    fit = fm.sample(in_a_global([1.0], [2.0]), rng=1)
    for array in fit["b"], fit.stats["lp"], fit.warmup["b"], fit.to_arviz()["posterior"]["b"].to_numpy():
        with pytest.raises(ValueError, match="read-only"):
            array += 100
    fit.predict()["b"][...] += 100
    assert fit["b"].mean() == pytest.approx(2, abs=0.02)
