"""Missing observations, against closed forms and enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fermiac as fm
from fermiac.graph import toposort
from fermiac.models import posterior_of
from fermiac.models.joint.terms import log_joint

NAN = np.nan
COUNT = 20_000


@fm.model
def observed(family, y):
    fm.observe("y", family(fm.latent("a", fm.Flat())), y)


def drawn(model, a):
    """Draws of y at one value of the latent."""
    posterior = posterior_of(model, None)
    return posterior.record(np.full((COUNT, 1), a), posterior.settings, np.random.default_rng(1))["y"]


def conditional(mu, cov, y):
    """The Gaussian mean and covariance of the gaps, and the squared distance of the rest."""
    s, u = ~np.isnan(y), np.isnan(y)
    inverse = np.linalg.inv(cov[s][:, s])
    slope, offset = cov[u][:, s] @ inverse, (y - mu)[s]
    return mu[u] + slope @ offset, cov[u][:, u] - slope @ cov[s][:, u], offset @ inverse @ offset


def assert_gaussian(draws, mean, cov, effective=None):
    z = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T)
    error = 5 / np.sqrt(effective or len(draws))
    np.testing.assert_allclose(z.mean(1), 0, atol=error)
    np.testing.assert_allclose(np.atleast_2d(np.cov(z)), np.eye(len(z)), atol=1.42 * error)


@pytest.mark.parametrize(
    "y",
    [
        [1, NAN, 4],
        [1, None, 4],
        np.ma.array([1, -7, 4], mask=[0, 1, 0]),
        pd.Series([1, pd.NA, 4], dtype="Int64", index=[5, 5, 0]),
        pd.Series([1, pd.NA, 4], dtype=object),
    ],
)
def test_each_way_to_mark_a_gap(y):
    model = observed(lambda a: fm.Poisson(log_rate=a * np.arange(3)), y)
    assert model.logp(a=0.5) == pytest.approx(stats.poisson.logpmf([1, 4], [1, np.e]).sum())
    y = drawn(model, 0.5)
    assert y.dtype == np.int64
    assert (y[:, [0, 2]] == [1, 4]).all()
    assert abs(y[:, 1].mean() - np.exp(0.5)) < 0.05
    assert model.joint.notes == ["y: 1 of 3 values are missing."]


def test_gaps_in_a_table():
    y = np.array([[1, NAN, 3], [NAN, 5, 6]])
    model = observed(lambda a: fm.Normal(a * np.arange(3), [[1], [2]]), y)
    assert model.logp(a=2) == pytest.approx(np.nansum(stats.norm.logpdf(y, [0, 2, 4], [[1], [2]])))
    assert_gaussian(drawn(model, 2)[:, np.isnan(y)], [2, 0], np.diag([1, 4]))


@pytest.mark.parametrize("y", [None, [NAN, NAN]])
def test_no_data_yet(y):
    model = observed(lambda a: fm.Normal(a * np.arange(2), 1), y)
    assert model.logp(a=3) == 0
    assert_gaussian(drawn(model, 3), [0, 3], np.eye(2))


def test_observe_returns_the_data():
    returned = []

    @fm.model
    def echo():
        returned.append(fm.observe("k", fm.Poisson(1), [1.0, 2.0]))
        returned.append(fm.observe("x", fm.Normal(0, 1), [1, 2]))
        fm.track("picked", fm.math.take([10, 20], fm.observe("z", fm.Bernoulli(1), [1, NAN])))

    assert (fm.sample(echo(), 200, rng=1)["picked"] == 20).all()
    assert [x.dtype for x in returned] == [np.int64, np.float64]


def test_missing_predictor():
    @fm.model
    def line(x, y):
        fm.observe("y", fm.Normal(2 * fm.observe("x", fm.Normal(0, 1), x), 1), y)

    model = line([0.5, NAN, NAN], [1, 3, NAN])
    exact = stats.norm.logpdf([0.5, 1, -1, 0, 1]).sum()
    assert model.logp(x=[0.5, 1, -1]) == pytest.approx(exact)
    fit = fm.sample(model, rng=1)
    draws = np.stack([fit["x"][..., 1], fit["x"][..., 2], fit["y"][..., 2]], -1).reshape(-1, 3)
    assert_gaussian(draws, [1.2, 0, 0], [[0.2, 0, 0], [0, 1, 2], [0, 2, 5]], effective=2000)


def test_missing_discrete_predictor_is_summed_out():
    @fm.model
    def groups(x, y):
        fm.observe("y", fm.Normal(2 * fm.observe("x", fm.Bernoulli(0.3), x), 1), y)

    y = np.linspace(-1, 3, 30)
    x = np.where(np.arange(30) % 3, NAN, 1)
    fit = fm.sample(groups(x, np.where(y > 2.9, NAN, y)), rng=1)
    assert "Summed out, then drawn exactly: x." in str(fit)
    exact = np.where(y > 2.9, 0.3, special.expit(np.log(3 / 7) + 2 * y - 2))
    np.testing.assert_allclose(fit["x"].mean((0, 1)), np.where(np.isnan(x), exact, 1), atol=0.04)
    assert abs((fit["y"] - 2 * fit["x"])[..., -1].std() - 1) < 0.06


def elliptical(nu, form, mu, cov):
    def family(a):
        scale = (
            {"cov": np.exp(a) * cov} if form == "cov" else {"chol": np.exp(a / 2) * np.linalg.cholesky(cov)}
        )
        return fm.MvStudentT(nu, a * mu, **scale) if nu else fm.MvNormal(a * mu, **scale)

    return family


@pytest.mark.parametrize(
    ("nu", "form", "dim"), [(0, "cov", 3), (0, "chol", 6), (4, "cov", 6), (4, "chol", 3)]
)
@pytest.mark.parametrize("layout", ["one", "shared", "rowwise"])
def test_part_of_a_vector(nu, form, dim, layout):
    rng, rows = np.random.default_rng(1), 16
    root = rng.normal(size=(rows, dim, dim))
    mu, cov, y = rng.normal(size=(rows, dim)), root @ root.mT + np.eye(dim), rng.normal(size=(rows, dim))
    y[1:][rng.random((rows - 1, dim)) < 0.45] = NAN
    y[0, -1], y[1], y[2] = NAN, NAN, 1
    if layout == "one":
        mu, cov, y = mu[0], cov[0], y[0]
    if layout == "shared":
        mu, cov = mu[0], cov[0]
    model, a = observed(elliptical(nu, form, mu, cov), y), 0.4
    draws, total = drawn(model, a).reshape(COUNT, -1, dim), 0
    means, covs = np.broadcast_to(a * mu, (rows, dim)), np.broadcast_to(np.exp(a) * cov, (rows, dim, dim))
    for i, row in enumerate(np.atleast_2d(y)):
        s = ~np.isnan(row)
        assert (draws[:, i, s] == row[s]).all()
        if s.any():
            marginal = means[i][s], covs[i][s][:, s]
            total += (
                stats.multivariate_t(*marginal, nu) if nu else stats.multivariate_normal(*marginal)
            ).logpdf(row[s])
        if not s.all():
            mean, scale, distance = conditional(means[i], covs[i], row)
            widening = (nu + distance) / (nu + s.sum()) if nu else 1
            z = (draws[:, i, ~s] - mean).sum(1) / np.sqrt(widening * scale.sum())
            assert stats.kstest(z, (stats.t(nu + s.sum()) if nu else stats.norm).cdf).pvalue > 1e-4
    assert model.logp(a=a) == pytest.approx(total)
    assert model.grad(a=a)["a"] == pytest.approx(
        (model.logp(a=a + 1e-6) - model.logp(a=a - 1e-6)) / 2e-6, rel=1e-6
    )


def test_new_points_of_a_process_add_nothing_to_the_density():
    x = np.linspace(0, 1, 300)
    y = np.where(np.arange(300) % 15, NAN, x)
    model = observed(lambda a: fm.MvNormal(0, np.exp(-a * (x[:, None] - x) ** 2) + np.eye(300)), y)
    assert max(node.size for node in toposort([log_joint(model.joint)])) == 20 * 20


def autoregression(a):
    return fm.Markov(fm.Normal(0, 1), lambda carry, previous: (carry, fm.Normal(a * previous, 1)))


def autoregressive_covariance(a, n):
    root = np.linalg.inv(np.eye(n) - a * np.eye(n, k=-1))
    return root @ root.T


def test_forecasts_are_simulated_and_not_sampled():
    y = np.array([[1, 2, NAN, NAN, NAN], [1, -1, 0.5, 2, NAN], [NAN] * 5, [0, 1, 2, 3, 4]])
    model, cov = observed(autoregression, y), autoregressive_covariance(0.8, 5)
    assert [site.name for site in model.marginal.unknowns] == ["a"]
    exact = sum(
        stats.multivariate_normal(cov=cov[:n, :n]).logpdf(y[i, :n]) for i, n in [(0, 2), (1, 4), (3, 5)]
    )
    assert model.logp(a=0.8) == pytest.approx(exact)
    draws = drawn(model, 0.8)
    for i in range(3):
        assert_gaussian(draws[:, i, np.isnan(y[i])], *conditional(np.zeros(5), cov, y[i])[:2])


def test_forecast_continues_the_carry():
    def summing(a):
        return fm.Markov(
            fm.Normal(0, 1), lambda total, x: (total + x, fm.Normal(a * (total + x), 1)), carry=0.0
        )

    assert_gaussian(
        drawn(observed(summing, [1, 2, 3, NAN, NAN]), 0.5)[:, 3:], [3, 4.5], [[1, 0.5], [0.5, 1.25]]
    )


@pytest.mark.parametrize("used", [False, True])
def test_gaps_inside_a_series(used):
    @fm.model
    def series(y):
        y = fm.observe("y", autoregression(0.8), y)
        if used:
            fm.observe("echo", fm.Normal(y[-1], 1), 2.0)

    y = np.array([NAN, 1, NAN, NAN, -2, 0.5, NAN, NAN])
    cov = autoregressive_covariance(0.8, 8)
    if used:
        extend = np.vstack([np.eye(8), np.eye(8)[-1]])
        cov = extend @ cov @ extend.T + np.diag([0] * 8 + [1])
    fit = fm.sample(series(y), rng=1)
    mean, cov, _ = conditional(np.zeros(len(cov)), cov, np.append(y, [2.0] * used))
    assert_gaussian(fit["y"][..., np.isnan(y)].reshape(-1, 5), mean, cov, effective=2000)


MOVES, INITIAL = np.array([[0.8, 0.2], [0.35, 0.65]]), np.array([0.3, 0.7])


def path_chances(n):
    paths = np.array(list(itertools.product([0, 1], repeat=n)))
    return paths, INITIAL[paths[:, 0]] * MOVES[paths[:, :-1], paths[:, 1:]].prod(1)


@pytest.mark.parametrize("inner", [2, 10])
def test_discrete_series(inner):
    @fm.model
    def chain(y):
        fm.observe(
            "y",
            fm.Markov(fm.Categorical(INITIAL), lambda c, x: (c, fm.Categorical(fm.math.take(MOVES, x)))),
            y,
        )

    y = np.array([0, *[NAN] * inner, 1, NAN, NAN])
    paths, chances = path_chances(len(y))
    chances *= ((paths == y) | np.isnan(y)).all(1)
    fit = fm.sample(chain(y), rng=1)
    assert fit["y"].dtype == np.int64
    np.testing.assert_allclose(fit["y"].mean((0, 1)), chances @ paths / chances.sum(), atol=0.07)


def test_series_of_vectors_with_a_partial_step():
    @fm.model
    def walk(y):
        fm.observe("y", fm.Markov(fm.MvNormal(0, noise), lambda c, x: (c, fm.MvNormal(x, noise))), y)

    noise, y = np.array([[1, 0.6], [0.6, 2]]), np.array([[0, 1], [NAN, NAN], [2, NAN], [NAN, NAN]])
    cov = np.kron(np.minimum.outer(*[np.arange(1, 5)] * 2), noise)
    draws = fm.sample(walk(y), rng=1)["y"][:, :, np.isnan(y)].reshape(-1, 5)
    assert_gaussian(draws, *conditional(np.zeros(8), cov, y.ravel())[:2], effective=2000)


@pytest.mark.parametrize("batch", [False, True])
def test_hidden_markov(batch):
    y = np.array([NAN, 3, NAN, NAN, 0, 6, NAN])
    rates = np.array([1.0, 5.0])
    data = np.stack([y, np.full(7, NAN)]) if batch else y
    model = observed(lambda a: fm.HiddenMarkov(INITIAL, MOVES, fm.Poisson(a * rates)), data)
    paths, chances = path_chances(7)
    chances *= np.nanprod(stats.poisson.pmf(y, rates[paths]), 1)
    assert model.logp(a=1) == pytest.approx(np.log(chances.sum()))
    draws, weights = drawn(model, 1).reshape(COUNT, -1, 7)[:, 0], chances / chances.sum()
    np.testing.assert_allclose(draws.mean(0), np.where(np.isnan(y), weights @ rates[paths], y), atol=0.1)
    together = weights @ (rates[paths[:, 2]] * rates[paths[:, 3]])
    assert (draws[:, 2] * draws[:, 3]).mean() == pytest.approx(together, abs=0.45)


def test_part_of_any_other_vector_is_a_latent():
    @fm.model
    def clusters(y):
        fm.observe("y", fm.Mixture([0.5, 0.5], fm.MvNormal([[0, 0], [2, 1]], np.eye(2))), y)

    y = fm.sample(clusters([[1.5, NAN], [0, 1], [NAN, NAN]]), rng=1)["y"]
    np.testing.assert_allclose(y.mean((0, 1)), [[1.5, special.expit(1)], [0, 1], [1, 0.5]], atol=0.12)


def test_whole_vectors_may_be_missing():
    model = observed(lambda a: fm.Dirichlet(a * np.array([1, 2, 3])), [[0.2, 0.3, 0.5], [NAN] * 3])
    assert model.logp(a=2) == pytest.approx(stats.dirichlet.logpdf([0.2, 0.3, 0.5], [2, 4, 6]))
    np.testing.assert_allclose(drawn(model, 2)[:, 1].mean(0), [1 / 6, 1 / 3, 1 / 2], atol=0.005)


@pytest.mark.parametrize(
    "d", [fm.Dirichlet([1, 2, 3]), fm.Multinomial(3, [0.2, 0.3, 0.5]), fm.Ordered(fm.Normal(0, 1))], ids=repr
)
def test_tied_entries_cannot_be_left_out(d):
    with pytest.raises(fm.ModelError, match=f"y is missing at index 1, but {type(d).__name__} cannot"):
        observed(lambda a: d, [0, NAN, 1]).logp(a=0)


def test_any_other_nan_is_an_error():
    with pytest.raises(fm.ModelError, match="y depends on data that hold NaN"):
        observed(lambda a: fm.Normal(a * np.array([1, NAN]), 1), [1, 2]).logp(a=0)
