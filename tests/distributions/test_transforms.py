import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support.distributions import compiled, differences

import fermiac.distributions as fd
from fermiac.distributions import transforms
from fermiac.errors import ModelError

INF = np.inf
LOWER, UPPER = np.array([-1.0, 0, -INF, -INF, 0]), np.array([2.0, INF, 3, INF, 1])


def whole(x):
    return x.ravel()


def below_diagonal(x):
    return x[np.tril_indices(len(x), -1)]


def walk(first):
    return fd.Markov(first, lambda carry, x: (carry, fd.Normal(x, 1)))


# A distribution, the shape of a value, and the entries of a value that determine it.
CASES = {
    "positive": (fd.Exponential(1), (2,), whole),
    "unit": (fd.Beta(2, 2), (2,), whole),
    "from 0": (fd.Uniform(0, 7), (2,), whole),
    "mixed bounds": (fd.Truncated(fd.Normal(0, 1), LOWER, UPPER), (5,), whole),
    "simplex": (fd.Dirichlet(np.ones(6)), (6,), lambda x: x[:-1]),
    "ordered": (fd.Ordered(fd.Normal(0, 1)), (4,), whole),
    "ordered positive": (fd.Ordered(fd.HalfNormal(1)), (4,), whole),
    "ordered negative": (fd.Ordered(fd.Truncated(fd.Normal(0, 1), None, 0)), (4,), whole),
    "ordered interval": (fd.Ordered(fd.Uniform(-1, 3)), (3,), whole),
    "factor": (fd.LKJCholesky(5, 1), (5, 5), below_diagonal),
    "correlation": (fd.LKJCorr(5, 1), (5, 5), below_diagonal),
    "pair": (fd.LKJCorr(2, 1), (2, 2), below_diagonal),
    "positive start": (walk(fd.HalfNormal(1)), (4,), whole),
}


@pytest.mark.parametrize("name", CASES)
def test_jacobian_inverse_and_support(name):
    d, shape, entries = CASES[name]
    transform = d.transform
    u = np.random.default_rng(1).normal(size=(3, *transform.free_shape(shape)))
    x, log_jacobian = transform.forward(u)
    assert x.shape == (3, *shape)
    assert np.all(d.contains(x))
    assert_allclose(transform.inverse(x), u, rtol=1e-8)

    def numerical(u):
        steps = 1e-6 * np.eye(len(u))
        columns = [entries(transform.forward(u + h)[0] - transform.forward(u - h)[0]) / 2e-6 for h in steps]
        return np.linalg.slogdet(columns)[1]

    assert log_jacobian.sum() == pytest.approx(sum(map(numerical, u)), abs=1e-6)

    def f(u):
        x, log_jacobian = transform.forward(u)
        return np.sum(np.sin(x)) + np.sum(log_jacobian)

    value, slopes = compiled(f, u)
    assert value == pytest.approx(f(u), rel=1e-12)
    assert_allclose(slopes, differences(f, u), rtol=1e-6, atol=1e-7)


def test_traced_bounds_may_be_infinite():
    def f(u, shift):
        x, log_jacobian = transforms.interval(LOWER + shift, UPPER + 2 * shift).forward(u)
        return x + log_jacobian

    u = np.linspace(-1, 1, 5)
    value, slopes = compiled(f, u, 0.3)
    assert_allclose(value, f(u, 0.3), rtol=1e-12)
    for slope, expected in zip(slopes, differences(f, u, 0.3), strict=True):
        assert_allclose(slope, expected, rtol=1e-6)


def test_angles_keep_their_distribution():
    d, axis = fd.VonMises(3, 2), np.linspace(-4, 4, 600)
    u = np.stack(np.meshgrid(axis, axis), axis=-1)
    x, log_jacobian = d.transform.forward(u)
    mass = np.exp(d.logpdf(x) + log_jacobian) * (axis[1] - axis[0]) ** 2
    assert mass.sum() == pytest.approx(1)
    assert np.sum(mass * np.sin(x)) == pytest.approx(stats.vonmises(2).expect(lambda t: np.sin(t + 3)))
    assert_allclose(d.transform.forward(d.transform.inverse(x))[0], x, atol=1e-14)


@pytest.mark.parametrize(
    ("d", "u", "slope"),
    [
        (fd.Beta(0.01, 0.02), [-2000.0, 2000.0], [0.01, -0.02]),
        (fd.Gamma(0.001, 1), [-2000.0], [0.001]),
        (fd.InverseGamma(0.001, 1), [2000.0], [-0.001]),
        (fd.Weibull(0.001, 1), [-2000.0], [0.001 * (1 - np.exp(-2))]),
        (fd.LogNormal(0, 1000), [-2000.0, 2000.0], [0.002, -0.002]),
        (fd.Dirichlet([0.01, 0.02]), [2000.0], [-0.01 * 2**0.5]),
    ],
    ids=repr,
)
def test_density_goes_on_where_the_value_has_rounded_to_a_bound(d, u, slope):
    def f(u):
        x, log_jacobian = d.transform.forward(u)
        return d.log_density(x) + log_jacobian

    value, (found,) = compiled(f, u)
    assert np.isfinite(value).all()
    assert_allclose(found, slope, rtol=1e-9)


@pytest.mark.parametrize("d", [fd.Censored(fd.Normal(0, 1), 0), fd.Hurdle(fd.Gamma(2, 1), 0.5)], ids=repr)
def test_point_masses_have_no_transform(d):
    with pytest.raises(ModelError, match="cannot be latent"):
        _ = d.transform


def test_a_singular_correlation_has_no_coordinates_but_leaves_the_others():
    free = transforms.Correlation().inverse(np.array([np.ones((2, 2)), np.eye(2)]))
    assert np.isnan(free[0]) and free[1] == 0
