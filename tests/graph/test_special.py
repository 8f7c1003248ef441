import functools
import itertools
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from support.accuracy import EDGES, ENGINES, assert_ulps, exact, run, spread

from fermiac.graph.ops import special

each_engine = pytest.mark.parametrize("engine", ENGINES)
inf, nan = np.inf, np.nan


def grid(*axes):
    return np.array(list(itertools.product(*axes)), float).T


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def stirling_error(x):
    return mp.loggamma(x) - ((x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2)


NEAR = spread(1e-15, 0.1, 20, (1, -1))
SHAPES = np.r_[spread(1e-150, 1e150, 60), np.linspace(0.01, 12, 150), 1 + NEAR, 2 + NEAR, 1.4616321449 + NEAR]
SCORES = np.r_[spread(1e-20, 1, 20, (1, -1)), np.linspace(-39, 39, 200)]

#: The value and the slope in mpmath, where to compare them, and the ulp allowed in the value.
UNARY = {
    "gammaln": (mp.loggamma, mp.digamma, SHAPES, 6),
    "digamma": (mp.digamma, lambda x: mp.psi(1, x), SHAPES, 6),
    "stirling_error": (stirling_error, lambda x: mp.psi(0, x) - mp.log(x) + 0.5 / x, spread(8, 1e15), 3),
    "erf": (mp.erf, lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi), SCORES / 8, 4),
    "erfc": (mp.erfc, lambda x: -2 * mp.exp(-x * x) / mp.sqrt(mp.pi), SCORES * 0.72, 6),
    "ndtr": (mp.ncdf, mp.npdf, SCORES, 6),
    "log_ndtr": (log_ndtr, lambda x: mp.npdf(x) / mp.ncdf(x), np.r_[SCORES, -spread(1, 1e14, 40)], 6),
    "log1mexp": (
        lambda x: mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-mp.exp(x)),
        lambda x: -1 / mp.expm1(-x),
        np.r_[-spread(1e-300, 1, 30), -spread(0.1, 800)],
        3,
    ),
    "log_i0e": (
        lambda x: mp.log(mp.besseli(0, x)) - abs(x),
        lambda x: mp.besseli(1, x) / mp.besseli(0, x) - mp.sign(x),
        np.r_[spread(1e-12, 1e14, 30, (1, -1)), np.linspace(1, 40, 79)],
        16,
    ),
}


@functools.cache
def unary_reference(name):
    value, slope, x, _ = UNARY[name]
    return exact(value, x, digits=70), exact(slope, x, digits=70)


@each_engine
@pytest.mark.parametrize("name", UNARY)
def test_values_and_slopes(name, engine):
    function, (_, _, x, ulps), (value, slope) = getattr(special, name), UNARY[name], unary_reference(name)
    assert_ulps(run(function, [x], engine), value, ulps)
    np.testing.assert_allclose(run(function, [x], engine, slopes=True)[0], slope, rtol=2e-13, atol=1e-320)


@each_engine
def test_negative_arguments_reflect(engine):
    x = np.r_[-spread(1e-30, 500, 60), -0.5]
    close = functools.partial(np.testing.assert_allclose, rtol=1e-14, atol=1e-14)
    close(run(special.gammaln, [x], engine), exact(lambda x: mp.loggamma(x).real, x))
    close(run(special.digamma, [x], engine), exact(mp.digamma, x))
    close(run(special.digamma, [x], engine, slopes=True)[0], exact(lambda x: mp.psi(1, x), x))


@each_engine
def test_stirling_error_of_small_arguments(engine):
    x = np.r_[spread(1e-100, 1, 20), np.linspace(1, 8, 60)]
    _, slope, *_ = UNARY["stirling_error"]
    assert_ulps(run(special.stirling_error, [x], engine), exact(stirling_error, x), 4, floor=1e-14)
    assert_ulps(run(special.stirling_error, [x], engine, slopes=True)[0], exact(slope, x), 4, floor=4e-15)


@each_engine
@pytest.mark.parametrize("name", ["digamma", "erf", "erfc", "ndtr", "log_ndtr", "ndtri", "logit"])
def test_edges_agree_with_scipy(name, engine):
    x = EDGES[EDGES != -0.5]  # beside a negative root of digamma, where only the absolute error is small
    assert_ulps(run(getattr(special, name), [x], engine), getattr(scipy.special, name)(x), 6)


