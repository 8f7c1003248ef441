"""Plots of distributions."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support.distributions import Rayleigh

import fermiac.distributions as fd
from fermiac.errors import ModelError


@pytest.mark.parametrize(
    "d", [fd.Normal([0, 3], 1), fd.Beta(0.5, 0.5), fd.HalfCauchy(1), fd.Poisson(3), Rayleigh(1)], ids=type
)
def test_plot_draws_the_density_over_the_bulk(d):
    ax = Figure().subplots()
    assert d.plot(ax) is ax
    assert len(ax.lines) == np.prod(d.shape)
    for i, line in enumerate(ax.lines):
        x, y = line.get_data()
        assert_allclose(y, d.pdf(x[:, None])[:, i])
        assert x[0] <= np.ravel(d.ppf(0.1))[i] < np.ravel(d.ppf(0.9))[i] <= x[-1]


@pytest.mark.parametrize("d", [fd.Flat(), fd.Dirichlet([1, 1]), fd.Normal(np.zeros(99), 1)], ids=repr)
def test_plot_refuses_what_has_no_curve(d):
    with pytest.raises(ModelError, match="plot"):
        d.plot(Figure().subplots())
