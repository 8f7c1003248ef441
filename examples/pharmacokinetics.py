"""Population pharmacokinetics: repeated oral doses in several patients, and a new regimen for one of them."""

import numpy as np
import pandas as pd

import fermiac as fm


def change(t, amounts, absorption, clearance, volume):
    """For one patient: the drug passes from the gut to the blood, and is cleared from there."""
    gut, blood = amounts
    return [-absorption * gut, absorption * gut - clearance / volume * blood]


@fm.model
def population(samples, doses):
    sampled, dosed = fm.groups("patient", samples["patient"]), fm.groups("patient", doses["patient"])
    absorption = fm.latent("absorption", fm.LogNormal(0, 0.5))
    typical = fm.latent("typical", fm.Normal(np.log([4, 30]), 0.5))  # of log clearance and log volume
    spread = fm.latent("spread", fm.HalfNormal(0.5), shape=2)
    clearance, volume = np.exp(fm.latent("own", fm.Normal(typical, spread), dims="patient", shape=2)).T
    sigma = fm.latent("sigma", fm.HalfNormal(0.3))

    amounts = fm.ode(
        change,
        np.zeros((len(volume), 2)),
        samples["hour"],
        args=(absorption, clearance, volume),
        jumps=(doses["hour"], np.outer(doses["mg"], [1, 0]), dosed),
        system=sampled,
    )
    level = fm.track("level", amounts[:, 1] / volume[sampled])
    fm.observe("measured", fm.LogNormal(np.log(level), sigma), samples.get("measured"))


patients = pd.DataFrame({"patient": list("ABCDEFGHIJKL")})
doses = patients.merge(pd.DataFrame({"hour": [0, 12, 24], "mg": 200}), "cross")
samples = patients.merge(pd.DataFrame({"hour": [0.5, 2, 6, 12, 24, 26, 36]}), "cross")
truth = {"absorption": 0.9, "typical": np.log([3, 35]), "spread": np.array([0.3, 0.2]), "sigma": 0.1}
samples["measured"] = fm.simulate(population(samples, doses), 1, given=truth, rng=1)["measured"][0]

fit = fm.sample(population(samples, doses), rng=1)
print(fit.summary(list(truth)).round(3))

# The level just before a dose, after two days of 150 mg every 8 hours: in patient A, and in a new patient.
two = pd.DataFrame({"patient": ["A", "new"]})
regimen = two.merge(pd.DataFrame({"hour": np.arange(0, 48, 8), "mg": 150}), "cross")
trough = fit.predict(samples=two.assign(hour=48), doses=regimen, rng=1)["level"]
print("\nTrough in mg/L:", trough.mean((0, 1)).round(1), "with sd", trough.std((0, 1)).round(1))

assert fit.ok
assert trough[..., 1].std() > 3 * trough[..., 0].std()
for name, value in truth.items():
    assert (abs(fit[name].mean((0, 1)) - value) < 4 * fit[name].std((0, 1))).all()