#: Arguments, and the value there.
LIMITS = {
    "gammaln": [(0, inf), (-3, inf), (inf, inf), (nan, nan), (1, 0), (2, 0), (5e-324, 744.4400719213812)],
    "stirling_error": [(0, inf), (inf, 0), (1e300, 1 / 12e300), (nan, nan)],
    "log1mexp": [(0, -inf), (-inf, 0), (1, nan), (nan, nan)],
    "log_i0e": [(0, 0), (inf, -inf), (nan, nan)],
    "log_rising": [(0, 0, 0), (0, 2, -inf), (3.3, 0, 0), (inf, 0, 0), (inf, 2, inf), (nan, 1, nan)],
    "betaln": [(0, 1, inf), (inf, 1, -inf), (1, 1, 0), (nan, 1, nan), (1, nan, nan)],
    "xlogy": [(0, 0, 0), (0, inf, 0), (0, -1, 0), (1, 0, -inf), (0, nan, nan)],
    "xlog1py": [(0, -1, 0), (2, -1, -inf), (3, 1e-30, 3e-30)],
    "log_gammainc": [(2, 0, -inf), (2, inf, 0), (0, 1, 0), (inf, 1, -inf), (-1, 1, nan), (1, -1, nan)],
    "log_gammaincc": [
        (2, 0, 0),
        (2, inf, -inf),
        (0, 1, -inf),
        (inf, 1, 0),
        (1, 1e300, -1e300),
        (nan, 1, nan),
    ],
    "log_betainc": [(2, 3, 0, -inf), (2, 3, 1, 0), (0, 1, 0.7, 0), (1, 0, 0.7, -inf), (1, 1, 1.5, nan)],
}


@each_engine
@pytest.mark.parametrize("name", LIMITS)
def test_limits(name, engine):
    *args, expected = np.transpose(LIMITS[name] * 9)  # long enough for a loop
    assert_ulps(run(getattr(special, name), args, engine), expected, 4)


@each_engine
@pytest.mark.parametrize(
    ("function", "point", "slopes"),
    [
        (special.xlogy, (0, 3), (np.log(3), 0)),
        (special.xlogy, (0, 0), (0, 0)),
        (special.xlog1py, (0, 3), (np.log(4), 0)),
        (special.xlog1py, (0, -1), (0, 0)),
        (special.log_rising, (2.5, 0), (0, scipy.special.digamma(2.5))),
        (special.log_gammaincc, (1, 0), (0, -1)),
        (special.log_betainc, (4, 1, 1), (0, 0, 4)),
        (special.log_i0e, (0,), (-1,)),
        (special.log1mexp, (0,), (-inf,)),
        (special.log_ndtr, (-1e200,), (1e200,)),
    ],
)
def test_slopes_at_edges(function, point, slopes, engine):
    assert_ulps(
        run(function, np.transpose([point] * 20), engine, slopes=True), np.transpose([slopes] * 20), 4
    )


SIZES = [1e-200, 1e-8, 0.4, 1.3, 7.9, 8, 45.5, 1e6, 6e16, 1e300]
BINARY = {
    "log_rising": (
        lambda x, n: mp.loggamma(x + n) - mp.loggamma(x),
        (lambda x, n: mp.digamma(x + n) - mp.digamma(x), lambda x, n: mp.digamma(x + n)),
        np.c_[grid(SIZES, [0.5, 1, 7, 39, 1e7]), grid([20, 1e6], [-0.5, -11, -19.5]), [1e9, 9 - 1e9]],
    ),
    "betaln": (
        lambda a, b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b),
        (lambda a, b: mp.digamma(a) - mp.digamma(a + b), lambda a, b: mp.digamma(b) - mp.digamma(a + b)),
        grid(SIZES[2:], SIZES[2:]),
    ),
}


@functools.cache
def binary_reference(name):
    value, slopes, args = BINARY[name]
    return [exact(function, *args, digits=330) for function in (value, *slopes)]


@each_engine
@pytest.mark.parametrize("name", BINARY)
def test_differences_of_gammaln_survive_huge_arguments(name, engine):
    function, args, (value, *slopes) = getattr(special, name), BINARY[name][2], binary_reference(name)
    np.testing.assert_allclose(run(function, args, engine), value, rtol=3e-13)
    np.testing.assert_allclose(run(function, args, engine, slopes=True), slopes, rtol=3e-13)


def _log_of_pair(mass, other):
    return mp.log(mass) if mass < 0.5 else mp.log1p(-other)


def _gamma_masses(a, x):
    return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, mp.inf, regularized=True)


