"""The density over coordinates is the model's density times the true Jacobian, under any centring."""

import numpy as np
import pytest
from scipy.special import ive
from support.moments import assert_moments, least_ess

import fermiac as fm
from fermiac.models import posterior_of
from fermiac.models.reparameterisation import NonCentred
from fermiac.target import DENSITY


def scale(shape=None):
    return fm.latent("tau", fm.HalfNormal(1), shape=shape)


def mean():
    return fm.latent("mu", fm.Normal(0, 1))


def vectors(k, rows):
    chol = scale(k)[:, None] * np.linalg.cholesky(0.5 + 0.5 * np.eye(k))
    return fm.latent("x", fm.MvNormal(mean() * np.ones(k), chol=chol), shape=rows)


def series(step, shape):
    mu, tau = mean(), scale()
    markov = fm.Markov(fm.Normal(mu, 2), lambda carry, x: (carry, step(0.3 + mu * x, tau)))
    return fm.latent("x", markov, shape=shape)


def two_lags(shape):
    a, tau = mean(), scale()
    markov = fm.Markov(
        fm.Normal(a, 2), lambda old, x: (x, fm.StudentT(4, 1 + a * x - old / 2, tau)), carry=0.5
    )
    return fm.latent("x", markov, shape=shape)


def trend(step):
    tau, first = scale(2), fm.Normal(np.zeros(2), 3)
    markov = fm.Markov(first, lambda carry, x: (carry, step(np.stack([x[0] + x[1], x[1]]), tau)))
    return fm.latent("x", markov, shape=6)


def by_hand():
    z = fm.latent("z", fm.Normal(0, 1), shape=6)
    return mean() + scale() * z


def nested():
    top = fm.latent("top", fm.Normal(mean(), scale()), shape=2)
    return fm.latent("x", fm.Normal(top, np.exp(top)), shape=(7, 2))


CENTRED = {
    "normal": lambda: fm.latent("x", fm.Normal(mean(), scale()), shape=9),
    "student": lambda: fm.latent("x", fm.StudentT(3 + mean() ** 2, 1, scale(2)), shape=(5, 2)),
    "lognormal": lambda: fm.latent("x", fm.LogNormal(mean(), scale()), shape=3),
    "gumbel": lambda: fm.latent("x", fm.Gumbel(mean(), 2)),
    "nested": nested,
    "by hand": by_hand,
    "effects": lambda: mean() + fm.latent("x", fm.Normal(0, scale()), shape=5),
    "effects by hand": lambda: (scale() * fm.latent("z", fm.Normal(0, 1), shape=3))[[0, 1, 2, 1]] + mean(),
    "scaled after indexing": lambda: (
        scale() * fm.latent("z", fm.Normal(0, 1), shape=3)[[0, 1, 2, 1]] + mean()
    ),
    "gamma": lambda: fm.latent("x", fm.Gamma(1 + scale(), np.exp(mean())), shape=4),
    "beta": lambda: fm.latent("x", fm.Beta(1 + scale(2), np.exp(mean())), shape=(3, 2)),
    "floored": lambda: fm.latent("x", fm.Truncated(fm.Normal(mean(), scale()), -1, None), shape=3),
    "dirichlet": lambda: fm.latent("x", fm.Dirichlet(1 + scale(3)), shape=4),
    "short vectors": lambda: vectors(2, 6),
    "long vectors": lambda: vectors(5, 3),
    "one vector": lambda: vectors(6, None),
    "series": lambda: series(fm.Normal, 7),
    "uneven series": lambda: series(fm.Normal, 7) * np.arange(7),
    "short series": lambda: series(fm.Normal, 2),
    "several series": lambda: series(fm.Normal, (2, 6)),
    "heavy series": lambda: series(lambda mu, tau: fm.StudentT(4, mu / 2, tau), 6),
}
PLAIN = {
    "series with jumps": lambda: series(lambda mu, tau: fm.Normal(np.floor(mu), tau), 6),
    "two lags": lambda: two_lags((2, 3)),
    "trend": lambda: trend(fm.Normal),
    "moving bounds": lambda: fm.latent("x", fm.Uniform(mean(), 5 + scale()), shape=(6, 2)),
    "ordered": lambda: fm.latent("x", fm.Ordered(fm.Normal(0, scale())), shape=3),
}


