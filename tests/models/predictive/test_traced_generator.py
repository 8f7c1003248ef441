import numpy as np
import pytest
from scipy import stats
from support.compiled import compile_function

from fermiac.graph import variable
from fermiac.models.predictive import random_variates
from fermiac.models.predictive.traced_generator import TracedGenerator

STEP = 0x9E3779B97F4A7C15
LEVELS = np.array([1e-4, 1e-3, 0.01, *np.linspace(0.05, 0.95, 19), 0.99, 1 - 1e-3, 1 - 1e-4])


def run(method, *parameters, size=400_000, position=(7, 11), lanes=0):
    noise, inputs = TracedGenerator(), [variable(np.shape(p)) for p in parameters]
    x = getattr(noise, method)(*inputs, (size,) if size else ())
    return compile_function([noise.high, noise.start, *inputs], [x], lanes)(*position, *parameters)[0]


def position_of(state):
    """Where the sequence has this state."""
    return divmod(state * pow(STEP, -1, 2**64) % 2**64, 2**32)


def test_uniforms_are_the_words_of_splitmix64():
    words = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    found = run("random", size=4, position=position_of(1234567 + STEP))
    assert list(found) == [((word >> 12) + 0.5) / 2**52 for word in words]


def test_positions_carry_into_the_high_part_and_wrap_round():
    whole = run("random", size=20, position=(2**32 - 1, 2**32 - 10))
    assert list(whole[10:]) == list(run("random", size=10, position=(0, 0)))
    assert whole[10] == 2.0**-53  # the word 0 is not the uniform 0


def test_normals_and_ts_are_exact_functions_of_their_uniforms():
    u, v = run("random", size=2000, position=(0, 0)).reshape(2, -1)
    direction = np.sin(np.pi * (v - 0.5))
    z, t = (
        run("standard_normal", size=1000, position=(0, 0)),
        run("standard_t", 3, size=1000, position=(0, 0)),
    )
    np.testing.assert_allclose(z, np.sqrt(-2 * np.log(u)) * direction, rtol=1e-14)
    np.testing.assert_allclose(t, np.sqrt(3 * np.expm1(-2 / 3 * np.log(u))) * direction, rtol=1e-13)


CASES = [
    ("standard_normal", (), stats.norm()),
    *[("standard_t", (nu,), stats.t(nu)) for nu in (0.1, 2.5, 1e12)],
    *[("standard_gamma", (a,), stats.gamma(a)) for a in (0.03, 0.7, 1.0, 4.5, 1e14)],
    *[("poisson", (rate,), stats.poisson(rate)) for rate in (0.001, 3.0, 19.9, 20.0, 500.0, 1e9)],
    *[
        ("binomial", pair, stats.binom(*pair))
        for pair in [(1, 0.3), (9, 0.8), (39, 0.5), (40, 0.5), (1000, 0.979), (10**12, 1e-11), (10**9, 0.4)]
    ],
    *[
        ("normal_between", ends, stats.truncnorm(*ends))
        for ends in [
            (-1, 2),
            (-0.6, 0.55),
            (-0.5, 0.5),
            (0, 1e150),
            (-1e150, -40),
            (3, 3.001),
            (-4, -1),
            (-3, 0.3),
        ]
    ],
    ("geometric", (0.01,), stats.geom(0.01)),
]


@pytest.mark.parametrize(("method", "parameters", "exact"), CASES)
def test_draws_follow_the_cdf_into_both_tails(method, parameters, exact):
    x, edges = run(method, *parameters), np.unique(exact.ppf(LEVELS))
    chances = np.diff([0, *exact.cdf(edges), 1])
    counts = np.bincount(np.searchsorted(edges, x), minlength=len(chances))
    assert stats.chisquare(counts[chances > 0], len(x) * chances[chances > 0]).pvalue > 1e-4
    assert not counts[chances == 0].any()
    assert abs(stats.spearmanr(x[1:], x[:-1]).statistic) < 4.5 / np.sqrt(len(x))


def test_huge_counts_keep_their_spread():
    for z in (run("poisson", 4e18) - 4e18) / 2e9, (run("binomial", 4e16, 0.5) - 2e16) / 1e8:
        assert stats.kstest(z, "norm").pvalue > 1e-4


def test_certain_outcomes():
    assert not run("poisson", 0.0).any() and not run("binomial", 0, 0.4).any()
    assert not run("binomial", 50, 0.0).any() and (run("binomial", 50, 1.0) == 50).all()
    assert (run("geometric", 1.0) == 1).all()


@pytest.mark.parametrize(
    ("method", "before"), [("standard_gamma", ()), ("poisson", ()), ("binomial", (1e4,))]
)
def test_a_draw_depends_neither_on_its_neighbours_nor_on_the_vector_width(method, before):
    p = np.random.default_rng(0).lognormal(1, 3, 203)
    p = p / (p + 1000) if before else p
    spoilt = np.where(np.arange(203) % 3, np.resize([np.nan, np.inf, -1.0, -np.inf, 1e300], 203), p)
    x = run(method, *before, p, size=203)
    np.testing.assert_array_equal(run(method, *before, spoilt, size=203)[::3], x[::3])
    np.testing.assert_allclose(run(method, *before, p, size=203, lanes=2), x, rtol=1e-11)
    assert run(method, *before, p[5], size=0, position=(7, 16)) == pytest.approx(x[5], rel=1e-11)


def test_whole_numbers_are_stored_as_int64():
    x, values = variable((6,), "int"), [0, 1, -1, -7, 2**53, 2**62]
    assert list(compile_function([x], [random_variates.as_int64(x)])(values)[0].view(np.int64)) == values
