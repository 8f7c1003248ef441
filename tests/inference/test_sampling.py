"""`fm.sample` on posteriors that are known, and on input that is wrong."""

import math
import multiprocessing
import pickle
import subprocess
import sys
import types
import warnings

import numpy as np
import pytest
from support.moments import assert_moments, errors

import fermiac as fm


@fm.model
def coin(heads, prior):
    fm.observe("heads", fm.Binomial(100, fm.latent("p", prior)), heads)


@fm.model
def normal(y):
    mu = fm.latent("mu", fm.Normal(0, 10))
    sigma = fm.latent("sigma", fm.Exponential(1))
    fm.observe("y", fm.Normal(mu, sigma), y)


@fm.model
def schools():
    mu = fm.latent("mu", fm.Normal(0, 5))
    tau = fm.latent("tau", fm.HalfCauchy(5))
    theta = fm.latent("theta", fm.Normal(mu, tau), shape=8)
    fm.observe("y", fm.Normal(theta, [15, 10, 16, 11, 9, 11, 10, 18]), [28, 8, -3, 7, -1, 1, 18, 12])


@fm.model
def groups(y):
    group = fm.groups("group", np.repeat(list("abcdefgh"), y.shape[1]))
    tau = fm.latent("tau", fm.HalfNormal(5))
    alpha = fm.latent("alpha", fm.Normal(0, tau), dims="group")
    fm.observe("y", fm.Normal(alpha[group], 1), y.ravel())


COIN = coin(57, fm.Uniform(0, 1))
WALKS = [fm.NUTS(), fm.Metropolis(), fm.Metropolis(scale=0.1, tune=False)]
UNIFORM = fm.Metropolis(independent=fm.Uniform(0, 1))


def short(target, draws=20, **options):
    with pytest.warns(fm.FitWarning):
        return fm.sample(target, draws, rng=0, **options)


@pytest.mark.parametrize("sampler", [*WALKS, UNIFORM, fm.Metropolis(independent=fm.Beta(2, 5))], ids=repr)
def test_the_coin_is_beta_58_44(sampler):
    fit = fm.sample(COIN, 3000, thin=10, sampler=sampler, rng=0)
    assert_moments(fit["p"], 0.56863, 0.04880, ess=2000)
    assert errors(fit["p"], 58.5 / 102, 0.04880).max() > 5


@pytest.mark.parametrize(
    "sampler",
    [*WALKS, fm.Metropolis(independent={"mu": fm.StudentT(2, 3, 1), "sigma": fm.Exponential(0.7)})],
    ids=repr,
)
def test_a_scale_is_sampled_with_its_jacobian(sampler):
    row = fm.sample(normal([2.1, 3.4, 2.9]), 5000, thin=30, sampler=sampler, rng=0).summary().loc["sigma"]
    assert abs(row["mean"] - 0.9337) < 5 * row.mcse_mean < 0.1


@pytest.mark.parametrize("sampler", [*WALKS, fm.Metropolis(independent=fm.Normal(0.5, 0.1))], ids=repr)
def test_a_start_is_found_where_most_of_the_line_is_invalid(sampler):
    fit = fm.sample(coin(63, fm.Normal(0.511, 0.049)), 3000, sampler=sampler, rng=0)
    assert_moments(fit["p"], 0.56969, 0.03499, ess=1500)


def test_the_eight_schools_are_flagged_at_most_once_in_twenty_seeds():
    with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
        fits = [fm.sample(schools(), rng=seed) for seed in range(20)]
    assert sum(not fit.ok for fit in fits) <= 1
    # By quadrature over tau, with mu and theta integrated out.
    tau = np.linspace(0, 200, 200_001)[:, None] + 5e-4
    y, precision = (
        np.array([28, 8, -3, 7, -1, 1, 18, 12]),
        1 / (tau**2 + np.r_[15, 10, 16, 11, 9, 11, 10, 18] ** 2),
    )
    total = precision.sum(1) + 1 / 25
    weights = np.exp(((precision @ y) ** 2 / total - precision @ y**2) / 2) * np.sqrt(
        precision.prod(1) / total
    )
    weights /= 1 + tau[:, 0] ** 2 / 25
    mean = np.average(tau[:, 0], weights=weights)
    sd = np.sqrt(np.average((tau[:, 0] - mean) ** 2, weights=weights))
    assert_moments(np.concatenate([fit["tau"] for fit in fits]), mean, sd, ess=20_000)


