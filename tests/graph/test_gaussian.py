"""The derivatives that go straight to a covariance, against finite differences and the factor's own."""

import numpy as np
import pytest
from support.compiled import compile_function
from support.graphs import assert_same, check

import fermiac as fm
from fermiac.graph import evaluate, gradient, substitute, toposort, variable
from fermiac.graph.ops.gaussian import log_volume, precision, squared_distance

rng = np.random.default_rng(3)


def covariance(*shape):
    a = rng.normal(size=(*shape, shape[-1]))
    return a @ a.mT / shape[-1] + np.eye(shape[-1])


def terms(cov, x):
    lower = np.linalg.cholesky(cov)
    return log_volume(lower), squared_distance(lower, x)


def both_ways(inputs, outputs, *values):
    return evaluate(outputs, dict(zip(inputs, values, strict=True))), compile_function(inputs, outputs)(
        *values
    )


@pytest.mark.parametrize(
    ("matrices", "vectors"),
    [((n,), (n,)) for n in (3, 5, 32, 33, 70)]
    + [((17,), (20, 17)), ((6,), (2, 7, 6)), ((5, 6), (5, 6)), ((2, 6), (6,)), ((3, 1, 5), (7, 5))],
)
def test_terms_agree_with_the_inverse_and_the_determinant(matrices, vectors):
    def twin(cov, x):
        whole = np.tril(cov) + np.tril(cov, -1).mT
        return np.linalg.slogdet(whole)[1] / 2, np.vecdot(x, np.linalg.solve(whole, x[..., None])[..., 0])

    check(terms, covariance(*matrices), rng.normal(size=vectors), twin=twin, lanes=(2, 8))


@pytest.mark.parametrize("shape", [(3,), (0, 3), (7, 3), (400, 3), (30, 40), (2, 100, 40)])
def test_plain_vectors_get_the_distance_that_the_graph_gives(shape):
    lower, x, node = np.linalg.cholesky(covariance(shape[-1])), rng.normal(size=shape), variable(shape)
    junk = lower + np.triu(np.ones_like(lower), 1)
    assert_same([squared_distance(junk, x)], evaluate([squared_distance(lower, node)], {node: x}), 1e-12)


@pytest.mark.parametrize("family", [fm.MvNormal, lambda *args: fm.MvStudentT(3, *args)])
def test_plain_vectors_outside_the_support_and_new_parameters_are_noticed(family):
    d, x = family(0, covariance(3)), np.array([[1, 2, 3], [np.inf, -np.inf, 0], [0, np.nan, 0]])
    np.testing.assert_allclose(d.logpdf(x), [d.logpdf([1, 2, 3]), -np.inf, np.nan])
    wider = d.map_parameters(lambda p, core: 4 * p if core == 2 else p)
    assert wider.logpdf(2 * x[0]) == pytest.approx(d.logpdf(x[0]) - 3 * np.log(2))


@pytest.mark.parametrize("shape", [(5,), (2, 40)])
def test_precision(shape):
    check(
        lambda cov: precision(np.linalg.cholesky(cov)),
        covariance(*shape),
        twin=lambda cov: np.tril(np.linalg.inv(np.tril(cov) + np.tril(cov, -1).mT)),
    )


@pytest.mark.parametrize(
    "family",
    [
        lambda cov: fm.MvNormal(0, cov),
        lambda cov: fm.MvNormal(0, chol=np.linalg.cholesky(cov)),
        lambda cov: fm.MvStudentT(4, 0, cov),
    ],
)
def test_a_gradient_takes_one_factor_one_inverse_and_nothing_else_that_is_cubic(family):
    cov = variable((20, 20))
    order = toposort(gradient(family(cov).logpdf(np.ones(20)), [cov]))
    routines = [
        x.op.name
        for x in order
        if x.op.name in ("cholesky", "precision", "solve_triangular", "matmul") and x.size > 20
    ]
    assert routines == ["cholesky", "precision"]


def test_an_ill_conditioned_kernel_has_the_gradient_that_its_factor_gives():
    t, length = np.linspace(0, 10, 90), variable()
    lower = np.linalg.cholesky(np.exp(-(((t[:, None] - t) / length) ** 2)) + 1e-7 * np.eye(90))
    densities = [fm.MvNormal(0, chol=factor).logpdf(np.sin(t)) for factor in (lower, np.tril(lower))]
    for short, long in both_ways([length], [gradient(x, [length])[0] for x in densities], 2.0):
        assert short == pytest.approx(long, rel=1e-6)


def test_a_matrix_that_is_not_positive_definite_is_rejected():
    cov, bad = variable((40, 40)), covariance(40)
    bad[35, 35] = -1
    log_p = fm.MvNormal(0, cov).logpdf(np.ones(40))
    for value, _ in both_ways([cov], [log_p, *gradient(log_p, [cov])], bad):
        assert value == -np.inf


def test_only_a_block_on_the_diagonal_of_a_factor_passes_for_one():
    cov = variable((8, 8))
    lower = np.linalg.cholesky(cov)
    blocks = [lower, lower[2:, 2:], lower[2:, :6], lower[::-1, ::-1], lower.T, cov]
    found = evaluate(
        [np.all(fm.MvNormal(0, chol=x).conditions()[0]) for x in blocks], {cov: covariance(8) + 5}
    )
    assert found == [True, True, False, False, False, False]


def test_an_unused_case_adds_nothing_even_if_it_is_nan():
    covs, xs, used = covariance(2, 6), rng.normal(size=(2, 6)), np.array([True, False])
    covs[1], xs[1] = -np.eye(6), np.nan
    inputs = [variable(covs.shape), variable(xs.shape)]
    masked = gradient(np.where(used, sum(terms(*inputs)), 0).sum(), inputs)
    alone = gradient(sum(terms(inputs[0][0], inputs[1][0])), inputs)
    for found in both_ways(inputs, masked + alone, covs, xs):
        assert np.isfinite(found[0]).all()
        assert_same(found[:2], found[2:])


def test_a_factor_that_replaces_that_of_the_covariance_gets_the_derivative():
    cov, lower, x = variable((6, 6)), variable((6, 6)), rng.normal(size=6)
    [replaced] = substitute([sum(terms(cov, x))], {np.linalg.cholesky(cov): lower})
    slopes = [gradient(y, [lower])[0] for y in (replaced, log_volume(lower) + squared_distance(lower, x))]
    found = evaluate(slopes, {lower: np.linalg.cholesky(covariance(6))})
    assert_same(found[:1], found[1:])
