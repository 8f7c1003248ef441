"""Every NumPy call that works on nodes, against NumPy itself."""

import functools
import operator

import numpy as np
import pytest
import scipy.special
from support.graphs import check

import fermiac.math
from fermiac.compiler.lowerings import lapack
from fermiac.errors import ModelError
from fermiac.graph import toposort, variable
from fermiac.graph.node import FUNCTIONS
from fermiac.graph.ops import special

rng = np.random.default_rng(1)
U, V = rng.uniform(-0.9, 0.9, (2, 9))
P = rng.uniform(0.2, 3, 9)
M, T = rng.normal(size=(6, 3)), rng.normal(size=(2, 5, 6))
SMALL, LARGE = (a @ a.mT + np.eye(a.shape[-1]) for a in (rng.normal(size=(3, 3)), rng.normal(size=(2, 6, 6))))
EDGES = np.array([0.0, 1.0, -1.0, 2.5, -2.5, np.inf, -np.inf, np.nan])
FOLDS = "add", "multiply", "maximum", "minimum", "logaddexp"
KNOTS, MODES = np.array([-0.7, -0.3, 0, 0.2, 0.6]), ("full", "same", "valid")


def each(names, *examples):
    """Examples are functions of the NumPy function and then of the arrays beside them."""
    return dict.fromkeys(names.split(), examples)


def call(*arrays):
    return (lambda f, *args: f(*args), *arrays)


