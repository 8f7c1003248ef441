"""The map and the process in PyMC. Each is called inside a `pm.Model`."""

import pymc as pm
import pytensor.tensor as pt


def areas(edges, scaling, expected, y):
    z = pm.Flat("z", shape=len(y))
    pm.Potential(
        "field", -0.5 * (pt.sum((z[edges[0]] - z[edges[1]]) ** 2) + (z.sum() / (0.001 * len(y))) ** 2)
    )
    field = pm.HalfNormal("sigma", 1) * z / scaling**0.5
    pm.Poisson("y", expected * pt.exp(pm.Normal("a") + field), observed=y)


def process(x, frequencies, basis, y):
    amplitude, rate = pm.HalfNormal("amplitude", 2), 3**0.5 / pm.LogNormal("length", 0, 0.5)
    sds = 2 * amplitude * rate**1.5 / (rate**2 + frequencies**2)
    f = basis @ (sds * pm.Normal("z", shape=len(frequencies)))
    pm.Normal("y", f, pm.HalfNormal("noise", 1), observed=y)
