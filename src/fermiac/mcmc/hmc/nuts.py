"""The no-U-turn sampler's options and its warm-up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.mcmc import initialisation, state
from fermiac.mcmc.adaptation import reuse, ridges
from fermiac.mcmc.adaptation.discontinuities import across_edges, endless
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
from fermiac.mcmc.adaptation.windows import are_apart, has_moved, pool_steps, split, unsettled, variables_at
from fermiac.mcmc.hmc import transition as hmc
from fermiac.mcmc.hmc.transition import HmcTuning, new_workspace
from fermiac.mcmc.metropolis.metropolis import Metropolis
from fermiac.mcmc.options import between, whole
from fermiac.mcmc.run import Run, Sampler, Transition
from fermiac.mcmc.state import Trace

_STATS = {
    "diverging": (state.DIVERGING, bool),
    "energy": (state.ENERGY, float),
    "lp": (state.LP, float),
    "step_size": (state.STEP_SIZE, float),
    "tree_depth": (state.TREE_DEPTH, int),
    "n_steps": (state.N_STEPS, int),
    "acceptance_rate": (state.ACCEPTANCE_RATE, float),
    "reached_max_treedepth": (state.SATURATED, bool),
}
_WINDOWS = (10, 20, 40, 80, 120, 180, 250, 300)  # for four chains or more
_DENSE_AT_ONCE = 60
_HALVINGS = 6
_LONGEST_IN_TREE = 1.1  # three such steps pass a half turn
_FAR = 32.0  # a mean angle that only trees reach: twice the longest arc
_RETRIES = 3
_TREE_SHARE = 0.3  # of the transitions on a posterior with several time scales
_ARC_REJECTIONS = 0.35  # beside a tree's, since a rejected arc is lost whole
_RECENTRING_PRICE = 150  # in coordinates times gradients per draw
_COLLAPSED = 0.1  # a step that may be short because none would cross an edge


@dataclass(frozen=True)
class NUTS(Sampler):
    """The no-U-turn sampler, with a metric and a step that warm-up chooses.

    A higher `target_accept` gives smaller steps. A trajectory has fewer than `2**max_depth` of them. Where
    warm-up finds how long a trajectory should be, it takes that length in place of a search for the U-turn.
    """

    target_accept: float = 0.8
    max_depth: int = 10

    def __post_init__(self) -> None:
        object.__setattr__(self, "target_accept", between("target_accept", self.target_accept, 0, 1))
        object.__setattr__(self, "max_depth", whole("max_depth", self.max_depth, 1, 30))

    def warm_up(self, run: Run, inits: initialisation.Inits, length: int | None) -> Transition:
        if not run.target.size:
            return Metropolis().warm_up(run, inits, length)
        if not run.target.has_gradient:
            raise ModelError(
                "NUTS needs a gradient, and this target has none: leave out sampler=, or supply grad="
            )
        warmup = _Warmup(self, run, inits, climb=length != 0 or not inits)
        if length is None:
            warmup.reuse_earlier_draws()
            window = warmup.until_settled()
        else:
            window = warmup.for_exactly(length)
        if len(warmup.fitted.metric.stretch) and not run.alarms:
            run.alarms += unidentified(run, window)
        if warmup.edges:
            run.alarms += endless(run, warmup.edges)
            names = variables_at(run, warmup.edges)
            run.notes.append(
                f"The density has a jump or a hard edge in {names}, which took Metropolis steps."
            )
        transition = warmup.transition(adaptation_rate=0.0)
        return ridges.settled(run, transition) if run.chains.ridges.size and length is None else transition

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        if not (size := run.target.size):
            return Metropolis().restore(run, saved)
        return _transition(run, restored(saved["metric"], size), HmcTuning(**saved["tuning"]))


def _transition(run: Run, metric: Metric, tuning: HmcTuning) -> Transition:
    workspace = new_workspace(run.count, metric, run.chains.points.shape[1], tuning.max_depth)
    prepared = hmc.advance, (metric, tuning, workspace)
    return Transition(
        lambda span: prepared,
        True,
        _STATS,
        save=lambda: {"metric": metric._asdict(), "tuning": tuning._asdict()},
    )


class _Warmup:
    """Windows of steps, after each of which the chains pool their draws to choose how to go on."""

    def __init__(self, options: NUTS, run: Run, inits: initialisation.Inits, climb: bool) -> None:
        self.run, self.max_depth, self.target_accept = run, options.max_depth, options.target_accept
        size = run.target.size
        if climb:
            scale = initialisation.place_by_climbing(run, inits)
        else:
            initialisation.place(run, inits, gradient=True)
            scale = np.ones(size)
        self.fitted = MetricFit(diagonal(scale), scale)
        self.windows, self.recentred, self.recentring_price = 0, False, _RECENTRING_PRICE
        self.may_leave_modes = not (inits or run.target.discrete)
        self.travel = 0.0  # the mean angle of the last window's trajectories
        self.edges: list[int] = []  # the coordinates that cross one, and so leave the trajectories
        self.smooth = np.arange(size)  # the others
        run.chains.steps.fill(0.5)

    def reuse_earlier_draws(self) -> None:
        """Let the draws of an earlier fit stand in for the first windows. Those that check them still run."""
        if self.run.earlier and (adopted := reuse.adopt(self.run)):
            points, gradients = adopted
            self.fitted = fit_to_gradients(points[..., : self.run.target.size], gradients, self.fitted.metric)
            self.windows = 1 if self.fitted.non_gaussianity < GAUSSIAN else 3

    def until_settled(self) -> Trace:
        size = self.run.target.size
        for length in _WINDOWS[self.windows :]:
            if size <= _DENSE_AT_ONCE:  # a slightly longer window that spans the space saves a whole one
                length = max(length, size // 2 + 2)
            before = self.fitted
            settled = self._learn_metric(length * 4 // min(self.run.count, 4))
            gaussian = self.fitted.non_gaussianity < GAUSSIAN
            if settled and self.windows >= (2 if gaussian else 4):
                break
        if has_moved(before, self.fitted) and not self.recentred:
            self.run.alarms.append(unsettled(self.run, before, self.fitted))
        window = self._learn_step(20 if gaussian else 50)
        for _ in range(_RETRIES):
            if self._finds_edges(window):
                self._learn_metric(100)
                window = self._learn_step(100)
            elif window.stats[state.DIVERGING, :, window.points.shape[1] // 4 :].any():
                self.target_accept = (1 + self.target_accept) / 2
                window = self._learn_step(100)
        return window

    def for_exactly(self, length: int) -> Trace:
        *windows, last = split(length, _WINDOWS[0])
        for window in windows:
            self._learn_metric(window)
        return self._learn_step(last)

    def transition(self, adaptation_rate: float, depth: int = 30) -> Transition:
        """The move that suits what is known so far. Until the metric is trusted, `depth` bounds its cost."""
        non_gaussianity, depth = self.fitted.non_gaussianity, min(depth, self.max_depth)
        arriving = adaptation_rate > 0 and self.windows < 2  # on the way in, any drop in energy will do
        halvings = 0 if arriving else _HALVINGS
        arc, accept = _arc_for(non_gaussianity), self.target_accept
        if depth <= 2 or (non_gaussianity >= REGULAR and (self.windows < 3 or self.travel > _FAR)):
            trees = 1.0
        else:
            trees = _TREE_SHARE if non_gaussianity >= REGULAR else 0.0
            accept = 1 - (1 - accept) * _ARC_REJECTIONS
        # An arc of one step can stick in a tail, so the less Gaussian the posterior, the more arcs take two.
        longest = _LONGEST_IN_TREE if trees else arc / min(1.05 + 8 * non_gaussianity, 2.0)
        tuning = HmcTuning(
            depth, trees, arc, min(non_gaussianity, 0.2), longest, halvings, accept, adaptation_rate
        )
        metric = self.fitted.metric._replace(scale=self.fitted.metric.scale.copy())
        metric.scale[self.edges] = 0.0
        return _transition(self.run, metric, tuning)

    def _learn_metric(self, length: int) -> bool:
        """Run a window and fit the metric to it. Returns whether warm-up seems to have nothing left to do."""
        run, before = self.run, self.fitted
        trace = run.burn(self.transition(adaptation_rate=2.0, depth=4 + self.windows), length)
        recentred = self._recentred(trace) if self._worth_recentring(trace) else None
        points, gradients, _ = recentred or trace
        skip = length // 5 if self.windows < 2 else 0
        draws = points[:, skip:, : run.target.size]
        rough = self.windows > 0 and self._finds_edges(recentred or trace)
        self.fitted = fit_beside_edges(draws, gradients[:, skip:], before.metric, self.smooth)
        self.windows, self.recentred = self.windows + 1, recentred is not None
        moved, step = has_moved(before, self.fitted), pool_steps(run)
        if self.fitted.non_gaussianity >= REGULAR:
            self.travel = float(np.mean(2 ** trace.stats[state.TREE_DEPTH] * trace.stats[state.STEP_SIZE]))
        if self.fitted.non_gaussianity < GAUSSIAN:
            run.chains.steps.fill(math.pi)
        elif moved or self.recentred:
            run.chains.steps.fill(max(step, 0.5))
        apart = self.windows >= 2 and are_apart(points, self.fitted)
        weigh = apart and self.may_leave_modes and self.windows >= 4
        if weigh and initialisation.leave_negligible_modes(run, recentred or trace, self.fitted.metric):
            self.recentring_price = 0  # the centring was fitted to both modes
        # Draws that the old centring made badly do not show the scales under the new one.
        too_soon = self.windows < (4 if self.recentred else 2) or (
            self.recentred and before.non_gaussianity >= REGULAR
        )
        return not (too_soon or moved or apart or rough)

    def _finds_edges(self, trace: Trace) -> bool:
        """Whether this window shows more coordinates that cross an edge. Only one in trouble is searched."""
        run = self.run
        if not (trace.stats[state.DIVERGING].any() or run.chains.steps.min() < _COLLAPSED):
            return False
        if not (found := across_edges(run, trace.points, self.smooth)):
            return False
        self.edges, self.smooth = self.edges + found, np.setdiff1d(self.smooth, found)
        run.allow_ridges()
        run.chains.widths[:, found] = self.fitted.spread[found]
        run.chains.steps.fill(0.5)
        if self.may_leave_modes:
            initialisation.scout(run, self.edges)
        return True

    def _worth_recentring(self, trace: Trace) -> bool:
        """Whether draws cost enough to repay an attempt, which takes as long as thousands of small steps."""
        if not self.windows:
            return False
        work = self.run.target.size * trace.stats[state.N_STEPS].sum() / trace.stats[state.N_STEPS].size
        if work < self.recentring_price and (self.windows == 1 or self.fitted.non_gaussianity < REGULAR):
            return False
        # Each further attempt has less to find.
        self.recentring_price = 2 * max(self.recentring_price, _RECENTRING_PRICE)
        return True

    def _recentred(self, trace: Trace) -> Trace | None:
        """The window under better settings, if the target knows of any."""
        run = self.run
        points = trace.points.reshape(-1, trace.points.shape[2])
        free = (
            self.windows == 1 and self.fitted.non_gaussianity >= GAUSSIAN
        )  # two more windows will run anyway
        change = run.target.recentre(points, trace.gradients.reshape(len(points), -1), run.settings, free)
        if change is None:
            return None
        settings, move = change
        moved = np.ascontiguousarray(move(points)).reshape(trace.points.shape)
        run.resettle(settings, moved[:, -1])
        stats = trace.stats.copy()
        stats[state.LP], gradients = run.evaluate(moved, True)
        return Trace(moved, gradients, stats)

    def _learn_step(self, length: int) -> Trace:
        """Run a window under the final metric and give all chains one step."""
        run = self.run
        self.windows += 1
        window = run.burn(self.transition(adaptation_rate=1.0), length)
        pool_steps(run)
        return window


def _arc_for(non_gaussianity: float) -> float:
    """A quarter turn of the slowest coordinate, which makes Gaussian draws independent, and a little more.

    That coordinate's squared frequency is about `1 - non_gaussianity / 2`. The further the posterior is from Gaussian,
    the longer it takes to cross its tails.
    """
    return math.pi / 2 / math.sqrt(1 - min(non_gaussianity, 1.9) / 2) * (1.08 + 0.6 * non_gaussianity)