def observed(prior):
    def body():
        x = prior()
        fm.observe("y", fm.Normal(x, 0.3), np.ones(x.shape))

    return fm.model(body)()


def density(posterior, point, settings):
    entry, value, slope = posterior.entry(True), np.zeros(2), np.zeros(posterior.size)
    buffers = np.zeros(entry.scratch), settings, point, value, slope
    assert DENSITY(entry.address)(entry.data, *(buffer.ctypes.data for buffer in buffers)) == 0
    return value.sum(), slope


def differences(function, point):
    """To fourth order, which allows a step long enough for rounding not to matter."""
    near, far = (
        np.array([function(point + h) - function(point - h) for h in step * np.eye(len(point))])
        for step in (1e-4, 2e-4)
    )
    return (8 * near - far) / 12e-4


@pytest.mark.parametrize("name", CENTRED | PLAIN)
def test_change_of_variables(name):
    model, rng = observed((CENTRED | PLAIN)[name]), np.random.default_rng(1)
    posterior = posterior_of(model, None)
    assert any(isinstance(c, NonCentred) for c in posterior.unknowns) == (name in CENTRED)
    settings = np.append(1.0, rng.uniform(0, 3, len(posterior.settings) - 1))
    point = rng.uniform(-0.5, 0.5, posterior.size)

    def flat(u):
        found = posterior.constrain(u[None], settings)
        if name == "dirichlet":  # the last share follows from the others
            found["x"] = found["x"][..., :-1]
        return np.concatenate([x.ravel() for x in found.values()])

    values = posterior.constrain(point[None], settings)
    log_jacobian = np.linalg.slogdet(differences(flat, point))[1]
    value, slope = density(posterior, point, settings)
    assert value == pytest.approx(model.logp(**{k: x[0] for k, x in values.items()}) + log_jacobian, abs=1e-6)
    assert posterior.log_jacobian(point[None], settings) == pytest.approx(log_jacobian, abs=1e-6)
    numerical = differences(lambda u: density(posterior, u, settings)[0], point)
    assert slope == pytest.approx(numerical, rel=1e-6, abs=1e-6)
    assert posterior.unconstrain(values, np.zeros((1, len(point))), settings)[0] == pytest.approx(point)


@pytest.mark.parametrize("name", ["normal", "by hand", "short vectors", "long vectors", "one vector"])
def test_recentring_finds_a_gaussian_likelihood_and_keeps_the_values(name):
    posterior = posterior_of(observed(CENTRED[name]), None)
    old, points = posterior.settings, np.random.default_rng(1).normal(size=(50, posterior.size))
    new, move = posterior.recentre(points, np.array([density(posterior, u, old)[1] for u in points]), old)
    for key, value in posterior.constrain(move(points), new).items():
        assert value == pytest.approx(posterior.constrain(points, old)[key])
    # The centred coordinates are now standard normals, whatever the others are.
    (centred,) = [c.free.size for c in posterior.unknowns if isinstance(c, NonCentred)]
    assert density(posterior, points[0], new)[1][-centred:] == pytest.approx(-points[0, -centred:])


def test_recentring_ignores_draws_whose_scale_has_vanished():
    posterior = posterior_of(observed(CENTRED["normal"]), None)
    old, points = posterior.settings, np.random.default_rng(1).normal(size=(50, posterior.size))
    points = posterior.unconstrain({"tau": np.exp(np.repeat([-30.0, 0], 25) + points[:, 0])}, points, old)
    slopes = np.array([density(posterior, u, old)[1] for u in points])
    slopes[:25] += 1e-9 * points[:25, ::-1]
    assert posterior.recentre(points, slopes, old)[0][1:10] == pytest.approx(1 / 0.3**2)


def test_neals_funnel_has_the_right_tails():
    @fm.model
    def funnel():
        v = fm.latent("v", fm.Normal(0, 3))
        fm.track("z", fm.latent("x", fm.Normal(0, np.exp(v / 2)), shape=9) * np.exp(-v / 2))
        fm.track("neck", np.where(v < -6, 1.0, 0.0))

    fit, share = fm.sample(funnel(), rng=1), fm.Normal(0, 3).cdf(-6)
    assert_moments(fit["v"], 0, 3)
    assert_moments(fit["z"], 0, 1)
    assert_moments(fit["neck"], share, np.sqrt(share * (1 - share)))