def test_recentring_pays_and_leaves_the_burn_in_in_the_models_terms():
    y = np.random.default_rng(0).normal(np.arange(8)[:, None] - 4, 1, (8, 400))
    fit = fm.sample(groups(y), rng=0)
    assert fit.stats["n_steps"].sum() / fit.summary().ess_bulk.min() < 6
    assert np.abs(fit.warmup["alpha"][:, 20:] - y.mean(axis=1)).max() < 0.5
    assert list(fit.coords["group"]) == list("abcdefgh")


def test_a_function_that_cannot_be_traced_gets_a_tuned_walk():
    fit = fm.sample(lambda x: -math.fabs(x - 2), init={"x": 0.0}, rng=0)
    assert_moments(fit["x"], 2, math.sqrt(2))
    assert "Metropolis" in repr(fit)
    with pytest.raises(fm.ModelError, match="needs a gradient"):
        fm.sample(lambda x: -math.fabs(x), init={"x": 0.0}, sampler=fm.NUTS())


@pytest.mark.parametrize("sampler", [None, fm.Metropolis()])
@pytest.mark.parametrize(
    "density",
    [
        lambda x: np.logaddexp(-((x - np.array([1, 9])) ** 2).sum(), -((x - np.array([9, 1])) ** 2).sum()),
        lambda x: -((x[0] + x[1]) ** 2),
        lambda x: -np.logaddexp(0, x[0]) - x[1] ** 2,
        lambda x: x[0] - x[1] ** 2,
    ],
    ids=["label switching", "unidentified", "improper", "unbounded"],
)
def test_a_bad_posterior_is_flagged_with_one_warning(density, sampler):
    with pytest.warns(fm.FitWarning) as caught:
        fit = fm.sample(density, 300, init=np.zeros(2), chains=8, sampler=sampler, rng=0)
    assert not fit.ok
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert fit.problems[0] in str(caught[0].message)


@pytest.mark.parametrize("sampler", [*WALKS, UNIFORM], ids=repr)
def test_draws_depend_on_the_seed_and_not_on_cores_or_on_how_many_follow(sampler):
    one, two, other = (
        fm.sample(COIN, draws, sampler=sampler, thin=5, rng=seed, cores=cores)["p"]
        for draws, seed, cores in [(5000, 1, 1), (20_000, 1, 2), (5000, 2, 1)]
    )
    np.testing.assert_array_equal(one, two[:, :5000])
    assert np.mean(one == other) == 0


@pytest.mark.parametrize("sampler", [WALKS[0], WALKS[2], UNIFORM], ids=repr)
def test_thinning_keeps_every_nth_step(sampler):
    thinned, full = short(COIN, 10, thin=3, sampler=sampler), short(COIN, 30, sampler=sampler)
    np.testing.assert_array_equal(thinned["p"], full["p"][:, 2::3])
    rates = full.stats["acceptance_rate"].reshape(4, 10, 3).mean(axis=2)
    np.testing.assert_allclose(thinned.stats["acceptance_rate"], rates)


def test_a_fixed_walk_steps_by_its_scale_and_records_acceptance():
    fit = short(lambda x: -x * x / 2, 2000, init={"x": 0.0}, sampler=fm.Metropolis(0.01, tune=False))
    moves = np.diff(fit["x"])
    np.testing.assert_array_equal(moves != 0, fit.stats["accepted"][:, 1:])
    assert moves[moves != 0].std() == pytest.approx(0.01, rel=0.04)
    np.testing.assert_allclose(fit.stats["lp"], -(fit["x"] ** 2) / 2)


def test_chains_start_at_init():
    still = fm.Metropolis(1e-9, tune=False)
    first = short(normal([1.0, 2.0]), sampler=still, init={"sigma": 7.0}).warmup["sigma"][:, 0]
    assert first[0] == pytest.approx(7)
    assert len(set(first.round(3))) == 4
    each = short(COIN, sampler=still, chains=2, init=[{"p": 0.2}, {"p": 0.9}], warmup=0)
    np.testing.assert_allclose(each["p"][:, 0], [0.2, 0.9])
    assert each.warmup["p"].shape == each.warmup_stats["lp"].shape == (2, 0)


def test_a_fit_shows_itself_and_survives_pickling():
    fit = pickle.loads(pickle.dumps(fm.sample(normal([1.0, 2.0, 4.0, 3.0]), warmup=120, rng=0)))
    assert fit.ok
    assert list(dict(fit)) == list(fit.summary().index) == ["mu", "sigma"]
    assert fit.warmup["mu"].shape == fit.warmup_stats["diverging"].shape == (4, 120)
    assert fit.stats["diverging"].dtype == bool
    assert "NUTS after 120 warm-up steps" in str(fit)
    assert "<td>" in fit._repr_html_()
    assert len(fit.plot(variables="mu", warmup=True).axes) == 2
    with pytest.raises(KeyError, match="'tau'; it has 'mu', 'sigma'"):
        fit["tau"]


