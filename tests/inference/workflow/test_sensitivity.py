import numpy as np
import pytest
from scipy import stats
from support.workflow import grouped_fit

import fermiac as fm


@fm.model
def mean(prior, y):
    fm.observe("y", fm.Normal(fm.latent("mu", prior), 1), y)
    fm.track("constant", 1.0)


@pytest.mark.parametrize(
    ("prior", "count", "diagnosis"),
    [
        (fm.Normal(5, 10), 20, ""),
        (fm.Flat(), 20, ""),
        (fm.Normal(0, 0.2), 20, "prior-data conflict"),
        (fm.Normal(5, 0.02), 1, "weak likelihood"),
    ],
)
def test_the_diagnosis(prior, count, diagnosis):
    table = fm.sample(mean(prior, np.full(count, 5.0)), rng=1).sensitivity()
    assert table.loc["mu", "diagnosis"] == diagnosis
    assert table.loc["constant"].tolist() == [0, 0, ""]


def test_the_distance_is_that_between_the_exact_posteriors():
    def distance(power):
        """The cumulative Jensen-Shannon distance, with the prior N(0, 1/4) scaled and one datum at 4."""
        x = 0.8 + np.linspace(-3.7, 3.7, 2001) / np.sqrt(5)  # the range of 4,000 draws
        a, b = (stats.norm(4 / (1 + 4 * p), (1 + 4 * p) ** -0.5) for p in (1, power))
        sides = [(a.cdf(x), b.cdf(x)), (a.sf(x), b.sf(x))]
        return max(
            np.sqrt(np.sum(p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q))) / np.sum(p + q))
            for p, q in sides
        )

    found = fm.sample(mean(fm.Normal(0, 0.5), 4.0), rng=1).sensitivity("mu")
    assert found.loc["mu", "prior"] == pytest.approx(distance(1.01) / np.log2(1.01), rel=0.2)


def test_the_levels_of_a_hierarchy_are_not_scaled():
    @fm.model
    def non_centred():
        effects = fm.latent("tau", fm.HalfNormal(5)) * fm.latent("z", fm.Normal(), 6)
        fm.observe("y", fm.Normal(effects, 1), np.arange(6.0) - 2)

    for fit, top, level in (
        (grouped_fit(), ["mu", "tau"], "alpha"),
        (fm.sample(non_centred(), rng=1), "tau", "z"),
    ):
        assert fit.sensitivity("tau").equals(fit.sensitivity("tau", priors=top))
        assert not fit.sensitivity("tau").equals(fit.sensitivity("tau", priors=level))
    with pytest.raises(fm.ModelError, match="choose from tau, z"):
        fit.sensitivity(priors=["y"])
