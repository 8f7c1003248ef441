"""Random-walk Metropolis: its options, and the stages of its warm-up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.density import PADDING
from fermiac.errors import ModelError
from fermiac.mcmc import initialisation
from fermiac.mcmc.adaptation.mass_matrix import Metric, MetricFit, diagonal, fit_to_draws, restored
from fermiac.mcmc.adaptation.step_size import pool_step_sizes
from fermiac.mcmc.adaptation.windows import TOO_FEW_DRAWS, Reason, Schedule, Stage, changed_scale, growing
from fermiac.mcmc.metropolis import independent, walks
from fermiac.mcmc.options import between
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Transition
from fermiac.mcmc.sweep import SCALAR_ACCEPTANCE
from fermiac.mcmc.warmup import Sampler, without_adaptation
from fermiac.target import Floats

#: The best step and acceptance rate in many dimensions (Roberts, Gelman and Gilks, 1997).
BEST_STEP, _ACCEPTANCE = 2.38, 0.234
_UNTUNED_WARMUP = 1000  # as is customary
_MOST_THIN = 500


@dataclass(frozen=True)
class Metropolis(Sampler):
    """A random walk in unbounded space, or independent proposals.

    By default warm-up tunes the walk's scale and covariance, beginning at `scale`, and chooses the
    thinning. With `tune=False` each coordinate takes Normal steps of `scale`. `independent` is a
    distribution, or a dict of them by name, that proposes values in the variables' own space.
    """

    scale: float | None = None
    tune: bool = True
    independent: Any = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            object.__setattr__(self, "scale", between("scale", self.scale, 0, math.inf))
        if self.independent is not None:
            if self.scale is not None:
                raise ModelError("independent proposals have no scale: pass either scale= or independent=")
            several = isinstance(self.independent, Mapping)
            for proposal in self.independent.values() if several else [self.independent]:
                independent.check_proposal(proposal)

    def initialise(self, run: Run, steps: int | None) -> Schedule[Any]:
        target = run.target
        proposals = None if self.independent is None else independent.by_name(self.independent, target)
        for name, proposal in (proposals or {}).items():
            independent.check_cover(name, proposal, run)
        run.notes += independent.notes_on(self.independent, target)
        scale = np.full(target.size, self.scale or 1.0)
        if run.inits or not (target.has_gradient and target.size):
            initialisation.place(run, run.inits, gradient=False)
        else:
            seen = initialisation.place_by_pathfinder(run)
            scale = seen if self.tune and self.scale is None else scale
        if proposals:
            return without_adaptation(independent.Independent(proposals, run).transition(), _UNTUNED_WARMUP)
        run.chains.widths[:, : target.size] = scale
        if not self.tune:
            return without_adaptation(_walk(run, diagonal(scale), 0.0), _UNTUNED_WARMUP)
        # A walk takes about 3 steps per coordinate to forget.
        windows = growing(run, 50 + 15 * target.size, 9)
        return Schedule(
            MetricFit(diagonal(scale), scale),
            initial=[Stage("scales", _find_scales, [100])],
            slow=Stage("covariance", _adapt_covariance, windows, least=3) if target.size else None,
            terminal=Stage("step size", _adapt_step_size, [windows[2]]),
            finish=_finish,
        )

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        if self.independent is not None and (proposals := independent.by_name(self.independent, run.target)):
            return independent.Independent(proposals, run).restore(saved)
        return _transition(run, restored(saved["metric"], run.target.size), walks.RandomWalk(**saved["walk"]))


def _transition(run: Run, metric: Metric, walk: walks.RandomWalk) -> Transition:
    work = np.empty((run.count, walks.WORK_ROWS, run.chains.points.shape[1] + PADDING))
    prepared = walks.walk, (metric, walk, work)
    return Transition(
        lambda span: prepared,
        False,
        walks.STATS,
        save=lambda: {"metric": metric._asdict(), "walk": walk._asdict()},
    )


def _walk(run: Run, metric: Metric, adaptation_rate: float, jointly: bool = True) -> Transition:
    accept = _ACCEPTANCE + (SCALAR_ACCEPTANCE - _ACCEPTANCE) / max(size := run.target.size, 1)
    return _transition(run, metric, walks.RandomWalk(jointly and size > 0, accept, adaptation_rate))


def sweep_for_scales(run: Run, sweeps: int) -> Floats:
    """Move one coordinate at a time, which finds scales of any size fast, and return those scales."""
    run.burn(_walk(run, diagonal(np.ones(run.target.size)), 1.5, jointly=False), sweeps)
    scales: Floats = np.median(run.chains.widths[:, : run.target.size], axis=0) / BEST_STEP
    return scales


def _find_scales(run: Run, fit: MetricFit, steps: int) -> tuple[MetricFit, Reason | None]:
    scale = sweep_for_scales(run, steps)
    run.chains.steps.fill(BEST_STEP / math.sqrt(max(len(scale), 1)))
    return MetricFit(diagonal(scale), scale), TOO_FEW_DRAWS


def _adapt_covariance(run: Run, before: MetricFit, steps: int) -> tuple[MetricFit, Reason | None]:
    size = run.target.size
    points = run.burn(_walk(run, before.metric, 1.0), steps).points[:, steps // 5 :, :size]
    fit = fit_to_draws(points, run.count * points.shape[1] / (1 + 2 * size), before.metric)
    run.chains.steps.fill(BEST_STEP / math.sqrt(size))
    return fit, changed_scale(before, fit)


def _adapt_step_size(run: Run, fit: MetricFit, steps: int) -> tuple[MetricFit, Reason | None]:
    run.burn(_walk(run, fit.metric, 0.5), steps)
    pool_step_sizes(run.chains.steps)
    return fit, None


def _finish(run: Run, fit: MetricFit) -> Transition:
    """Even on a Gaussian, a walk needs about two steps per coordinate for half an independent draw."""
    least = min(2 * run.target.size + 2, _MOST_THIN)
    most = _MOST_THIN if run.target.discrete else min(10 * least, _MOST_THIN)
    return _walk(run, fit.metric, 0.0)._replace(thin=least, most_thin=most)