REDUCTIONS = (
    (lambda f, x: (f(x), f(x, 0), f(x, -1, keepdims=True), f(x, axis=(0, 2)), f(x, axis=())), T),
    call(U[0]),
)
EXAMPLES = {
    **each("negative positive absolute fabs square reciprocal cbrt exp exp2 expm1 log1p copy", call(U)),
    **each("sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh deg2rad rad2deg", call(U)),
    **each("sinc", call(3 * U), call(U / 200), call(np.arange(3.0))),
    **each("eigh eigvalsh", call(SMALL), call(LARGE), call(T[0, :, :5]), call(SMALL[:1, :1])),
    **each("radians degrees", call(U)),
    **each("heaviside", (lambda f, x: (f(x, 0.5), f(x * (V > 0), x)), U)),
    **each("floor ceil trunc rint sign", call(5 * U)),
    **each("sqrt log log2 log10 arccosh", call(1 + P)),
    **each(
        "add subtract multiply divide maximum minimum arctan2 hypot logaddexp floor_divide remainder "
        "less less_equal greater greater_equal equal not_equal",
        call(U, V),
        (lambda f, x: (f(x, 2), f(-0.3, x), f(x[:, None], V), f([1, 2, 3], x[0])), U),
    ),
    **each(
        "power float_power",
        call(P, U),
        (lambda f, x: [f(2.5, x)] + [f(x, k) for k in (0, 1, 2, -1, -3, 0.5, 1.7, 9, np.int64(3))], P),
        (lambda f, x: (f(x, 3), f(x, np.arange(9))), U),
    ),
    **each("round around", (lambda f, x: (f(9 * x), f(x, 1)), U)),
    **each("clip", (lambda f, x, y: (f(x, -0.2, y), f(x, None, 0.1), f(x, min=0), f(V + 0.1, x, 1)), U, V)),
    **each("where", (lambda f, x, y: (f(x > 0, x, y), f(V > 0, 1, x), f(x > y, x > 0, y > 0)), U, V)),
    **each(
        "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor",
        (lambda f, x: (f(x > 0, x < 0.5), f(V > 0, x > 0), f(x > 0, True)), U),
    ),
    **each("logical_not invert", call(U > 0)),
    **each("isnan isinf isfinite", call(EDGES)),
    **each("sum mean prod max amax min amin var", *REDUCTIONS),
    **each("count_nonzero", (lambda f, x: (f(x > 0), f(x * (T > 0), 1, keepdims=True)), T)),
    **each(" ".join(f"{f}.reduce" for f in FOLDS), (lambda f, x: (f(x), f(x, axis=-1, keepdims=True)), T)),
    **each(" ".join(f"{f}.accumulate" for f in FOLDS), (lambda f, x: (f(x), f(x, -1), f(x[0, 0])), T)),
    **each("cumulative_sum cumulative_prod", (lambda f, x: (f(x[0]), f(x, axis=0, include_initial=True)), M)),
    **each("argmax argmin", (lambda f, x: (f(x), x[0, f(x[0], 0)], f(x > 0, -1, keepdims=True)), T)),
    **each(
        "quantile percentile",
        (lambda f, x: (f(x, 0.3), f(x, [0, 0.8, 1], 1), f(x, [[0.1], [0.5]], (0, 2), keepdims=True)), T),
    ),
    **each("argsort", (lambda f, x: (f(x), f(x, 0), f(x, None)), T)),
    **each("diag_indices_from tril_indices_from triu_indices_from", (lambda f, x: x[f(x)], SMALL)),
    **each("flipud fliplr", call(T)),
    **each("block", (lambda f, x: (f([[x, M], [np.ones(5), 1]]), f([x[0], 2])), M)),
    **each("multi_dot", (lambda f, x: f([V[:6], x, M.T, x]), M)),
    **each("matvec", (lambda f, x: (f(x, M[0]), f(T, x.T[:2])), M)),
    **each("std", (lambda f, x: (f(x), f(x, 1, ddof=1, keepdims=True)), T)),
    **each("all any", (lambda f, x: (f(x > -1), f(x > 1, 0), f(x > -1, -1, keepdims=True)), T)),
    **each("cumsum cumprod", (lambda f, x: (f(x), f(x, 0), f(x, 1), f(x, -1), f(x[:1] > 0, 0)), T)),
    **each(
        "diff",
        (lambda f, x: (f(x), f(x, 2, 1), f(x, 2, 0)), T),
        (lambda f, x: (f(x, prepend=0), f(x, 2, 0, x[0, 0], M[:2]), f(M, append=x), f(x, 0, prepend=1)), M),
        (lambda f, x: f(x > 0), M),
    ),
    **each(
        "average", (lambda f, x, w: (f(x), f(x, 1), f(x, 0, w), f(M, -2, w), f(x, weights=M**2)), M, P[:6])
    ),
    **each(
        "bincount", (lambda f, x: (f([4, 0, 0, 1, 6, 4, 4, 2, 0], x), f(V > 0, weights=x, minlength=3)), U)
    ),
    **each("select", (lambda f, x: (f([x > 0.5, V > 0], [x, 2]), f([x > 0], [V], x * x)), U)),
    **each(
        "pad",
        (lambda f, x: (f(x, 1), f(x[0], (2, 0)), f(x, ((0, 1), (5, 2)), constant_values=(3, x[0, 0]))), M),
        (lambda f, x: [f(x, (1, 4), mode) for mode in ("edge", "reflect", "symmetric", "wrap")], M),
    ),
    **each(
        "insert", (lambda f, x: (f(x, 0, 0), f(x, 1, V[:6], 1), f(V, [1, 9, 1], x[0]), f(x, -1, 2, 0)), M)
    ),
    **each("split array_split", (lambda f, x: (*f(x, 2), *f(x, [1, 1, 7], -1)), M)),
    **each(
        "sort median", (lambda f, x: (f(x), f(x, 0), f(x, 1), f(x, axis=None), f(x[0, 0, [1, 0, 1, 1]])), T)
    ),
    **each(
        "searchsorted", (lambda f, x: (f(KNOTS, x), f(np.sort(x), 0.1), f(KNOTS, np.rint(x), "right")), U)
    ),
    **each(
        "interp",
        (
            lambda f, y: (
                f(V, KNOTS, y),
                f(KNOTS, KNOTS, y, 7, y[1]),
                f(M, [0, 0, 1, 1, 1], y),
                f(V, [0], y[:1]),
            ),
            P[:5],
        ),
        (
            lambda f, x, y: (
                f(x, KNOTS, y),
                f(x[0], KNOTS, V[:5]),
                f(V, y.cumsum() / 4 - 1, y, 0, 1),
                f(x, [0, 1], y[:2]),
            ),
            U,
            P[:5],
        ),
    ),
    **each("polyval", (lambda f, x: (f(x[:4], V), f([2, 0, x[0]], x), f(x[:1], M), f(x[:3], 2)), U)),
    **each("trapezoid", (lambda f, x: (f(x), f(x, V[:6], axis=0), f(M, x, axis=0), f(x, dx=x[0, 0])), M)),
    **each("linspace", (lambda f, x: (f(0, x[0], 7), f(x[:2], 3, 5, endpoint=False), f(x[1], x[2], 1)), U)),
    **each(
        "tensordot",
        (
            lambda f, x, m: (
                f(x, m, 1),
                f(x, x[0]),
                f(m, m[0], 0),
                f(x, T, ([2, 0], [2, 0])),
                f(m, x, (0, -1)),
            ),
            T,
            M,
        ),
    ),
    **each("inner kron", (lambda f, x: (f(x, M[:2]), f(x[0], x[1]), f(M[0], x), f(x, 2), f(x[0, 0], M)), M)),
    **each(
        "matrix_power", *((lambda f, x: [f(x / 4, n) for n in (0, 1, 2, 5, -2)], x) for x in (SMALL, LARGE))
    ),
    **each(
        "convolve correlate",
        (lambda f, x: [f(*pair, mode) for pair in ((x, V[:4]), (x[:3], V), (x, x)) for mode in MODES], U),
    ),
    **each(
        "einsum",
        (lambda f, x: (f("ij,j", M, x[0]), f("ij,kj->ki", x, x, optimize=True), f("ij,", x > 0, 2.0)), M),
    ),
    **each("shape ndim size zeros_like ones_like ravel matrix_transpose", call(T)),
    **each("full_like", (lambda f, x: (f(x, 2.5), f(x, x[0])), U)),
    **each("astype", (lambda f, x: (f(5 * x, int), f(x, bool), f(x > 0, float), f(x, float)), U)),
    **each("take", (lambda f, x: (f(x, [7, 0, 59]), f(x, [[1, 1], [0, -1]], 1), f(x, 2, axis=-1)), T)),
    **each("take_along_axis", (lambda f, x: f(x, np.argsort(M, 1)[:, :2], 1), M)),
    **each(
        "reshape", (lambda f, x: [f(x, s) for s in (-1, (10, 6), (6, -1), (2, 1, 5, 6), (5, 2, 2, 3))], T)
    ),
    **each("expand_dims", (lambda f, x: (f(x, 0), f(x, (-1, 1))), M)),
    **each("broadcast_to", (lambda f, x: (f(x[:, :1], (2, 6, 5)), f(x[0, 0], 7)), M)),
    **each("broadcast_arrays", (lambda f, x: f(x[:, None], 2.0, V), U)),
    **each("flip", (lambda f, x: (f(x), f(x, 1)), T)),
    **each("stack", (lambda f, x: (f([x, M]), f([x, x * x], -1), f([x[0, 0], 1, 3.5])), M)),
    **each("concatenate", (lambda f, x: (f([x, M[:2]]), f((x, x[:, :0], x), 1), f([x, [1]], None)), M)),
    **each("append", (lambda f, x: (f(x, 1), f(x, M, axis=1)), M)),
    **each(
        "hstack vstack dstack column_stack", (lambda f, x: (f([x, M]), f([x[0], M[1]]), f([x[0, 0], 2])), M)
    ),
    **each("transpose", (lambda f, x: (f(x), f(x, (1, 2, 0))), T)),
    **each("swapaxes moveaxis", (lambda f, x: f(x, 0, -1), T)),
    **each("squeeze", (lambda f, x: (f(x[:1, :, :1]), f(x[:1, :, :1], 0)), T)),
    **each("atleast_1d atleast_2d", call(U[0]), call(U)),
    **each("repeat tile roll delete", (lambda f, x: (f(x, 2), f(x[0], 1)), M)),
    **each(
        "matmul dot",
        (
            lambda f, x, m: (f(x, x), f(m, x[:3]), f(x[:6], m), f(m.T, m), f(m, M.T), f(T, x[:6]), f(T, m)),
            U,
            M,
        ),
    ),
    **each("vecdot", (lambda f, x: (f(x, M[0]), f(x, M, axis=0)), M)),
    **each("sliding_window_view", (lambda f, x: (f(x, 3, 0), f(x, (2, 2))), M)),
    **each("outer add.outer subtract.outer multiply.outer", (lambda f, x: (f(x, V), f(M, x)), U)),
    **each("divide.outer power.outer minimum.outer maximum.outer", call(P, V)),
    **each("diag", (lambda f, x: [f(a, k) for a in (x, x[0], x[:, 0], x[0, :1]) for k in (0, 1, -2)], M)),
    **each("diagonal trace", (lambda f, x: (f(x), f(x, 1, 1, 2), f(x, -1, -1, 0), f(x, axis1=2)), T)),
    **each("linalg.diagonal linalg.trace", (lambda f, x: (f(x), f(x, offset=2)), T)),
    **each("tril triu", (lambda f, x: (f(x), f(x, 1), f(x, k=-1), f(x[0, 0])), T)),
    **each("norm", (lambda f, x: (f(x), f(x, "fro"), f(x, axis=1), f(x[0], 1), f(x, np.inf, 0, True)), M)),
    **each("cholesky inv slogdet det", call(SMALL), call(LARGE)),
    **each("solve", call(SMALL, U[:3]), call(LARGE, M), call(LARGE[0], T.mT), call(T[0, :, :5], U[:5])),
}


