"""Sequential Monte Carlo: particles go from the prior to the posterior as the likelihood is phased in."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.approx.mixtures import StudentMixture, guarded, mixture_of, refit
from fermiac.approx.shears import no_shears
from fermiac.errors import ModelError
from fermiac.mcmc.adaptation.ridges import fit_ridges
from fermiac.mcmc.adaptation.step_size import pool_step_sizes
from fermiac.mcmc.adaptation.windows import Schedule
from fermiac.mcmc.options import whole
from fermiac.mcmc.population import guided
from fermiac.mcmc.population.populations import Population, population_at
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Transition
from fermiac.mcmc.warmup import Sampler, without_adaptation
from fermiac.target import Floats, Generative

_KEPT = 0.7  # the share of the particles that each reweighting leaves effective
_MEMORY = 0.1  # the correlation with their starts at which particles have moved far enough
_MOST_PASSES, _MOST_STAGES = 8, 2000
_FEWEST_VALID = 10
_DEGREES, _GUARD = (8, 4, 30), 0.04  # of the mixture that guides the moves
_MOST_DRIFT = 0.4  # in log evidence
_NOISE = 3.0  # about three standard errors of a change in `_log_gain`, times the root of the particles


@dataclass(frozen=True)
class SMC(Sampler):
    """Tempering from the prior to the posterior, which weighs separate modes and gives the evidence.

    A chain is one run of `particles`: by default 2,000, or 1,000 if the model calls a Python function. At the
    end the particles give the draws in turn, each after a few more moves. `warmup` adds draws to discard.
    """

    particles: int | None = None

    def __post_init__(self) -> None:
        if self.particles is not None:
            object.__setattr__(
                self, "particles", whole("particles", self.particles, 2 * _FEWEST_VALID, 10**7)
            )

    def initialise(self, run: Run, steps: int | None) -> Schedule[Any]:
        """Tempering brings the particles to the posterior, and leaves warm-up nothing to tune."""
        assert isinstance(run.target, Generative)
        count = self.particles or (2000 if run.target.compiled else 1000)
        points = run.target.prior_draws(run.count * count, run.rng)
        if run.inits:
            raise ModelError("SMC starts from draws of the prior: leave out init=")
        tempering = _Tempering(run, points.reshape(run.count, count, -1))
        while run.settings[0] < 1:
            tempering.move(tempering.reweigh())
        log, error = tempering.evidence()
        run.constants |= {"log_evidence": log, "log_evidence_se": error}
        run.notes.append(
            f"Each chain took {count:,} particles through {tempering.stages} temperatures. "
            f"The log evidence is {log:.3f} with a standard error of {error:.3f}."
        )
        run.alarms += tempering.alarms()
        return without_adaptation(tempering.transition(0.0)._replace(thin=tempering.steps), 0)


class _Tempering:
    """The runs share their temperatures and their moves, and never a particle."""

    def __init__(self, run: Run, points: Floats) -> None:
        self.run, self.stages, self.steps, self.independent = run, 0, 2, 0.5
        self.mixture: StudentMixture | None = None
        self.earlier: tuple[Floats, Floats] | None = None  # points and their log likelihoods
        self.log_evidence, self.variance, self.drift = np.zeros(run.count), 0.0, 0.0
        posterior = run.evaluate(points, False)[0]
        run.chains.points[:] = points[:, 0]
        self._heat(0.0)
        self.population = population = population_at(run, points)
        valid = np.isfinite(posterior + population.lp)
        population.likelihood[:] = np.where(valid, posterior - population.lp, -np.inf)
        if valid.sum(1).min() < _FEWEST_VALID:
            cause = run.target.explain(points[~valid][0], run.target.settings)
            raise ModelError(
                f"only {valid.sum()} of {valid.size:,} prior draws are possible: at another, {cause}. "
                "Use priors that keep to what the data allow, or more particles="
            )
        run.chains.steps.fill(0.7)

    def _heat(self, temperature: float) -> None:
        self.run.resettle(np.concatenate([[temperature], self.run.settings[1:]]), self.run.chains.points)

    def transition(self, adaptation_rate: float) -> Transition:
        if self.mixture:
            mixture = guarded(self.mixture, _GUARD)
        else:  # there are only discrete latents
            mixture = mixture_of(np.ones(1), np.empty((1, 0)), np.empty((1, 0, 0)), 1)
        hamiltonian = self.run.target.has_gradient and self.mixture is not None
        moves = guided.GuidedTuning(self.independent, hamiltonian, adaptation_rate)
        return guided.transition(self.run, self.population, mixture, no_shears(self.run.target.size), moves)

    def reweigh(self) -> float:
        """Go to the next temperature, resample, and fit the mixture that guides moves. Returns the rise."""
        run, (points, lp, likelihood, _) = self.run, self.population
        self.stages += 1
        top, left = likelihood.max(1, keepdims=True), 1 - run.settings[0]
        rise = left if self.stages == _MOST_STAGES else _rise(likelihood - top, left)
        weights = np.exp(rise * (likelihood - top))
        self.log_evidence += rise * top[:, 0] + np.log(weights.mean(1))
        self.variance += max(1 / _effective_share(weights) - 1, 0.0) / weights.size
        lp += rise * likelihood
        for chain, own in enumerate(weights):
            chosen = _resample(own, run.rng)
            for array in points, lp, likelihood:
                array[chain] = array[chain, chosen]
        self._heat(1.0 if rise == left else run.settings[0] + rise)
        if size := run.target.size:
            self._refit(points[..., :size].reshape(-1, size).copy(), likelihood.flatten(), rise)
        return float(rise)

    def _refit(self, points: Floats, likelihood: Floats, rise: float) -> None:
        """Fit the mixture to the particles of a stage ago: a fit to those it moves biases the evidence."""
        guides = points
        if self.earlier:
            earlier, scores = self.earlier
            guides = earlier[_resample(np.exp(rise * (scores - scores.max())), self.run.rng)]
        self.mixture = refit(guides, 0.3 * len(guides), self.mixture, _DEGREES, self.run.rng)
        self.earlier = points, likelihood

    def move(self, rise: float) -> None:
        """Move the particles until they have forgotten where they were, or stall, and no longer drift.

        A drift in what they would say about the evidence shows that they had fallen behind the temperature.
        """
        run, population = self.run, self.population
        fit_ridges(run, population.points)
        start, memory, steps, total = _median_sides(population), 1.0, max(self.steps // 2, 2), 0
        gains, noise = [_log_gain(population, rise)], _NOISE / math.sqrt(population.lp.size)
        for _ in range(_MOST_PASSES):
            trace = run.advance(self.transition(adaptation_rate=0.5), population.lp.shape[1], steps)
            pool_step_sizes(run.chains.steps)
            self.independent, total = min(guided.share_for(trace.stats), 0.7), total + steps
            before, memory = memory, float((start * _median_sides(population)).mean((0, 1)).max())
            gains.append(_log_gain(population, rise))
            if abs(gains[-1] - gains[-2]) < noise and (memory < _MEMORY or memory > 0.97 * before):
                break
            steps = max(total // 2, 1)
        self.steps = min(total, 100)
        self.drift += max(abs(gains[-1] - gains[0]) - noise, 0.0)

    def evidence(self) -> tuple[float, float]:
        """The log of the runs' mean, and its error: from their spread or their weights, and any drift."""
        top = self.log_evidence.max()
        ratios = np.exp(self.log_evidence - top)
        between = self.log_evidence.var(ddof=1) / len(ratios) if len(ratios) > 1 else 0.0
        return float(top + np.log(ratios.mean())), math.sqrt(max(between, self.variance) + self.drift**2)

    def alarms(self) -> list[str]:
        names, spread = ", ".join(self.run.target.latents[:4]), np.ptp(self.log_evidence)
        if spread > 1 + 5 * math.sqrt(self.variance * self.run.count):
            return [
                f"The runs of SMC disagree on the log evidence by {spread:.1f}, so some lost part of the "
                f"posterior of {names}. Try fm.SMC(particles=10000)."
            ]
        if self.drift > _MOST_DRIFT:
            return [
                f"The particles fell behind the temperature, so the evidence and the weights of any modes of "
                f"{names} may be off. Use priors that are less vague, or try fm.SMC(particles=10000)."
            ]
        return []


