"""An epidemic whose spread slowed on an unknown day: an SEIR model of daily cases, some of them missing."""

import numpy as np

import fermiac as fm

PEOPLE, INCUBATION, ILLNESS = 100_000, 3.0, 4.0  # the last two in days


@fm.model
def epidemic(days, cases=None):
    before = fm.latent("before", fm.LogNormal(1, 0.3))  # the reproduction number
    after = fm.latent("after", fm.LogNormal(0, 0.3))
    change_day = fm.latent("change_day", fm.Normal(30, 5))
    seeds = fm.latent("seeds", fm.LogNormal(3, 1))
    phi = fm.latent("phi", fm.LogNormal(3, 1))

    def change(t, state):
        susceptible, exposed, ill, _ = state
        # The solver ends a step exactly at the switch, and the gradient covers its day.
        infections = np.where(t < change_day, before, after) / ILLNESS * ill * susceptible / PEOPLE
        onsets = exposed / INCUBATION
        return [-infections, infections - onsets, onsets - ill / ILLNESS, onsets]

    # The last state counts all cases so far, so a day's cases are its rise over that day.
    start = [PEOPLE - seeds, seeds, 0, 0]
    total = fm.ode(change, start, np.concatenate([days, days + 1]))[:, 3]
    fm.observe("cases", fm.NegativeBinomial(total[len(days) :] - total[: len(days)], phi), cases)


days = np.arange(70)
truth = {"before": 2.8, "after": 0.8, "change_day": 33.4, "seeds": 15.0, "phi": 30.0}
cases = fm.simulate(epidemic(days), 1, given=truth, rng=1)["cases"][0].astype(float)
cases[45:48] = np.nan  # nobody counted on these days

fit = fm.sample(epidemic(days, cases), rng=1)
print(fit)

forecast = fit.predict(days=np.arange(70, 84), rng=1)["cases"].sum(-1)
print(
    "\nCases in the next two weeks, with 90% probability: {:.0f} to {:.0f}".format(
        *np.quantile(forecast, [0.05, 0.95])
    )
)

assert fit.ok
for name, value in truth.items():
    assert abs(fit[name].mean() - value) < 4 * fit[name].std()
