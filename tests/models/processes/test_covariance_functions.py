"""Kernels against their formulas, and against their spectral densities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special
from support.distributions import compiled, differences

import fermiac as fm
from fermiac.kernels import ExpQuad, Linear, Matern, Periodic

X, Z = np.random.default_rng(0).normal(size=(2, 5, 2))
GAPS = X[:, None] - Z


@pytest.mark.parametrize("nu", [0.5, 1.0, 1.5, 2.5, 3.7])
def test_matern_is_its_bessel_form(nu):
    s = np.sqrt(2 * nu) * np.linalg.norm(GAPS / [0.5, 2], axis=-1)
    assert_allclose(Matern(nu, [0.5, 2])(X, Z), 2 ** (1 - nu) / special.gamma(nu) * s**nu * special.kv(nu, s))
    assert_allclose(Matern(nu, 1)(X).diagonal(), 1)


def test_sums_products_and_scalings():
    kernel = np.float64(2) * ExpQuad(0.7) * (Periodic(3, 0.5) + 1) + Linear() / 4
    periodic = np.exp(-2 * np.sum(np.sin(np.pi * GAPS / 3) ** 2, -1) / 0.25)
    assert_allclose(kernel(X, Z), 2 * np.exp(-np.sum(GAPS**2, -1) / 0.98) * (periodic + 1) + X @ Z.T / 4)


def test_gradients_also_where_points_coincide():
    def f(a, length, period):
        smooth = a[()] * Matern(1.5, length) + Matern(1.2, length[0]) * a[()]
        return (smooth + Periodic(period, a) * ExpQuad(length))(X)

    point = 1.3, np.array([0.5, 2.0]), 3.0
    for found, expected in zip(compiled(f, *point)[1], differences(f, *point), strict=True):
        assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("kernel", [ExpQuad(0.7), Matern(1.5, 0.7), Matern(3.7, 0.7)], ids=repr)
def test_spectral_densities_transform_to_the_kernel(kernel):
    w = np.linspace(0, 400, 80_001)
    line = kernel.spectral_density(w[:, None]) * np.cos(0.5 * w) / np.pi
    plane = kernel.spectral_density(np.c_[w, 0 * w]) * special.j0(0.5 * w) * w / (2 * np.pi)
    assert_allclose(integrate.simpson([line, plane], x=w), kernel([0.0], [0.5]).item(), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ExpQuad(-1), "ExpQuad: length must be positive"),
        (lambda: -2 * Linear(), "scale must be positive"),
        (lambda: np.ones(3) * Linear(), "scale must be one number"),
        (lambda: Matern(0, 1), "nu must be"),
        (lambda: ExpQuad([1, 2, 3])(X), "3 entries, but x has 2"),
        (lambda: ExpQuad(1)(X, Z[:, 0]), "as many columns"),
    ],
)
def test_wrong_input_is_explained(call, message):
    with pytest.raises(fm.ModelError, match=message):
        call()
