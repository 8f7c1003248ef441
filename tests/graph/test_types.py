"""Traced values follow NumPy where its result depends on the type of an operand."""

import warnings

import numpy as np
import pytest
from support.graphs import check

from fermiac.errors import ModelError
from fermiac.graph import scan, variable

rng = np.random.default_rng(2)
A, B = rng.random((2, 6, 6)) < 0.4

UNARY = (
    "absolute square floor ceil trunc max min sum prod mean cumsum cumprod tril triu diag trace diff sort "
    "copy flip ravel zeros_like ones_like all any var count_nonzero"
)
BINARY = "add multiply maximum minimum matmul dot vecdot inner tensordot kron outer append"
CALLS = {
    **{name: lambda a, b, name=name: getattr(np, name)(a) for name in UNARY.split()},
    **{name: getattr(np, name) for name in BINARY.split()},
    **{
        f"{f.__name__}.{method}": lambda a, b, f=f, method=method: getattr(f, method)(a)
        for f in (np.add, np.multiply, np.maximum, np.minimum)
        for method in ("reduce", "accumulate")
    },
    "operators": lambda a, b: ~(a * b) + a @ b * True + B @ a,
    "with numbers": lambda a, b: a * 1 + b @ (1.0 * a) + a**2,
    "lists": lambda a, b: (a + B[0].tolist()) * B[1].tolist(),
    "einsum": lambda a, b: np.einsum("ij,jk", a, b),
    "convolve": lambda a, b: np.convolve(a[0], b[1]),
    "pad": lambda a, b: np.pad(a, 1),
    "insert": lambda a, b: np.insert(a, 1, 3),
    "full_like": lambda a, b: np.full_like(a, 3),
    "matrix_power": lambda a, b: np.linalg.matrix_power(a, 3),
    "multi_dot": lambda a, b: np.linalg.multi_dot([a, b, a]),
}


@pytest.mark.parametrize("name", CALLS)
def test_booleans_stay_boolean_where_they_do_in_numpy(name):
    call = CALLS[name]
    traced = call(variable(A.shape, "bool"), variable(B.shape, "bool"))
    assert (traced.dtype == bool) == (call(A, B).dtype == bool)
    check(lambda a, b: call(a, b) + call(a, b), A, B)


@pytest.mark.parametrize("shape", [(9,), (9, 2), (9, 7)])
@pytest.mark.parametrize("update", [np.add, lambda seen, new: seen | new, lambda seen, new: seen + 1 * new])
def test_a_boolean_carry_stays_boolean_until_it_meets_a_number(update, shape):
    def step(carry, row):
        seen, total = update(carry[0], row > 0), 0.5 * carry[1] + np.where(carry[0], row, 0)
        return (seen, total), seen + seen

    def loop(x):
        carry, outs = (np.False_, 0.0), []
        for row in x:
            carry, out = step(carry, row)
            outs.append(out)
        return [*carry, np.stack(outs)]

    def traced(x):
        carry, outs = scan(step, (False, 0.0), x)
        return [*carry, outs]

    check(traced, rng.normal(size=shape), twin=loop, lanes=(0, 4))


@pytest.mark.parametrize(
    "use", [lambda m, x: m * x, lambda m, x: x * m, lambda m, x: m @ x, lambda m, x: x + m, np.dot]
)
def test_a_matrix_is_refused(use):
    with warnings.catch_warnings(action="ignore"):
        matrix = np.matrix(np.eye(2))
    with pytest.raises(ModelError, match=r"np\.asarray\(matrix\)"):
        use(matrix, variable((2, 2)))
