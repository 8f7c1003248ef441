"""The sparse Gaussian map, against dense algebra and finite differences."""

import numpy as np
import pytest

from fermiac.compiler import build
from fermiac.graph import evaluate, gradient, variable, vmap
from fermiac.graph.ops.elimination import minimum_degree
from fermiac.graph.ops.sparse_gaussian import sparse_gaussian, standardised


def system(size, density, seed=0):
    """A pattern, the entries of a random matrix in its order, and that matrix."""
    rng = np.random.default_rng(seed)
    root = np.eye(size + 1) + rng.normal(size=(size + 1,) * 2) * (rng.random((size + 1,) * 2) < density)
    matrix = root @ root.T + np.eye(size + 1)
    places, pattern = minimum_degree(*np.nonzero(matrix[:-1, :-1]), size, np.inf)
    matrix = matrix[np.ix_(*[np.argsort(places)] * 2)]
    return pattern, matrix[pattern.rows, np.repeat(np.arange(size), np.diff(pattern.starts))], matrix


SYSTEMS = pytest.mark.parametrize(("size", "density"), [(1, 1), (3, 1), (20, 1), (40, 0.03), (30, 0)])


@SYSTEMS
def test_it_is_the_dense_map_and_has_an_inverse(size, density):
    pattern, values, matrix = system(size, density)
    entries, v, noise = variable(values.shape), variable((size,)), np.random.default_rng(1).normal(size=size)
    x, log_det, factor = sparse_gaussian(pattern, entries, v)
    found = evaluate([x, log_det, standardised(pattern, factor, x)], {entries: values, v: noise})
    lower = np.linalg.cholesky(matrix[:-1, :-1])
    expected = np.linalg.solve(lower.T, noise) - np.linalg.solve(matrix[:-1, :-1], matrix[-1, :-1])
    np.testing.assert_allclose(found[0], expected, atol=1e-11)
    assert found[1] == pytest.approx(-np.log(lower.diagonal()).sum())
    np.testing.assert_allclose(found[2], noise, atol=1e-11)


@SYSTEMS
@pytest.mark.parametrize("sign", [1, -1])
def test_compiled_gradients_match_differences_even_with_a_negative_pivot(size, density, sign):
    pattern, values, _ = system(size, density)
    values[0] *= sign
    rng, entries, v = np.random.default_rng(2), variable(values.shape), variable((size,))
    x, log_det, _ = sparse_gaussian(pattern, entries, v)
    loss = np.sum(np.sin(x) * rng.normal(size=size)) + 0.7 * log_det
    program, point = build([[entries, v]], [[loss]], loss, [entries, v]), np.r_[values, rng.normal(size=size)]

    def at(point):
        program(point, value := np.empty(1), slopes := np.empty(len(point)))
        return value[0], slopes

    differences = [(at(point + step)[0] - at(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    np.testing.assert_allclose(at(point)[1], differences, atol=1e-7)
    interpreted = evaluate(gradient(loss, [entries, v]), {entries: values, v: point[len(values) :]})
    np.testing.assert_allclose(at(point)[1], np.concatenate(interpreted), atol=1e-12)


def test_a_batch_gives_each_case():
    pattern, values, _ = system(12, 0.2)
    entries, v, many = variable(values.shape), variable((12,)), variable((7, 12))
    x, noise = sparse_gaussian(pattern, entries, v)[0], np.random.default_rng(3).normal(size=(7, 12))
    each = [evaluate([x], {entries: values, v: row})[0] for row in noise]
    (batch,) = vmap([x], {v: many}, 7)
    np.testing.assert_allclose(evaluate([batch], {entries: values, many: noise})[0], each)
    build([[entries], [many]], [[batch]])(values, noise, compiled := np.empty((7, 12)))
    np.testing.assert_allclose(compiled, each)


def test_a_band_with_a_full_column_has_no_fill():
    size = 200
    matrix = np.abs(np.subtract.outer(*[np.arange(size)] * 2)) <= 1
    matrix[0] = matrix[:, 0] = True
    _, pattern = minimum_degree(*np.nonzero(matrix), size, np.inf)
    assert len(pattern.rows) == np.tril(matrix).sum() + size
