"""Random state-space models, and their slow twin: the dense normal of all states and outcomes."""

import numpy as np
from scipy.linalg import block_diag

import fermiac as fm


def random_system(steps, states, outcomes=None, varying=(), correlated=True, seed=0):
    """The arguments of `build`. Covariances come as roots, and that of the states is singular."""
    rng, own = np.random.default_rng(seed), () if outcomes is None else (outcomes,)
    shapes = {
        "transition": (states, states),
        "state_root": (states, max(states - 1, 1)),
        "design": (*own, states),
        "noise_root": own * 2 if correlated else own,
    }
    system = {k: rng.normal(size=(steps,) * (k in varying) + shape) for k, shape in shapes.items()}
    system["transition"] *= (rng.random((states, states)) < 0.7) / states**0.5
    return [*system.values(), rng.normal(size=states), rng.normal(size=(states, states)) + 2 * np.eye(states)]


def matrices(transition, state_root, design, noise_root, mean, root, outcomes=None, correlated=True):
    if outcomes is None:
        noise = 0.3 + noise_root**2
    elif correlated:
        noise = 0.3 * np.eye(outcomes) + noise_root @ noise_root.mT
    else:
        noise = (0.3 + noise_root[..., None] ** 2) * np.eye(outcomes)
    return transition, state_root @ state_root.mT, design, noise, mean, root @ root.T


def build(transition, state_cov, design, noise_cov, mean, cov, states=None):
    return fm.StateSpace(transition, state_cov, design, noise_cov, fm.MvNormal(mean, cov), states)


def dense(steps, transition, state_cov, design, noise_cov, mean, cov):
    """The mean and the covariance of all outcomes and then all states, each in the order of time."""
    m = len(mean)
    if np.ndim(noise_cov) < 2:
        design, noise_cov = design[..., None, :], np.asarray(noise_cov)[..., None, None]
    transition, state_cov, design, noise_cov = (
        np.broadcast_to(x, (steps, *x.shape[-2:])) for x in (transition, state_cov, design, noise_cov)
    )
    rows = [np.eye(m, steps * m)]
    for t in range(1, steps):
        rows.append(transition[t] @ rows[-1] + np.eye(m, steps * m, t * m))
    of_shocks = np.vstack([block_diag(*design) @ np.vstack(rows), *rows])
    whole = of_shocks @ block_diag(cov, *state_cov[1:]) @ of_shocks.T
    return of_shocks[:, :m] @ mean, whole + block_diag(*noise_cov, np.zeros((steps * m, steps * m)))


def conditional(mean, cov, y):
    """The same given the outcomes that are not NaN."""
    seen = np.flatnonzero(~np.isnan(y))
    weights = np.linalg.solve(cov[np.ix_(seen, seen)], cov[seen]).T
    return mean + weights @ (y.ravel()[seen] - mean[seen]), cov - weights @ cov[seen]


def assert_normal(draws, mean, cov):
    """The means and all covariances of independent draws are within 5 standard errors."""
    count, variances = len(draws), np.maximum(np.diag(cov), 0)
    assert np.all(abs(draws.mean(0) - mean) <= 5 * np.sqrt(variances / count) + 1e-9)
    errors = np.sqrt((np.outer(variances, variances) + cov**2) / count)
    assert np.all(abs((draws - mean).T @ (draws - mean) / count - cov) <= 5 * errors + 1e-9)
