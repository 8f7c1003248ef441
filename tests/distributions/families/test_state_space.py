"""`StateSpace` against the dense normal of all its states and outcomes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support.graphs import check
from support.state_spaces import assert_normal, build, conditional, dense, matrices, random_system

import fermiac as fm
from fermiac.graph import evaluate, variable
from fermiac.graph.ops import kalman
from fermiac.graph.ops.linear_system import semidefinite_root
from fermiac.graph.sparsity import may_be_nonzero

ALL = "transition", "state_root", "design", "noise_root"
#: Steps, states, outcomes, the matrices that vary, and whether the noise is correlated.
CASES = [
    (1, 2, None, (), True),
    (2, 1, None, ALL, True),
    (7, 7, None, (), True),
    (6, 8, None, ("design",), True),
    (5, 17, None, ("transition", "noise_root"), True),
    (5, 3, 2, (), True),
    (5, 3, 3, ALL, True),
    (5, 2, 2, ("state_root",), True),
    (6, 3, 4, ("noise_root",), False),
    (4, 2, 1, (), False),
]


class Case:
    def __init__(self, steps, states, outcomes, varying, correlated):
        self.steps, self.form = steps, (outcomes, correlated)
        self.free = random_system(steps, states, outcomes, varying, correlated)
        self.given = matrices(*self.free, *self.form)
        self.d, (self.mean, self.cov) = build(*self.given), dense(steps, *self.given)
        self.y = self.d.sample(rng=1, length=steps)
        self.missing = np.arange(self.y.size).reshape(self.y.shape) % 4 == 1
        self.missing[-1] = steps > 2
        self.gappy = np.where(self.missing, np.nan, self.y)


@pytest.fixture(params=CASES, ids=str)
def case(request):
    return Case(*request.param)


def test_the_likelihood_and_its_gradient_with_gaps(case):
    seen = np.flatnonzero(~case.missing)

    def twin(y, *free):
        mean, cov = dense(case.steps, *matrices(*free, *case.form))
        return stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)]).logpdf(y.ravel()[seen])

    def filtered(y, *free):
        return build(*matrices(*free, *case.form)).with_gaps(case.missing).logpdf(y)

    check(filtered, case.y, *case.free, twin=twin)
    assert filtered(case.y, *case.free) == pytest.approx(twin(case.y, *case.free), rel=1e-11)


def test_the_smoother(case):
    masked, count = case.d.with_gaps(case.missing), case.y.size
    states = kalman.smoothed_states(masked._system(case.y))[:, : len(case.free[-1])]
    assert_allclose(states.ravel(), conditional(case.mean, case.cov, case.gappy)[0][count:], atol=1e-9)
    each = masked.given_others(case.y)
    for i in range(count):
        mean, cov = conditional(case.mean, case.cov, np.where(np.arange(count) == i, np.nan, case.gappy.flat))
        assert_allclose([each.mu.flat[i], each.sigma.flat[i] ** 2], [mean[i], cov[i, i]], 1e-8, 1e-9)
    fixed = case.d.for_shape(case.y.shape)
    assert_allclose(
        [fixed.mean.ravel(), fixed.sd.ravel() ** 2], [case.mean[:count], np.diag(case.cov)[:count]]
    )


def test_series_gaps_and_states_are_drawn_jointly(case):
    rng, count = np.random.default_rng(2), 2000
    for y in case.gappy, np.nan * case.y:
        filled = case.d.fill(np.broadcast_to(y, (count, *y.shape)), rng)
        draws = np.hstack([x.reshape(count, -1) for x in (filled, case.d.draw_states(filled, rng))])
        assert_normal(draws, *conditional(case.mean, case.cov, y))


def test_the_first_move_may_be_left_out():
    case = Case(5, 3, 2, ALL, True)
    transition, state_cov, *others = case.given
    assert build(transition[1:], state_cov[1:], *others).logpdf(case.y) == case.d.logpdf(case.y)


def test_a_long_explosive_series_keeps_its_covariance_symmetric():
    """It must agree with the same series in a basis in which its two states are apart."""
    y, basis = np.random.default_rng(0).normal(size=(400, 2)), np.array([[1, 0.3], [0.7, -1]])
    apart = [
        fm.StateSpace(rho, 1, 1, 1, fm.Normal(0, 1)).logpdf(x) for rho, x in zip((3, 2), y.T, strict=True)
    ]
    back, cov = np.linalg.inv(basis), basis @ basis.T
    mixed = fm.StateSpace(basis @ np.diag([3, 2]) @ back, cov, back, np.eye(2), fm.MvNormal(0, cov))
    assert mixed.logpdf(y) == pytest.approx(sum(apart), rel=1e-11)


def test_a_wide_start_leaves_the_states_accurate():
    """With no noise in the states this is a regression on a line, with a flat prior."""
    t = np.arange(60.0)
    y, line = 3 + 0.2 * t + np.random.default_rng(0).normal(0, 0.1, 60), np.c_[t**0, t]
    d = fm.StateSpace([[1, 1], [0, 1]], np.zeros((2, 2)), [1, 0], 0.01, fm.Normal(0, 1000))
    first = d.draw_states(np.tile(y, (2000, 1)), np.random.default_rng(1))[:, 0]
    assert_normal(first, np.linalg.lstsq(line, y)[0], 0.01 * np.linalg.inv(line.T @ line))


def test_roots_of_singular_covariances():
    factor = np.random.default_rng(0).normal(size=(6, 3)) * np.logspace(-6, 4, 6)[:, None]
    (root,) = semidefinite_root((factor @ factor.T)[None])
    assert_allclose(root @ root.T, factor @ factor.T, 1e-10)
    assert not root[:, 3:].any()
    wrong = [
        [[1, 2], [2, 1]],
        [[1, 0.5], [0, 1]],
        [[0, 1], [1, 0]],
        [[1, 0], [0, -1e-3]],
        [[np.inf, 0], [0, 1]],
    ]
    assert np.isnan(semidefinite_root(np.array(wrong, float))).all()


def test_an_indefinite_covariance_of_latents_is_impossible():
    rho = variable()
    d = fm.StateSpace(np.eye(2), np.eye(2) + rho * (1 - np.eye(2)), [1, 1], 1, fm.Normal(0, 1))
    valid, invalid = (evaluate([d.logpdf(np.zeros(3))], {rho: x})[0] for x in (1.0, 1.1))
    assert invalid == -np.inf < valid


def test_zeros_by_construction():
    v = variable((5,))
    diagonals = np.diag(v), v[0] ** 2 * np.eye(5) / 2, np.diag(v) @ np.diag(v).T, fm.math.block_diag(*v)
    for x in diagonals:
        assert (may_be_nonzero(x) == np.eye(5)).all()
    for x in np.exp(-np.diag(v)), np.outer(v, v) - np.diag(v), np.where(v > 0, 0, v[:, None]):
        assert may_be_nonzero(x).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": np.ones((2, 3))}, r"transition has shape \(2, 3\).*need \(3, 3\)"),
        ({"transition": [[np.nan, 0], [0, 1]]}, "transition must be finite"),
        ({"state_cov": [1, 1]}, "np.diag"),
        ({"state_cov": [[1, 2], [2, 1]]}, "state_cov must be a symmetric, positive semidefinite"),
        ({"design": [1, 0, 0]}, "2 states and a series of single numbers"),
        ({"noise_cov": np.eye(2)}, r"design has shape \(2,\).*vectors of 2"),
        ({"noise_cov": -1}, "noise_cov must be finite and at least 0"),
        ({"noise_cov": "a"}, "noise_cov: expected real numbers"),
        ({"noise_cov": np.ones(5), "design": np.ones((4, 2))}, "noise_cov has a leading axis of 5"),
        ({"transition": np.ones((7, 2, 2))}, "leading axis of 7, but the series has 4 steps"),
        ({"initial": np.zeros(2)}, "initial must be a Normal or an MvNormal"),
        ({"initial": fm.Normal(np.zeros(3), 1)}, "there are 2 states"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    given = {"transition": np.eye(2), "state_cov": np.eye(2), "design": [1, 0], "noise_cov": 1}
    with pytest.raises(fm.ModelError, match=message):
        fm.StateSpace(**given | {"initial": fm.Normal(0, 1)} | change).logpdf(np.zeros(4))
