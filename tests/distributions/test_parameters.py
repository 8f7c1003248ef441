import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.distributions import compiled

import fermiac.distributions as fd
from fermiac.errors import ModelError, ParameterError, TraceError
from fermiac.graph import variable

NORMAL = fd.Normal(0, 1)
EYE = np.eye(2)

# How to build it, a wrong value, what the message says, and a point at which to ask for the density.
WRONG = [
    (lambda s: fd.Normal(0, s), -1.0, "Normal: sigma must be positive and finite, but got -1", 0),
    (lambda s: fd.Normal(0, s), [1.0, 0.0], "sigma .* got 0 at index 1", 0),
    (lambda nu: fd.StudentT(nu), 0.0, "nu must be positive", 0),
    (lambda a: fd.Gamma(a, 1), -0.5, "alpha must be positive", 1),
    (lambda p: fd.Bernoulli(p), 1.5, "p must be between 0 and 1", 1),
    (lambda p: fd.Geometric(p), 0.0, "p must be above 0", 1),
    (lambda n: fd.Binomial(n, 0.5), 2.5, "n must be a whole number", 1),
    (lambda rate: fd.Poisson(rate), -1.0, "rate must be finite and at least 0", 0),
    (lambda a: fd.Uniform(a, 1), 2.0, "lower must be below upper, but got 2 and 1", 1),
    (lambda a: fd.DiscreteUniform(a, 1), 2.0, "lower must be at most upper", 1),
    (lambda p: fd.Categorical(p), [0.5, 0.6], r"p must be .* sum to 1, but got \[0.5, 0.6\]", 0),
    (lambda p: fd.Multinomial(1, p), [1.5, -0.5], "p must be .* sum to 1", [1, 0]),
    (lambda a: fd.Dirichlet(a), [1.0, -0.5], "alpha must be a vector of positive", [0.5, 0.5]),
    (lambda c: fd.OrderedLogistic(0, c), [1.0, 0.0], "cuts must be .* increase", 0),
    (lambda c: fd.MvNormal(0, c), [[1.0, 2], [2, 1]], "cov must be positive definite", [0, 0]),
    (lambda c: fd.MvNormal(0, c), [[1.0, 0.5], [0, 1]], "cov must be a symmetric", [0, 0]),
    (lambda c: fd.MvNormal(0, chol=c), [[1.0, 0.5], [0, 1]], "chol must be a lower triangular", [0, 0]),
    (lambda eta: fd.LKJCorr(2, eta), -0.2, "eta must be positive", EYE),
    (lambda a: fd.Truncated(NORMAL, a, 0), 1.0, "lower must be below upper", 0),
    (lambda b: fd.Truncated(fd.Exponential(1), None, b), -1.0, "enclose some of the support", -2),
    (lambda s: fd.Truncated(fd.Normal(0, s), 0), -1.0, "sigma must be positive", 1),
    (lambda a: fd.Censored(NORMAL, a, 0), 1.0, "lower must be below upper", 0),
    (lambda b: fd.Censored(fd.Poisson(1), 0, b), 2.5, "upper must be a whole number", 0),
    (lambda w: fd.Mixture(w, [NORMAL, NORMAL]), [0.5, 0.6], "weights must be .* sum to 1", 0),
    (lambda r: fd.Mixture([0.5, 0.5], [fd.Poisson(1), fd.Poisson(r)]), -1.0, "rate must be", 0),
    (lambda p: fd.ZeroInflated(fd.Poisson(1), p), -0.1, "p_zero must be between", 1),
    (
        lambda t: fd.HiddenMarkov([1, 0], t, [NORMAL, NORMAL]),
        2 * EYE,
        "transition must be .* rows sum",
        [0, 0],
    ),
]