def test_every_function_has_an_example():
    assert set(FUNCTIONS) - set(special.UFUNCS) - {"dispatch", "getitem", "empty_like"} == set(
        EXAMPLES
    ) - set(special.UFUNCS)


@pytest.mark.parametrize("name", EXAMPLES)
def test_function_agrees_with_numpy(name):
    home = next(x for x in (np, np.linalg, np.lib.stride_tricks) if hasattr(x, name.split(".")[0]))
    function = operator.attrgetter(name)(home)
    for example, *arrays in EXAMPLES[name]:
        check(lambda *args, example=example: example(function, *args), *arrays)


@pytest.mark.parametrize(
    "name", ["sign", "floor", "ceil", "trunc", "absolute", "arcsinh", "sinh", "arctan", "sort", "median"]
)
def test_function_at_zero_infinity_and_nan(name):
    check(getattr(np, name), EDGES, smooth=False)


def test_keywords_have_their_effect():
    def uses(x, a):
        masked = np.sum(x, 0, where=M > 0), x.mean(1, where=M > -1, keepdims=True), np.sum(x, where=x > 0)
        by_columns = x.reshape(2, 9, order="F"), x.ravel("F"), np.reshape(x, (-1, 2, 3), "F")
        upper = np.linalg.cholesky(a + np.tril(a, -1), upper=True)
        return *masked, *by_columns, upper, np.average(x, np.int64(0), P[:6], keepdims=True)

    check(uses, M, LARGE)
    check(lambda x: (np.einsum("ij->j", x > 0), np.bincount(np.zeros(0, int), x[:0, 0], 3)), M)


