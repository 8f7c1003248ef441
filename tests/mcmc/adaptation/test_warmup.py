"""Samplers as warm-up leaves them: right, and cheap in calls of the density."""

import numpy as np
import pytest
from scipy import special
from support import targets
from support.moments import assert_moments, errors, least_ess
from support.targets import run_chains

from fermiac.errors import ModelError
from fermiac.mcmc import NUTS, Metropolis, state

BOTH = pytest.mark.parametrize("sampler", [NUTS(), Metropolis()], ids=["NUTS", "Metropolis"])


def banded(size, correlation):
    return np.linalg.inv(correlation ** np.abs(np.subtract.outer(np.arange(size), np.arange(size))))


@pytest.mark.parametrize("sampler", [NUTS(), NUTS(textbook=True), Metropolis()], ids=repr)
def test_skewed_moments_are_right_and_a_wrong_target_fails(sampler):
    shapes = np.array([1.0, 3.0, 20.0])
    moments = special.digamma(shapes), np.sqrt(special.polygamma(1, shapes))
    assert_moments(
        run_chains(targets.log_gammas(*shapes), sampler, draws=20_000)[2].points, *moments, ess=10_000
    )
    assert (
        errors(
            run_chains(targets.log_gammas(*shapes * 1.02), sampler, draws=20_000)[2].points, *moments
        ).max()
        > 5
    )


@BOTH
@pytest.mark.parametrize("inits", [(), [{"x": np.zeros(3)}]], ids=["free", "from zero"])
@pytest.mark.parametrize("seed", range(5))
def test_scales_eight_orders_apart_and_far_from_zero(sampler, inits, seed):
    mean, sd = [1e6, -50.0, 3.0], [1e4, 1e-4, 1.0]
    run, _, trace = run_chains(targets.normals(mean, sd), sampler, seed, inits=inits)
    assert_moments(trace.points, mean, sd, ess=1500)
    assert not run.alarms


@pytest.mark.parametrize(
    ("target", "most"),
    [
        (targets.log_gammas(50), 2),
        (targets.log_gammas(1, 1), 18),
        (targets.correlated(banded(10, 0.99)), 3),
        (targets.correlated(banded(60, 0.9)), 10),
        (targets.normals(np.ones(2000), np.geomspace(0.01, 100, 2000)), 4),
    ],
)
def test_gradients_per_effective_draw(target, most):
    run, _, trace = run_chains(target, NUTS())
    assert run.scheduler.calls / least_ess(trace.points) < most


def test_the_walk_learns_the_covariance():
    run, _, trace = run_chains(targets.correlated(banded(10, 0.99)), Metropolis())
    assert_moments(trace.points, 0, 1, ess=1500)
    assert run.scheduler.calls / least_ess(trace.points) < 80
    assert trace.stats[state.ACCEPTANCE_RATE].mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("size", [1, 2, 10, 200])
def test_no_tree_resonates_on_standard_normals(size):
    run, transition, _ = run_chains(targets.normals(np.zeros(size), np.ones(size)), NUTS(), draws=1, warmup=0)
    for step in np.geomspace(0.05, 2, 60):
        run.chains.steps.fill(step)
        stats = run.advance(transition, 50).stats
        assert (stats[state.N_STEPS] * stats[state.STEP_SIZE]).max() < 4 * np.pi


@pytest.mark.parametrize("size", [0, 2])
@BOTH
def test_whole_numbers(sampler, size):
    points = run_chains(targets.count_and_switch(size), sampler, draws=3000)[2].points
    assert_moments(points[..., :-1], [0.3] * size + [400], [1.1] * size + [20], ess=1500)
    assert errors(points[..., -1:], 0.3, np.sqrt(0.21)).max() < 5


@pytest.mark.parametrize("seed", range(10))
def test_only_modes_of_negligible_mass_lose_their_chains(seed):
    def sides(*mode):
        return set(np.sign(run_chains(targets.two_modes(*mode), NUTS(), seed, draws=10)[2].points.flat))

    assert sides(-30.0) == {-1}
    assert sides(30.0) == {1}
    assert sides(-3.0) == {-1, 1}


def test_a_start_that_the_user_gave_is_kept():
    inits = [{"x": [10.0]}] + 3 * [{"x": [-10.0]}]
    points = run_chains(targets.two_modes(-30.0), NUTS(), inits=inits, draws=10)[2].points
    assert np.sign(points.mean(axis=(1, 2))).tolist() == [1, -1, -1, -1]


@BOTH
def test_a_flat_direction_ends_at_the_cap(sampler):
    run, _, _ = run_chains(targets.correlated(np.diag([1.0, 0.0])), sampler, draws=10)
    assert "scale of x still changing" in run.alarms[0]


@BOTH
@pytest.mark.parametrize("length", [0, 1, 7, 35, 500])
def test_a_stated_warmup_is_taken_exactly(sampler, length):
    run, _, _ = run_chains(targets.log_gammas(3, 4), sampler, draws=1, warmup=length)
    assert sum(trace.points.shape[1] for trace, _ in run.burn_in) == length


def test_a_higher_target_accept_gives_smaller_steps():
    low, high = (run_chains(targets.log_gammas(1, 1), NUTS(accept))[2].stats for accept in (0.6, 0.99))
    assert high[state.STEP_SIZE].mean() < 0.5 * low[state.STEP_SIZE].mean()
    assert high[state.ACCEPTANCE_RATE].mean() > 0.98


@pytest.mark.parametrize("depth", [2, 3], ids=["trees", "static"])
def test_the_depth_limit_holds_and_is_reported(depth):
    stats = run_chains(targets.log_gammas(1, 1), NUTS(0.99, depth))[2].stats
    assert stats[state.TREE_DEPTH].max() == depth
    assert stats[state.SATURATED].mean() > 0.1


def test_divergences_lengthen_warmup_boundedly_and_are_reported():
    def cliff(x, gradient, parameters):
        gradient[0] = -x[0]
        return -(x[0] ** 2) / 2 if x[0] > 0 else -1e6

    class Rounded(targets.Toy):
        def runs_out_of_digits(self, point, settings):  # or the cliff would count as an edge
            return True

    run, _, trace = run_chains(Rounded(cliff, 1), NUTS())
    assert 300 < sum(window.points.shape[1] for window, _ in run.burn_in) < 1500
    assert trace.stats[state.DIVERGING].any()
    assert trace.points.min() > 0


def test_no_finite_start_is_explained():
    with pytest.raises(ModelError, match=r"no finite start.*toy density"):
        run_chains(targets.normals([0.0], [np.nan]), NUTS())


@pytest.mark.parametrize("seed", range(3))
def test_long_trajectories_do_not_mirror_a_fast_coordinate(seed):
    fast = run_chains(targets.log_gammas(1.0, 100.0), NUTS(), seed)[2].points[..., 1]
    assert np.corrcoef(fast[:, 1:].ravel(), fast[:, :-1].ravel())[0, 1] > -0.3
