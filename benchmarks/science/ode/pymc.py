"""The cases in PyMC. `pymc.ode` has no doses, so the patients take fixed steps in a `scan`."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.ode import DifferentialEquation

STEP = 0.25  # hours


def lynx(ts, y_init, y):
    theta = pm.TruncatedNormal("theta", [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], lower=0)
    z_init = pm.LogNormal("z_init", np.log(10), 1, shape=2)
    sigma = pm.LogNormal("sigma", -1, 1, shape=2)

    def change(z, t, theta):
        return [(theta[0] - theta[1] * z[1]) * z[0], (theta[3] * z[0] - theta[2]) * z[1]]

    z = DifferentialEquation(change, ts, n_states=2, n_theta=4)(y0=z_init, theta=theta)
    pm.LogNormal("y_init", pt.log(z_init), sigma, observed=y_init)
    pm.LogNormal("y", pt.log(z), sigma, observed=y)


def robertson(ts, centre, y):
    k = pm.LogNormal("k", centre, 1)
    sigma = pm.LogNormal("sigma", -2, 1)

    def change(z, t, k):
        slow, fast, back = k[0] * z[0], k[1] * z[1] ** 2, k[2] * z[1] * z[2]
        return [back - slow, slow - back - fast, fast]

    z = DifferentialEquation(change, ts, n_states=3, n_theta=3)(y0=[1.0, 0, 0], theta=k)
    pm.LogNormal("y", pt.log(z), sigma, observed=y)


def patients(centre, offsets, dose, y):
    mu = pm.Normal("mu", centre, 0.5)
    omega = pm.HalfNormal("omega", 0.5, shape=3)
    own = pt.exp(mu + omega * pm.Normal("z", 0, 1, shape=(len(dose), 3))).T
    km = pm.LogNormal("km", 1, 0.5)
    sigma = pm.LogNormal("sigma", -2, 0.5)

    def runge_kutta(dosed, gut, amount, absorption, capacity, half):
        def change(gut, amount):
            return -absorption * gut, absorption * gut - capacity * amount / (half + amount)

        gut, rates = gut + dosed * dose, [(0, 0)]
        for share in 0, 0.5, 0.5, 1:
            rates.append(change(gut + share * STEP * rates[-1][0], amount + share * STEP * rates[-1][1]))
        pairs = zip((gut, amount), *rates[1:], strict=True)
        return [x + STEP / 6 * (a + 2 * b + 2 * c + d) for x, a, b, c, d in pairs]

    dosed, empty = 1.0 * (np.arange(0, 48, STEP) % 12 == 0), pt.zeros(len(dose))
    constants = [own[0], own[1], km * own[2]]
    _, amounts = pytensor.scan(
        runge_kutta, [pt.as_tensor(dosed)], [empty, empty], constants, return_updates=False
    )
    rows = np.rint(np.add.outer(12 * np.arange(4), offsets).ravel() / STEP).astype(int) - 1
    pm.LogNormal("y", pt.log(amounts[rows] / own[2]).T, sigma, observed=y)
