import numpy as np
import pytest
from support.chains import autoregressive

from fermiac.diagnostics import Columns, find_problems, summarize

SHAPE = (4, 1000)
CHAIN = np.arange(4)[:, None]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def verdict(latents, tracked=None, **stats):
    values = latents | (tracked or {})
    return find_problems(Columns(values), summarize(*values.values()), tuple(latents), stats)


def the(word, problems):
    (problem,) = (problem for problem in problems if word in problem)
    return problem


def none(word, problems):
    return problems and not any(word in problem for problem in problems)


def test_constants_and_rare_events_are_no_alarm(rng):
    simplex = rng.dirichlet(np.ones(5), SHAPE)
    triangle = np.tril(rng.normal(size=(*SHAPE, 2, 2)))
    triangle[..., 0, 0] = 1
    latents = {"L": triangle, "w": simplex, "sure": np.ones(SHAPE, int), "coin": rng.integers(2, size=SHAPE)}
    tracked = {"one": simplex.sum(axis=-1), "fixed": np.full(SHAPE, 0.1), "rare": rng.random(SHAPE) < 0.001}
    stats = {"diverging": np.zeros(SHAPE, bool), "reached_max_treedepth": np.ones(SHAPE, bool)}
    assert verdict(latents, tracked, **stats) == []


@pytest.mark.parametrize(("shape", "rho"), [((4, 300), 0.5), ((4, 200), -0.8), ((1, 400), 0.6)])
def test_the_chance_of_an_r_hat_is_calibrated(rng, shape, rho):
    found = summarize(autoregressive(rng, rho, (*shape, 10_000)))
    assert np.mean(found.r_hat > 1.01) > 0.2
    assert 30 < np.sum(found.r_hat_chance < 0.01) < 120
    assert np.sum(found.r_hat_chance < 0.001) < 20


def test_chance_explains_a_mild_r_hat_among_many_variables(rng):
    x = autoregressive(rng, 0.7, (*SHAPE, 500))
    assert summarize(x).r_hat.max() > 1.015
    assert verdict({"x": x}) == []


@pytest.mark.parametrize("spoil", [lambda x: x + 0.45 * (CHAIN == 0), lambda x: x * (1 + 0.7 * (CHAIN == 0))])
def test_chance_does_not_explain_a_mild_r_hat_in_chains_that_mix(rng, spoil):
    x = spoil(rng.normal(size=SHAPE))
    assert 1.01 < summarize(x).r_hat < 1.05
    assert "for x (1.0" in the("R-hat", verdict({"fine": rng.normal(size=(*SHAPE, 100)), "x": x}))


def test_an_r_hat_above_the_limit_needs_no_test(rng):
    x = autoregressive(rng, 0.98, (*SHAPE, 20))
    found = summarize(x)
    excused = np.flatnonzero((found.r_hat > 1.05) & (found.r_hat_chance > 0.01))
    assert the("R-hat", verdict({"x": x[:, :, excused[0]]}))


def test_low_ess_names_the_worst_and_blames_the_depth_limit_only_then(rng):
    x = np.dstack([rng.normal(size=SHAPE), autoregressive(rng, 0.9, SHAPE), autoregressive(rng, 0.95, SHAPE)])
    problems = verdict({"x": x}, reached_max_treedepth=rng.random(SHAPE) < 0.5)
    assert "x[0]" not in str(problems)
    assert the("ESS", problems).index("x[2]") < the("ESS", problems).index("x[1]")
    assert "max_depth" in the("depth limit", problems)
    assert none("depth limit", verdict({"x": x}, reached_max_treedepth=np.zeros(SHAPE, bool)))


def test_low_ess_in_the_tail_alone(rng):
    x = rng.normal(size=SHAPE)
    x[:, 220:245] = x[:, 720:745] = -5 - rng.random((4, 25))
    x[:, 245:247] = -4
    found = summarize(x)
    assert found.ess_tail < 400 < found.ess_bulk
    assert the("ESS", verdict({"x": x}))


def test_a_stuck_chain(rng):
    x = rng.normal(size=SHAPE)
    x[2] = 0.01
    assert the("stuck", verdict({"x": x, "k": rng.integers(3, size=SHAPE)})).startswith("Chain 2 ")


def test_all_chains_stuck_at_one_start():
    assert verdict({"x": np.zeros(SHAPE)})[0].startswith("Chains 0, 1, 2 and 3 got stuck: no move of x")


