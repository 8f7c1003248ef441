"""SciPy's sparse matrices with latents give what they give with plain numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support.distributions import compiled, differences

import fermiac as fm
from fermiac.graph import as_node, evaluate, variable

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(7, 5)) * (RNG.random((7, 5)) < 0.4)
X = RNG.normal(size=(7, 7))
FORMS = {
    "matrix times vector": lambda A, x: A @ x[0, :5],
    "vector times matrix": lambda A, x: x[0] @ A,
    "matrix times matrix": lambda A, x: A @ x[:5],
    "rows times matrix": lambda A, x: x[:3] @ A,
    "scaled": lambda A, x: (x[0, 0] * A + A * x[0, 1] - A / x[0, 2]) @ x[1, :5],
    "sums": lambda A, x: x[1] @ (A - 2 * (A - x[0, 0] * A)),
    "dense": lambda A, x: (-(x[0, 0] * A).T @ A).toarray(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_values_in_every_format(form):
    x = variable(X.shape)
    for kind in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok"):
        for A in getattr(sparse, f"{kind}_array")(DENSE), getattr(sparse, f"{kind}_matrix")(DENSE):
            assert_allclose(evaluate([as_node(form(A, x))], {x: X})[0], form(A, X), atol=1e-12)


def test_compiled_gradients():
    def f(x):
        return sum(np.sum(np.sin(form(sparse.csr_array(DENSE), x))) for form in FORMS.values())

    assert_allclose(compiled(f, X)[1], differences(f, X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda A, x: A @ x, r"shape \(7, 5\) and shape \(7,\) do not match"),
        (lambda A, x: x[:5] @ A, "do not match"),
        (lambda A, x: A * x[:5], "element by element"),
        (lambda A, x: x[0] * A + A.T, "cannot be added"),
    ],
)
def test_misuse_is_explained(form, message):
    with pytest.raises(fm.ModelError, match=message):
        form(sparse.csr_array(DENSE), variable((7,)))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix])
def test_a_sparse_argument_is_fitted_and_replaced(kind):
    @fm.model
    def regression(A, y):
        fm.observe("y", fm.Normal(A @ fm.latent("b", fm.Normal(0, 1), 5), 1), y)

    fit = fm.sample(regression(kind(DENSE), X[0]), rng=1)
    exact = np.linalg.solve(DENSE.T @ DENSE + np.eye(5), DENSE.T @ X[0])
    assert_allclose(fit["b"].mean((0, 1)), exact, atol=0.08)
    assert_allclose(fit.expected(A=kind(2 * DENSE[:3]), y=None)["y"], fit["b"] @ (2 * DENSE[:3]).T)
    assert fit.update(A=kind(DENSE[:3]), y=X[1, :3], rng=1).predict()["y"].shape[-1] == 10
