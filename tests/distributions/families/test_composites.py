import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support.distributions import all_paths, compiled, differences

import fermiac.distributions as fd
from fermiac.graph import evaluate, variable
from fermiac.math import take

TRANSITION = np.array([[0.9, 0.1], [0.3, 0.7]])


def agree(f, expected, *parameters):
    value, slopes = compiled(f, *parameters)
    assert_allclose([f(*map(np.asarray, parameters)), value], [expected, expected], rtol=1e-10)
    for slope, numerical in zip(slopes, differences(f, *parameters), strict=True):
        assert_allclose(slope, numerical, rtol=1e-5, atol=1e-6)


def test_bounds_that_differ_by_element():
    lower, upper, x = np.array([-np.inf, 0, 50, -np.inf]), np.array([np.inf, 1, np.inf, -50]), [1, 1, 51, -51]
    expected = stats.truncnorm(lower - 0.3, upper - 0.3, 0.3).logpdf(x)
    agree(lambda mu: fd.Truncated(fd.Normal(mu, 1), lower, upper).logpdf(x), expected, 0.3)
    d = fd.Truncated(fd.Normal(0, 1), lower, upper)
    assert np.all(
        abs(d.sample(1000, rng=1).mean(0) - stats.truncnorm(lower, upper).mean()) < 5 * d.sd / 1000**0.5
    )


def test_censoring_limits_that_differ_by_element():
    expected = [stats.norm.logpdf(1), stats.norm.logsf(1), -np.inf]
    assert_allclose(fd.Censored(fd.Normal(0, 1), None, [np.inf, 1, 0]).logpdf(1), expected)


def test_a_truncated_improper_prior_stays_flat():
    d = fd.Truncated(fd.Flat(), 0, 4)
    assert not d.proper
    assert_array_equal(d.logpdf([-1, 1]), [-np.inf, 0])


def test_a_mixture_with_a_gap():
    d = fd.Mixture([0.25, 0.75], fd.Uniform([0, 2], [1, 3]))
    assert_allclose(d.pdf([0.5, 1.5, 2.5]), [0.25, 0, 0.75])
    assert_allclose(d.ppf([0.125, 0.625]), [0.5, 2.5])


def test_a_point_mass_counts_when_it_lies_on_a_bound():
    d = fd.Truncated(fd.ZeroInflated(fd.Normal(0, 1), 0.5), 0)
    assert d.pdf(0) == pytest.approx(0.5 / 0.75)


def test_ordered_components_that_differ_are_drawn_by_rejection():
    d = fd.Ordered(fd.Normal([1, 0], 1))
    gaps = np.diff(d.sample(4000, rng=1))[:, 0]
    assert not d.normalised
    assert d.logpdf([0, 1]) == pytest.approx(2 * stats.norm.logpdf(1))
    assert stats.kstest(gaps, stats.truncnorm(0.5**0.5, np.inf, -1, 2**0.5).cdf).pvalue > 1e-6


def test_multinomial_mass_sums_to_one():
    outcomes = [(a, b, 4 - a - b) for a in range(5) for b in range(5 - a)]
    assert fd.Multinomial(4, logit=[0, 1, 2]).pdf(outcomes).sum() == pytest.approx(1)


@pytest.mark.parametrize("stay", [0.0, 0.5])
def test_hidden_states_whose_emissions_underflow(stay):
    """The chain starts in a state that explains the first point far worse than the other one does."""
    y = np.array([100.0, 100.0, 0.0, 0.0, 100.0])

    def transition(p):
        return np.stack([np.stack([p, 1 - p]), np.array([stay, 1 - stay])])

    expected = all_paths([1, 0], transition(0.9), stats.norm([0, 100]).logpdf(y[:, None]))
    agree(
        lambda p, mu: fd.HiddenMarkov([1, 0], transition(p), fd.Normal(mu, 1)).logpdf(y) / 100,
        expected / 100,
        0.9,
        [0, 100],
    )


def test_hidden_markov_with_emissions_that_vary_and_with_gaps():
    y, rates = np.array([[1.0, 4, 0], [2, 2, 7]]), np.array([[1.0, 3], [2, 4], [1, 5]])
    d = fd.HiddenMarkov([0.4, 0.6], TRANSITION, fd.Poisson(rates))
    emissions = stats.poisson(rates).logpmf(y[..., None])
    assert d.shape == (3,)
    assert_allclose(d.logpdf(y), [all_paths([0.4, 0.6], TRANSITION, e) for e in emissions])
    expected = all_paths([0.4, 0.6], TRANSITION, emissions[0] * [[1], [0], [1]])
    assert d.log_density(y[0], missing=np.array([False, True, False])) == pytest.approx(expected)


def test_an_impossible_hidden_markov_series():
    def f(rate):
        return fd.HiddenMarkov([0.4, 0.6], TRANSITION, fd.Poisson(rate)).logpdf([0, 1, 0])

    assert f([0, 0]) == compiled(f, [0.0, 0.0])[0] == -np.inf


