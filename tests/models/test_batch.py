import tracemalloc

import numpy as np
import pytest
from scipy import stats

import fermiac as fm
from fermiac.compiler import row_program
from fermiac.graph import variable
from fermiac.models.batch import Batch

X = np.linspace(0, 10, 100)


def kernel(length, x=X):
    return np.exp(-np.abs(x[:, None] - x) / length)


@fm.model
def process(make, x=X, y=None):
    fm.observe("y", make(kernel(fm.latent("length", fm.Uniform(1, 2)), x)), y)


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("make", "exact"),
    [
        (lambda cov: fm.MvNormal(3, cov), stats.chi2(100)),
        (lambda cov: fm.MvStudentT(5, 3, cov), stats.f(100, 5, scale=100)),
    ],
)
def test_a_long_vector_is_drawn_without_a_matrix_for_each_draw(make, exact):
    sites, lengths = process(make).trace.sites, np.linspace(1, 2, 1000)

    def draw(cores):
        batch = Batch(1000, {sites["length"].node: lengths}, cores=cores)
        return batch.draw(sites["y"], np.random.default_rng(1))

    y, (again, peak) = draw(1), peak_bytes(lambda: draw(3))
    assert (y == again).all() and peak < 10 * y.nbytes
    squares = [row @ np.linalg.solve(kernel(length), row) for row, length in zip(y - 3, lengths, strict=True)]
    assert stats.kstest(squares, exact.cdf).pvalue > 1e-4


def test_one_invalid_matrix_among_many_is_refused():
    sites = process(lambda cov: fm.MvNormal(0, cov)).trace.sites
    batch = Batch(500, {sites["length"].node: np.append(np.ones(499), -1.0)})
    with pytest.raises(fm.ModelError, match=r"y cannot be drawn.*positive definite"):
        batch.draw(sites["y"], np.random.default_rng(1))


@pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
def test_a_forecast_builds_few_programs_and_is_the_same_on_any_cores(monkeypatch):
    y, built, build = np.append(np.sin(X[:10]), np.full(90, np.nan)), [], row_program.build
    model = process(lambda cov: fm.MvNormal(0, cov), X, y)
    one = fm.sample(model, 250, rng=1, cores=1)
    monkeypatch.setattr(row_program, "build", lambda *graph: built.append(graph) or build(*graph))
    assert (fm.sample(model, 250, rng=1, cores=2)["y"] == one["y"]).all() and len(built) < 5


def test_a_users_function_is_called_a_block_of_draws_at_a_time():
    x, lengths = variable(), np.linspace(1, 2, 2000)
    total = kernel(fm.external(np.sqrt, x)).sum()
    (found,), peak = peak_bytes(lambda: Batch(2000, {x: lengths})([total]))
    np.testing.assert_allclose(found, [kernel(length**0.5).sum() for length in lengths])
    assert peak < 2000 * kernel(1).nbytes / 4
