import numpy as np
import pytest
from numpy.testing import assert_allclose

from fermiac.graph import evaluate, toposort, variable
from fermiac.graph.selection import narrowed

RNG = np.random.default_rng(0)
X, TABLE, CODES = RNG.normal(size=(6, 6)), RNG.normal(size=(2, 6, 6)), RNG.integers(6, size=6)
FORMS = {
    "elementwise": lambda x: np.exp(x) * x[0] + X,
    "views": lambda x: np.broadcast_to(x.T, (3, 6, 6)),
    "products": lambda x: TABLE @ x @ x.T,
    "gather": lambda x: np.tanh(x)[CODES],
    "stacks": lambda x: np.stack([x[i] * i for i in range(6)]) + np.hstack([x[:, :4], x[:, :1], X[:, :1]]),
    "slices of stacks": lambda x: np.stack([*x, *X], 1).T[10:4:-1, ::-1] * np.pad(x, 1)[2:, :6],
    "sums": lambda x: np.cumsum(x, 0) + (x * TABLE).sum(0),
}


@pytest.mark.parametrize("positions", [[4], [5, 0, 0, 2]])
@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_narrowing_is_taking(form, axis, positions):
    x = variable(X.shape)
    (found,) = evaluate([narrowed(form(x), np.array(positions), axis)], {x: X})
    assert_allclose(found, np.take(form(X), positions, axis), rtol=1e-12, strict=True)


def test_positions_that_are_left_out_are_not_computed():
    node = narrowed(np.exp(X @ variable((6,))), np.array([1, 3]), -1)
    assert {x.size for x in toposort([node]) if x.op.name in ("exp", "matmul")} == {2}
