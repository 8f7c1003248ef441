"""The transition for a small posterior with several modes, which no single mass matrix would suit.

Independent proposals from a mixture that covers every mode jump between them. The other steps are
Hamiltonian where there is a gradient, under the covariance of the point's own component.
Where modes are many, proposals for one coordinate at a time lead to those that the mixture lacks.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.approx.laplace import covariance
from fermiac.approx.mixtures import StudentMixture, blended, guarded, mixture_of, refit, thinned
from fermiac.approx.modes import NEGLIGIBLE, Mode, shares_of
from fermiac.approx.shears import no_shears
from fermiac.mcmc import state
from fermiac.mcmc.adaptation.step_size import pool_step_sizes
from fermiac.mcmc.population import guided
from fermiac.mcmc.population.populations import Population, copy_of, population_at
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Transition

_STATS = {"lp": (state.LP, float), "acceptance_rate": (state.ACCEPTANCE_RATE, float)}
_WINDOWS = 500, 1500, 4000, 8000  # steps of all chains, after each of which the mixture is refitted
_DEGREES = 5, 3  # tails heavier than a mode's, in which no chain sticks
#: The weights of the modes' own Gaussians, which no refit can lose, and of one wide component.
_ANCHORS, _GUARD = 0.15, 0.03
_WIDENED, _WIDER = 0.2, 2.5  # the weight and width of copies of the components, which reach into curved tails
_FAINTEST = 1e-6  # share of a mode that gets proposals: a chain sticks in any mode that gets none
_CAUTION = 0.4  # the factor on the tuned step size, which is too long where the mixture fits worst
_WELL_FITTED = 0.65  # the acceptance of jumps at which another window is not worth its time
_MOST_JUMPS = 0.6  # of the steps: the rest free a chain from wherever the mixture is too thin
_FREED = {False: 0.1, True: 0.5}  # the least acceptance that counts, by whether redraws also free a chain
_MOST_THIN = 200  # a step costs only a gradient or two


def warm_up(run: Run, modes: Sequence[Mode]) -> Transition:
    """Start the chains at the modes, and fit the mixture to their draws."""
    modes = list(itertools.compress(modes, shares_of(modes) > _FAINTEST))
    shares, points = shares_of(modes), np.array([mode.point for mode in modes])
    scales = covariance(
        np.array([mode.axes if mode.axes.ndim == 2 else np.diag(mode.axes) for mode in modes])
    )
    anchors = mixture_of(np.sqrt(shares) + 0.02, points, scales, _DEGREES[0])  # the shares may be off
    fitted, jumps = mixture_of(shares + 1e-9, points, scales, _DEGREES[0]), 0.5
    population = population_at(run, np.resize(points[shares > NEGLIGIBLE], run.chains.points.shape)[:, None])
    run.chains.steps.fill(0.7)
    # Modes may be combinations of separate choices, of which some are not listed. Two cannot show that.
    redraws = run.target.compiled and run.target.size > 1 and bool(np.sum(shares > NEGLIGIBLE) > 2)

    def current(rate: float) -> Transition:
        moves = guided.GuidedTuning(jumps, run.target.has_gradient and run.target.size > 0, rate, redraws)
        widened = mixture_of(
            fitted.weights, fitted.means, _WIDER**2 * covariance(fitted.roots.mT), _DEGREES[-1]
        )
        mixture = blended(blended(fitted, widened, _WIDENED), anchors, _ANCHORS)
        return _transition(run, population, guarded(mixture, _GUARD), moves)

    for length in _WINDOWS:
        trace = run.burn(current(1.0), -(-length // run.count))
        pool_step_sizes(run.chains.steps)
        draws, jumps = np.concatenate(trace.points), min(guided.share_for(trace.stats), _MOST_JUMPS)
        draws[:, run.target.size :] += run.rng.uniform(-0.5, 0.5, (len(draws), run.target.discrete))
        fitted = refit(thinned(draws), length / 6, fitted, _DEGREES, run.rng)
        if length > _WINDOWS[0] and guided.success_rate(trace.stats) > _WELL_FITTED:
            break
    run.chains.steps[:] *= _CAUTION
    transition = current(0.0)
    # Rare jumps show a poor fit, and so thin places in the mixture that no window may have met yet.
    accepted = guided.success_rate(run.burn(transition, _WINDOWS[1] // run.count + 1).stats)
    freed = max(accepted, _FREED[redraws])
    return transition._replace(thin=math.ceil(1.5 / freed**2))


def restore(run: Run, saved: Mapping[str, Any]) -> Transition:
    """The transition again, from what it saved."""
    mixture, moves = StudentMixture(**saved["modes"]), guided.GuidedTuning(*saved["moves"])
    return _transition(run, Population(**saved["population"]), mixture, moves)


def _transition(
    run: Run, population: Population, mixture: StudentMixture, moves: guided.GuidedTuning
) -> Transition:
    def save() -> dict[str, Any]:
        return {"modes": mixture._asdict(), "moves": tuple(moves), "population": copy_of(population)}

    transition = guided.transition(run, population, mixture, no_shears(mixture.means.shape[1]), moves)
    return transition._replace(stats=_STATS, save=save, most_thin=_MOST_THIN, name="jumps between modes")
