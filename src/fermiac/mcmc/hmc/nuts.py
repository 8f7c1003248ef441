"""The no-U-turn sampler: its options, and the stages of its warm-up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError
from fermiac.mcmc import initialisation
from fermiac.mcmc.adaptation import reuse
from fermiac.mcmc.adaptation.centring import recentre
from fermiac.mcmc.adaptation.discontinuities import across_edges
from fermiac.mcmc.adaptation.identification import unidentified
from fermiac.mcmc.adaptation.mass_matrix import (
    GAUSSIAN,
    REGULAR,
    Metric,
    MetricFit,
    diagonal,
    fit_beside_edges,
    fit_to_gradients,
    restored,
)
from fermiac.mcmc.adaptation.step_size import pool_step_sizes
from fermiac.mcmc.adaptation.windows import (
    TOO_FEW_DRAWS,
    Reason,
    Schedule,
    Stage,
    changed_scale,
    variables_at,
)
from fermiac.mcmc.hmc.transition import STATS, HmcTuning, advance, new_workspace
from fermiac.mcmc.hmc.tuning import tuning_for
from fermiac.mcmc.metropolis.metropolis import Metropolis
from fermiac.mcmc.options import between, whole
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import DIVERGING, N_STEPS, STEP_SIZE, TREE_DEPTH, Trace, Transition
from fermiac.mcmc.warmup import Sampler

_WINDOWS = 10, 20, 40, 80, 120, 180, 250, 300  # for four chains; fewer take longer ones
_ENOUGH = 80  # steps of four chains, from which a window shows the scales of a posterior that is not Gaussian
_DENSE_AT_ONCE = 60  # coordinates, up to which a window that spans the space is worth its extra steps
_FIRST_DEPTH = 4  # of trees. Each window allows one more, so that a poor mass matrix costs little
_FIRST_STEP = 0.5  # suits any posterior that the mass matrix roughly fits
_RECENTRING_PRICE = 150  # of an attempt, in coordinates times gradients per draw
_COLLAPSED = 0.1  # a step that may be short because none would cross an edge
_APART = 2.5  # standard deviations between the means of two chains
_MOST_THIN = 256  # which bounds the wait, and serves chains that forget within about 2,500 steps


@dataclass(frozen=True)
class NUTS(Sampler):
    """The no-U-turn sampler, with a mass matrix and a step size that warm-up chooses.

    A higher `target_accept` gives smaller steps. A trajectory has fewer than `2**max_depth` of them. Where
    warm-up finds how long a trajectory should be, it takes that length in place of a search for the U-turn.
    With `textbook=True` every trajectory is a tree of plain leapfrog steps of one size, as in Stan.
    """

    target_accept: float = 0.8
    max_depth: int = 10
    textbook: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "target_accept", between("target_accept", self.target_accept, 0, 1))
        object.__setattr__(self, "max_depth", whole("max_depth", self.max_depth, 1, 30))
        if not isinstance(self.textbook, bool):
            raise ModelError(f"textbook must be True or False, not {self.textbook!r}")

    def initialise(self, run: Run, steps: int | None) -> Schedule[Any]:
        if not (size := run.target.size):
            return Metropolis().initialise(run, steps)
        if not run.target.has_gradient:
            raise ModelError(
                "NUTS needs a gradient, and this target has none: leave out sampler=, or supply grad="
            )
        if steps == 0 if run.inits else run.target.standardised:
            initialisation.place(run, run.inits, gradient=True)
            scale = np.ones(size)
        else:
            scale = initialisation.place_by_pathfinder(run)
        run.chains.steps.fill(_FIRST_STEP)
        spanning = size // 2 + 2 if size <= _DENSE_AT_ONCE else 0
        first, second, *later = (max(x, spanning) * 4 // min(run.count, 4) for x in _WINDOWS)
        schedule = Schedule(
            _State(self, MetricFit(diagonal(scale), scale), run.new_trace(0, True)),
            initial=[
                Stage("typical set", _reach_typical_set, [first]),
                Stage("centring", _first_centring, [second]),
            ],
            slow=Stage("mass matrix", _adapt_mass_matrix, later, least=0),
            terminal=Stage("step size", _adapt_step_size, [20, 50]),
            repair=Stage("divergences", _remove_divergences, [100] * 3),
            finish=_finish,
        )
        return _with_head_start(run, schedule) if run.earlier and steps is None else schedule

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        if not (size := run.target.size):
            return Metropolis().restore(run, saved)
        return _transition(run, restored(saved["metric"], size), HmcTuning(**saved["tuning"]))


class _State(NamedTuple):
    """What warm-up has learnt so far."""

    options: NUTS
    fit: MetricFit
    window: Trace  # the last one
    depth: int = _FIRST_DEPTH
    tree_angle: float = math.inf  # how far trajectories go, once that has been measured
    edges: tuple[int, ...] = ()  # the coordinates that cross a discontinuity, and take Metropolis steps
    recentring_price: int = _RECENTRING_PRICE

    @property
    def gaussian(self) -> bool:
        return self.fit.non_gaussianity < GAUSSIAN

    @property
    def regular(self) -> bool:
        return self.fit.non_gaussianity < REGULAR

    @property
    def smooth(self) -> Any:
        return np.delete(np.arange(len(self.fit.spread)), self.edges)

    def transition(
        self, run: Run, adaptation_rate: float, depth: int = 30, halving: bool = True
    ) -> Transition:
        options, scale = self.options, self.fit.metric.scale.copy()
        scale[list(self.edges)] = 0.0
        depth, halving = (1, False) if run.hopeless else (depth, halving)
        tuning = tuning_for(
            HmcTuning(
                min(depth, options.max_depth), options.target_accept, adaptation_rate, options.textbook
            ),
            self.fit.non_gaussianity,
            self.tree_angle,
        )
        return _transition(
            run, self.fit.metric._replace(scale=scale), tuning if halving else tuning._replace(halvings=0)
        )


def _transition(run: Run, metric: Metric, tuning: HmcTuning) -> Transition:
    workspace = new_workspace(run.count, metric, run.chains.points.shape[1], tuning.max_depth)
    kind = {0.0: "static trajectories", 1.0: "no-U-turn trees"}.get(
        tuning.tree_share, "trees and static trajectories"
    )
    return Transition(
        lambda span: (advance, (metric, tuning, workspace)),
        True,
        STATS,
        save=lambda: {"metric": metric._asdict(), "tuning": tuning._asdict()},
        most_thin=_MOST_THIN,
        mixes_fast=not run.chains.ridges.size,
        name=f"textbook {kind}" if tuning.textbook else kind,
    )


def _with_head_start(run: Run, schedule: Schedule[_State]) -> Schedule[_State]:
    """Let the draws of an earlier fit stand in for the first windows. Those that check them still run."""
    if not (schedule.slow and (adopted := reuse.adopt(run))):
        return schedule
    points, gradients = adopted
    fit = fit_to_gradients(points[..., : run.target.size], gradients, schedule.state.fit.metric)
    if (state := schedule.state._replace(fit=fit, tree_angle=0.0)).gaussian:
        return schedule._replace(state=state._replace(depth=_FIRST_DEPTH + 1), initial=schedule.initial[1:])
    slow = schedule.slow._replace(windows=schedule.slow.windows[1:])
    return schedule._replace(state=state._replace(depth=_FIRST_DEPTH + 3), initial=[], slow=slow)


# The stages, in their order.


def _reach_typical_set(run: Run, state: _State, steps: int) -> tuple[_State, Reason | None]:
    """Get a first mass matrix. On the way in, any drop in energy will do, so no step is halved."""
    window = run.burn(state.transition(run, 2.0, state.depth, halving=False), steps)
    return _refit(run, state._replace(window=window), skip=steps // 5)[0], TOO_FEW_DRAWS


def _first_centring(run: Run, state: _State, steps: int) -> tuple[_State, Reason | None]:
    """The same, with a first choice of centring. A nearly Gaussian posterior needs no more than this."""
    window = run.burn(state.transition(run, 2.0, state.depth, halving=False), steps)
    worthwhile = _cost_per_draw(run, window) >= state.recentring_price
    # Unless it is Gaussian, more windows will run anyway, so even a slight gain is free.
    recentred = recentre(run, window, always=not state.gaussian) if worthwhile else None
    return _learn(run, state, window, recentred, worthwhile, skip=steps // 5)


def _adapt_mass_matrix(run: Run, state: _State, steps: int) -> tuple[_State, Reason | None]:
    """Refine the centring and the mass matrix, until neither changes and the chains agree."""
    window = run.burn(state.transition(run, 2.0, state.depth), steps)
    worthwhile = _cost_per_draw(run, window) >= state.recentring_price or not state.regular
    recentred = recentre(run, window, always=False) if worthwhile else None
    angle = float(np.mean(2 ** window.stats[TREE_DEPTH] * window.stats[STEP_SIZE]))
    return _learn(run, state._replace(tree_angle=angle), window, recentred, worthwhile)


def _adapt_step_size(run: Run, state: _State, steps: int) -> tuple[_State, Reason | None]:
    """Tune one step size for all chains under the final mass matrix. A Gaussian needs one window."""
    window = run.burn(state.transition(run, 1.0), steps)
    pool_step_sizes(run.chains.steps)
    return state._replace(
        window=window
    ), None if state.gaussian and not state.options.textbook else TOO_FEW_DRAWS


def _remove_divergences(run: Run, state: _State, steps: int) -> tuple[_State, Reason | None]:
    """If the last window met an edge, adapt to that. If it diverged, halve the share of rejections."""
    if (wiser := _find_edges(run, state)).edges != state.edges:
        state, _ = _adapt_mass_matrix(run, wiser, steps)
    elif state.window.stats[DIVERGING, :, state.window.points.shape[1] // 4 :].any():
        state = state._replace(
            options=replace(state.options, target_accept=(1 + state.options.target_accept) / 2)
        )
    else:
        return state, None
    return _adapt_step_size(run, state, steps)[0], Reason("trajectories diverged")


def _finish(run: Run, state: _State) -> Transition:
    if len(state.fit.metric.stretch) and not run.alarms:
        run.alarms += unidentified(run, state.window)
    if edges := list(state.edges):
        names = variables_at(run, edges)
        run.notes.append(f"The density has a jump or a hard edge in {names}, which took Metropolis steps.")
    return state.transition(run, 0.0)


# What they share.


def _learn(
    run: Run, before: _State, window: Trace, recentred: Trace | None, attempted: bool, skip: int = 0
) -> tuple[_State, Reason | None]:
    """Update the state from a window, after any attempt to recentre it, and give a reason to run another."""
    # Each further attempt has less to find.
    price = 2 * max(before.recentring_price, _RECENTRING_PRICE) if attempted else before.recentring_price
    state = _find_edges(run, before._replace(window=recentred or window, recentring_price=price))
    state, moved = _refit(run, state, skip, restart=recentred is not None)
    enough = window.points.shape[1] * min(run.count, 4) >= 4 * _ENOUGH
    means = state.window.points[..., : run.target.size].mean(axis=1) / state.fit.spread
    apart = np.abs(means - means[0]).max() > _APART
    if (
        apart
        and enough
        and _may_move(run)
        and initialisation.leave_negligible_modes(run, state.window.points)
    ):
        state = state._replace(recentring_price=0)  # the centring was fitted to both modes
    # Draws that the old centring made badly do not show the scales under the new one.
    if recentred and (moved or not (enough and before.regular)):
        return state, Reason("the centring changed")
    if moved or apart or state.edges != before.edges:
        return state, moved or Reason("the chains are apart" if apart else "the density has an edge")
    return state, None if enough or state.gaussian else TOO_FEW_DRAWS


def _refit(run: Run, state: _State, skip: int, restart: bool = False) -> tuple[_State, Reason | None]:
    """Fit the mass matrix to the last window, without its first `skip` steps, and set a step size to suit."""
    points, gradients = state.window.points[:, skip:, : run.target.size], state.window.gradients[:, skip:]
    fit = fit_beside_edges(points, gradients, state.fit.metric, state.smooth)
    moved, step = changed_scale(state.fit, fit), pool_step_sizes(run.chains.steps)
    state = state._replace(fit=fit, depth=state.depth + 1)
    if state.gaussian and not state.options.textbook:
        run.chains.steps.fill(math.pi)  # the integrator is exact, so the longest step will do
    elif moved or restart:
        run.chains.steps.fill(max(step, _FIRST_STEP))
    return state, moved


def _find_edges(run: Run, state: _State) -> _State:
    """Set apart any coordinates that cross an edge. Only a window in trouble is searched."""
    trouble = state.window.stats[DIVERGING].any() or run.chains.steps.min() < _COLLAPSED
    if not (trouble and (found := across_edges(run, state.window.points, state.smooth))):
        return state
    run.allow_ridges()
    run.chains.widths[:, found] = state.fit.spread[found]
    run.chains.steps.fill(_FIRST_STEP)
    initialisation.search_across_edges(run, [*state.edges, *found], _may_move(run))
    return state._replace(edges=(*state.edges, *found))


def _cost_per_draw(run: Run, window: Trace) -> float:
    return float(run.target.size * window.stats[N_STEPS].mean())


def _may_move(run: Run) -> bool:
    """Whether chains may be moved to other modes: not from a user's start, nor at fixed whole numbers."""
    return not (run.inits or run.target.discrete)
