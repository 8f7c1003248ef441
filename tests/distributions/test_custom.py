"""Users' own subclasses."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support.distributions import Rayleigh, compiled

import fermiac.distributions as fd
from fermiac.distributions.custom import adopt
from fermiac.errors import ModelError, TraceError
from fermiac.graph import evaluate, variable


class Shifted(fd.Distribution):
    def __init__(self, mu):
        self.mu = mu

    def logpdf(self, x):
        return -0.5 * (x - self.mu) ** 2 - 0.5 * np.log(2 * np.pi)


class ScalarsOnly(Shifted):
    def sample(self, size, rng=None):
        return np.random.default_rng(rng).normal(float(self.mu), 1, size)


class SizeIsLeading(Shifted):
    def sample(self, size, rng=None):
        return self.mu + np.random.default_rng(rng).normal(size=(size, *np.shape(self.mu)))


class SizeIsWhole(Shifted):
    def sample(self, size, rng=None):
        return self.mu + np.random.default_rng(rng).normal(size=size)


class AwkwardNames(fd.Distribution):
    def __init__(self, shape, mean):
        self.shape, self.mean, self.support = shape, mean, (0, None)

    def logpdf(self, x):
        rate = self.shape / self.mean
        return self.shape * np.log(rate * x) - np.log(x) - rate * x - special.gammaln(self.shape)

    def sample(self, size, rng=None):
        return np.random.default_rng(rng).gamma(self.shape, self.mean / self.shape, size)


class Counts(fd.Distribution):
    support, discrete = (0, np.inf), True

    def __init__(self, rate):
        self.rate = rate

    def logpdf(self, x):
        return x * np.log(self.rate) - self.rate - special.gammaln(x + 1)


@pytest.mark.parametrize("kind", [ScalarsOnly, SizeIsLeading, SizeIsWhole])
def test_draws_are_independent_however_sample_treats_arrays(kind):
    mu = np.array([0.0, 10.0, 20.0])
    noise = kind(mu).draw((500, 3), np.random.default_rng(1)) - mu
    assert stats.kstest(noise.ravel(), stats.norm.cdf).pvalue > 1e-6
    assert len(np.unique(noise.round(10))) == noise.size


def test_parameters_may_have_any_name():
    d = adopt(AwkwardNames(np.array([2.0, 3.0]), 6.0), "x")
    assert d.shape == (2,)
    assert_allclose([d.mean, d.cdf(4)], [[6, 6], stats.gamma([2, 3], 0, [3, 2]).cdf(4)])
    assert fd.Truncated(AwkwardNames(2.0, 6.0), 5).sample(9, rng=1).min() > 5


def test_a_vector_of_coefficients_is_not_a_batch():
    class Line(SizeIsWhole):
        def __init__(self, coefficients):
            self.coefficients = coefficients

        mu = property(lambda self: self.coefficients[0] + 2 * self.coefficients[1])

    d = Line(variable((2,)))
    assert d.shape == ()
    at_draws = d.map_parameters(lambda p, core: np.array([[0, 100], [100, 200]]) if core == 1 else p)
    assert_allclose(at_draws.draw((2,), np.random.default_rng(2)), [200, 500], atol=6)


def test_a_new_logpdf_replaces_that_of_a_built_in_parent():
    class Sharper(fd.Normal):
        def logpdf(self, x):
            return super().logpdf(2 * x) + np.log(2)

    d = adopt(Sharper(0, 1), "x")
    assert_allclose([d.log_density(0.3), d.cdf(0.3)], [stats.norm(0, 0.5).logpdf(0.3), stats.norm.cdf(0.6)])
    own, truth = Sharper(0, 1), stats.norm(0, 0.5)
    assert_allclose([own.cdf(0.3), own.ppf(0.9), own.sd], [truth.cdf(0.3), truth.ppf(0.9), 0.5])
    for refused in own, d, fd.Truncated(own, 0):
        with pytest.raises(ModelError, match="give it a method sample"):
            refused.sample(3)


def test_a_subclass_of_a_built_in_may_call_on_its_parent():
    class Doubled(fd.Normal):
        def logpdf(self, x):
            return super().logpdf(x / 2) - np.log(2)

        def cdf(self, x):
            return super().cdf(x / 2)

        def sample(self, size, rng=None):
            return 2 * super().sample(size, rng)

    d = adopt(Doubled(0, 1), "x")
    assert_allclose(d.logcdf(np.array([-60.0, 1])), stats.norm(0, 2).logcdf([-60, 1]))
    assert_allclose(d.sample(5, rng=1), fd.Normal(0, 2).sample(5, rng=1))


def test_logpdf_sees_doubles_and_gaps_whatever_it_is_given():
    x = np.array([1, 200])
    for given in x.astype(np.uint8), x.astype(np.float32):
        assert_allclose(Rayleigh(3).logpdf(given), stats.rayleigh(0, 3).logpdf(x), rtol=1e-14)
    assert Counts(2.0).logpdf(np.uint8(255)) == pytest.approx(stats.poisson(2).logpmf(255))
    assert_allclose(Counts(1.0).logpdf(np.ma.masked_array([0, 1], [False, True])), [-1, np.nan])


def test_tails_and_moments_follow_from_the_density():
    assert_allclose(
        [Shifted(1e6).mean, Shifted(1e6).sd, Shifted(1e6).ppf(0.975)], [1e6, 1, 1e6 + 1.959963985]
    )
    assert Shifted(0).logsf(40) == pytest.approx(stats.norm.logsf(40))
    assert_allclose(
        Counts(5000).cdf([-1, 4900, 5100.5]), stats.poisson(5000).cdf([-1, 4900, 5100]), rtol=1e-8
    )
    assert Rayleigh(1).pdf(-1) == 0


def test_truncation_that_depends_on_latents():
    class WithCdf(Rayleigh):
        def cdf(self, x):
            return -np.expm1(-0.5 * (x / self.scale) ** 2)

    expected = stats.rayleigh(0, 2).logpdf(3) - stats.rayleigh(0, 2).logsf(1)
    assert compiled(lambda s: fd.Truncated(WithCdf(s), 1).logpdf(3), 2.0)[0] == pytest.approx(expected)
    assert compiled(lambda x: fd.Truncated(Rayleigh(2), 1).logpdf(x), 3.0)[0] == pytest.approx(expected)
    with pytest.raises(TraceError, match="logcdf"):
        fd.Truncated(Rayleigh(variable()), 1).logpdf(3)
    rate = variable()
    (found,) = evaluate([fd.Hurdle(Counts(rate), 0.3).logpdf(2)], {rate: 1.5})
    assert found == pytest.approx(fd.Hurdle(fd.Poisson(1.5), 0.3).logpdf(2))


def test_what_is_missing_or_wrong_is_named():
    class Summed(Shifted):
        def logpdf(self, x):
            return np.sum(super().logpdf(x)) + 1

    class Unnormalised(Shifted):
        def logpdf(self, x):
            return -(x**2)

    with pytest.raises(ModelError, match="give it a method sample"):
        Shifted(0).sample(1)
    with pytest.raises(ModelError, match="one value per element"):
        Summed(0).log_density(np.zeros(3))
    with pytest.raises(ModelError, match=r"total mass of 1\.77"):
        Unnormalised(0).cdf(0)


@dataclasses.dataclass(frozen=True)
class Waiting(fd.Distribution):
    rate: object
    support = (0, None)

    def logpdf(self, x):
        return np.log(self.rate) - self.rate * x


class Early(Waiting):
    support = (-1, None)

    def logpdf(self, x):
        return super().logpdf(x + 1)


def test_logpdf_is_minus_infinity_outside_the_support():
    assert_allclose(Waiting(1.0).logpdf([-1, 2, np.nan]), [-np.inf, -2, np.nan])
    assert_allclose(Early(1.0).logpdf([-2, -0.5]), [-np.inf, -0.5])
    assert_allclose(Counts(1.0).logpdf([0, 0.5, -1]), [-1, -np.inf, -np.inf])
    assert compiled(Waiting(1.0).logpdf, -1.0)[0] == -np.inf


def test_a_logpdf_from_a_mixin_is_confined_too():
    class Decay:
        def logpdf(self, x):
            return -x

    class Mixed(Decay, fd.Distribution):
        support = (0, None)

    assert_allclose([Mixed().logpdf([-1, 1]), Mixed().pdf([-1, 1])], [[-np.inf, -1], [0, np.exp(-1)]])


def test_a_frozen_dataclass_can_be_rebound():
    assert Waiting(np.ones(2)).map_parameters(lambda p, _: 2 * p).mean == pytest.approx([0.5, 0.5])


def test_a_latent_that_is_not_an_attribute_is_refused():
    rate = variable()

    class Closure(fd.Distribution):
        def logpdf(self, x):
            return -rate * x

    with pytest.raises(ModelError, match="not among its attributes"):
        Closure().log_density(np.ones(2))