@pytest.mark.parametrize("shape", [(0,), (1,), (32,), (33,), (64,), (300,), (7, 40), (2, 3, 65), (40, 3)])
def test_order_on_both_sides_of_the_length_that_goes_to_lapack(shape):
    def ordered(x):
        return np.sort(x), np.argsort(x, kind="stable"), np.sort(x, 0), np.argsort(x, None, stable=True)

    x = np.random.default_rng(4).normal(size=shape)
    check(ordered, x, lanes=(2, 8))
    assert np.argsort(variable(shape)).kind == "int" or not x.size
    ties = np.random.default_rng(4).choice(EDGES, shape)
    check(ordered, ties, smooth=False)
    if x.size:
        check(lambda x: (np.median(x, -1), np.argmax(x, -1), np.argmin(x, 0)), ties, smooth=False)


@pytest.mark.parametrize("length", [32, 33, 64, 100])
def test_lookups_in_long_vectors(length):
    knots = np.sort(np.random.default_rng(length).normal(size=length))
    check(lambda x, xp, fp: (np.interp(x, xp, fp), np.interp(x, knots, fp)), 3 * M, knots, np.cos(knots))
    for side in "left", "right":
        check(functools.partial(np.searchsorted, side=side), knots.round(), np.r_[EDGES, -9, 9], smooth=False)


