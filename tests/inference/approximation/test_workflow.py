"""An approximation is a fit like any other."""

import pickle

import numpy as np
import pytest
from support.workflow import grouped, grouped_data, line, line_data, line_evidence, line_fit, whitened

import fermiac as fm

MODELS = {"line": line(*line_data()), "grouped": grouped(*grouped_data())}


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_one_loads_and_extends_as_one(name, tmp_path):
    fit = fm.approximate(MODELS[name], rng=1)
    fit.save(tmp_path / "fit.nc")
    loaded = fm.load(tmp_path / "fit.nc", model=MODELS[name])
    assert repr(loaded) == repr(fit) and loaded.pareto_k == fit.pareto_k
    longer = loaded.extend(300)
    assert_same(longer, fit.extend(300))
    assert "An approximation" in repr(longer) and longer.ok
    for variable in fit:
        old, new = np.split(longer[variable], [1000], 1)
        np.testing.assert_array_equal(old, fit[variable])
        assert not np.isin(new, old).any() and new.shape[1] == 300
        assert np.all(np.abs(new.mean((0, 1)) - old.mean((0, 1))) < 0.15 * old.std((0, 1)))


def test_more_draws_do_not_make_a_poor_one_ok():
    x, y = line_data()
    with pytest.warns(fm.FitWarning):
        fit = fm.approximate(line(x + 30, y), rng=1, covariance="diagonal")
    with pytest.warns(fm.FitWarning, match="weights do not bear"):
        fit.extend(100)


def test_a_function_that_has_changed_is_not_extended():
    centre = [0.0]
    fit = fm.approximate(lambda x: -((float(x) - centre[0]) ** 2), init=0.0, rng=1)
    centre[0] = 1.0
    with pytest.raises(fm.ModelError, match="not what it was"):
        fit.extend(10)


def test_an_update_is_an_approximation_by_the_same_method():
    x, y = line_data()
    fit = fm.approximate(line(x[:10], y[:10]), 500, "pathfinder", rng=1).update(x=x[10:], y=y[10:], rng=2)
    z = whitened(fit, x, y)
    assert "Pathfinder" in repr(fit) and z.shape[:2] == (4, 500)
    assert np.abs(z.mean((0, 1))).max() < 0.1 and np.abs(z.std((0, 1)) - 1).max() < 0.08


def test_what_follows_a_fit_works(tmp_path):
    fit = fm.approximate(MODELS["line"], rng=1)
    assert fit.loo().elpd == pytest.approx(line_fit().loo().elpd, abs=0.3)
    assert fit.evidence().log == pytest.approx(line_evidence(*line_data()), abs=0.03)
    assert fit.predict(x=np.zeros(1), rng=1)["y"].mean() == pytest.approx(fit["a"].mean(), abs=0.05)
    assert fit.to_arviz()["posterior"]["a"].shape == (4, 1000)
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    fit.report(tmp_path / "report.html")
    assert "An approximation" in (tmp_path / "report.html").read_text()
    assert line_fit().pareto_k is None


def test_the_draws_depend_on_the_seed_and_not_on_the_cores():
    model = fm.model(lambda: fm.latent("x", fm.Normal(0, 2), shape=3000))()
    first, second, other = (fm.approximate(model, 400, rng=s, cores=c) for s, c in [(1, 1), (1, 2), (2, 2)])
    assert_same(first, second)
    assert not np.isin(other["x"][0, :5], first["x"][0, :5]).any()
    assert np.abs(first["x"].std((0, 1)) / 2 - 1).max() < 0.1


@fm.model
def subset():
    fm.observe("y", fm.Normal(np.sqrt(np.arange(40)) @ fm.latent("z", fm.Bernoulli(0.5), shape=40), 1), 80.0)


def wide(size):
    return fm.model(lambda: fm.latent("x", fm.Normal(0, 1), shape=size))()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (wide(2), {"method": "nuts"}, "method must be one of 'laplace', 'pathfinder', 'advi'"),
        (wide(2), {"covariance": 3}, "covariance must be one of"),
        (wide(2), {"method": "laplace", "covariance": "full"}, 'is for method="advi"'),
        (wide(2), {"draws": 0}, "draws"),
        (wide(2), {"draws": 10**12}, "GB"),
        (wide(2), {"init": [{"x": [0, 0]}] * 3}, "init has 3 starts"),
        (wide(501), {"covariance": "full"}, "limited to 500 unknowns"),
        (wide(2001), {"method": "laplace"}, "limited to 2,000 unknowns"),
        (lambda x: -(float(x) ** 2), {"init": 0.0, "method": "advi"}, "needs a gradient"),
        (lambda x: -(x**2), {}, "needs a start"),
        (subset(), {}, "z is discrete"),
        (fm.model(lambda: fm.observe("y", fm.Normal(0, 1), 2.0))(), {}, "nothing to approximate"),
    ],
)
def test_refusals(target, options, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.approximate(target, **options)
