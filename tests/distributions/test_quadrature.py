"""Moments by numerical integration."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fermiac as fm
from fermiac.distributions import quadrature


@pytest.mark.parametrize(("lower", "upper"), [(-1, 2), (-np.inf, 30), (90, np.inf), (-7.001, -7), (-40, 1)])
def test_moments_of_a_truncated_normal(lower, upper):
    with mp.workdps(60):
        a, b = ((mp.mpf(min(max(end, -1e3), 1e3)) - 1) / 2 for end in (lower, upper))
        mass = mp.ncdf(-a) - mp.ncdf(-b)
        mean = (mp.npdf(a) - mp.npdf(b)) / mass
        sd = mp.sqrt(1 + (a * mp.npdf(a) - b * mp.npdf(b)) / mass - mean**2)
    d = fm.Truncated(fm.Normal([1, 1], 2), lower, upper)
    assert_allclose([d.mean, d.sd], [[float(1 + 2 * mean)] * 2, [float(2 * sd)] * 2], rtol=1e-11)


@pytest.mark.parametrize(
    "d",
    [
        fm.Truncated(fm.Gamma([0.3, 2, 900], 2), [[0], [1.5]], [[7], [np.inf]]),
        fm.Truncated(fm.StudentT([0.7, 1.5, 2.2, 30]), 1),
        fm.Truncated(fm.Laplace([-3, 1], 1), 0, 4),
        fm.Truncated(fm.NegativeBinomial([0.01, 4, 900], [[0.2], [50]]), 1),
    ],
    ids=repr,
)
def test_moments_of_a_batch_are_those_of_its_elements(d):
    assert_allclose([d.mean, d.sd], quadrature.moments(d), rtol=1e-9)


def test_moments_of_a_smooth_batch_take_no_element_by_itself(monkeypatch):
    monkeypatch.delattr(quadrature, "_panels")
    rate = np.linspace(0.1, 9, 600)
    assert_allclose(fm.Truncated(fm.Exponential(rate), 2).mean, 2 + 1 / rate, rtol=1e-12)
    assert_allclose(fm.Hurdle(fm.Poisson(rate), 0.3).mean, -0.7 * rate / np.expm1(-rate), rtol=1e-12)
