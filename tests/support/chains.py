"""Simulated chains with known properties."""

import numpy as np
from scipy.signal import lfilter


def autoregressive(rng, rho, shape):
    """Stationary standard normal chains shaped (chain, draw, ...), with lag-one correlation `rho`."""
    noise = rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise, axis=1)
