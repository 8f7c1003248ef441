import mpmath as mp
import numpy as np
import pytest
from support.accuracy import EDGES, EPS, assert_ulps, exact, run, spread
from support.compiled import compile_function

from fermiac.compiler.ir import REAL, Code, Value
from fermiac.compiler.lowering import LOWERINGS
from fermiac.graph import variable
from fermiac.graph.ops import special
from fermiac.graph.ops.elementwise import ELEMENTWISE

each_width = pytest.mark.parametrize("lanes", [1, 2, 4, 8])

BOTH = (1, -1)
LINE = np.r_[spread(1e-20, 760, signs=BOTH), np.linspace(-3, 3, 301), np.linspace(-746, -707), 709.7, 709.8]
POSITIVE = np.r_[spread(1e-323, 1e308), np.linspace(0.3, 3.1, 500), 1 + spread(1e-16, 0.1, 50, BOTH)]
ANGLES = np.r_[spread(1e-20, 1e20, signs=BOTH), np.arange(-50, 200) * np.pi / 2, np.linspace(-7, 7, 200)]

UNARY = {
    "exp": (np.exp, mp.exp, LINE),
    "expm1": (np.expm1, mp.expm1, LINE),
    "log": (np.log, mp.log, POSITIVE),
    "log1p": (np.log1p, mp.log1p, np.r_[POSITIVE, -spread(1e-20, 1), np.linspace(-1, 1, 201), 0.5 - 2**-54]),
    "tanh": (np.tanh, mp.tanh, LINE),
    "sin": (np.sin, mp.sin, ANGLES),
    "cos": (np.cos, mp.cos, ANGLES),
    "softplus": (special.softplus, lambda x: mp.log1p(mp.exp(x)), LINE),
    "expit": (special.expit, mp.sigmoid, LINE),
}


def test_every_primitive_has_a_lowering():
    assert set(LOWERINGS) >= set(ELEMENTWISE)


@each_width
@pytest.mark.parametrize("name", UNARY)
def test_within_three_ulp(name, lanes):
    function, reference, x = UNARY[name]
    with np.errstate(all="ignore"):
        expected = np.r_[exact(reference, x), function(EDGES)]
    assert_ulps(run(function, [np.r_[x, EDGES]], lanes), expected, 3)


@each_width
@pytest.mark.parametrize(("reach", "ulps"), [(20, 2), (750, 16)])
def test_power(reach, ulps, lanes):
    x = np.r_[spread(1e-300, 1e300), np.linspace(0.51, 3, 300)]
    y = np.random.default_rng(0).uniform(-reach, reach, x.size) / np.log(x)
    assert_ulps(run(np.power, [x, y], lanes), exact(mp.power, x, y), ulps)


@each_width
@pytest.mark.parametrize("function", [np.power, np.arctan2, np.floor_divide])
def test_pairs_of_edges(function, lanes):
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    with np.errstate(all="ignore"):
        expected = function(x, y)
    assert_ulps(run(function, [x, y], lanes), expected, 3)


@each_width
def test_floor_of_a_quotient_that_rounds_up(lanes):
    x, y = (grid.ravel() for grid in np.meshgrid(np.arange(-30.0, 31), [0.1, -0.1, 0.2, 0.25, 1 / 3, -3]))
    assert (np.floor(x / y) != x // y).any()
    np.testing.assert_array_equal(run(np.floor_divide, [x, y], lanes), x // y)
    np.testing.assert_allclose(run(np.remainder, [x, y], lanes), x % y, rtol=0, atol=1e-14)


@each_width
def test_logaddexp(lanes):
    """Its two terms can cancel, so the error is measured against the larger of them."""
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.r_[EDGES, -40, -700, 0.1]] * 2))
    with np.errstate(all="ignore"):
        actual, expected = run(np.logaddexp, [x, y], lanes), np.logaddexp(x, y)
    cancels = np.isfinite(expected) & (np.maximum(x, y) < 0)
    assert_ulps(actual[~cancels], expected[~cancels], 3)
    scale = np.maximum(np.abs(expected), np.abs(np.maximum(x, y)))[cancels]
    assert np.all(np.abs(actual[cancels] - expected[cancels]) <= 3 * EPS * scale)


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("function", [np.power, np.logaddexp, special.log_rising, special.log_gammainc])
def test_a_scalar_meets_a_vector(function, lanes):
    s, v = variable(), variable((37,))
    compiled = compile_function([s, v], [function(s, v), function(v, s)], lanes)
    vector = np.linspace(0, 30, 37)
    for scalar in 0.0, 0.3, 2.5, 1e6:
        with np.errstate(all="ignore"):
            expected = [function(scalar, vector), function(vector, scalar)]
        np.testing.assert_allclose(compiled(scalar, vector), expected, rtol=1e-13)


@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_a_rare_branch_inside_nested_loops(lanes):
    rows, columns = variable((19, 1)), variable((23,))
    outputs = [special.gammaln(rows) + special.gammaln(rows + columns) + special.digamma(columns)]
    a, b = np.linspace(-4.05, 9, 19)[:, None], np.linspace(-2.3, 5.1, 23)
    expected = special.gammaln(a) + special.gammaln(a + b) + special.digamma(b)
    (actual,) = compile_function([rows, columns], outputs, lanes)(a, b)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def _written(*steps):
    code = Code(4, 0)
    x = Value(code, "%x", REAL, 4)
    for name, arguments in steps:
        (op,) = [op for op in ELEMENTWISE if op.name == name]
        LOWERINGS[op].function(*arguments(x))
    return code.text()


def test_softplus_and_both_expits_share_an_exponential():
    text = _written(("softplus", lambda x: [x]), ("expit", lambda x: [x]), ("expit", lambda x: [-x]))
    assert text.count("= ashr") == 1
    assert text.count("= fdiv") == 2


def test_a_value_and_its_slope_share_their_work():
    rising = _written(("log_rising", lambda x: [x + 1, x]), ("rising_slope", lambda x: [x + 1, x]))
    assert rising.count("= lshr") == 2  # the logarithms
    gamma = _written(
        *[(f"log_gamma_mass{part}", lambda x: [x, x, x]) for part in ("", "_slope_1", "_slope_2")]
    )
    assert gamma.count("call void") == 4  # one for each lane
