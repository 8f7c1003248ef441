"""What every distribution has to satisfy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support.distributions import ARRAYS, IMPROPER, SCALARS, compiled, differences

import fermiac.distributions as fd
from fermiac.distributions.attributes import traced_parameters
from fermiac.errors import ModelError
from fermiac.graph import Node, evaluate, variable

PROPER = SCALARS + ARRAYS
LEVELS = np.array([1e-4, 0.03, 0.3, 0.55, 0.9, 0.9999])
DRAWS = 20_000


def each(examples):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.name)


def bulk(example):
    return example.draws(4, 1).astype(float) if example in ARRAYS else example().ppf(LEVELS)


def log_integral(log_f, start, end):
    """Over panels that shrink geometrically towards both ends."""
    span = end - start if np.isfinite(end) else np.sign(end) * 1e30 * max(abs(start), 1)
    shares = np.geomspace(1e-45, 0.5, 400)
    edges = np.unique(np.concatenate([[start], start + span * shares, (start + span) - span * shares]))
    points, weights = np.polynomial.legendre.leggauss(16)
    half = np.diff(edges)[:, None] / 2
    with np.errstate(all="ignore"):
        terms = log_f(edges[:-1, None] + half * (1 + points)) + np.log(half) + np.log(weights)
    return special.logsumexp(terms[np.isfinite(terms)])


def test_every_class_has_an_example():
    assert {example.name for example in PROPER + IMPROPER} == set(fd.__all__)


@each(PROPER)
def test_density_matches_the_reference(example):
    x = bulk(example)
    assert_allclose(example().logpdf(x), example.reference.logpdf(x), rtol=1e-10, atol=1e-11)
    assert_allclose(example().pdf(x), np.exp(example.reference.logpdf(x)), rtol=1e-9)


@each(SCALARS)
def test_cdf_and_quantiles_match_the_reference(example):
    d, x = example(), bulk(example)
    cdf = example.reference.cdf(x)
    assert_allclose(d.cdf(x), cdf, rtol=1e-9)
    assert_allclose(np.exp(d.logsf(x)), 1 - cdf, rtol=1e-9, atol=1e-13)
    if d.discrete:
        assert_array_equal(d.logcdf(x + 0.5), d.logcdf(x))
        assert_array_equal(d.ppf(d.cdf(x)), x)
        assert np.all(d.cdf(x - 1) < LEVELS)
    if d.discrete or d.has_atoms:
        assert np.all(cdf >= LEVELS - 1e-12)
    else:
        assert_allclose(cdf, LEVELS, rtol=1e-9)


@each(SCALARS)
def test_total_mass_is_one(example):
    d = example()
    lower, upper = map(float, d.support)
    if d.discrete:
        total = d.pdf(np.arange(lower, min(upper, 5000) + 1)).sum()
    else:
        middle = np.clip(0.0, lower, upper) if example.name == "Mixture" else d.ppf(0.5)

        def inside(x):
            return np.where((x > lower) & (x < upper), d.logpdf(x), -np.inf)

        total = sum(np.exp(log_integral(inside, middle, end)) for end in (lower, upper))
        total += d.pdf([lower, upper]).sum() if d.has_atoms else 0
    assert total == pytest.approx(1, abs=1e-9)


@each([example for example in ARRAYS if example.name != "Multinomial"])
def test_mass_and_draws_agree_in_unbounded_coordinates(example):
    """Importance sampling through the transform checks the constant, the Jacobian and the draws at once."""
    d, x = example(), example.draws(DRAWS, 2)
    u, rng = d.transform.inverse(x), np.random.default_rng(3)
    proposal = fd.MvStudentT(5, u.mean(0), np.cov(u.T))
    tried = proposal.sample(DRAWS, rng)
    values, log_jacobian = d.transform.forward(tried)
    log_jacobian = log_jacobian.reshape(DRAWS, -1).sum(1) if log_jacobian.ndim else 0
    weights = np.exp(d.logpdf(values) + log_jacobian - proposal.logpdf(tried))
    assert abs(weights.mean() - 1) < 5 * weights.std() / DRAWS**0.5 < 0.06
    for statistic in (lambda v: v < np.median(u, 0), lambda v: np.tanh(v * np.roll(v, 1, 1))):
        weighted, drawn = weights[:, None] * statistic(tried), statistic(u)
        assert np.all(
            abs(weighted.mean(0) - drawn.mean(0)) < 5 * np.sqrt((weighted.var(0) + drawn.var(0)) / DRAWS)
        )


@each(SCALARS)
def test_draws_follow_the_cdf(example):
    d, draws = example(), example.draws(DRAWS, 4)
    assert draws.dtype == (np.int64 if d.discrete else np.float64)
    assert np.all(d.contains(draws))
    x = d.ppf(np.linspace(0.01, 0.99, 30))
    # By the Dvoretzky-Kiefer-Wolfowitz inequality, this fails by chance once in a million times.
    assert np.abs((draws[:, None] <= x).mean(0) - example.reference.cdf(x)).max() < 2.7 / DRAWS**0.5


@each(PROPER)
def test_moments_match_the_draws(example):
    d, draws = example(), example.draws(DRAWS, 5)
    if -1 in d.shape or not d.normalised:
        with pytest.raises(ModelError, match="take them from draws"):
            _ = d.mean
    elif "Cauchy" in example.name:
        assert not np.isfinite([d.mean, d.sd]).any()
    elif example.name == "VonMises":
        assert np.mean(np.exp(1j * draws)) == pytest.approx(np.exp(1j * d.mean - d.sd**2 / 2), abs=0.02)
    else:
        assert np.shape(d.mean) == np.shape(d.sd) == d.shape
        squares = (draws - d.mean) ** 2
        assert np.all(abs(draws.mean(0) - d.mean) <= 5 * d.sd / DRAWS**0.5)
        assert np.all(abs(squares.mean(0) - d.sd**2) <= 5 * squares.std(0) / DRAWS**0.5 + 1e-12)


@each(PROPER)
def test_compiled_values_and_gradients(example):
    """In every parameter, and in the value where that may move freely."""
    d, x = example(), bulk(example)[1:-1]
    methods = ["logpdf"] if d.event_ndim or example.name == "Distribution" else ["logpdf", "logcdf", "logsf"]
    free = not (d.discrete or d.has_atoms or d.event_ndim)
    finite = np.isfinite([getattr(d, method)(x) for method in methods])
    weights = np.arange(1, finite.size + 1).reshape(finite.shape)

    def f(value, *parameters):
        d = example.build(*parameters)
        results = np.stack([getattr(d, method)(value) for method in methods])
        return np.where(finite, results, 0) * weights

    value, slopes = compiled(f, x, *example.parameters)
    assert_allclose(value, f(x, *map(np.asarray, example.parameters)), rtol=1e-11, atol=1e-12)
    if free:
        assert_allclose(
            slopes[0], differences(lambda x: f(x, *map(np.asarray, example.parameters)), x)[0], 2e-6, 1e-6
        )
    assert_allclose(slopes[1:], differences(lambda *p: f(x, *p), *example.parameters), rtol=2e-6, atol=1e-6)


@each([example for example in PROPER if example.parameters])
def test_parameters_evaluated_at_many_draws_broadcast(example):
    inputs = [variable() for _ in example.parameters]
    traced, x = example.build(*inputs), bulk(example)[1:3]
    cases = [[np.asarray(p * factor) for p in example.parameters] for factor in (1, 0.95, 1.05)]
    assert traced_parameters(traced)

    def at_cases(p, core_ndim):
        if not isinstance(p, Node):
            return p
        assert p.ndim == core_ndim
        return np.stack([evaluate([p], dict(zip(inputs, case, strict=True))) for case in cases])

    d = traced.map_parameters(at_cases)
    assert d.shape == (3, 1, *example().shape)
    assert_allclose(d.logpdf(x), [example.build(*case).logpdf(x) for case in cases], rtol=1e-11)
    if not d.event_ndim:
        assert_allclose(d.cdf(x), [example.build(*case).cdf(x) for case in cases], rtol=1e-11)
        assert_allclose(
            d.ppf([0.2, 0.8]), [example.build(*case).ppf([0.2, 0.8]) for case in cases], rtol=1e-9
        )
    draws = d.draw((3, 2000, *x.shape[1:]), np.random.default_rng(6))
    assert draws.shape == (3, 2000, *x.shape[1:])
    assert np.isfinite(d.logpdf(draws)).all()
    mixed = np.sin(draws).reshape(3, 2000, -1).sum(-1)
    assert np.abs(np.corrcoef(mixed) - np.eye(3)).max() < 5 / 2000**0.5


@each([example for example in SCALARS if example.far])
def test_far_tails(example):
    d = example()
    for x, end, tail, other in zip(
        example.far, d.support, ("logcdf", "logsf"), ("logsf", "logcdf"), strict=True
    ):
        if x is None:
            continue
        x = np.array(float(x))
        if d.discrete:
            k = np.arange(end, x + 1) if tail == "logcdf" else np.arange(x + 1, min(end, x + 500) + 1)
            mass = special.logsumexp(example.reference.logpdf(k))
        else:
            mass = log_integral(example.reference.logpdf, x, float(end))
        expected = [example.reference.logpdf(x), mass]

        def f(*parameters, x=x, tail=tail):
            d = example.build(*parameters)
            return np.stack([d.logpdf(x), getattr(d, tail)(x)])

        assert_allclose([d.logpdf(x), getattr(d, tail)(x)], expected, rtol=1e-8)
        assert getattr(d, other)(x) == pytest.approx(np.log1p(-np.exp(mass)), rel=1e-6, abs=1e-15)
        value, slopes = compiled(f, *example.parameters)
        assert_allclose(value, expected, rtol=1e-8)
        if abs(x - end) > 1e-6 or end == 0:
            assert_allclose(slopes, differences(f, *example.parameters), rtol=1e-5, atol=1e-5)


@each([example for example in SCALARS if example.name != "Distribution"])
def test_edges_of_the_support(example):
    d = example()
    lower, upper = map(float, d.support)
    outside = np.array([-np.inf, lower - 0.5, upper + 0.5, np.inf])
    assert_array_equal(d.logpdf(outside), -np.inf)
    assert_array_equal(d.cdf([*outside, upper]), [0, 0, 1, 1, 1])
    assert_array_equal(d.logsf([*outside, upper]), [0, 0, -np.inf, -np.inf, -np.inf])
    assert_array_equal(d.ppf([0, 1, -0.1, 1.1, np.nan]), [lower, upper, np.nan, np.nan, np.nan])
    assert np.isnan([d.logpdf(np.nan), d.logcdf(np.nan), d.logsf(np.nan)]).all()
    ends = np.array([end for end in (lower, upper) if np.isfinite(end)])
    with np.errstate(all="ignore"):
        assert_allclose(d.logpdf(ends), example.reference.logpdf(ends), rtol=1e-10)
    if d.discrete:
        assert d.logpdf(lower + 0.5) == -np.inf


@each(ARRAYS)
def test_arrays_outside_the_support_or_of_the_wrong_shape(example):
    d, x = example(), bulk(example)
    assert_array_equal(d.logpdf(x + np.inf), -np.inf)
    if np.isfinite(d.support[0]):
        assert_array_equal(d.logpdf(1.1 * x[..., ::-1]), -np.inf)
    with pytest.raises(ModelError, match="shape"):
        d.logpdf(1.0 if example.length else x[..., 1:])
    with pytest.raises(ModelError, match="no cdf"):
        d.cdf(x)


@each(IMPROPER)
def test_improper_priors(example):
    d = example()
    assert not d.proper
    assert_array_equal(d.logpdf([0.0, 1e300, -1]), [0, 0, 0 if example.name == "Flat" else -np.inf])
    with pytest.raises(ModelError, match="improper"):
        d.sample(1)