def test_the_printed_fit_names_the_trajectories_and_the_textbooks_agree():
    usual, plain = (fm.sample(COIN, sampler=fm.NUTS(textbook=x), rng=0) for x in (False, True))
    assert "with static trajectories" in str(usual) and "with textbook no-U-turn trees" in str(plain)
    assert_moments(plain["p"], 0.56863, 0.04880, ess=1000)
    steps, depth = plain.stats["n_steps"], plain.stats["tree_depth"]
    assert ((2 ** (depth - 1) <= steps) & (steps < 2**depth)).all()
    assert plain.stats["acceptance_rate"].mean() == pytest.approx(0.8, abs=0.1)


def test_a_notebook_shows_the_bar_without_widgets(monkeypatch):
    frames = []
    output = types.SimpleNamespace(update=lambda bar: frames.append(bar._repr_mimebundle_(None, None)))
    display = types.SimpleNamespace(display=lambda bar, display_id: output)
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr("rich._console", None)
    fm.sample(COIN, progress=True, rng=0)
    assert "1000/1000" in frames[-1]["text/html"]


@pytest.mark.parametrize("progress", [None, False, True])
def test_a_short_run_shows_a_bar_only_if_asked(progress, capsys):
    fm.sample(COIN, progress=progress, rng=0)
    out, err = capsys.readouterr()
    assert not out
    assert "1000/1000" in err if progress else not err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be a whole number of at least 1"),
        ({"draws": 10.5}, "draws must be"),
        ({"draws": 10**10}, r"need [\d,.]+ GB.*fewer draws"),
        ({"warmup": 10**11}, "GB"),
        ({"chains": True}, "chains must be"),
        ({"warmup": -1}, "warmup must be"),
        ({"thin": 0}, "thin must be"),
        ({"ess": 0.5}, "ess must be"),
        ({"cores": 0}, "cores must be"),
        ({"rng": -1}, "rng must be"),
        ({"sampler": fm.NUTS}, r"fm\.NUTS\(\)"),
        ({"init": 3 * [{"p": 0.5}]}, "3 starts for 4 chains"),
        ({"init": {"p": 1.5}}, r"\bp\b"),
        ({"sampler": fm.Metropolis(independent=fm.Uniform(0, 0.9))}, "proposal for p covers 0.* to 0.9"),
        ({"sampler": fm.Metropolis(independent={"q": fm.Uniform(0, 1)})}, "one for each of"),
        ({"sampler": fm.Metropolis(independent=fm.Bernoulli(0.5))}, "both discrete or both continuous"),
        ({"sampler": fm.Metropolis(independent=fm.Beta([1, 2], 1))}, r"shape \(2,\)"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.sample(COIN, **options)


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (fm.NUTS, {"target_accept": 1}),
        (fm.NUTS, {"max_depth": 0}),
        (fm.NUTS, {"textbook": "no"}),
        (fm.Metropolis, {"scale": np.nan}),
        (fm.Metropolis, {"independent": fm.Uniform}),
        (fm.Metropolis, {"scale": 1, "independent": fm.Uniform(0, 1)}),
    ],
)
def test_wrong_options_of_samplers(sampler, options):
    with pytest.raises(fm.ModelError, match=next(iter(options))):
        sampler(**options)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_plain_fit_imports_little_and_works_after_a_fork():
    script = """if True:
        import os, sys, fermiac as fm
        def fit():
            return fm.sample(lambda x: -x * x, 50_000, init={"x": 0.0}, rng=0, cores=2)["x"].sum()
        before = fit()
        assert not {"pandas", "matplotlib", "rich"} & set(sys.modules)
        if not os.fork():
            os._exit(int(fit() != before))
        assert os.wait()[1] == 0
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize("convert", [lambda p: p, float])
def test_proposals_need_not_reach_where_the_density_is_zero(convert):
    def coin_density(p):
        return fm.Binomial(100, convert(p)).logpdf(57)

    def run(upper):
        sampler = fm.Metropolis(independent=fm.Uniform(0, upper))
        return fm.sample(coin_density, 4000, init={"p": 0.5}, sampler=sampler, rng=1)

    assert_moments(run(1)["p"], 0.56863, 0.04880)
    with pytest.raises(fm.ModelError, match="proposal for p covers"):
        run(0.99)


def test_a_level_density_is_flagged():
    with pytest.warns(fm.FitWarning, match="improper"):
        assert not fm.sample(lambda a: 0.0, 100, init={"a": 1.0}, rng=1).ok
