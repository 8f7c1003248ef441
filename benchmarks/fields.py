"""Simulated data for five models from different fields. Their models stand with those of the other cases."""

import numpy as np

HOURS = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])


def concentration(exp, logs, hours):
    """After an oral dose of 320 mg, from each person's log absorption rate, clearance and volume."""
    absorption, clearance, volume = (exp(logs[:, k, None]) for k in range(3))
    elimination = clearance / volume
    decay = exp(-elimination * hours) - exp(-absorption * hours)
    return 320 * absorption / (volume * (absorption - elimination)) * decay


def dosing():
    """Pharmacology: a one-compartment model of 12 people. Swapping its two rates gives a minor mode."""
    rng = np.random.default_rng(0)
    logs = rng.normal(np.log([1.5, 2.8, 32]), [0.6, 0.25, 0.15], (12, 3))
    y = rng.lognormal(np.log(concentration(np.exp, logs, HOURS)), 0.15)
    return {"typical": np.log([1, 3, 30]), "hours": HOURS, "y": y}


def volatility(days=500):
    """Finance: daily returns whose log variance is a latent AR(1)."""
    rng, h = np.random.default_rng(0), np.zeros(days)
    for day in range(1, days):
        h[day] = rng.normal(0.95 * h[day - 1], 0.25)
    return {"y": rng.normal(0, np.exp((h - 9) / 2))}


def occupancy(sites=200, visits=3):
    """Ecology: whether a species was seen on each visit to sites where it may not live."""
    rng = np.random.default_rng(0)
    forest, effort = rng.standard_normal(sites), rng.standard_normal((sites, visits))
    lives = rng.logistic(size=sites) < 0.3 + forest
    seen = rng.logistic(size=effort.shape) < effort - 0.5
    return {"forest": forest, "effort": effort, "y": 1 * (lives[:, None] & seen)}


def disease_map(side=10):
    """Epidemiology: BYM2 (Riebler et al. 2016) for the counts of a grid of districts."""
    rng, grid = np.random.default_rng(0), np.arange(side**2).reshape(side, side)
    edges = np.array([np.append(grid[:-1], grid[:, :-1]), np.append(grid[1:], grid[:, 1:])])
    incidence = np.eye(grid.size)[edges[0]] - np.eye(grid.size)[edges[1]]
    scaling = np.exp(np.log(np.diag(np.linalg.pinv(incidence.T @ incidence, 1e-10))).mean())
    offset, x = np.log(rng.gamma(3, 5, grid.size)), rng.standard_normal(grid.size)
    risk = rng.normal(0.3 * x + 0.5 * np.sin(grid.ravel() // side / 2), 0.15)
    y = rng.poisson(np.exp(offset + risk))
    return {"edges": edges, "scaling": float(scaling), "log_expected": offset, "x": x, "y": y}


def trend(days=1000):
    """Forecasting: a trend with 25 change points, and yearly and weekly seasons (Taylor and Letham 2018)."""
    rng, day = np.random.default_rng(0), np.arange(days)
    t = day / days
    ramps = np.maximum(t[:, None] - np.linspace(0.03, 0.8, 25), 0)
    angles = np.outer(2 * np.pi * day, np.append(np.arange(1, 11) / 365.25, np.arange(1, 4) / 7))
    seasons = np.hstack([np.sin(angles), np.cos(angles)])
    mean = 0.5 + 0.1 * t + ramps[:, [5, 12, 20]] @ [0.6, -0.9, 0.4] + seasons @ rng.normal(0, 0.02, 26)
    return {"t": t, "ramps": ramps, "seasons": seasons, "y": rng.normal(mean, 0.04)}


FIELDS = {case.__name__: case for case in (dosing, volatility, occupancy, disease_map, trend)}
