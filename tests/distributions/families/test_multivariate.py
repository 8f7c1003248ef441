"""Distributions of vectors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fermiac as fm


def test_a_long_gaussian_vector_has_its_covariance_and_its_checks():
    base = 0.8 ** np.abs(np.arange(20)[:, None] - np.arange(20))

    @fm.model
    def series(base):
        scale = fm.latent("scale", fm.LogNormal())
        fm.observe("y", fm.MvNormal(scale, scale**2 * base), None)

    draws = fm.simulate(series(base), 20_000, rng=1)
    standard = draws["y"] / draws["scale"][:, None] - 1
    assert_allclose(standard.T @ standard / 20_000, base, atol=0.05)
    for wrong in base - np.eye(20) / 2, np.tril(base):
        with pytest.raises(fm.ModelError, match="positive definite"):
            fm.simulate(series(wrong), 10, rng=1)
