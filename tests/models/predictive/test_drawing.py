import gc
import weakref

import numpy as np
import pytest
from scipy import stats

import fermiac as fm
from fermiac.compiler import evaluator, row_program
from fermiac.models.predictive import drawing
from fermiac.models.predictive.posterior_predictive import predict
from tests.support.distributions import ARRAYS, SCALARS

BY_NUMPY = {"VonMises", "DiscreteUniform", "Distribution", "Multinomial", "Ordered"}
BY_NUMPY |= {"ZeroSumNormal", "ICAR", "CAR", "StateSpace"}


def is_compiled(model, name, count):
    return drawing.drawing_of(model.trace.sites[name], count) is not None


@pytest.mark.parametrize("example", SCALARS + ARRAYS, ids=lambda example: example.name)
def test_compiled_draws_are_like_those_of_numpy(example):
    given = {f"p{i}": p for i, p in enumerate(example.parameters)}

    @fm.model
    def model():
        d = example.build(*(fm.latent(name, fm.Flat()) for name in given))
        fm.latent("x", d, shape=(50, example.length) if example.length else 50)

    bound, plain = model(), example.draws(70_000, 2)
    x = fm.simulate(bound, 1400, given=given, rng=1)["x"]
    partly = example.name in ("Hurdle", "Truncated") or (example.name == "Mixture" and example().event_ndim)
    assert partly or is_compiled(bound, "x", 1400) == (example.name not in BY_NUMPY)
    assert x.dtype == plain.dtype and x.shape == (1400, 50, *plain.shape[1:]) and x.flags.c_contiguous
    a, b = x.reshape(70_000, -1).round(12), plain.reshape(70_000, -1).round(12)
    for part in (lambda x: x[:, 0]), (lambda x: x[:, -1]), (lambda x: x.sum(1).round(9)):
        assert stats.ks_2samp(part(a), part(b), method="asymp").pvalue > 1e-4


@fm.model
def noises(n):
    for name in "ab":
        fm.latent(name, fm.Normal(0, 1), shape=n)


def test_rows_draws_variables_and_seeds_are_independent():
    one, two = (fm.simulate(noises(256), 512, rng=seed) for seed in (1, 2))
    a = one["a"]
    assert len(np.unique([*one.values(), *two.values()])) == 4 * a.size
    for x, y in (a[1:], a[:-1]), (a[:, 1:], a[:, :-1]), (a, one["b"]), (a, two["a"]):
        for power in 1, 2:
            assert abs(np.corrcoef(x.ravel() ** power, y.ravel() ** power)[0, 1]) < 4.5 / np.sqrt(x.size)


@fm.model
def regression(x, group):
    group = fm.groups("group", group)
    tau = fm.latent("tau", fm.HalfNormal(1))
    alpha = fm.latent("alpha", fm.Normal(0, tau), dims="group")
    mu = fm.track("mu", alpha[group] + x @ fm.latent("beta", fm.Normal(0, 1), shape=x.shape[1]))
    y = fm.observe("y", fm.Normal(mu, 0.01), np.full(len(x), np.nan))
    fm.observe("positive", fm.Bernoulli(logit=1e9 * y), None)


def bound_regression(columns):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(1001, columns)), np.arange(1001) % 301
    return regression(x, group), x, group


@pytest.mark.parametrize("columns", [3, 40])
def test_each_draw_has_its_own_parents_on_any_cores_and_blocks(columns, monkeypatch):
    model, x, group = bound_regression(columns)
    draws = fm.simulate(model, 700, rng=1)
    assert all(is_compiled(model, name, 700) for name in ("alpha", "mu", "y", "positive"))
    np.testing.assert_allclose(draws["mu"], draws["alpha"][:, group] + draws["beta"] @ x.T, atol=1e-12)
    assert stats.kstest(((draws["y"] - draws["mu"]) / 0.01).ravel(), "norm").pvalue > 1e-4
    assert (draws["positive"] == (draws["y"] > 0)).all()
    if columns == 3:  # a wider product goes to BLAS, which rounds by the block
        monkeypatch.setattr(evaluator, "_BLOCK", 5000)
    for cores in 1, 5:
        monkeypatch.setattr(drawing, "available_cores", lambda cores=cores: cores)
        np.testing.assert_equal(fm.simulate(bound_regression(columns)[0], 700, rng=1), draws)


def test_later_calls_build_nothing_and_keep_no_model_alive(monkeypatch):
    model = bound_regression(3)[0]
    fm.simulate(model, 700, rng=1)
    monkeypatch.setattr(row_program, "build", None)
    fm.simulate(model, 900, rng=2)
    site = weakref.ref(model.trace.sites["y"])
    del model
    gc.collect()
    assert site() is None