@pytest.mark.parametrize(("n", "m"), [(64, 64), (65, 65), (301, 70), (66, 200)])
def test_long_convolutions(n, m):
    check(
        lambda a, v: [np.convolve(a, v, mode) for mode in MODES], np.cos(np.arange(n)), np.sin(np.arange(m))
    )


def test_a_convolution_does_not_store_every_product():
    x = variable((2000,))
    assert max(node.size for node in toposort([np.convolve(x, x)])) < 2000 * 70


def test_order_takes_no_array_longer_than_its_input():
    x = variable((10_000,))
    results = [np.sort(x), np.median(x), np.interp(x, np.arange(5000), x[::2])]
    assert max(node.size for node in toposort(results)) == x.size


SUBSCRIPTS = """
    i i-> ji ii ii->i iji->j iii->i ijk->ki i,i i,j ij,jk ij,ij->i ij,ij ij,kl->li ijk,kj ijk,ikl->ilj ijk,jkl
    ij,jk,k i,ij,j ij,ij,ij->j ij,jk,kl,li Mi,iN MN,NM MN,MN->NM ,i->i iu,uj->uij
    ...i,...i ...ij,j->i... i...,j...i ...ii->...i
"""


@pytest.mark.parametrize("subscripts", SUBSCRIPTS.split())
def test_einsum_agrees_with_numpy(subscripts):
    lengths = {"i": 5, "j": 3, "k": 6, "l": 2, "u": 1, "M": 17, "N": 18}
    shapes = [
        [
            n
            for label in own.replace("...", ".")
            for n in ([[2, 1], [4]][k] if label == "." else [lengths[label]])
        ]
        for k, own in enumerate(subscripts.partition("->")[0].split(","))
    ]
    check(lambda *xs: np.einsum(subscripts, *xs), *map(np.random.default_rng(0).standard_normal, shapes))


@pytest.mark.parametrize("shape", [(4, 4), (7, 7), (5, 6, 6)])
def test_systems_and_determinants_of_a_matrix_and_its_transpose_share_their_factors(shape, monkeypatch):
    def uses(a, b):
        return np.linalg.solve(a.mT, b), np.linalg.solve(a, b), *np.linalg.slogdet(a.mT), np.linalg.inv(a)

    called, real = [], lapack._call
    monkeypatch.setattr(
        lapack, "_call", lambda code, name, *args: (called.append(name), real(code, name, *args))
    )
    check(uses, np.random.default_rng(0).normal(size=shape), U[: shape[-1]])
    assert called.count("dgetrf") == 1