def _beta_masses(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(b, a, 0, 1 - x, regularized=True)


GAMMA_POINTS = grid([1e-10, 0.01, 0.7, 2.5, 30.3], [1e-40, 0.02, 0.9, 2.4, 33, 2000])
BETA_POINTS = grid([1e-7, 0.6, 24.5], [1e-3, 3.2, 150.1], [1e-20, 0.15, 0.6, 1 - 1e-12])
INCOMPLETE = {
    "log_gammainc": (lambda *args: _log_of_pair(*_gamma_masses(*args)), GAMMA_POINTS),
    "log_gammaincc": (lambda *args: _log_of_pair(*_gamma_masses(*args)[::-1]), GAMMA_POINTS),
    "log_betainc": (lambda *args: _log_of_pair(*_beta_masses(*args)), BETA_POINTS),
    "log_betaincc": (lambda *args: _log_of_pair(*_beta_masses(*args)[::-1]), BETA_POINTS),
}


@functools.cache
def incomplete_reference(name):
    function, args = INCOMPLETE[name]

    def slope(i, *point):
        step = point[i] * mp.mpf(1e-30)
        return (function(*point[:i], point[i] + step, *point[i + 1 :]) - function(*point)) / step

    slopes = [functools.partial(slope, i) for i in range(len(args))]
    return [exact(each, *args, digits=80) for each in (function, *slopes)]


@each_engine
@pytest.mark.parametrize("name", INCOMPLETE)
def test_incomplete_functions_and_their_slopes(name, engine):
    function, args, (value, *slopes) = getattr(special, name), INCOMPLETE[name][1], incomplete_reference(name)
    np.testing.assert_allclose(run(function, args, engine), value, rtol=2e-12)
    np.testing.assert_allclose(run(function, args, engine, slopes=True), slopes, rtol=1e-10)


@pytest.mark.parametrize("count", [1e3, 1e6, 1e10])
def test_incomplete_functions_of_large_counts(count):
    """Neighbouring cdfs differ by one term of the Poisson or the binomial."""
    k = np.floor(count + np.sqrt(count) * np.array([-20, -3, -0.5, 0, 0.1, 1]))
    poisson = exact(lambda k: k * mp.log(count) - count - mp.loggamma(k + 1), k)
    stepped = np.logaddexp(special.log_gammaincc(k, count), poisson)
    np.testing.assert_allclose(special.log_gammaincc(k + 1, count), stepped, rtol=2e-12)
    n = 4 * count
    binomial = exact(lambda k: mp.log(mp.binomial(n, k) * mp.mpf(0.25) ** k * mp.mpf(0.75) ** (n - k)), k)
    stepped = np.logaddexp(special.log_betainc(n - k + 1, k, 0.75), binomial)
    np.testing.assert_allclose(special.log_betainc(n - k, k + 1, 0.75), stepped, rtol=2e-12)
    np.testing.assert_allclose(
        np.exp(special.log_gammaincc(k, count))[1:], scipy.special.gammaincc(k, count)[1:]
    )


def test_incomplete_beta_tends_to_incomplete_gamma():
    a, x = grid([0.01, 3, 1e4], [0.1, 5, 9900])
    np.testing.assert_allclose(special.log_betainc(a, 1e40, x / 1e40), special.log_gammainc(a, x), rtol=1e-11)


def test_incomplete_functions_end_on_any_input():
    a, b, x = grid(EDGES, EDGES, EDGES)
    valid = (np.minimum(a, b) > 1e-300) & (np.maximum(a, b) < 1e300) & (x >= 0)
    for values, where in (special.log_betainc(a, b, x), x <= 1), (special.log_gammaincc(a, x), True):
        assert np.all(values[valid & where] <= 0)
        assert np.all(np.isnan(values[(a < 0) | (x < 0)]))


@pytest.mark.parametrize("name", special.UFUNCS)
def test_scipy_ufuncs_trace(name):
    ufunc = getattr(scipy.special, name)
    assert ufunc.__name__ == name
    args = np.random.default_rng(2).uniform(0.05, 0.95, (ufunc.nin, 30))
    if ufunc.nin == 1:
        args = np.c_[args, args * -3]
    valid = np.isfinite(ufunc(*args))
    for engine in "numpy", 4:
        np.testing.assert_allclose(run(ufunc, args, engine), ufunc(*args), rtol=1e-12)
    args = args[:, valid]
    steps = 1e-6 * np.eye(len(args))[..., None]
    differences = [(ufunc(*(args + step)) - ufunc(*(args - step))) / 2e-6 for step in steps]
    np.testing.assert_allclose(run(ufunc, args, 4, slopes=True), differences, rtol=1e-6, atol=1e-9)


def test_eager_calls_keep_shapes():
    x, n = np.linspace(0.5, 50, 200)[:, None], np.arange(100)
    expected = scipy.special.gammaln(x + n) - scipy.special.gammaln(x)
    np.testing.assert_allclose(special.log_rising(x, n), expected, atol=1e-12)  # in several chunks
    np.testing.assert_allclose(special.log_rising(0.5, n), expected[0], atol=1e-12)
    assert special.log_gammainc(x[:3], [1, 2]).shape == (3, 2)
    assert special.gammaln([]).shape == special.log_i0e(np.zeros(0)).shape == (0,)
    assert type(special.gammaln(3)) is type(special.log_gammainc(1, 2)) is np.float64


def test_counts_need_neither_scipy_nor_numba():
    script = (
        "import sys, numpy as np; from fermiac.graph import special as s; x = np.arange(1., 5000)\n"
        "s.gammaln(x), s.log_rising(2, x), s.betaln(x, 3), s.digamma(x), s.log_ndtr(x)\n"
        "assert not {'scipy', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
