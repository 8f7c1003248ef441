"""A fit that is ok is right, and a small posterior with several modes comes out right."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import fermiac as fm
from fermiac import Normal, latent, observe
from fermiac.mcmc import initialisation

SEEDS = pytest.mark.parametrize("seed", range(3))


def flagged(model, **options):
    """The problems of a fit, which may blame nothing but its modes."""
    with pytest.warns(fm.FitWarning):
        problems = " ".join(fm.sample(model, **options).problems)
    assert not any(word in problems for word in ("improper", "drift", "unidentified", "more draws"))
    return problems


@fm.model
def square(tilt=0.0):
    a = latent("a", Normal(tilt, 2))
    observe("y", Normal(a**2, 0.2), 4.0)


@fm.model
def two_blobs(size, share, width=1.0):
    z = latent("z", fm.Bernoulli(share))
    latent("x", Normal(np.where(z, 3, -3), np.where(z, width, 1)), shape=size)


@fm.model
def unordered(y):
    p, mu = latent("p", fm.Beta(2, 2)), latent("mu", Normal(0, 5), shape=2)
    observe("y", fm.Mixture(np.stack([p, 1 - p]), Normal(mu, 1)), y)


@SEEDS
@pytest.mark.parametrize("spike", [0.01, 0.0001])
def test_a_spike_and_a_slab(spike, seed):
    @fm.model
    def inclusion():
        z = latent("z", fm.Bernoulli(0.4))
        observe("y", Normal(latent("b", Normal(0, np.where(z, 3, spike))), 1), 2.0)

    slab, null = np.array([0.4, 0.6]) * stats.norm.pdf(2, 0, np.hypot(1, [3, spike]))
    assert fm.sample(inclusion(), rng=seed)["z"].mean() == pytest.approx(slab / (slab + null), abs=0.05)


@SEEDS
@pytest.mark.parametrize("unit", [1.0, 1e5])
def test_spikes_at_the_very_centre_of_their_slabs(seed, unit):
    @fm.model
    def nulls():
        z = latent("z", fm.Bernoulli(0.5), shape=3)
        observe("y", Normal(latent("b", Normal(0, unit * np.where(z, 2, 0.001))), unit), np.zeros(3))

    np.testing.assert_allclose(fm.sample(nulls(), rng=seed)["z"].mean((0, 1)), 1 / (1 + 5**0.5), atol=0.05)


@pytest.mark.parametrize("options", [{}, {"chains": 1}, {"init": {"a": -2.0}}, {"warmup": 50}], ids=str)
def test_modes_get_their_weights_from_any_start(options):
    fit = fm.sample(square(1.0), rng=1, **options)
    assert (fit["a"] > 0).mean() == pytest.approx(special.expit(1), abs=0.06)
    assert "jumped between 2 modes in a" in str(fit)


def test_a_start_in_a_negligible_mode_does_not_hold_the_default():
    assert fm.sample(square(20.0), init={"a": -2.0}, rng=1)["a"].min() > 0
    assert "100% of the mass and 0% of" in flagged(square(20.0), init={"a": -2.0}, sampler=fm.NUTS(), rng=1)


@SEEDS
def test_modes_that_differ_in_a_count(seed):
    @fm.model
    def batches():
        total = latent("n", fm.Poisson(3)) * latent("weight", Normal(2, 0.6))
        observe("y", Normal(total, 0.02), 6.0)

    n = np.arange(1, 40)
    exact = special.softmax(stats.poisson.logpmf(n, 3) + stats.norm.logpdf(6, 2 * n, np.hypot(0.6 * n, 0.02)))
    found = fm.sample(batches(), rng=seed)["n"]
    np.testing.assert_allclose([np.mean(found == k) for k in n], exact, atol=0.05)


@SEEDS
def test_a_search_over_a_period(seed):
    rng = np.random.default_rng(3)
    t = rng.uniform(-400, 400, 25)

    @fm.model
    def wave(y):
        angle, a = t / np.exp(latent("log_time", fm.Uniform(0, 4))), latent("a", Normal(0, 5), shape=2)
        observe("y", Normal(a[0] * np.cos(angle) + a[1] * np.sin(angle), latent("s", fm.HalfNormal(3))), y)

    fit = fm.sample(wave(rng.normal(4 * np.cos(t / 1.7), 0.7)), rng=seed)
    assert np.abs(np.exp(fit["log_time"]) - 1.7).max() < 0.02


@pytest.mark.parametrize("written", ["switch", "logaddexp", "sum of exponentials"])
def test_a_narrow_component_that_no_start_falls_in(written):
    @fm.model
    def hidden():
        x = latent("x", Normal(0, 3), shape=5)
        wide, narrow = Normal(-1, 1).logpdf(x).sum(), Normal(1, 0.1).logpdf(x).sum()
        if written == "switch":
            fm.factor("f", np.where(latent("z", fm.Bernoulli(0.5)), narrow, wide))
        elif written == "logaddexp":
            fm.factor("f", np.logaddexp(wide, narrow))
        else:
            fm.factor("f", np.log(0.5 * np.exp(wide) + 0.5 * np.exp(narrow)))

    exact = special.softmax(5 * stats.norm.logpdf(1, 0, np.hypot(3, [1, 0.1])))[1]
    near = np.abs(fm.sample(hidden(), rng=1)["x"] - 1).max(-1) < 0.5
    assert near.mean() == pytest.approx(exact, abs=0.05)


def test_chains_that_agree_on_a_negligible_mode_are_not_believed(monkeypatch):
    """The search has seen the heavy mode, but no chain begins there."""
    monkeypatch.setattr(
        initialisation, "_best_paths", lambda found, n: np.full(n, found.paths.ends.heights.argmin())
    )
    lopsided = fm.model(
        lambda: fm.factor("f", -20 * ((a := latent("a", Normal(0, 2))) ** 2 - 4) ** 2 + 8 * a)
    )
    assert fm.sample(lopsided(), rng=1)["a"].min() > 0
    assert "100% of the mass and 0% of" in flagged(lopsided(), sampler=fm.NUTS(), rng=1)


def test_walkers_that_stay_in_their_modes_are_told_so():
    assert "several modes in m" in flagged(conflict(600.0), sampler=fm.Ensemble(), rng=1)


def test_a_black_box():
    def two(x):
        return float(np.logaddexp(np.log(0.2) - 50 * (x[0] + 1) ** 2, np.log(0.8) - 50 * (x[0] - 1) ** 2))

    assert (fm.sample(two, init=np.zeros(1), rng=1)["x"] > 0).mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("size", [40, 1200])
def test_the_lower_mode_is_kept_if_it_has_the_mass(size):
    assert fm.sample(two_blobs(size, 1 - 1e-9, 1.3), 200, rng=1)["z"].all()


@pytest.mark.parametrize("options", [{}, {"chains": 1}, {"init": {"x": np.full(40, 3.0)}}], ids=str)
def test_a_large_posterior_is_flagged(options):
    assert "several modes in x" in flagged(two_blobs(40, 0.7, 0.8), rng=1, **options)


@pytest.mark.parametrize("sampler", [fm.NUTS(), fm.Metropolis()], ids=repr)
def test_a_named_sampler_is_kept_and_flagged(sampler):
    assert "Leave out sampler=" in flagged(square(), sampler=sampler, chains=1, rng=1)


@pytest.mark.parametrize("chains", [1, 4])
def test_label_switching_is_named(chains):
    y = np.random.default_rng(0).normal(np.repeat([-1, 3], [30, 60]))
    assert "only swap the labels" in flagged(unordered(y), chains=chains, rng=1)


def test_labels_that_init_chose_are_only_noted():
    y = np.random.default_rng(0).normal(np.repeat([-1, 4], [100, 200]))
    fit = fm.sample(unordered(y), init=4 * [{"p": 0.3, "mu": [-1.0, 4.0]}], rng=1)
    assert fit["mu"][..., 0].max() < 0 and "Order" in str(fit)


def test_a_change_of_signs_is_no_label_switching():
    model = fm.model(lambda: observe("y", Normal(np.prod(latent("x", Normal(0, 2), shape=2)), 0.2), -6.0))
    assert (fm.sample(model(), rng=1)["x"][..., 0] > 0).mean() == pytest.approx(0.5, abs=0.05)


def test_more_modes_than_are_listed_are_reached_one_coordinate_at_a_time():
    y = np.arange(3, 11)
    model = fm.model(lambda: observe("y", Normal(latent("x", Normal(0.5, 2), shape=8) ** 2, 0.2), y))
    positive = (fm.sample(model(), rng=1)["x"] > 0).mean((0, 1))
    np.testing.assert_allclose(positive, special.expit(np.sqrt(y) / 4), atol=0.05)


def test_too_many_modes_that_no_single_coordinate_connects_are_flagged():
    @fm.model
    def pairs():
        x = latent("x", Normal(0, 3), shape=(8, 2))
        observe("y", Normal(x[:, 0] ** 2, 0.05), np.arange(3, 11))
        observe("same", Normal(x[:, 0] - x[:, 1], 0.01), np.zeros(8))

    assert "too many" in flagged(pairs(), rng=1)


def test_the_choice_between_two_like_columns_is_no_label_switching():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 5))
    X[:, 1] = 0.9 * X[:, 0] + 0.4 * X[:, 1]
    y = rng.normal(X[:, :3] @ [0.5, 0.3, 0.4])

    @fm.model
    def selection():
        z = latent("z", fm.Bernoulli(0.5), shape=5)
        observe("y", Normal(X @ latent("b", Normal(0, np.where(z, 1, 0.002))), 1), y)

    subsets = np.array([*np.ndindex(*[2] * 5)])
    scores = [
        stats.multivariate_normal(cov=X * np.where(z, 1, 4e-6) @ X.T + np.eye(40)).logpdf(y) for z in subsets
    ]
    found = fm.sample(selection(), rng=1)["z"].mean((0, 1))
    np.testing.assert_allclose(found, special.softmax(scores) @ subsets, atol=0.05)


def test_a_spike_at_the_centre_of_its_slab_beside_others_that_are_not():
    y = np.arange(4.0)
    prior = fm.Mixture([0.5, 0.5], Normal(0, [0.003, 2]))
    fit = fm.sample(fm.model(lambda: observe("y", Normal(latent("b", prior, shape=4), 1), y))(), rng=1)
    spike, slab = stats.norm.pdf(y, 0, [[1], [5**0.5]])
    np.testing.assert_allclose((np.abs(fit["b"]) < 0.01).mean((0, 1)), spike / (spike + slab), atol=0.05)


@pytest.mark.parametrize(("size", "y"), [(1100, 1.0), (30, 0.0)])
def test_a_spike_among_many_coordinates_is_weighed(size, y):
    @fm.model
    def crowded():
        latent("others", Normal(0, 1), shape=size)
        observe(
            "y", Normal(latent("b", Normal(0, np.where(latent("z", fm.Bernoulli(0.5)), 2, 0.0005))), 1), y
        )

    share = int(
        re.search(r"several modes in b, .* (\d+)% of the mass", flagged(crowded(), draws=200, rng=1))[1]
    )
    exact = special.softmax(stats.norm.logpdf(y, 0, [1, 5**0.5]))
    assert np.abs(share / 100 - exact).min() < 0.05


@fm.model
def conflict(y, others=1):
    observe("y", fm.StudentT(4, latent("m", fm.StudentT(4, 0, 1), shape=np.shape(y)), 0.7), y)
    latent("others", Normal(0, 1), shape=others)


@SEEDS
@pytest.mark.parametrize("y", [60.0, [60.0, -60.0, 60.0]], ids=str)
def test_the_mode_of_the_data_far_beyond_a_prior_with_heavy_tails(y, seed):
    grid = np.linspace(-50, 150, 20_001)
    exact = special.softmax(stats.t.logpdf(60, 4, grid, 0.7) + stats.t.logpdf(grid, 4))[grid > 30].sum()
    found = (np.abs(fm.sample(conflict(y), rng=seed)["m"]) > 30).mean((0, 1))
    np.testing.assert_allclose(found, exact, atol=0.05)


def test_such_a_mode_is_seen_among_many_coordinates():
    assert "several modes in m" in flagged(conflict(60.0, others=300), rng=1)


@fm.model
def groups(y):
    scale = np.exp(latent("log_scale", fm.StudentT(3, -6, 0.3)))
    observe("y", Normal(latent("effect", Normal(0, scale), shape=len(y)), 1), y)


def normal_scores(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


@SEEDS
@pytest.mark.parametrize("options", [{}, {"chains": 1}, {"init": {"log_scale": -6.0}}], ids=str)
def test_a_funnel_among_many_coordinates_is_not_dropped_for_its_maximum(options, seed):
    y, grid = 1.65 * normal_scores(30), np.linspace(-30, 6, 5000)
    likelihood = stats.norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(grid))).sum(0)
    exact = special.softmax(stats.t.logpdf(grid, 3, -6, 0.3) + likelihood)[grid > -3].sum()
    fit = fm.sample(groups(y), rng=seed, **options)
    assert (fit["log_scale"] > -3).mean() == pytest.approx(exact, abs=0.05)


@SEEDS
def test_a_group_scale_that_is_either_tiny_or_not(seed):
    y = 2.4 * normal_scores(8)
    grid = np.linspace(-30, 6, 5000)
    likelihood = stats.norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(grid))).sum(0)
    exact = special.softmax(likelihood + stats.t.logpdf(grid, 3, -6, 0.3))[grid > -2.5].sum()
    assert (fm.sample(groups(y), rng=seed)["log_scale"] > -2.5).mean() == pytest.approx(exact, abs=0.06)


@SEEDS
def test_a_python_function_is_searched_beyond_its_init(seed):
    @fm.model
    def opaque():
        observe("y", Normal(fm.external(lambda a: float(a) ** 2, latent("a", Normal(1, 2))), 0.2), 4.0)

    fit = fm.sample(opaque(), init={"a": 2.0}, rng=seed)
    assert (fit["a"] > 0).mean() == pytest.approx(special.expit(1), abs=0.05)


@pytest.mark.parametrize("far", [lambda: 1 / 0, lambda: None, lambda: np.nan], ids=["raises", "None", "NaN"])
def test_a_python_function_may_fail_where_only_the_search_goes(far):
    fit = fm.sample(
        lambda x: -0.5 * (float(x[0]) - 1e4) ** 2 if x[0] > 100 else far(), init=np.array([1e4]), rng=1
    )
    assert fit["x"].mean() == pytest.approx(1e4, abs=0.1) and "NaN" not in str(fit)


def test_a_known_cause_leaves_out_advice_that_would_not_help():
    x = np.linspace(-1, 1, 20)
    separated = fm.model(lambda: observe("y", fm.Bernoulli(logit=latent("b", fm.Flat()) * x), 1 * (x > 0)))
    with pytest.warns(fm.FitWarning, match="is improper"):
        problems = " ".join(fm.sample(separated(), rng=1).problems)
    assert not re.search("max_depth|target_accept|more draws", problems)


def test_the_evidence_of_several_modes():
    @fm.model
    def needle():
        x = latent("x", Normal(0, 5), shape=3)
        parts = [Normal(mean, sd).logpdf(x).sum() for mean, sd in ((-3, 0.01), (3, 0.1))]
        fm.factor("likelihood", np.logaddexp(*parts))

    exact = special.logsumexp(3 * stats.norm.logpdf(3, 0, np.hypot(5, [0.01, 0.1])))
    evidence = fm.sample(needle(), rng=1).evidence()
    assert abs(evidence.log - exact) < 4 * evidence.se < 0.2


def test_jumps_go_on_from_a_file_a_checkpoint_and_an_executor(tmp_path):
    whole = fm.sample(square(), 1500, rng=1)["a"]
    fm.sample(square(), rng=1).save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(fm.load(tmp_path / "fit.nc", model=square()).extend(500)["a"], whole)
    for _ in range(2):
        np.testing.assert_array_equal(
            fm.sample(square(), 1500, rng=1, checkpoint=tmp_path / "log")["a"], whole
        )
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(fm.sample(square(), 1500, rng=1, executor=pool)["a"], whole)


@pytest.mark.parametrize(("prior", "proper"), [(fm.HalfFlat(), False), (fm.HalfCauchy(100), True)], ids=str)
def test_a_likelihood_that_levels_off_needs_a_proper_prior(prior, proper):
    y = np.random.default_rng(1).standard_t(2, 400)
    with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
        fit = fm.sample(fm.model(lambda: observe("y", fm.StudentT(latent("nu", prior), 0, 1), y))(), rng=1)
    assert fit.ok if proper else "levels off however far nu" in fit.problems[0]


@pytest.mark.parametrize("seed", range(5))
def test_a_horseshoe_on_two_equal_columns_never_passes_with_one_of_them(seed):
    @fm.model
    def sparse(X, y):
        scale = latent("tau", fm.HalfStudentT(2, 0.005)) * latent("lam", fm.HalfCauchy(1), shape=X.shape[1])
        b = latent("b", Normal(0, scale / np.sqrt(1 + scale**2 / 8)))
        observe("y", Normal(X @ b, latent("s", fm.HalfNormal(2.5))), y)

    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 150))
    X[:, 1] = X[:, 0]
    model = sparse(X, rng.normal(3 * X[:, 0] + 2 * X[:, 5], 0.5))
    with pytest.warns(fm.FitWarning, match="several modes"):
        fm.sample(model, 200, chains=2, thin=1, rng=seed)