@pytest.mark.parametrize("n", [1, 3, 6])
def test_a_matrix_is_factorised_once_for_all_vectors_and_ahead_of_time_if_it_is_data(n):
    def solved(a, b):
        return np.linalg.solve(a, b), np.linalg.solve(LARGE[0, :n, :n], b)

    check(solved, LARGE[1, :n, :n], T[0, :, :n, None])
    order = toposort(solved(variable((n, n)), variable((5, n, 1))))
    assert [x.shape for x in order if x.op.name == "solve"] == [(6, 5)] * (n == 6)


def test_lookups_at_infinity_and_nan():
    check(lambda x: (np.searchsorted(KNOTS, x), np.interp(x, KNOTS, P[:5])), EDGES, smooth=False)


def test_einsum_broadcasts_and_makes_no_needless_cube():
    check(lambda x: (np.einsum("ij,ij->i", x, M[:1]), np.einsum("ij,jk", x[:, :1], M.T)), M)
    a = variable((30, 30))
    order = toposort([np.einsum("ij,jk,k->i", a, a, variable((30,)))])
    assert [x.size for x in order if x.op.name in ("matmul", "multiply")] == [30, 30]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: np.einsum("i,i", x, V[:3]), r"shapes \[\(9,\), \(3,\)\]"),
        (lambda x: np.einsum("ij->k", x), "np.einsum cannot take"),
        (lambda x: np.einsum("ii", x[None]), "np.einsum cannot take"),
        (lambda x: np.einsum(x, [0]), "as a string"),
        (lambda x: np.tensordot(x, M, 1), "do not match"),
        (lambda x: np.interp(0, V, x), "increasing order"),
        (lambda x: np.interp(0, KNOTS, x), "of one length"),
        (lambda x: np.convolve(x, M), "two vectors"),
        (lambda x: np.pad(x, 1, "mean"), "has the modes"),
        (lambda x: np.bincount(V, x), "an integer from 0"),
        (lambda x: np.bincount(x > 0), "cannot count latents"),
        (lambda x: np.average(x, weights=[1]), "needs weights"),
        (lambda x: np.searchsorted(x, 0, "up"), "side must be"),
        (lambda x: np.searchsorted(x[None], 0), "sorted vector"),
        (lambda x: np.quantile(x, 50), "from 0 to 1"),
        (lambda x: np.median(x[:0]), "no elements"),
        (lambda x: np.vecdot(x, x[:1]), "one length"),
        (lambda x: np.trapezoid(x, dx=V[1:]), "one number"),
        (lambda x: np.insert(x, np.argmax(x), 0), "np.where"),
        (lambda x: np.split(x, np.argmax(x)), "np.where"),
        (lambda x: x.ravel("K"), "order must be"),
        (lambda x: x.sort(), r"x = np.sort\(x\)"),
        (lambda x: np.polynomial.polynomial.polyval(V, x), "no value yet"),
    ],
)
def test_a_wrong_call_says_why(wrong, message):
    with pytest.raises(ModelError, match=message):
        wrong(variable((9,)))


def test_operators_on_either_side():
    names = [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ]
    operators = [getattr(operator, name) for name in names]
    check(lambda x: [f(*pair) for f in operators for pair in ((x, P[::-1] + 0.1), (list(P + 0.2), x))], P)
    check(lambda x: (-x, +x, abs(x), ~(x > 0), (x > 0) & (x < 0.5), True ^ (x > 0), False | (x > 0)), U)


def test_methods():
    def methods(x):
        plain = [x.sum(0), x.mean(axis=1), x.prod(), x.var(), x.std(ddof=1), x.max(), x.min(1), x.cumsum(0)]
        shaped = [x.T, x.mT, x.reshape(3, 6), x.reshape((-1,)), x.transpose(1, 0), x.flatten(), x.ravel()]
        rest = [x.dot(M.T), x.clip(0, 1), x.take([1], 0), x.repeat(2, axis=1), x.swapaxes(0, 1), x.round(1)]
        return [*plain, *shaped, *rest, x.diagonal(), x.trace(), x.copy(), (x > 0).any(), len(x), *x]

    check(methods, M)


