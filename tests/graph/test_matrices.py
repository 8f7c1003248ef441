"""The functions of matrices in `fm.math`, and SciPy's ufuncs that they go with, against SciPy."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from scipy.spatial.distance import cdist
from support.graphs import check

import fermiac as fm
from fermiac.graph import evaluate, gradient, variable

rng = np.random.default_rng(3)


def agree(use, *values, **options):
    """`use(module, *values)` is the same with `fm.math` as with SciPy, traced or on plain numbers."""
    check(partial(use, fm.math), *values, twin=partial(use, scipy.linalg), **options)
    for found, expected in zip(use(fm.math, *values), use(scipy.linalg, *values), strict=True):
        assert type(found) is np.ndarray
        np.testing.assert_allclose(found, expected, 1e-9, 1e-12)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (9, 9), (6, 2, 2)])
def test_expm(shape):
    agree(lambda m, a: [m.expm(a), m.expm(0 * a), m.expm(3 * a)], rng.normal(size=shape), lanes=(4, 8))


def test_expm_keeps_the_digits_of_small_chances_in_a_stiff_chain():
    rates = np.array([[-1e4, 1e4, 0], [0, -50, 50], [0, 0, 0]])
    assert fm.math.expm(rates)[0, 1] == pytest.approx(1e4 / 9950 * np.exp(-50), rel=1e-10, abs=0)
    assert np.isnan(fm.math.expm([[np.nan, 0], [0, 1]])).all()


@pytest.mark.parametrize("n", [3, 6])
@pytest.mark.parametrize("lower", [False, True])
def test_triangular_systems(n, lower):
    def use(m, a, b):
        systems = [m.solve_triangular(a, b, trans, lower) for trans in (0, "T")]
        unit = m.solve_triangular(a, b[:, 0], lower=lower, unit_diagonal=True)
        return [*systems, unit, m.cho_solve((a, lower), b), m.cho_solve((a, lower), b[:, 1])]

    agree(use, rng.normal(size=(n, n)) + 4 * np.eye(n), rng.normal(size=(n, 2)))


def test_block_diag():
    agree(lambda m, a: [m.block_diag(a, 2.0, a[0], np.eye(5), a[1, 1]), m.block_diag(a)], rng.random((2, 3)))
    stack = rng.normal(size=(4, 2, 2))
    assert (fm.math.block_diag(stack, 3)[2] == scipy.linalg.block_diag(stack[2], 3)).all()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev"])
def test_cdist_also_of_points_from_themselves(metric):
    def use(f, a, b):
        return f(a, b, metric), f(a, a, metric)

    points = rng.normal(size=(7, 2)), rng.normal(size=(5, 2))
    check(partial(use, fm.math.cdist), *points, twin=partial(use, cdist))


@pytest.mark.parametrize("n", [1, 3, 11])
def test_lyapunov(n):
    a = rng.normal(size=(n, n))
    a *= 0.95 / abs(np.linalg.eigvals(a)).max()
    agree(lambda m, a, q: [m.solve_discrete_lyapunov(a, q)], a, rng.normal(size=(n, n)))


def test_a_large_lyapunov_series_that_diverges_is_nan():
    assert np.isnan(fm.math.solve_discrete_lyapunov(np.eye(11), np.eye(11))).all()


def test_eigenvalues_that_stay_equal_have_a_gradient():
    def root(rho):
        values, vectors = np.linalg.eigh((1 - rho) * np.eye(5) + rho)
        return vectors * np.sqrt(values) @ vectors.T

    check(root, 0.3)
    upper = rng.normal(size=(5, 5))
    check(lambda a: np.linalg.eigvalsh(a, "U"), upper)


def test_bessel_k_over_many_scales():
    orders, points = np.array([0, 1e-3, 0.5, -1.5, 2.7, 10, 35.0])[:, None], np.logspace(-6, 6, 25)
    v, x = variable((7, 25)), variable((7, 25))
    value = np.log(scipy.special.kve(v, x))
    given = dict(zip((v, x), np.broadcast_arrays(orders, points), strict=True))
    found, by_x = evaluate([value, gradient(value.sum(), [x])[0]], given)
    kve = scipy.special.kve
    np.testing.assert_allclose(found, np.log(kve(orders, points)), 1e-14, 1e-13)
    slopes = 1 - (kve(orders - 1, points) + kve(orders + 1, points)) / (2 * kve(orders, points))
    np.testing.assert_allclose(by_x, slopes, 1e-12, 1e-13)
    check(lambda x: scipy.special.kv(1.5, x), [0, -1, np.inf, np.nan, 800], smooth=False)


def test_ufuncs_where_their_formulas_change():
    y = np.array([0, 1e-200, -1e-9, 0.0099, 0.0101, -0.5, 1 - 1e-12])
    x = variable(y.shape)
    np.testing.assert_allclose(evaluate([scipy.special.erfinv(x)], {x: y})[0], scipy.special.erfinv(y), 1e-13)
    powers = np.array([0, 1e-9, -9e-5, 2e-4, 2.0])[:, None]
    for f in scipy.special.boxcox, scipy.special.boxcox1p, scipy.special.inv_boxcox:
        check(f, [0.3, 1.0, 2.5], powers)
    check(scipy.special.boxcox, [0.0, -1.0], powers, smooth=False)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda a: fm.math.expm(a[0]), "expm needs a square matrix"),
        (lambda a: fm.math.solve_triangular(a, np.ones(2)), "needs 3 rows"),
        (lambda a: fm.math.solve_triangular(a, a, "up"), "trans=0"),
        (lambda a: fm.math.cho_solve(a, a), "whether it is lower"),
        (lambda a: fm.math.cdist(a[0], a[0]), r"x\[:, None\]"),
        (lambda a: fm.math.cdist(a, a, "cosine"), "has the metrics"),
        (lambda a: fm.math.solve_discrete_lyapunov(a, np.eye(2)), "one size"),
        (lambda a: fm.math.solve_discrete_lyapunov(np.eye(2), np.eye(2)), "no stationary covariance"),
        (lambda a: np.linalg.eigh(a, "X"), "UPLO"),
    ],
)
def test_a_wrong_call_says_why(wrong, message):
    with pytest.raises(fm.ModelError, match=message):
        wrong(variable((3, 3)))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("n", [1, 2, 30])
def test_eigh_of_a_matrix_that_is_not_finite_is_nan(bad, n, capfd):
    a = np.eye(n) + 0.1
    a[-1, 0] = bad
    check(np.linalg.eigvalsh, a, twin=lambda a: np.full(n, np.nan), smooth=False)
    assert capfd.readouterr() == ("", "")
