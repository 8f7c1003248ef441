"""A planet's orbit from its star's radial velocity. Kepler's equation has no closed form, so it is solved."""

import numpy as np

import fermiac as fm


def kepler(anomaly, mean_anomaly, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly) - mean_anomaly


@fm.model
def orbit(days, velocity=None):
    period = fm.latent("period", fm.Normal(40, 0.5))  # as a periodogram shows it
    passage = fm.latent("passage", fm.Normal(10, 3))  # a day on which the planet is nearest to the star
    e = fm.latent("eccentricity", fm.Beta(1, 3))
    angle = fm.latent("angle", fm.VonMises(0, 0.1))
    amplitude = fm.latent("amplitude", fm.LogNormal(3, 1))
    sigma = fm.latent("sigma", fm.HalfNormal(5))

    # One equation for each day. With bounds, they are solved apart.
    mean = 2 * np.pi * (days - passage) / period
    anomaly = fm.root(kepler, mean, args=(mean, e), bounds=(mean - 1, mean + 1))
    phase = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(anomaly / 2), np.sqrt(1 - e) * np.cos(anomaly / 2))
    fm.observe(
        "velocity", fm.Normal(amplitude * (np.cos(phase + angle) + e * np.cos(angle)), sigma), velocity
    )


days = np.random.default_rng(0).uniform(-100, 100, 80)
truth = {"period": 40.2, "passage": 11.0, "eccentricity": 0.45, "angle": 1.0, "amplitude": 25.0, "sigma": 3.0}
velocity = fm.simulate(orbit(days), 1, given=truth, rng=1)["velocity"][0]

fit = fm.sample(orbit(days, velocity), rng=1)
print(fit)

assert fit.ok
for name, value in truth.items():
    assert abs(fit[name].mean() - value) < 4 * fit[name].std()