ROWS, MASK = np.array([4, 0, 0, -1, 2, 3, 1]), np.array([True, False, True, True, False])
s = np.s_
KEYS = [
    *(1, -2, s[...], (), None, s[1, 2, 3], s[np.int64(1), np.array(2)], s[..., 5], s[None, ..., None, 0]),
    *(
        s[:, 1:],
        s[:, ::-1],
        s[:, :, ::2],
        s[::-1, 3:0:-2, -100:100],
        s[:, 2:2],
        s[:, 0:3:-1],
        s[:, -1:, 5::-1],
    ),
    *([1, 0, 1], [], s[:, ROWS], s[..., ROWS], s[:, ROWS, ROWS], s[0, :, ROWS], s[0, ROWS], s[:, ROWS, 1]),
    *(s[:, ROWS[:, None], ROWS], s[[0, 1], :, [2, 3]], s[:, ROWS, None, ROWS], s[:, ROWS, ..., ROWS]),
    *(s[None, :, ROWS, 1:3], s[:, ROWS.astype(np.int8)], s[:, range(2)], s[:, (0, 1)]),
    *(
        s[:, MASK],
        s[1, MASK],
        s[:, MASK, [0, 1, 2]],
        T > 0,
        T[..., 0] > 0,
        s[:, T[0] > 0],
        T > 9,
        [True, False],
    ),
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_indexing_agrees_with_numpy(key):
    check(lambda x: (x[key], np.exp(x)[:, ::-1][key]), T)


def test_indexing_by_whole_latents():
    def pick(x, i, rows):
        taken = [fermiac.math.take(T, rows, 1), fermiac.math.take(P, fermiac.math.take([3, 1], i))]
        return (
            *taken,
            x[i],
            x[:, rows],
            x[i, :, rows],
            x[1 - i, rows, ROWS],
            (x > 0)[i] & True,
            x[rows % 2, [i]],
            x[0, [i, 2]],
        )

    check(pick, T, 1, ROWS, lanes=(2, 8))


@pytest.mark.parametrize("index", [9, -10, 2**40, -(2**62)])
def test_a_latent_index_out_of_range_gives_nan(index):
    check(
        lambda x, i: x[i], U, [index, 1] * 3, twin=lambda x, i: np.where(i == 1, x[1], np.nan), smooth=False
    )


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
def test_math_agrees_with_scipy(axis):
    def both(module, x):
        return module.logsumexp(x, axis), module.logsumexp(x, axis, keepdims=True), module.softmax(x, axis)

    for x in T, 1000 + T, np.where(T > 1, -np.inf, T):
        check(lambda x: both(fermiac.math, x), x, twin=lambda x: both(scipy.special, x), smooth=x is T)
        check(lambda x: both(fermiac.math, x), x, smooth=False)


def test_math_at_the_edges():
    assert fermiac.math.logsumexp([-np.inf, -np.inf]) == -np.inf
    assert fermiac.math.logsumexp([np.inf, 0]) == np.inf
    check(fermiac.math.softplus, [-800.0, 0.0, 800.0], twin=lambda x: np.logaddexp(0, x))
    for index in 0.5, 9, np.nan:
        with pytest.raises(ModelError, match="whole numbers from 0 to 8"):
            fermiac.math.take(U, index)


def test_large_arrays_are_reused_without_harm():
    large = np.random.default_rng(2).normal(size=(4000, 3))
    kept = large.copy()

    def program(x):
        y = np.exp(x)
        z = y * y + x
        return np.sin(z + 1) - z, y[::-1] + np.cos(y), z > 1, (-x).T, np.max(z, 1), np.sum(z, 1)

    check(program, large)
    assert (large == kept).all()


def test_booleans_add_as_in_numpy():
    check(lambda x: (1.0 * ((x > 0) + (x > -0.5)), 1.0 * ((x > 0) + (V > 0)), (x > 0) + 1), U)
