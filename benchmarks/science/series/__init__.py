"""A structural time series: a level, a slope and a monthly season are 13 states, over 500 steps.

The states are standard normal times `start` one step before the first, which is where Stan's filter begins.
"""

import numpy as np
from scipy.linalg import block_diag


def structural(folder):
    rng = np.random.default_rng(0)
    transition = block_diag([[1.0, 1], [0, 1]], np.vstack([-np.ones(11), np.eye(10, 11)]))
    design, sds = np.r_[1.0, 0, 1, np.zeros(10)], np.r_[0.3, 0.02, 0.1, np.zeros(10)]
    x, y = np.r_[5, 0.05, 2 * np.sin(np.arange(11) * np.pi / 6)], []
    for _ in range(500):
        x = transition @ x + sds * rng.normal(size=13)
        y.append(design @ x + rng.normal(0, 0.5))
    return {"transition": transition, "design": design, "start": 10.0, "y": np.array(y)}


CASES = {"structural": structural}