def test_fitted_groups_keep_their_draws_and_results_are_copies():
    model, x, group = bound_regression(3)
    fitted = {name: fm.simulate(model, 700, rng=1)[name] for name in ("tau", "alpha", "beta")}
    draws = predict(model, fitted, {"x": x, "group": group + 200}, np.random.default_rng(2))
    assert (draws["alpha"][:, :301] == fitted["alpha"]).all()
    assert stats.kstest((draws["alpha"][:, 301:] / fitted["tau"][:, None]).ravel(), "norm").pvalue > 1e-4
    assert not any(np.shares_memory(draws[name], value) for name, value in fitted.items())


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda a, x: fm.Normal(0, a + x), "sigma must be positive"),
        (lambda a, x: fm.Normal(np.log(a + x), 1), "mu must be finite"),
        (lambda a, x: fm.Poisson(np.exp(-1e5 * (a + x))), "rate must be finite"),
        (lambda a, x: fm.Bernoulli(logit=np.sqrt(a + x)), "logit must be a number"),
        (lambda a, x: fm.Uniform(-x, a), "lower must be"),
        (lambda a, x: fm.Mixture([1, 0], [fm.Normal(x, 1), fm.Gamma(a + x, 1)]), "alpha must be"),
        (
            lambda a, x: fm.Markov(fm.Normal(0, 1), lambda c, y: (c, fm.Normal(0, y + 3 + 0 * a))),
            "sigma must",
        ),
    ],
)
def test_one_invalid_parameter_is_refused(make, words):
    @fm.model
    def model(x):
        fm.observe("y", make(fm.latent("a", fm.Normal(0, 1)), x), np.full(101, np.nan))

    bound = model(np.append(np.full(100, 50.0), 2.5))
    assert is_compiled(bound, "y", 2000)
    with pytest.raises(fm.ModelError, match=f"y cannot be drawn.*{words}"):
        fm.simulate(bound, 2000, rng=1)


def test_a_series_has_fresh_noise_at_each_step_and_follows_its_carry():
    @fm.model
    def model():
        rho = fm.latent("rho", fm.Uniform(0, 0.5))
        d = fm.Markov(fm.Normal(0, 1), lambda last, x: (x, fm.Normal(rho * x - 0.3 * last, 1)), carry=0.0)
        fm.latent("x", d, shape=100)

    bound = model()
    draws = fm.simulate(bound, 1000, rng=1)
    x = np.pad(draws["x"], ((0, 0), (2, 0)))
    z = x[:, 2:] - draws["rho"][:, None] * x[:, 1:-1] + 0.3 * x[:, :-2]
    assert is_compiled(bound, "x", 1000) and stats.kstest(z.ravel(), "norm").pvalue > 1e-4
    assert np.abs(np.corrcoef(z.T) - np.eye(100)).max() < 5.5 / np.sqrt(1000)


@pytest.mark.parametrize("sigma", [1e-3, 1e-20, 1e-308])
def test_a_normal_far_outside_its_bounds_lands_on_the_nearer(sigma):
    bound = fm.model(
        lambda: fm.latent("x", fm.Truncated(fm.Normal([[-9], [9]], sigma), 1, 2), shape=(2, 50))
    )()
    x = fm.simulate(bound, 1000, rng=1)["x"]
    assert is_compiled(bound, "x", 1000) and ((x > 1) & (x < 2)).all()
    assert np.abs(x - [[1], [2]]).max() < 1e-5


def test_a_users_own_sample_inside_a_series_is_called_for_every_draw():
    source = np.random.default_rng(0)

    class Own(fm.Distribution):
        def logpdf(self, x):
            return -0.5 * x**2

        def sample(self, size, rng=None):
            return source.normal(size=size)

    model = fm.model(lambda: fm.latent("x", fm.Markov(fm.Normal(0, 1), lambda c, x: (c, Own())), shape=50))
    x = fm.simulate(model(), 2000, rng=1)["x"]
    assert len(np.unique(x)) == x.size


def test_draws_stay_inside_ends_that_are_latent():
    @fm.model
    def model():
        lower = fm.latent("lower", fm.Normal(0, 1))
        fm.latent("x", fm.Uniform(lower, lower + 1e-14), shape=100)

    draws = fm.simulate(model(), 1000, rng=1)
    lower = draws["lower"][:, None]
    assert ((draws["x"] > lower) & (draws["x"] < lower + 1e-14)).all()


@pytest.mark.parametrize("matrices", [(), (100,)])
def test_noise_is_correlated_by_a_large_matrix_of_data(matrices):
    chol = np.broadcast_to(np.tri(20), (*matrices, 20, 20))
    bound = fm.model(lambda: fm.latent("x", fm.MvNormal(0, chol=chol), shape=100))()
    steps = np.diff(fm.simulate(bound, 100, rng=1)["x"], prepend=0)
    assert is_compiled(bound, "x", 100) and stats.kstest(steps.ravel(), "norm").pvalue > 1e-4


@pytest.mark.parametrize("make", [lambda a: fm.Beta(a, a), lambda a: fm.Dirichlet(np.stack([a, a]))])
def test_the_least_shapes_that_a_vague_prior_gives_have_draws(make):
    bound = fm.model(lambda: fm.latent("x", make(fm.latent("a", fm.Gamma(1e-3, 1e-3))), shape=50))()
    assert fm.simulate(bound, 2000, rng=1)["x"].mean() == pytest.approx(0.5, abs=0.01)
