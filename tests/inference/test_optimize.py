import numpy as np
import pytest
from scipy import optimize, stats
from support.workflow import coin, grouped, grouped_data, line, line_data, line_posterior, normal

import fermiac as fm
from fermiac.approx import objective
from fermiac.density import CALLS


@pytest.mark.parametrize("heads", [57, 0, 100])
def test_the_peak_has_no_jacobian_and_may_lie_on_a_bound(heads):
    assert fm.optimize(coin(heads, 100)) == {"p": pytest.approx(heads / 100, abs=1e-7)}


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e6, 0), (1e-6, 0), (1, 1e4)])
def test_regressions_of_any_scale(scale, offset):
    x, y = line_data()
    x = scale * x + offset
    mean, cov = line_posterior(x, y)
    found = fm.optimize(line(x, y))
    assert list(found) == ["a", "b"]
    assert (np.abs([found["a"], found["b"]] - mean) < 1e-4 * np.sqrt(cov.diagonal())).all()


def test_the_gradient_vanishes_there():
    model = normal(line_data()[1])
    assert np.abs(list(model.grad(**fm.optimize(model)).values())).max() < 1e-5


def test_a_kink_a_simplex_and_many_latents():
    @fm.model
    def model(y, counts):
        fm.observe("z", fm.Normal(fm.latent("lasso", fm.Laplace(0, 0.1)), 1), 0.5)
        fm.observe("counts", fm.Multinomial(10, fm.latent("p", fm.Dirichlet([2, 2, 2]))), counts)
        fm.observe("y", fm.Normal(fm.latent("theta", fm.Normal(0, 1), shape=len(y)), 1), y)

    for count in 3, 500:
        y = np.linspace(-3, 3, count)
        found = fm.optimize(model(y, [7, 3, 0]))
        np.testing.assert_allclose(found["lasso"], 0, atol=1e-4)
        np.testing.assert_allclose(found["p"], np.array([8, 4, 1]) / 13, atol=1e-3)
        np.testing.assert_allclose(found["theta"], y / 2, atol=1e-3)


def test_without_a_gradient_and_from_a_start():
    @fm.model
    def model():
        x = fm.latent("x", fm.Normal(0.5, 3))
        fm.observe("y", fm.Normal(fm.external(lambda x: float(x) ** 2, x), 1), 4.0)

    for init, side in (None, (1, 3)), ({"x": -2.1}, (-3, -1)):
        exact = optimize.brentq(lambda x: (0.5 - x) / 9 + 2 * x * (4 - x * x), *side)
        assert fm.optimize(model(), init=init)["x"] == pytest.approx(exact, abs=1e-5)


@fm.model
def ridge():
    fm.observe("y", fm.Normal(fm.latent("a", fm.Flat()) + fm.latent("b", fm.Flat()), 1), [1.0, 2.0])


@fm.model
def separated():
    fm.observe("y", fm.Bernoulli(logit=fm.latent("b", fm.Flat()) * np.array([-1, 1, 2])), [0, 1, 1])


@fm.model
def horned():
    fm.latent("p", fm.Beta(0.5, 0.5))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ridge(), "a, b"),
        (separated(), "b"),
        (horned(), "p"),
        (normal([2.0, 2.0, 2.0]), "sigma"),
        (grouped(list("abcd"), [0.1, 0.3, -0.2, 0.0]), "tau"),
    ],
)
def test_it_says_when_there_is_no_peak(model, name):
    with pytest.warns(fm.FitWarning, match=f"no single peak.* along {name}"):
        fm.optimize(model)


def test_discrete_latents_are_summed_out():
    y = np.random.default_rng(0).normal(np.repeat([0, 3], [30, 10]))

    @fm.model
    def model():
        z = fm.latent("z", fm.Bernoulli(fm.latent("p", fm.Uniform(0, 1))), shape=40)
        fm.observe("y", fm.Normal(3 * z, 1), y)

    a, b = np.exp(-0.5 * (y - [[0], [3]]) ** 2)
    exact = optimize.brentq(lambda p: np.sum((b - a) / (a + p * (b - a))), 0.01, 0.99)
    assert fm.optimize(model()) == {"p": pytest.approx(exact, abs=1e-6)}


