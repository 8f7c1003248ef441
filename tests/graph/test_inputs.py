"""What users hand to a traced value, and what they are told when it cannot work."""

import copy
import math
import operator
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from support.compiled import compile_function

from fermiac.compiler import build
from fermiac.errors import ModelError, TraceError
from fermiac.graph import Node, evaluate, scan, variable
from fermiac.graph.node import literal

WHOLE = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5])
GAPS = np.where(WHOLE == 1, np.nan, WHOLE)
POINT = np.linspace(0.5, 1.5, 9)
SHUFFLED = [8, 2, 2, 0, 5, 1, 7, 3, 4]

COLUMNS = {
    "list": (WHOLE.tolist(), WHOLE),
    "strided": (np.repeat(WHOLE * 1.0, 2)[::2], WHOLE),
    "reversed": ((WHOLE * 1.0)[::-1], WHOLE[::-1]),
    "read-only": (np.broadcast_to(2.5, 9), np.full(9, 2.5)),
    "big-endian": (WHOLE.astype(">f8"), WHOLE),
    "float32": (WHOLE.astype(np.float32), WHOLE),
    "uint8": (WHOLE.astype(np.uint8), WHOLE),
    "boolean": (WHOLE > 3, WHOLE > 3),
    "objects": (WHOLE.astype(object), WHOLE),
    "masked": (np.ma.masked_equal(WHOLE, 1), GAPS),
    "shuffled": (pd.Series(WHOLE, SHUFFLED), WHOLE),
    "index": (pd.Index(WHOLE), WHOLE),
    "categorical": (pd.Series(WHOLE, SHUFFLED, "category"), WHOLE),
    "categorical with gaps": (pd.Series(GAPS, dtype="category"), GAPS),
    "bare categorical": (pd.Categorical(WHOLE), WHOLE),
    "nullable": (pd.Series(GAPS, dtype="Int64"), GAPS),
    "bare nullable": (pd.array(GAPS, dtype="Float64"), GAPS),
    "nullable boolean": (pd.Series([True, None, False] * 3, dtype="boolean"), [1, np.nan, 0] * 3),
}


def both_ways(x, outputs, value):
    interpreted = evaluate(outputs, {x: value})
    for a, b in zip(interpreted, compile_function([x], outputs)(value), strict=True):
        assert_allclose(a, b, 1e-12)
    return interpreted


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_on_either_side(name):
    column, plain = COLUMNS[name]

    def combine(x, y):
        functions = operator.add, operator.sub, operator.mul, operator.pow, operator.truediv
        pairs = [f(*pair) for f in functions for pair in ((x, y), (y, x), (y, x[0]))]
        return [*pairs, np.maximum(x, y), x > y, x @ y, np.where(x > 1, y, x), np.stack([y, x])]

    x = variable((9,))
    with np.errstate(all="ignore"):
        expected = combine(POINT, np.array(plain, float))
    for found, right in zip(both_ways(x, combine(x, column), POINT), expected, strict=True):
        assert_allclose(found, right, 1e-12)


@pytest.mark.parametrize("name", ["list", "uint8", "shuffled", "index", "categorical", "bare categorical"])
def test_a_column_as_an_index(name):
    x, values = variable((10,)), np.arange(10.0) ** 2
    assert_array_equal(both_ways(x, [x[COLUMNS[name][0]]], values)[0], WHOLE**2)


@pytest.mark.parametrize("name", ["masked", "nullable", "float32"])
def test_an_index_with_gaps_or_fractions_is_refused(name):
    with pytest.raises(ModelError, match="an index"):
        variable((10,))[COLUMNS[name][0]]


def test_a_ufunc_with_a_series_first():
    x = variable((9,))
    assert_allclose(both_ways(x, [np.maximum(COLUMNS["shuffled"][0], x)], POINT)[0], np.maximum(WHOLE, POINT))


def test_frames_and_fortran_order():
    table = np.arange(18.0).reshape(9, 2)
    frame = pd.DataFrame(table, SHUFFLED).astype({0: "Int64"})
    x = variable((2,))
    for found in both_ways(x, [frame * x, x * frame, np.asfortranarray(table) * x], [2.0, 3.0]):
        assert_array_equal(found, table * [2, 3])


def test_adding_in_place_rebinds():
    x, start = variable((9,)), np.ones(9)
    mu = start
    mu += x
    first = mu
    mu *= 2
    assert_array_equal(start, 1)
    assert_allclose(both_ways(x, [first, mu], POINT), [1 + POINT, 2 + 2 * POINT])


@pytest.mark.parametrize("protect", [lambda a: a, lambda a: np.broadcast_to(a, 9), pd.Series, np.ma.array])
def test_changing_an_array_after_use_changes_nothing(protect):
    x, values, rows = variable((9,)), POINT.copy(), np.array(SHUFFLED)
    output = x[protect(rows)] * protect(values)
    values[:], rows[:] = np.nan, 10**9
    assert_allclose(both_ways(x, [output], POINT)[0], POINT[SHUFFLED] * POINT)


def test_negative_zero_never_stands_in_for_zero():
    assert math.copysign(1, literal(-0.0).param) == 1


def assign(target, value):
    try:
        target[0] = value
    except ValueError as error:  # NumPy wraps the refusal of a scalar, and models unwrap it
        refusal = error.__cause__ or error
    raise refusal