def test_markov_with_a_carry():
    y = np.random.default_rng(1).normal(size=(2, 9))

    def garch(alpha, start):
        def step(variance, previous):
            variance = 0.1 + alpha * previous**2 + 0.5 * variance
            return variance, fd.Normal(0, np.sqrt(variance))

        return fd.Markov(fd.Normal(0, start), step, start**2).logpdf(y)

    variances = [np.full(2, 1.5**2)]
    for previous in y.T[:-1]:
        variances.append(0.1 + 0.3 * previous**2 + 0.5 * variances[-1])
    agree(garch, stats.norm.logpdf(y.T, 0, np.sqrt(variances)).sum(0), 0.3, 1.5)


def test_markov_of_vectors():
    y = np.random.default_rng(2).normal(size=(5, 2))
    expected = stats.norm.logpdf(y[0]).sum() + stats.norm.logpdf(y[1:] - y[:-1] @ TRANSITION.T).sum()
    for noise in (lambda mu: fd.MvNormal(mu, np.eye(2)), lambda mu: fd.Normal(mu, 1)):

        def series(matrix, noise=noise):
            return fd.Markov(noise(np.zeros(2)), lambda carry, x: (carry, noise(matrix @ x)))

        agree(lambda matrix: series(matrix).logpdf(y), expected, TRANSITION)
        draws = series(TRANSITION).sample(4000, rng=3, length=2)
        assert_allclose(np.cov(draws[:, 1].T), TRANSITION @ TRANSITION.T + np.eye(2), atol=0.2)


def test_markov_chain_of_classes():
    d = fd.Markov(fd.Categorical([0.5, 0.5]), lambda carry, z: (carry, fd.Categorical(take(TRANSITION, z))))
    assert_allclose(d.pdf([[0, 0, 1, 1], [0, 2, 0, 0]]), [0.5 * 0.9 * 0.1 * 0.7, 0])
    assert d.sample(4000, rng=4, length=20)[:, -1].mean() == pytest.approx(0.25, abs=5 * 0.007)


def test_markov_counts_steps_and_bounds_follow_the_series():
    rates = np.array([1.0, 2.0, 3.0])

    def step(t, x):
        return t + 1, fd.Truncated(fd.Exponential(take(rates, t)), x)

    d = fd.Markov(fd.Exponential(1), step, 0)
    assert_allclose(d.logpdf([[1, 2, 4], [1, 3, 2]]), [-1 - 1 + np.log(2) - 4, -np.inf])
    assert np.all(np.diff(d.sample(50, rng=5, length=4)) > 0)


def test_markov_forecasts_from_each_draw_of_its_latents():
    drift = variable()
    d = fd.Markov(fd.Normal(0, 1), lambda carry, x: (carry, fd.Normal(x + 2 * drift, 1e-9)))
    at_draws = d.map_parameters(
        lambda p, _: np.array([evaluate([p], {drift: v})[0] for v in (1, 2)]) if p is d.captured[0] else p
    )
    filled = at_draws.fill(np.tile([5, np.nan, np.nan], (2, 1)), np.random.default_rng(6))
    assert_allclose(filled, [[5, 7, 9], [5, 9, 13]])


def test_an_invalid_step_parameter_is_a_rejection():
    def f(scale):
        return fd.Markov(fd.Normal(0, 1), lambda carry, x: (carry, fd.Normal(0, scale * x))).logpdf(
            [1.0, -1.0, 1.0]
        )

    assert compiled(f, 1.0)[0] == -np.inf


def test_moments_of_sorted_draws():
    d = fd.Ordered(fd.Uniform(np.zeros((2, 3)), [[1], [4]]))
    ranks = stats.beta([1, 2, 3], [3, 2, 1])
    assert_allclose([d.mean, d.sd], [np.outer([1, 4], ranks.mean()), np.outer([1, 4], ranks.std())])
    assert_allclose(fd.Ordered(fd.Normal(np.zeros(2), 1)).mean, np.array([-1, 1]) / np.sqrt(np.pi))


def test_moments_of_a_hidden_markov_series():
    d = fd.HiddenMarkov([1, 0], TRANSITION, fd.Normal(np.tile([0, 1], (3, 1)), 1))
    second = np.array([0, 0.1, 0.16])
    assert_allclose([d.mean, d.sd], [second, np.sqrt(1 + second * (1 - second))])


@pytest.mark.parametrize(
    "leave", [lambda a: np.where(a > 1, 0, 0.5), lambda a: np.maximum(1 - a, 0), lambda a: 0.5 * (a < 1)]
)
def test_moves_that_only_some_values_of_a_latent_forbid(leave):
    def f(a):
        transition = np.eye(2) + leave(a) * np.array([[-1, 1], [1, -1]])
        return fd.HiddenMarkov([0.5, 0.5], transition, fd.Normal([0, 50], 1)).logpdf([0, 50, 50])

    assert compiled(f, 2.0)[0] == pytest.approx(np.log(0.5) + stats.norm.logpdf([50, 0, 0]).sum())


def decay(carry, previous):
    return carry / 2, fd.Normal(carry * previous, 1)


def test_markov_survives_pickling():
    d = pickle.loads(pickle.dumps(fd.Markov(fd.Normal(0, 1), decay, carry=1.0)))
    assert d.logpdf([1, 2, 3]) == pytest.approx(stats.norm.logpdf([1, 1, 2]).sum())
