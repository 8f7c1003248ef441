"""Differential equations: predators and prey, Robertson's stiff reaction, and repeated doses in 50 patients.

Every adaptive solver has a relative tolerance of 1e-6. No peer has a tighter absolute one than Fermiac.
"""

import json
from pathlib import Path

import numpy as np


def lynx(folder):
    raw = json.loads(Path(folder, "data", "lynx.json").read_text())
    return {name: np.array(raw[name], float) for name in ("ts", "y_init", "y")}


def robertson(folder):
    """Three concentrations over seven decades of time, each within 10%."""
    from scipy.integrate import solve_ivp

    def change(t, y):
        slow, fast, back = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
        return [back - slow, slow - back - fast, fast]

    ts = np.logspace(-2, 5, 22)
    y = solve_ivp(change, (0, ts[-1]), [1, 0, 0], "LSODA", ts, rtol=1e-10, atol=1e-14).y.T
    return {
        "ts": ts,
        "centre": np.log([0.05, 1e7, 2e4]),
        "y": np.random.default_rng(0).lognormal(np.log(y), 0.1),
    }


def patients(folder, count=50):
    """Four oral doses, 12 hours apart, with saturable elimination, which has no closed form.

    All patients share their times, three after each dose, which lets the peers vectorise.
    """
    from scipy.integrate import solve_ivp

    rng, centre, offsets = np.random.default_rng(0), np.log([1.0, 20, 30]), np.array([1.0, 4, 12])
    dose, y = rng.choice([100.0, 200, 400], count), []

    def change(t, state, absorption, capacity, volume):
        gut, amount = state
        return [-absorption * gut, absorption * gut - capacity * amount / (3 * volume + amount)]

    for amount, own in zip(dose, rng.lognormal(centre, 0.3, (count, 3)), strict=True):
        state = np.zeros(2)
        for _ in range(4):
            states = solve_ivp(
                change, (0, 12), np.add(state, [amount, 0]), t_eval=offsets, args=own, rtol=1e-9
            ).y
            state, y = states[:, -1], [*y, *states[1] / own[2]]
    return {
        "centre": centre,
        "offsets": offsets,
        "dose": dose,
        "y": rng.lognormal(np.log(y), 0.15).reshape(count, -1),
    }


CASES = {"lynx": lynx, "robertson": robertson, "patients": patients}
