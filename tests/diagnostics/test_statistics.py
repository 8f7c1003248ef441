import tracemalloc

import numpy as np
import pytest
from arviz_stats.base import array_stats as arviz
from scipy.special import ndtri
from support.chains import autoregressive

from fermiac.diagnostics import summarize
from fermiac.diagnostics.ranks import normal_scores


def chain_offsets(shape):
    return np.arange(shape[0])[:, None, None]


SERIES = {
    "independent": lambda rng, shape: rng.normal(size=shape),
    "antithetic": lambda rng, shape: autoregressive(rng, -0.8, shape),
    "slow": lambda rng, shape: autoregressive(rng, 0.95, shape),
    "walk": lambda rng, shape: rng.normal(size=shape).cumsum(axis=1),
    "apart": lambda rng, shape: rng.normal(size=shape) + chain_offsets(shape),
    "scales": lambda rng, shape: rng.normal(size=shape) * (1 + chain_offsets(shape)),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "repeats": lambda rng, shape: rng.normal(size=shape).repeat(2, axis=1)[:, 1 : shape[1] + 1],
    "counts": lambda rng, shape: rng.poisson(30, shape),
    "offset": lambda rng, shape: 1e6 + rng.normal(size=shape),
    "near ties": lambda rng, shape: rng.normal(size=shape) + 1e9 * chain_offsets(shape),
    "coarse keys": lambda rng, shape: rng.normal(size=shape) + 1e13 * chain_offsets(shape),
}


def oracle(x):
    x = np.moveaxis(x, 2, 0).astype(float)
    with np.errstate(all="ignore"):
        return {
            "mean": x.mean(axis=(1, 2)),
            "sd": x.std(axis=(1, 2), ddof=1),
            **dict(zip(("q5", "q50", "q95"), np.quantile(x, [0.05, 0.5, 0.95], axis=(1, 2)), strict=True)),
            "mcse_mean": arviz.mcse(x, method="mean"),
            "ess_bulk": arviz.ess(x, method="bulk"),
            "ess_tail": arviz.ess(x, method="tail", prob=(0.05, 0.95)),
            "r_hat": arviz.rhat(x),
        }


def assert_matches(x, skip=()):
    found = summarize(x)
    for name, expected in oracle(x).items():
        if name not in skip:
            np.testing.assert_allclose(getattr(found, name), expected, rtol=1e-8, atol=1e-13, err_msg=name)


@pytest.mark.parametrize("shape", [(4, 1000), (3, 501), (2, 4), (4, 5), (3, 11), (2, 258), (3, 267), (7, 43)])
@pytest.mark.parametrize("series", SERIES)
def test_matches_arviz(series, shape):
    assert_matches(SERIES[series](np.random.default_rng(0), (*shape, 3)))


@pytest.mark.parametrize("p", [0.01, 0.3, 0.5, 0.97])
def test_zeros_and_ones_match_arviz(p):
    assert_matches(np.random.default_rng(1).random((4, 500, 5)) < p)


def test_one_chain_is_compared_with_itself():
    x = np.random.default_rng(2).normal(size=(1, 1000, 2))
    x[:, 500:, 1] += 2
    assert_matches(x, skip=["r_hat"])
    steady, shifted = summarize(x).r_hat
    assert steady < 1.01 < 1.5 < shifted


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_units_do_not_matter(scale):
    x = autoregressive(np.random.default_rng(3), 0.5, (4, 201, 1))[:3]
    plain, scaled = summarize(x), summarize(x * scale)
    np.testing.assert_allclose(np.array(scaled[:6]) / scale, plain[:6], rtol=1e-10)
    np.testing.assert_allclose(scaled[6:8], plain[6:8], rtol=1e-10)


@pytest.mark.parametrize("value", [0.0, 0.1, -3e20])
def test_a_constant_and_its_rounding_errors(value):
    x = np.full((4, 100), value)
    x[0] = np.nextafter(value, 0)
    found = summarize(x)
    assert (found.mean, found.sd, found.mcse_mean, found.ess_bulk, found.ess_tail) == (value, 0, 0, 400, 400)
    assert np.isnan(found.r_hat)


@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize("draws", [0, 1, 2, 3])
def test_tiny_runs_have_locations_only(chains, draws):
    x = np.random.default_rng(4).normal(size=(chains, draws, 2))
    found = summarize(x)
    assert np.isnan([found.r_hat, found.ess_bulk, found.ess_tail, found.mcse_mean]).all()
    np.testing.assert_allclose(found.mean, x.mean(axis=(0, 1)) if draws else [np.nan] * 2)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("where", [0, 17])
def test_a_bad_draw_spoils_only_its_variable(bad, where):
    x = np.random.default_rng(5).normal(size=(4, 100, 3))
    clean = np.array(summarize(x))
    x[0, where, 1] = clean[:, 1] = bad
    clean[:, 1] = np.nan
    np.testing.assert_array_equal(summarize(x), clean)


def test_blocks_and_threads_change_nothing():
    x = np.random.default_rng(6).normal(size=(4, 1000, 90))
    pieces = x[:, :, 0], x[:, :, 1:1], x[:, :, 1:41].reshape(4, 1000, 5, 8), x[:, :, 41:]
    alone = np.hstack([summarize(x[:, :, i]) for i in range(90)])
    np.testing.assert_array_equal(summarize(*pieces, cores=2), alone)


def test_memory_does_not_grow_with_the_variables():
    x = np.random.default_rng(7).normal(size=(4, 250, 5000))
    summarize(x[:, :, :1])
    tracemalloc.start()
    summarize(x, cores=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


@pytest.mark.parametrize("count", [1, 4, 4000, 200_000])
def test_normal_scores(count):
    ranks = np.arange(2, 2 * count + 1) / 2
    np.testing.assert_allclose(normal_scores(count), ndtri((ranks - 3 / 8) / (count + 1 / 4)), atol=1e-10)
