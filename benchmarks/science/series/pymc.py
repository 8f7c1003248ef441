"""The structural series in PyMC, by the default filter of pymc-extras. It is called inside a `pm.Model`."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc_extras.statespace.filters import StandardFilter


def structural(transition, design, start, y):
    shocks = pm.HalfNormal("shocks", 1, shape=3)
    noise = pm.HalfNormal("noise", 1)
    selection, shock_cov = np.eye(13, 3), pt.diag(shocks**2)
    first = start**2 * transition @ transition.T + selection @ shock_cov @ selection.T
    offsets, noise_cov = (np.zeros(13), np.zeros(1)), noise**2 * np.eye(1)
    matrices = transition, design[None], selection, noise_cov, shock_cov
    arrays = map(pt.as_tensor_variable, (y[:, None], np.zeros(13), first, *offsets, *matrices))
    pm.Potential("y", StandardFilter().build_graph(*arrays)[-1].sum())
