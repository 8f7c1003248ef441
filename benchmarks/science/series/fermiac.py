"""The structural series in Fermiac."""

import numpy as np

import fermiac as fm


@fm.model
def structural(transition, design, start, y):
    shocks = fm.latent("shocks", fm.HalfNormal(1), shape=3)
    noise = fm.latent("noise", fm.HalfNormal(1))
    cov = np.diag(np.pad(shocks**2, (0, 10)))
    initial = fm.MvNormal(0, start**2 * transition @ transition.T + cov)
    fm.observe("y", fm.StateSpace(transition, cov, design, noise**2, initial), y)
