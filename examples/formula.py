"""From a CSV file to an effect plot and a comparison. The data are simulated: 12 clinics, two treatments."""

from pathlib import Path

import pandas as pd

import fermiac as fm

data = pd.read_csv(Path(__file__).with_name("recovery.csv"))
curved = fm.sample(fm.regression("recovered ~ s(age) + treatment + (1 | clinic)", data, "bernoulli"), rng=1)
line = fm.sample(fm.regression("recovered ~ age + treatment + (1 | clinic)", data, "bernoulli"), rng=1)
print(curved, curved.effect("treatment"), ranking := fm.compare({"curved": curved, "line": line}), sep="\n\n")
curved.plot("effect", "age", by="treatment").savefig("formula_effect.png")
assert curved.ok and ranking.index[0] == "curved"
