"""A run goes on while it is only slow or short of its ESS, and ends early where nothing would help."""

import signal

import numpy as np
import pytest
from scipy import stats
from support.resumable import assert_same, quietly
from support.workflow import coin

import fermiac as fm
from fermiac.inference.runs import limits
from fermiac.inference.runs.progress import Progress

CAUCHY = fm.model(lambda size: fm.latent("x", fm.Cauchy(0, 1), shape=size))


def least_ess(fit):
    return fit.summary()[["ess_bulk", "ess_tail"]].to_numpy().min()


def thinning(fit):
    return int(str(fit).partition("keeping one step in ")[2].partition(".")[0] or 1)


def gradients(fit):
    return fit.stats["n_steps"].sum() + fit.warmup_stats["n_steps"].sum()


def test_a_bare_cauchy_is_flagged_at_most_once_in_twenty_seeds_and_has_its_tails():
    fits = [quietly(fm.sample, CAUCHY(1), rng=seed) for seed in range(20)]
    assert sum(not fit.ok for fit in fits) <= 1
    assert {fit["x"].shape for fit in fits} == {(4, 1000, 1)} and max(map(thinning, fits)) > 1
    beyond = [np.mean(np.abs(fit["x"]) > stats.cauchy.ppf(0.95)) for fit in fits]
    assert abs(np.mean(beyond) - 0.1) < 5 * stats.sem(beyond) < 0.03


@pytest.mark.parametrize("draws", [1000, 1001])
def test_raised_thinning_gives_the_run_that_had_it_from_the_start(draws, tmp_path):
    fit = fm.sample(CAUCHY(6), draws, rng=1, checkpoint=(path := tmp_path / "run"))
    thin = thinning(fit)
    assert thin > 1
    direct = quietly(fm.sample, CAUCHY(6), draws + 50, thin=thin, rng=1)
    longer = quietly(fit.extend, 50)
    np.testing.assert_array_equal(longer["x"], direct["x"])
    for name, x in direct.stats.items():
        np.testing.assert_allclose(longer.stats[name], x, 1e-12, err_msg=name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert_same(fm.sample(CAUCHY(6), draws, rng=1, checkpoint=path), fit)


def test_a_stated_thinning_and_a_short_run_are_left_as_they_are():
    for options in {"thin": 1}, {"draws": 500}:
        with pytest.warns(fm.FitWarning, match="effective sample size"):
            assert thinning(fm.sample(CAUCHY(6), rng=1, **options)) == 1


def test_ctrl_c_while_going_on_returns_the_draws_so_far(monkeypatch):
    def begin(bar, description, total, original=Progress.begin):
        original(bar, description, total)
        if description.startswith("Sampling on"):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "begin", begin)
    with pytest.warns(fm.FitWarning, match="after 500 of 1,000 draws"):
        fit = fm.sample(CAUCHY(6), rng=1)
    assert not fit.complete
    whole = quietly(fm.sample, CAUCHY(6), thin=2, rng=1)
    np.testing.assert_array_equal(quietly(fit.extend, 500)["x"], whole["x"])


def test_no_steps_are_spent_on_chains_in_different_modes():
    def two_modes(x):
        return np.logaddexp(-((x - 10) ** 2), -((x + 10) ** 2))

    inits = [{"x": x} for x in (10.0, 10.0, 10.0, -10.0)]
    fit = quietly(fm.sample, two_modes, init=inits, sampler=fm.NUTS(), rng=1)
    assert fit.ok or thinning(fit) == 1


@pytest.mark.parametrize("sampler", [None, fm.Metropolis(scale=0.1, tune=False), fm.Ensemble(), fm.SMC(200)])
@pytest.mark.parametrize("draws", [1, 1000])
def test_a_run_goes_on_until_it_has_its_ess(sampler, draws):
    fit = fm.sample(coin(57, 100), draws, ess=6000, sampler=sampler, rng=1)
    assert 6000 <= least_ess(fit) < 12_000
    longer = fm.sample(coin(57, 100), fit["p"].shape[1], thin=thinning(fit), sampler=sampler, rng=1)
    assert thinning(fit) > 1 or np.array_equal(fit["p"], longer["p"])


def test_an_ess_that_the_draws_have_already_changes_nothing():
    assert_same(fm.sample(coin(57, 100), ess=500, rng=1), fm.sample(coin(57, 100), rng=1))


def test_the_ess_holds_for_batches_updates_files_and_checkpoints(tmp_path):
    model, path = coin([57], [100]), tmp_path / "run"
    fit = fm.sample(model, ess=8000, rng=1, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-100])
    assert_same(fm.sample(model, ess=8000, rng=1, checkpoint=path), fit)
    with pytest.raises(fm.ModelError, match="ess=8000"):
        fm.sample(model, ess=9000, rng=1, checkpoint=path)
    fit.save(tmp_path / "fit.nc")
    assert least_ess(fm.load(tmp_path / "fit.nc", model=model).update(heads=[3], flips=[9], rng=1)) >= 8000
    fits = fm.sample_many([coin(k, 100) for k in (0, 50)], ess=8000, rng=1)
    fits.save(tmp_path / "fits.nc")
    assert min(map(least_ess, fm.load(tmp_path / "fits.nc").values())) >= 8000


def test_an_ess_that_is_out_of_reach_is_a_problem(monkeypatch):
    crawl = fm.Metropolis(scale=1e-6, tune=False)
    with pytest.warns(fm.FitWarning, match=r"stopped short of ess=1000, with \d+ for p"):
        assert fm.sample(coin(57, 100), ess=1000, sampler=crawl, rng=1)["p"].shape[1] <= 4000
    monkeypatch.setattr(limits, "memory", lambda: 2e7)
    with pytest.warns(fm.FitWarning, match="stopped short of ess=10000000.*memory"):
        assert not fm.sample(coin(57, 100), ess=10**7, rng=1).ok


@pytest.mark.parametrize("warmup", [None, 500])
def test_a_run_that_leaves_for_infinity_is_cut_short(warmup):
    @fm.model
    def forgotten(y):
        fm.latent("unused", fm.HalfFlat())
        fm.observe("y", fm.Normal(fm.latent("mu", fm.Normal(0, 1)), 1), y)

    with pytest.warns(fm.FitWarning, match="improper: unused ran beyond"):
        fit = fm.sample(forgotten([0.3, 1.0]), warmup=warmup, rng=1)
    assert fit["mu"].shape == (4, 1000) and gradients(fit) < 20_000


def test_a_nan_gradient_is_named_with_its_statement():
    @fm.model
    def steep():
        x = fm.latent("x", fm.Normal(2, 1))
        fm.observe("y", fm.Normal(x, 2), 1.0)
        fm.factor("gate", 1 / (1 + np.exp(-2000 * x)))  # its slope is inf / inf below -0.36

    with pytest.warns(fm.FitWarning, match="gradient is NaN.*gradient of the term gate"):
        fm.sample(steep(), rng=1)
