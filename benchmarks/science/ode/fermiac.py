"""The cases in Fermiac, with the solver's defaults."""

import numpy as np

import fermiac as fm


@fm.model
def lynx(ts, y_init, y):
    theta = fm.latent("theta", fm.Truncated(fm.Normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]), 0))
    z_init = fm.latent("z_init", fm.LogNormal(np.log(10), 1), shape=2)
    sigma = fm.latent("sigma", fm.LogNormal(-1, 1), shape=2)

    def change(t, z):
        u, v = z
        return [(theta[0] - theta[1] * v) * u, (theta[3] * u - theta[2]) * v]

    fm.observe("y_init", fm.LogNormal(np.log(z_init), sigma), y_init)
    fm.observe("y", fm.LogNormal(np.log(fm.ode(change, z_init, ts)), sigma), y)


@fm.model
def robertson(ts, centre, y):
    k = fm.latent("k", fm.LogNormal(centre, 1))
    sigma = fm.latent("sigma", fm.LogNormal(-2, 1))

    def change(t, z):
        slow, fast, back = k[0] * z[0], k[1] * z[1] ** 2, k[2] * z[1] * z[2]
        return [back - slow, slow - back - fast, fast]

    fm.observe("y", fm.LogNormal(np.log(fm.ode(change, [1, 0, 0], ts)), sigma), y)


@fm.model
def patients(centre, offsets, dose, y):
    count, when = len(dose), 12.0 * np.arange(4)
    mu = fm.latent("mu", fm.Normal(centre, 0.5))
    omega = fm.latent("omega", fm.HalfNormal(0.5), shape=3)
    own = np.exp(mu + omega * fm.latent("z", fm.Normal(0, 1), shape=(count, 3)))
    km = fm.latent("km", fm.LogNormal(1, 0.5))
    sigma = fm.latent("sigma", fm.LogNormal(-2, 0.5))

    def change(t, state, p):
        gut, amount = state
        return [-p[0] * gut, p[0] * gut - p[1] * amount / (km * p[2] + amount)]

    times, who = np.tile(np.add.outer(when, offsets).ravel(), count), np.arange(count)
    jumps = np.tile(when, count), np.outer(dose.repeat(4), [1, 0]), who.repeat(4)
    states = fm.ode(change, np.zeros((count, 2)), times, args=(own,), jumps=jumps, system=who.repeat(12))
    fm.observe("y", fm.LogNormal(np.log(states[:, 1].reshape(count, 12) / own[:, 2:]), sigma), y)
