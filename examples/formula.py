"""From a CSV file to an effect plot and a comparison. The data are simulated: 12 clinics, two treatments."""

from pathlib import Path

import pandas as pd

import fermiac as fm

data = pd.read_csv(Path(__file__).with_name("recovery.csv"))

# `s(age)` is a spline, and `(1 | clinic)` gives each clinic its own intercept.
curved = fm.sample(fm.regression("recovered ~ s(age) + treatment + (1 | clinic)", data, "bernoulli"), rng=1)
print(curved.summary(["b", "sd_clinic"])[["mean", "sd", "q5", "q95", "r_hat"]].round(2))

# The coefficients are log odds. The average marginal effect is a change in the chance of recovery.
print(curved.effect("treatment")[["mean", "sd", "q5", "q95"]].round(3))
curved.plot("effect", "age", by="treatment").savefig("formula_effect.png")

# Would a straight line in age do as well? Cross-validation says no.
line = fm.sample(fm.regression("recovered ~ age + treatment + (1 | clinic)", data, "bernoulli"), rng=1)
ranking = fm.compare({"curved": curved, "line": line})
print(ranking[["elpd", "elpd_diff", "se_diff"]].round(1))
assert curved.ok and ranking.index[0] == "curved"
