"""The map and the process in Fermiac, which needs neither the peers' scaling nor their basis."""

import numpy as np
from scipy import sparse

import fermiac as fm


@fm.model
def areas(edges, scaling, expected, y):
    pairs = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (len(y), len(y)))
    field = fm.latent("field", fm.ICAR(pairs + pairs.T, fm.latent("sigma", fm.HalfNormal(1))))
    fm.observe("y", fm.Poisson(expected * np.exp(fm.latent("a", fm.Normal(0, 1)) + field)), y)


@fm.model
def process(x, frequencies, basis, y):
    amplitude, length = fm.latent("amplitude", fm.HalfNormal(2)), fm.latent("length", fm.LogNormal(0, 0.5))
    f = fm.gp("f", amplitude**2 * fm.kernels.Matern(1.5, length), x)
    fm.observe("y", fm.Normal(f, fm.latent("noise", fm.HalfNormal(1))), y)