@pytest.mark.parametrize("error", [30, 3, 0.03])  # from little data per group to much
def test_a_hierarchy_matches_quadrature_at_a_steady_cost(error):
    y = np.random.default_rng(1).normal(0, np.hypot(2, error), 20)

    @fm.model
    def hierarchy():
        theta = fm.latent("theta", fm.Normal(0, fm.latent("tau", fm.HalfNormal(5))), shape=len(y))
        fm.observe("y", fm.Normal(theta, error), y)

    tau = np.linspace(0, 40, 20_000, endpoint=False) + 0.001
    log_weights = log_normal(y[:, None], np.hypot(tau, error)).sum(0) + log_normal(tau, 5)
    weights = fm.math.softmax(log_weights)
    fit = fm.sample(hierarchy(), rng=1)
    assert_moments(fit["tau"], weights @ tau, np.sqrt(weights @ tau**2 - (weights @ tau) ** 2), ess=800)
    assert fit.stats["n_steps"].mean() < 10


def log_normal(x, sigma):
    return -0.5 * (x / sigma) ** 2 - np.log(sigma)


@pytest.mark.parametrize("seed", range(4))
def test_a_local_level_does_not_sink_to_zero_noise(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(0, 0.2, 200).cumsum() + rng.normal(0, 0.7, 200)

    @fm.model
    def level():
        tau = scale()
        x = fm.latent("x", fm.Markov(fm.Normal(0, 5), lambda carry, x: (carry, fm.Normal(x, tau))), shape=200)
        fm.observe("y", fm.Normal(x, fm.latent("noise", fm.HalfNormal(1))), y)

    fit = fm.sample(level(), rng=seed)
    assert fit.ok and fit.stats["n_steps"].mean() < 10


@pytest.mark.parametrize("seed", range(4))
def test_few_groups_beside_an_intercept_one_of_them_without_successes(seed):
    trials, successes = np.array([3000, 3000, 3000, 3000, 12]), np.array([1500, 1400, 1750, 1450, 0])

    @fm.model
    def regions():
        u = fm.latent("u", fm.Normal(0, fm.latent("s", fm.Uniform(0, 100))), shape=5)
        logit = np.ones((5, 1)) @ fm.latent("beta", fm.Normal(0, 100), shape=1) + u
        fm.observe("y", fm.Binomial(trials, logit=logit), successes)

    fit = fm.sample(regions(), rng=seed)
    assert fit.ok and least_ess(fit["s"]) > 800


@pytest.mark.parametrize(
    "prior",
    [
        lambda s: fm.Truncated(fm.Normal(0.5, s), 0, 1),
        lambda s: fm.Truncated(fm.Normal(0.5, s), None, 1),
        lambda s: fm.Beta(0.125 / s**2, 0.125 / s**2),
        lambda s: fm.Gamma(0.25 / s**2, 0.5 / s**2),
    ],
)
def test_bounded_effects_whose_spread_may_be_near_zero(prior):
    y = np.random.default_rng(1).normal(0.5, np.hypot(0.02, 0.05), 300)

    @fm.model
    def factory():
        p = fm.latent("p", prior(fm.latent("s", fm.HalfNormal(0.1))), shape=len(y))
        fm.observe("y", fm.Normal(p, 0.05), y)

    s = np.linspace(0, 0.1, 2000)  # so narrow that each prior is as good as normal
    weights = fm.math.softmax(log_normal(y[:, None] - 0.5, np.hypot(s, 0.05)).sum(0) + log_normal(s, 0.1))
    assert_moments(
        fm.sample(factory(), rng=1)["s"], weights @ s, np.sqrt(weights @ s**2 - (weights @ s) ** 2)
    )


@pytest.mark.parametrize("seed", range(8))
def test_chains_do_not_linger_where_the_spread_nears_zero(seed):
    rng = np.random.default_rng(0)
    heads = rng.binomial(100, 1 / (1 + np.exp(-rng.normal(0, 0.15, 200))))

    @fm.model
    def coins():
        fm.observe("y", fm.Binomial(100, logit=fm.latent("a", fm.Normal(mean(), scale()), shape=200)), heads)

    assert fm.sample(coins(), rng=seed).ok


@pytest.mark.parametrize("seed", range(3))
def test_thousands_of_groups_do_not_start_at_a_spread_of_zero(seed):
    rng = np.random.default_rng(0)
    group = rng.integers(3000, size=15_000)
    y = rng.normal(rng.normal(1, 1, 3000)[group], 1)

    @fm.model
    def hierarchy():
        a = fm.latent("a", fm.Normal(mean(), scale()), shape=3000)
        fm.observe("y", fm.Normal(a[group], fm.latent("sigma", fm.HalfNormal(1))), y)

    fit = fm.sample(hierarchy(), 300, rng=seed)
    assert fit.warmup["tau"].min() > 0.1 and fit.warmup_stats["n_steps"].sum() < 25_000


def test_correlated_effects_with_few_rows_per_group():
    rng = np.random.default_rng(1)
    group, x = np.repeat(np.arange(30), 3), rng.normal(size=90)
    effects = rng.multivariate_normal([1, 0], [[0.3, 0.1], [0.1, 0.1]], 30)
    y = rng.normal(effects[group, 0] + effects[group, 1] * x)

    @fm.model
    def slopes():
        chol = scale(2)[:, None] * fm.latent("L", fm.LKJCholesky(2, 2))
        u = fm.latent("u", fm.MvNormal(fm.latent("mu", fm.Normal(0, 5), shape=2), chol=chol), shape=30)
        fm.observe("y", fm.Normal(u[group, 0] + u[group, 1] * x, fm.latent("sigma", fm.HalfNormal(2))), y)

    fit = fm.sample(slopes(), rng=1)
    assert fit.ok and not fit.stats["diverging"].any()


@pytest.mark.parametrize("seed", range(4))
def test_an_edge_that_the_density_fades_towards_is_no_wall(seed):
    y = 0.3 + np.random.default_rng(0).lognormal(-1, 0.6, 100)

    @fm.model
    def shifted():
        fm.factor("y", fm.LogNormal(mean(), scale()).logpdf(y - fm.latent("shift", fm.Uniform(0, 1))))

    assert not fm.sample(shifted(), rng=seed).stats["diverging"].any()


def test_a_bound_that_depends_on_a_latent():
    @fm.model
    def sliding():
        x = fm.latent("x", fm.Normal(0, 1))
        fm.latent("y", fm.Uniform(x, x + 1))

    assert_moments(fm.sample(sliding(), rng=1)["y"], 0.5, np.sqrt(13 / 12))


def test_an_angle_mixes_across_pi():
    @fm.model
    def direction():
        fm.track("offset", np.sin(fm.latent("angle", fm.VonMises(np.pi, 50))))

    fit = fm.sample(direction(), rng=1)
    assert fit.ok and abs((fit["angle"] > 0).mean() - 0.5) < 0.05
    assert_moments(fit["offset"], 0, np.sqrt(ive(1, 50) / ive(0, 50) / 50))


def test_a_python_loop_of_latents():
    @fm.model
    def walk(steps):
        x = 0.0
        for t in range(steps):
            x = fm.latent(f"x{t}", fm.Normal(x, 1))

    assert_moments(fm.sample(walk(300), rng=1)["x299"], 0, np.sqrt(300))


@pytest.mark.parametrize("seed", range(3))
def test_a_gamma_hierarchy_with_little_spread_matches_quadrature(seed):
    y = np.random.default_rng(1).poisson(6, 30)

    @fm.model
    def rates():
        alpha = np.exp(fm.latent("log_alpha", fm.Normal(2, 2)))
        fm.observe("y", fm.Poisson(fm.latent("rate", fm.Gamma(alpha, alpha / 6), shape=len(y))), y)

    grid = np.linspace(-8, 16, 2000)
    marginal = fm.NegativeBinomial(6, np.exp(grid)).logpdf(y[:, None]).sum(0)
    weights, fit = fm.math.softmax(marginal + log_normal(grid - 2, 2)), fm.sample(rates(), rng=seed)
    assert_moments(fit["log_alpha"], weights @ grid, np.sqrt(np.cov(grid, aweights=weights)), ess=800)