def test_a_discrete_latent_frozen_at_different_values():
    assert "for k (" in the("R-hat", verdict({"k": np.zeros(SHAPE, int) + CHAIN % 2}))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_draws_that_are_not_finite(rng, bad):
    ratio = rng.normal(size=(*SHAPE, 2))
    ratio[1, 5, 1] = bad
    (problem,) = verdict({"x": rng.normal(size=SHAPE)}, {"ratio": ratio})
    assert "of ratio[1] are NaN or infinite" in problem


@pytest.mark.parametrize("draws", range(8))
@pytest.mark.parametrize("chains", [1, 4])
def test_a_tiny_run_is_never_sound(rng, chains, draws):
    x = rng.normal(size=(chains, draws, 2))
    assert the("Too few" if draws < 4 else "ESS", verdict({"x": x}, diverging=np.ones((chains, draws), bool)))


def test_divergences_gather(rng):
    tau = np.exp(rng.normal(size=SHAPE))
    latents = {"theta": tau[..., None] * rng.normal(size=(*SHAPE, 50)), "tau": tau}
    diverging = (tau < 0.2) & (rng.random(SHAPE) < 0.1)
    (problem,) = verdict(latents, diverging=diverging)
    assert problem.startswith(f"{diverging.sum()} of 4000")
    assert "where tau is low. " in problem
    assert "no one region of theta and tau" in verdict(latents, diverging=rng.random(SHAPE) < 0.01)[0]


def test_a_chain_that_is_stuck_does_not_implicate_what_merely_stood_still(rng):
    v, unrelated = rng.normal(size=(2, *SHAPE))
    diverging = (CHAIN == 0) & (np.arange(1000) // 20 == 7)
    v[diverging], unrelated[diverging] = -4, 1.5
    assert "where v is low. " in the("diverged", verdict({"v": v, "u": unrelated}, diverging=diverging))


def test_a_single_divergence_counts(rng):
    assert the(
        "diverged", verdict({"x": rng.normal(size=SHAPE)}, diverging=np.arange(4000).reshape(SHAPE) == 7)
    )


def test_modes(rng):
    problems = verdict({"a": rng.normal(size=SHAPE), "x": rng.normal(size=SHAPE) + 20 * (CHAIN % 2)})
    assert "modes of x (" in the("modes", problems)
    assert none("drift", problems) and none("trade", problems)


@pytest.mark.parametrize("link", [lambda x: x, np.exp])
def test_a_sum_or_a_product_trades_off(rng, link):
    a, b, other = 3 * np.moveaxis(autoregressive(rng, 0.99, (*SHAPE, 3)), 2, 0)
    c = 0.01 * rng.normal(size=SHAPE) - a - b
    problem = the("trade off", verdict({"a": link(a), "other": other, "b": link(b), "c": link(c)}))
    assert problem.startswith("a, b and c trade off")


def test_a_slow_simplex_does_not_trade_off(rng):
    weights = np.exp(autoregressive(rng, 0.95, (*SHAPE, 3)))
    assert none("trade", verdict({"w": weights / weights.sum(axis=-1, keepdims=True)}))


def test_drift(rng):
    problems = verdict(
        {"slow": autoregressive(rng, 0.9, SHAPE), "flat": rng.normal(size=SHAPE).cumsum(axis=1)}
    )
    assert "drift in flat without" in the("improper", problems)
    assert none("modes", problems) and none("trade", problems)


def test_unrelated_walks_do_not_trade_off(rng):
    problems = verdict({"x": rng.normal(size=(*SHAPE, 60)).cumsum(axis=1)})
    assert none("trade", problems)
    assert "and 56 more" in the("ESS", problems)


def test_a_chain_that_ran_to_the_end_of_the_floats(rng):
    runaway = 1e307 * rng.uniform(-1, 1, SHAPE)
    problems = verdict({"x": runaway, "y": rng.normal(size=SHAPE)}, diverging=rng.random(SHAPE) < 0.3)
    assert "x" in the("improper", problems).split()


def test_a_ridge_shows_even_when_single_steps_are_mostly_across_it(rng):
    a = 0.1 * rng.normal(size=SHAPE).cumsum(axis=1)
    assert the("a and b trade off", verdict({"a": a, "b": 0.05 * rng.normal(size=SHAPE) - a}))