@pytest.mark.parametrize(
    ("d", "message"), [(fm.Bernoulli(0.5), "nothing to optimize"), (fm.Poisson(3), "z is discrete")]
)
def test_other_discrete_latents_are_refused(d, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.optimize(fm.model(lambda: fm.observe("y", fm.Normal(fm.latent("z", d), 1), 0.5))())


def test_a_hierarchy_without_a_peak_gives_its_marginal_mode():
    y = np.array([0.9, -0.5, 0.4, -0.8, 0.6, 1.1, -0.3, 0.0, 1.4, -0.2])
    with pytest.warns(fm.FitWarning, match="marginal mode of tau, with the effects at their conditional"):
        found = fm.optimize(grouped(list("abcdefghij"), y))

    def cost(tau):
        return tau**2 / 8 - stats.multivariate_normal(cov=25 + (tau**2 + 0.25) * np.eye(10)).logpdf(y)

    tau = optimize.minimize_scalar(cost, bounds=(0, 2)).x
    mu = y.sum() / (10 + (tau**2 + 0.25) / 25)
    assert (found["tau"], found["mu"]) == pytest.approx((tau, mu), abs=1e-3)
    np.testing.assert_allclose(found["alpha"], mu + (y - mu) * tau**2 / (tau**2 + 0.25), atol=1e-3)


def test_so_does_one_of_counts():
    y = np.array([0, 1, 3, 2, 6, 1, 4, 2, 0, 5, 2, 3])

    @fm.model
    def model():
        u = fm.latent("u", fm.Normal(0, fm.latent("tau", fm.HalfNormal(1))), shape=12)
        fm.observe("y", fm.Poisson(2 * np.exp(u)), y)

    def cost(tau):
        z, weights = np.polynomial.hermite_e.hermegauss(40)
        return tau**2 / 2 - np.log(stats.poisson.pmf(y[:, None], 2 * np.exp(tau * z)) @ weights).sum()

    with pytest.warns(fm.FitWarning, match="marginal mode"):
        found = fm.optimize(model())
    assert found["tau"] == pytest.approx(optimize.minimize_scalar(cost, bounds=(0, 2)).x, abs=0.05)
    np.testing.assert_allclose(y - 2 * np.exp(found["u"]), found["u"] / found["tau"] ** 2, atol=1e-3)


def test_a_climb_into_a_funnel_ends_soon(monkeypatch):
    made, make = [], objective.entry_objective
    monkeypatch.setattr(objective, "entry_objective", lambda *args: made.append(make(*args)) or made[-1])
    with pytest.warns(fm.FitWarning, match="tau"):
        fm.optimize(grouped(*grouped_data()))
    assert 0 < made[0].density.values[0, CALLS] < 1500


@pytest.mark.parametrize("unit", [1, 1e6])
def test_a_level_ridge_is_found_among_many_latents(unit):
    @fm.model
    def model(prior):
        mu = fm.latent("mu", fm.Flat()) + fm.latent("effects", prior, shape=500)
        fm.observe("y", fm.Normal(mu, unit), unit * np.linspace(-1, 3, 500))

    assert fm.optimize(model(fm.Normal(0, unit)))["mu"] == pytest.approx(unit, rel=1e-3)
    with pytest.warns(fm.FitWarning, match="no single peak.*mu, effects"):
        fm.optimize(model(fm.Flat()))


def test_many_predictors_on_scales_far_apart():
    rng = np.random.default_rng(0)
    scales = np.geomspace(1e-3, 1e3, 410)
    x, y = rng.normal(size=(500, 410)) * scales, rng.normal(size=500)
    model = fm.model(lambda: fm.observe("y", fm.Normal(x @ fm.latent("b", fm.Flat(), shape=410), 1), y))
    np.testing.assert_allclose(
        fm.optimize(model())["b"] * scales, np.linalg.lstsq(x / scales, y)[0], atol=1e-6
    )