def _log_gain(population: Population, rise: float) -> float:
    """What a further rise in temperature would add to the log evidence."""
    top = population.likelihood.max()
    return float(rise * top + np.log(np.exp(rise * (population.likelihood - top)).mean()))


def _effective_share(weights: Floats) -> float:
    return float(np.mean(weights.mean(1) ** 2 / (weights**2).mean(1)))


def _rise(likelihood: Floats, most: float) -> float:
    """The rise in temperature that keeps enough of the possible particles effective, by bisection."""
    aim = _KEPT * np.isfinite(likelihood).mean()
    if _effective_share(np.exp(most * likelihood)) >= aim:
        return most
    low, high = -700.0, math.log(most)
    for _ in range(16):
        middle = (low + high) / 2
        enough = _effective_share(np.exp(math.exp(middle) * likelihood)) >= aim
        low, high = (middle, high) if enough else (low, middle)
    return math.exp(low)


def _resample(weights: Floats, rng: np.random.Generator) -> Any:
    """Systematic resampling, shuffled so that any stretch of the particles is a fair sample."""
    edges = weights.cumsum()
    marks = (np.arange(len(edges)) + rng.random()) * (edges[-1] / len(edges))
    return rng.permutation(np.searchsorted(edges, marks.clip(max=np.nextafter(edges[-1], 0)), "right"))


def _median_sides(population: Population) -> Floats:
    """The side of the median on which each coordinate and the likelihood lie, standardised."""
    values = np.concatenate([population.points, population.likelihood[..., None]], 2)
    sides = np.sign(values - np.median(values, (0, 1)))
    scores: Floats = np.nan_to_num((sides - sides.mean((0, 1))) / sides.std((0, 1)))
    return scores