def escape(x):
    leaked = []
    scan(lambda c, row: (leaked.append(c + row) or c + row, None), 0.0, x)
    build([[x]], [[leaked[-1]]])


REFUSALS = [
    (lambda x: np.array([x[0], x[1]]), "np.stack"),
    (lambda x: np.asarray(x), "np.stack"),
    (lambda x: pd.DataFrame(np.eye(9)) @ x, r"df.to_numpy\(\) @ beta"),
    (lambda x: np.eye(9).dot(x), "X @ beta"),
    (lambda x: POINT[np.floor(x[0])], "fm.math.take"),
    (lambda x: [1, 2][np.floor(x[0])], "fm.math.take"),
    (lambda x: x[: np.floor(x[0])], "np.where"),
    (lambda x: assign(np.zeros(3), x[0]), "np.stack"),
    (lambda x: assign(np.zeros((3, 9)), x), "np.stack"),
    (lambda x: assign(x, 1), "np.where"),
    (lambda x: 1 if x[0] > 0 else 0, "np.where"),
    (lambda x: max(x[0], 0), "np.maximum"),
    (lambda x: math.exp(x[0]), "np.exp"),
    (lambda x: x[0].item(), "no value yet"),
    (lambda x: pickle.dumps(x), "fm.track"),
    (lambda x: scipy.special.logsumexp(x), "fm.math"),
    (lambda x: x[x > 0], "np.where"),
    (lambda x: x[x[0]], "discrete"),
    (lambda x: np.where(x > 0), r"np.where\(mask, a, b\)"),
    (lambda x: x > 0 & x, "brackets"),
    (lambda x: np.full(3, x[0]), r"use np\.broadcast_to"),
    (lambda x: np.r_[0, x], r"use np\.hstack"),
    (lambda x: np.exp([x[0], x[1]]), r"use np\.stack"),
    (lambda x: scipy.sparse.eye_array(9).tocsr().dot(x), "toarray"),
    (lambda x: scipy.linalg.solve_triangular(np.eye(9), x), "fm.math for expm, solve_triangular"),
    (lambda x: scipy.linalg.expm(np.diag(x)), "fm.math for expm"),
    (lambda x: np.linalg.svd(np.diag(x)), "svd.*use fm.external"),
    (lambda x: np.fft.fft(x), "fft.*use fm.external"),
    (lambda x: scipy.special.erfcx(x), "erfcx.*use fm.external"),
    (lambda x: scipy.stats.norm.cdf(x), "use Fermiac's distributions"),
    (lambda x: np.cross(x[:3], x[3:6]), "cross.*fm.external"),
    (lambda x: np.nanmean(x), r"nanmean.*np\.mean"),
    (lambda x: np.linalg.eig(np.diag(x)), "eigh, if the matrix is symmetric"),
    (lambda x: np.linalg.norm(np.diag(x), 2), "np.sum"),
    (lambda x: np.tile(POINT, np.floor(x[0])), "np.where"),
    (lambda x: np.sum(x, dtype=float), "sum.*dtype"),
    (lambda x: x.max(initial=0), "max.*initial"),
    (lambda x: np.exp(x, out=np.zeros(9)), "exp.*out"),
    (lambda x: pd.DataFrame({"a": POINT}).assign(mu=x), "pandas cannot hold"),
    (escape, "inside fm.scan"),
]
MISTAKES = [
    (lambda x: x + np.ones(4), r"\(9,\) and \(4,\)"),
    (lambda x: np.ones((2, 4)) @ x, r"\(2, 4\) and \(9,\)"),
    (lambda x: x[9], "index 9.*length 9"),
    (lambda x: x[[0, -10]], "index -10"),
    (lambda x: x[0, 0], "too many"),
    (lambda x: x[[True, False]], "mask of length 2"),
    (lambda x: x[pd.Series(["a", "b"])], "fm.groups"),
    (lambda x: x[:0][np.floor(x[0])], "empty"),
    (lambda x: x * pd.Series(list("123456789")), "fm.groups"),
    (lambda x: np.maximum(x, scipy.sparse.eye_array(9)), "toarray"),
    (lambda x: scan(lambda c, row: (c, row), [np.zeros(2), np.eye(2)], x), "as a tuple"),
    (lambda x: x * 1j, "real numbers"),
    (lambda x: x + None, "real numbers"),
    (lambda x: x.reshape(2, 4), "reshape"),
    (lambda x: np.stack([x, x[0]]), "equal shapes"),
    (lambda x: np.concatenate([x, x[0]]), "np.hstack"),
    (lambda x: np.linalg.cholesky(x), "square"),
    (lambda x: scan(lambda c, row: c + row, 0, x), r"\(carry, out\)"),
    (lambda x: scan(lambda c, row: (c, c), 0, (x, x[1:])), "one length"),
    (lambda x: scan(lambda c, row: (c[None] + row, c), x, x), "grows"),
]


@pytest.mark.parametrize(("code", "way_out"), REFUSALS)
def test_a_form_that_cannot_be_traced_names_one_that_can(code, way_out):
    with pytest.raises(TraceError, match=way_out) as caught:
        code(variable((9,)))
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args


@pytest.mark.parametrize(("code", "cause"), MISTAKES)
def test_a_mistake_is_named(code, cause):
    with pytest.raises(ModelError, match=cause):
        code(variable((9,)))


def test_a_node_is_its_own_copy():
    x = variable() + 1
    assert isinstance(x, Node)
    assert copy.deepcopy([x])[0] is copy.copy(x) is x