@pytest.mark.parametrize(("build", "value", "message", "x"), WRONG)
def test_a_wrong_parameter_raises_or_when_traced_rejects(build, value, message, x):
    with pytest.raises(ParameterError, match=message):
        build(value)
    with pytest.raises(ParameterError, match="nan"):
        build(np.full(np.shape(value), np.nan))
    assert compiled(lambda p: build(p).logpdf(x), value)[0].sum() == -np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fd.Normal(np.inf, 1), "mu must be finite"),
        (lambda: fd.Normal(None, 1), "mu must be finite, not None"),
        (lambda: fd.Normal("a", 1), "mu must be finite"),
        (lambda: fd.Normal(NORMAL, 1), "fm.latent"),
        (lambda: fd.Normal(np.zeros(3), np.ones(4)), r"mu has \(3,\), sigma has \(4,\)"),
        (lambda: fd.Normal(np.zeros(4), 1).logpdf(np.zeros(5)), r"\(4,\), the value has \(5,\)"),
        (lambda: fd.Bernoulli(), "exactly one of p and logit"),
        (lambda: fd.Poisson(1, log_rate=0), "exactly one of rate and log_rate"),
        (lambda: fd.Categorical(1.0), r"p must be a vector .* shape \(\)"),
        (lambda: fd.MvNormal(np.zeros(3), EYE), "mu has length 3, but the matrix is 2 by 2"),
        (lambda: fd.MvNormal(0, np.ones((2, 3))), r"cov must be .* shape \(2, 3\)"),
        (lambda: fd.LKJCorr(2.5, 1), "dim must be a whole number"),
        (lambda: fd.Truncated(3, 0, 1), "Truncated needs a distribution"),
        (lambda: fd.Truncated(fd.MvNormal(0, EYE), 0), "single numbers"),
        (lambda: fd.Mixture([0.5, 0.5], fd.Normal(np.zeros(3), 1)), r"2 entries.*\(3,\)"),
        (lambda: fd.Mixture([0.5, 0.5], [NORMAL, fd.Poisson(1)]), "all discrete or all continuous"),
        (lambda: fd.HiddenMarkov([1, 0], np.eye(3), [NORMAL, NORMAL]), "transition is 3 by 3"),
        (lambda: fd.Ordered(fd.Poisson(1)), "continuous"),
        (lambda: fd.Ordered(fd.Normal(variable((2,)), 1)), "differ and depend on latents"),
        (lambda: fd.Ordered(fd.Normal([0, 1], variable())), "differ and depend on latents"),
        (lambda: fd.Ordered(fd.Normal([50, 0], 1)).sample(1, rng=1), "almost never increases"),
        (lambda: fd.Ordered(NORMAL).sample(1), "pass length="),
        (lambda: fd.Markov(NORMAL, lambda carry, x: NORMAL), r"must return \(carry, distribution\)"),
        (lambda: fd.Markov(NORMAL, lambda carry, x: (carry, fd.Poisson(1))), "differ in kind"),
        (lambda: NORMAL.sample(2.5), "size must be a whole number"),
    ],
)
def test_wrong_input_is_explained(call, message):
    with pytest.raises(ModelError, match=message):
        call()


@pytest.mark.parametrize("call", [lambda d: d.sample(1), lambda d: d.ppf(0.5)])
def test_draws_and_quantiles_need_plain_parameters(call):
    with pytest.raises(TraceError, match="plain numbers"):
        call(fd.Truncated(fd.Normal(variable(), 1), 0))


def test_columns_are_taken_by_position():
    d = fd.Normal(pd.Series([0, 1], index=[1, 0]), pd.Series([1, 2], dtype="Int64"))
    assert_array_equal(d.logpdf(pd.Series([0.0, 1.0], index=[7, 7])), fd.Normal(0, [1, 2]).logpdf(0))


def test_sample_shapes_and_seeds():
    d = fd.Normal(np.zeros(3), 1)
    assert [d.sample(size, rng=1).shape for size in (None, 0, 2, (2, 4))] == [(3,), (0, 3), (2, 3), (2, 4, 3)]
    assert_array_equal(d.sample(2, rng=1), d.sample(2, rng=np.random.default_rng(1)))
    assert isinstance(NORMAL.sample(), float)
    assert isinstance(NORMAL.logpdf(0), float)


@pytest.mark.parametrize("d", [fd.StudentT(3, 1, 2), fd.SkewNormal(1, 2, 3), fd.Gumbel(1, 2)], ids=repr)
def test_standard_member_of_a_location_scale_family(d):
    assert_allclose(d.standard().logpdf(0.7) - np.log(2), d.logpdf(1 + 2 * 0.7))


def test_standard_vectors_and_families_without_one():
    d = fd.MvStudentT(3, [1, 2], 4 * EYE)
    assert_allclose(d.standard().logpdf([1, 1]) - np.log(4), d.logpdf([3, 4]))
    assert fd.Gamma(1, 1).standard() is None


def test_changing_an_array_later_does_not_change_the_distribution():
    mu = np.zeros(2)
    d = fd.Normal(mu, 1)
    mu += 1
    assert_array_equal(d.mean, 0)


def test_a_cdf_never_exceeds_one():
    assert fd.Mixture([0.5, 0.5000001], [NORMAL, NORMAL]).cdf(20) == 1


def test_results_do_not_share_memory_with_parameters_or_arguments():
    mu, q = np.arange(3.0), np.full(3, 0.5)
    for d in fd.Normal(mu, 1), fd.Poisson(mu), fd.Censored(fd.Uniform(0, 1), 0, mu + 1):
        for values in d.mean, d.sd, d.ppf(q), d.cdf(q), d.logpdf(q), d.sample(rng=1):
            assert values.flags.writeable
            assert not any(np.shares_memory(values, x) for x in (mu, q, *d.parameters.values()))
