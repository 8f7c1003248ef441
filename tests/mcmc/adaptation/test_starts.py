"""Chains find the modes that matter, and leave those that do not."""

import numpy as np
import pytest
from support import targets

import fermiac as fm
from fermiac.mcmc import NUTS, Run
from fermiac.mcmc.initialisation import place_by_pathfinder
from fermiac.models import Posterior


@pytest.mark.parametrize("seed", range(10))
def test_a_tall_narrow_line_beats_a_low_one_that_is_easier_to_find(seed):
    nm = np.linspace(400, 700, 600)

    def line(height, centre, width):
        return height * np.exp(-0.5 * ((nm - centre) / width) ** 2)

    y = np.random.default_rng(1).normal(line(6, 660, 1.5) + line(2, 520, 4))

    @fm.model
    def spectrum():
        centre, width = fm.latent("centre", fm.Uniform(400, 700)), fm.latent("width", fm.LogNormal(1, 1))
        fm.observe("y", fm.Normal(line(fm.latent("height", fm.HalfNormal(10)), centre, width), 1), y)

    assert np.abs(fm.sample(spectrum(), rng=seed)["centre"] - 660).max() < 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sd", [0.1, 1, 2])
def test_a_mode_is_weighed_by_its_mass_not_its_height(sd, seed):
    def sides(log_weight):
        trace = targets.run_chains(targets.two_modes(log_weight, sd), NUTS(), seed, draws=10)[2]
        return set(np.sign(trace.points.flat))

    assert sides(-9.0) == {-1}
    assert sides(-5.0) == {-1, 1}


@pytest.mark.parametrize("seed", range(3))
def test_chains_that_crawl_along_a_funnel_are_left_apart(seed):
    @fm.model
    def funnel():
        x, v = fm.latent("x", fm.Flat(), shape=200), fm.latent("v", fm.Normal(0, 3))
        fm.factor("walk", fm.Normal(0, np.exp(v)).logpdf(np.append(x[0], np.diff(x))).sum(), prior=True)

    sampler = NUTS(max_depth=5, textbook=True)  # which keeps the funnel
    with pytest.warns(fm.FitWarning, match="R-hat is high for v"):
        assert "negligible" not in str(fm.sample(funnel(), 100, sampler=sampler, rng=seed))


def test_chains_do_not_start_where_a_path_stalled_on_the_wall_of_an_exponential():
    rng = np.random.default_rng(0)
    brood, site = np.arange(400) % 100, np.arange(400) % 50
    height = rng.normal(460, 35, 50)[site]
    eta = 11 - 0.023 * height + rng.normal(0, 0.8, 100)[brood] + rng.normal(0, 0.5, 50)[site]
    data = {"y": rng.poisson(np.exp(eta)), "height": height, "brood": brood, "site": site}
    data |= {"row": np.arange(400), "year": brood % 3}
    model = fm.regression("y ~ C(year) + height + (1 | brood) + (1 | row) + (1 | site)", data, "poisson")
    for seed in range(12):
        run = Run(Posterior(model), 4, np.random.default_rng(seed), 1)
        place_by_pathfinder(run)
        assert run.evaluate(run.chains.points[None], False)[0].min() > -1e4
