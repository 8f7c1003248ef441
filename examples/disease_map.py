"""A disease map: noisy counts in small areas borrow strength from their neighbours."""

import numpy as np
from scipy import sparse

import fermiac as fm


def lattice(rows, columns):
    """The adjacency of a block of square areas."""
    down, across = (sparse.eye_array(n, k=1) + sparse.eye_array(n, k=-1) for n in (rows, columns))
    return sparse.kronsum(across, down)


# A mainland, an island of six areas, and an islet without neighbours.
adjacency = sparse.block_diag([lattice(14, 14), lattice(2, 3), lattice(1, 1)], "csr")
rng = np.random.default_rng(3)
expected, poverty = rng.gamma(3, 3, 203), rng.normal(size=203)
true_risk = np.exp(0.2 * poverty + fm.ICAR(adjacency, 0.4).sample(rng=rng))
cases = rng.poisson(expected * true_risk).astype(float)
cases[[17, 90]] = np.nan  # two areas did not report


@fm.model
def disease(adjacency, expected, poverty, cases):
    level = fm.latent("level", fm.Normal(0, 1))
    slope = fm.latent("slope", fm.Normal(0, 1))
    sigma = fm.latent("sigma", fm.HalfNormal(1))
    area = fm.latent("area", fm.ICAR(adjacency, sigma))
    risk = fm.track("risk", np.exp(level + slope * poverty + area))
    fm.observe("cases", fm.Poisson(expected * risk), cases)


fit = fm.sample(disease(adjacency, expected, poverty, cases), rng=1)
print(fit.summary(["level", "slope", "sigma", "cases"]).round(3))

raised = (fit["risk"] > 1.5).mean((0, 1))
print("Areas whose risk is probably raised by half:", np.flatnonzero(raised > 0.9))

smoothed, crude = (np.nanmean((x - true_risk) ** 2) for x in (fit["risk"].mean((0, 1)), cases / expected))
print(f"Mean square error of the risks: {smoothed:.3f}, against {crude:.3f} for the crude ratios")

assert fit.ok
assert smoothed < crude / 2
assert abs(fit["sigma"].mean() - 0.4) < 3 * fit["sigma"].std()
