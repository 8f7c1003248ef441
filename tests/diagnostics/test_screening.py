"""The cheap checks beside their slow twin, the rank-based ones, on faults near the verdict's limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from fermiac.diagnostics import Columns, find_problems, summarize
from fermiac.diagnostics.batch_means import (
    Accumulator,
    beyond_doubt,
    estimated,
    scaled_by_quantiles,
    scaled_by_sd,
)
from fermiac.diagnostics.screening import screened
from fermiac.results import Draws, diagnose, tables
from fermiac.results.diagnosis import Diagnosis

WIDTH = 300
SEVERITY = np.linspace(0, 1, WIDTH)


def correlated(rng, time, draws=1000):
    """Standard normal chains with this autocorrelation time, or one for each column."""
    noise, rho = rng.normal(size=(WIDTH, 4, draws + 500)), np.broadcast_to((time - 1) / (time + 1), WIDTH)
    columns = [signal.lfilter([np.sqrt(1 - r * r)], [1, -r], x) for x, r in zip(noise, rho, strict=True)]
    return np.stack(columns, -1)[:, 500:].copy()


def stuck(x, rng, lowest, highest, longest):
    for i, severity in enumerate(SEVERITY):
        start = rng.integers(1000 - longest)
        x[1, start : start + int(longest * severity), i] = rng.uniform(lowest, highest)
    return x


ONE_CHAIN, ONE_HALF = np.arange(4)[:, None, None] == 2, np.arange(1000)[:, None] < 500
FAULTS = {
    "slow": lambda x, rng: correlated(rng, 1 + 20 * SEVERITY),
    "a faint slow part": lambda x, rng: x + 0.4 * SEVERITY * correlated(rng, 300.0),
    "a slow scale": lambda x, rng: x * np.exp(0.5 * SEVERITY * correlated(rng, 200.0)),
    "a chain apart": lambda x, rng: x + 0.7 * SEVERITY * ONE_CHAIN,
    "a wider half chain": lambda x, rng: x * (1 + 1.5 * SEVERITY * ONE_CHAIN * ONE_HALF),
    "a narrower chain": lambda x, rng: x * (1 - 0.6 * SEVERITY * ONE_CHAIN),
    "a drift": lambda x, rng: x + SEVERITY * np.linspace(0, 1, 1000)[:, None],
    "stuck in a tail": lambda x, rng: stuck(x, rng, 1.5, 3, 150),
    "stuck at the median": lambda x, rng: stuck(x, rng, 0, 0, 400),
    "slow and skewed": lambda x, rng: np.exp(0.2 * correlated(rng, 1 + 20 * SEVERITY)),
    "slow and heavy-tailed": lambda x, rng: np.sinh(3 * correlated(rng, 1 + 40 * SEVERITY)),
    "slow and far from symmetric": lambda x, rng: np.exp(3 * correlated(rng, 1 + 40 * SEVERITY)),
    "apart, behind an outlier": lambda x, rng: x + SEVERITY * ONE_CHAIN + 1e4 * (x > 3.3),
}


def moments_of(x, cuts=(), scaled=scaled_by_sd):
    accumulator = Accumulator(scaled(x), *x.shape[:2])
    for part in np.split(x, cuts, axis=1):
        accumulator.add(part.copy())
    return accumulator.finish()


def problems(x, statistics):
    return find_problems(Columns({"x": x}), statistics, ("x",), {})


def is_faulty(statistics):
    return (statistics.r_hat > 1.01) | (np.minimum(statistics.ess_bulk, statistics.ess_tail) < 400)


@pytest.mark.parametrize("fault", FAULTS)
def test_nothing_that_ranks_would_question_is_beyond_doubt(fault):
    rng = np.random.default_rng(0)
    x = FAULTS[fault](correlated(rng, 1.0), rng)
    full, clear = summarize(x), beyond_doubt(moments_of(x), 4)
    assert is_faulty(full).sum() > 20 and not (is_faulty(full) & clear).any()
    assert problems(x, screened(x)) == problems(x, full) != []


@pytest.mark.parametrize("fault", FAULTS)
def test_moments_alone_find_each_fault_that_is_well_past_the_limits(fault):
    rng = np.random.default_rng(0)
    x = FAULTS[fault](correlated(rng, 1.0), rng)
    full, rough = summarize(x), estimated(moments_of(x, scaled=scaled_by_quantiles))
    plain = (full.r_hat > 1.03) | (np.minimum(full.ess_bulk, full.ess_tail) < 200)
    assert problems(x, rough) and is_faulty(rough)[plain].sum() >= 0.9 * plain.sum()


@pytest.mark.parametrize(
    ("time", "draws", "cleared"), [(0.5, 1000, 0.97), (2.0, 1000, 0.95), (3.0, 3001, 0.95)]
)
def test_sound_chains_seldom_need_ranks_and_raise_no_alarm(time, draws, cleared):
    x = 1e6 + correlated(np.random.default_rng(1), time, draws)
    moments = moments_of(x)
    assert beyond_doubt(moments, 4).mean() > cleared and not problems(x, estimated(moments))
    assert_allclose(np.median(estimated(moments).ess_bulk), 4 * draws / time, rtol=0.15)


@pytest.mark.parametrize("shape", [np.positive, np.exp, lambda z: np.sinh(3 * z), lambda z: 1.0 * (z > 2)])
def test_moments_alone_pass_sound_chains_of_any_shape_on_the_scale_of_a_few_draws(shape):
    x = shape(correlated(np.random.default_rng(5), 3.0))
    assert not problems(x, estimated(moments_of(x, scaled=lambda x: scaled_by_quantiles(x[:, :10]))))


def test_values_that_are_not_finite_endless_or_constant_get_the_same_verdict():
    x = correlated(np.random.default_rng(2), 1.0)
    x[1, 7, :3], x[..., 3], x[..., 4], x[..., 5] = [np.nan, np.inf, -np.inf], 0.1, 1e120 * x[..., 4], 0.1
    x[2, 301:901:4, 5] = 0.2
    assert list(beyond_doubt(moments_of(x), 4)[:6]) == [False, False, False, True, False, False]
    assert problems(x, screened(x)) == problems(x, summarize(x)) != []


def test_draws_may_come_in_any_pieces_and_a_stretch_may_end_early():
    x = correlated(np.random.default_rng(3), 2.0, 437)
    for whole, pieces in zip(moments_of(x), moments_of(x, [1, 30, 218, 436]), strict=True):
        assert_allclose(pieces, whole, rtol=1e-12, atol=1e-12)
    accumulator = Accumulator(scaled_by_sd(x), 4, 1000)
    accumulator.add(x)
    assert_allclose(estimated(accumulator.finish()).mean, x.mean((0, 1)), atol=1e-3)


def test_tables_have_the_statistics_from_ranks():
    rng = np.random.default_rng(4)
    draws = Draws({"a": rng.normal(size=(4, 1000)), "x": correlated(rng, 1.0)}, latents=("a", "x"))
    diagnosis, full = diagnose(draws), summarize(*draws.values.values())
    assert tables.page(draws, diagnosis).text() == tables.page(draws, Diagnosis(full, [])).text()
    assert not np.array_equal(diagnosis.checked, full) and np.array_equal(diagnosis.statistics, full)
