"""The kernel of moves that a fitted mixture guides: independent, local, Hamiltonian and by coordinate."""

import math
from typing import NamedTuple

import numpy as np

from fermiac.approx.mixtures import StudentMixture
from fermiac.approx.shears import Shears, straighten, unstraighten
from fermiac.density import LIKELIHOOD, PADDING, Density, add_scaled, copy, dot, evaluate
from fermiac.mcmc import state
from fermiac.mcmc.adaptation.step_size import adapt_step_size
from fermiac.mcmc.population.populations import STATS, Population, give_draw
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Chains, KernelArgs, Round, Trace, Transition
from fermiac.mcmc.stream import Stream, fill_normal, normal, uniform
from fermiac.mcmc.sweep import sweep
from fermiac.runtime import jit, kernel
from fermiac.target import Floats

_LOCAL_ACCEPTANCE, _HAMILTONIAN_ACCEPTANCE = 0.35, 0.7
_LONGEST_STEP = 1.5
_REVERSIBLE, _AXIAL, _HAMILTONIAN, _REDRAW = range(4)  # the last is followed by one for each coordinate
_CAREFUL_SHARE = 0.25  # of the trajectories
_AXIAL_SHARE = 0.5  # of the local moves without a gradient
#: Rows of the trace that only NUTS uses otherwise: independent proposals, and their summed chances.
_TRIED, _SUCCEEDED = state.TREE_DEPTH, state.STEP_SIZE
_TRAVEL, _MOST_LEAPS = 1.6, 32  # about a quarter turn of a Gaussian
_FARTHEST = 14.0  # the log of a redrawn coordinate's distance from a component, in its widths: a million


class GuidedTuning(NamedTuple):
    """How chains move during one stretch of a run."""

    independent: float  # the share of proposals that are drawn from the mixture; the others are local
    hamiltonian: bool
    adaptation_rate: float  # of the local step's adaptation; 0 after warm-up
    redraws: bool = False  # whether each step also proposes a new value for each coordinate alone


class _Trial(NamedTuple):
    """The log density at the trial point, and the Hastings term in two parts."""

    lp: float
    term: float
    switch: float  # for the way back drawing the same component, which no choice of step controls


class _Mover(NamedTuple):
    """All that one chain's proposals need."""

    mixture: StudentMixture
    shears: Shears
    density: Density
    chain: int
    stream: Stream
    trial: Floats
    white: Floats  # a vector in a component's own coordinates
    gradient: Floats
    terms: Floats  # of the mixture's density, as shares of it


def transition(
    run: Run, population: Population, mixture: StudentMixture, shears: Shears, moves: GuidedTuning
) -> Transition:
    """The move in which each draw takes the next member of the population a few steps further.

    The mixture stands for the posterior once `shears` have straightened it. Hamiltonian moves and redraws
    take no shears. It may cover the whole numbers too, each as the interval that rounds to it.
    """
    work = np.empty((run.count, 4, max(population.points.shape[2], len(mixture.weights)) + PADDING))
    prepared = advance, (mixture, shears, moves, work, population)
    return Transition(
        lambda span: prepared, moves.hamiltonian, STATS, carried=population, members=population.lp.shape[1]
    )


def success_rate(stats: Floats) -> float:
    """The mean chance of acceptance of a trace's independent proposals."""
    tried = stats[_TRIED].sum()
    return float(stats[_SUCCEEDED].sum() / tried) if tried else 0.5


def share_for(stats: Floats) -> float:
    """The share of independent proposals that their success in a trace has earned."""
    return 0.15 + 0.8 * success_rate(stats)


@jit
def _whiten(mover: _Mover, k: int, point: Floats) -> float:
    """Put a point into the coordinates of component `k`, and return its squared length."""
    white, mean, whitener = mover.white, mover.mixture.means[k], mover.mixture.whiteners[k]
    for i in range(len(white)):
        white[i] = point[i] - mean[i]
    for i in range(len(white) - 1, -1, -1):
        white[i] = dot(whitener[i, : i + 1], white)
    return dot(white, white)


@jit
def _log_mixture(mover: _Mover, point: Floats) -> float:
    mixture, terms, top, total = mover.mixture, mover.terms, -math.inf, 0.0
    for k in range(len(terms)):
        nu = mixture.degrees[k]
        terms[k] = mixture.heights[k] - 0.5 * (nu + len(mover.white)) * math.log1p(
            _whiten(mover, k, point) / nu
        )
        top = max(top, terms[k])
    for k in range(len(terms)):
        terms[k] = math.exp(terms[k] - top)
        total += terms[k]
    for k in range(len(terms)):
        terms[k] /= total
    return top + math.log(total)


@jit
def _pick(stream: Stream, shares: Floats) -> int:
    left = uniform(stream)
    for k in range(len(shares) - 1):
        left -= shares[k]
        if left < 0.0:
            return k
    return len(shares) - 1


@jit
def _chi_squared(stream: Stream, degrees: float) -> float:
    total = 0.0
    for _ in range(int(degrees)):
        total += normal(stream) ** 2
    return total


@jit
def _enter_mixture(mover: _Mover) -> None:
    """Take the trial point into the mixture's space."""
    for i in range(len(mover.gradient), len(mover.white)):
        mover.trial[i] += uniform(mover.stream) - 0.5
    straighten(mover.shears, mover.trial)


@jit
def _evaluate_trial(mover: _Mover) -> float:
    """Take the trial point back, and return its log density."""
    unstraighten(mover.shears, mover.trial)
    for i in range(len(mover.gradient), len(mover.white)):
        mover.trial[i] = np.floor(mover.trial[i] + 0.5)
    return evaluate(mover.density, mover.chain, mover.trial, mover.gradient)


@jit
def _reversible(mover: _Mover, step: float) -> _Trial:
    """A proposal that is reversible under the mixture: independent for an infinite step, else local.

    The local one draws the point's component and scale, then takes a Crank-Nicolson step (arXiv 2407.07781).
    """
    mixture, stream, white, trial = mover.mixture, mover.stream, mover.white, mover.trial
    _enter_mixture(mover)
    term = _log_mixture(mover, trial)
    k = _pick(stream, mixture.weights if step == math.inf else mover.terms)
    nu, length = mixture.degrees[k], _whiten(mover, k, trial)
    if step == math.inf:
        kept, fresh = 0.0, math.sqrt(nu / _chi_squared(stream, nu))
    else:
        step = min(step * math.exp(0.8 * normal(stream)), 1.0)
        kept = math.sqrt(1.0 - step * step)
        fresh = step * math.sqrt((nu + length) / _chi_squared(stream, nu + len(white)))
    for i in range(len(white)):
        white[i] = kept * white[i] + fresh * normal(stream)
        trial[i] = mixture.means[k, i] + dot(mixture.roots[k, i, : i + 1], white)
    term -= _log_mixture(mover, trial)
    return _Trial(_evaluate_trial(mover), term, 0.0)


@jit
def _along_axis(mover: _Mover) -> _Trial:
    """A random walk on one axis of the point's component. It frees a chain from an unforeseen tail."""
    stream, trial, size = mover.stream, mover.trial, len(mover.white)
    _enter_mixture(mover)
    _log_mixture(mover, trial)
    k, axis = _pick(stream, mover.terms), int(uniform(stream) * size)
    share, length = mover.terms[k], normal(stream) * math.exp(0.7 + normal(stream))
    for i in range(size):
        trial[i] += length * mover.mixture.roots[k, i, axis]
    _log_mixture(mover, trial)
    return _Trial(_evaluate_trial(mover), 0.0, math.log(mover.terms[k] / share))


@jit
def _width(mixture: StudentMixture, k: int, i: int) -> float:
    return math.sqrt(dot(mixture.roots[k, i, : i + 1], mixture.roots[k, i]))


@jit
def _redraw_density(mixture: StudentMixture, i: int, value: float) -> float:
    total = 0.0
    for k in range(len(mixture.weights)):
        distance = abs(value - mixture.means[k, i])
        log = math.log(distance / _width(mixture, k, i))
        if abs(log) < _FARTHEST:
            total += mixture.weights[k] / (distance * (1.0 + log * log))
    return total


@jit
def _redraw(mover: _Mover, i: int) -> _Trial:
    """An independent proposal for one coordinate, which reaches any combination of the components' values.

    The log of its distance from a component is Cauchy, so that it also leads from a spike to an unknown slab.
    """
    mixture, stream, trial = mover.mixture, mover.stream, mover.trial
    k, log = _pick(stream, mixture.weights), math.tan(math.atan(_FARTHEST) * (2.0 * uniform(stream) - 1.0))
    back = _redraw_density(mixture, i, trial[i])
    side = 1.0 if uniform(stream) < 0.5 else -1.0
    trial[i] = mixture.means[k, i] + side * _width(mixture, k, i) * math.exp(log)
    forth = _redraw_density(mixture, i, trial[i])
    if back == 0.0 or forth == 0.0:
        return _Trial(-math.inf, 0.0, 0.0)
    return _Trial(evaluate(mover.density, mover.chain, trial, mover.gradient), math.log(back / forth), 0.0)


@jit
def _kick(mover: _Mover, root: Floats, by: float) -> None:
    for i in range(len(mover.gradient)):
        add_scaled(by * mover.gradient[i], root[i, : i + 1], mover.white)


@jit
def _hamiltonian(mover: _Mover, step: float) -> _Trial:
    """A trajectory under the metric of the point's component, which the way back must draw too."""
    stream, momentum, trial = mover.stream, mover.white[: len(mover.gradient)], mover.trial
    _log_mixture(mover, trial)
    k = _pick(stream, mover.terms)
    if uniform(stream) < _CAREFUL_SHARE:  # for a neck that is narrower than any component
        step *= math.exp(-5.0 * uniform(stream))
    root, leaps = mover.mixture.roots[k], min(int(_TRAVEL / step + uniform(stream)), _MOST_LEAPS)
    step *= 0.6 + 0.8 * uniform(stream)
    fill_normal(stream, momentum)
    term, share = 0.5 * dot(momentum, momentum), mover.terms[k]
    lp = evaluate(mover.density, mover.chain, trial, mover.gradient)
    for _ in range(leaps):
        _kick(mover, root, 0.5 * step)
        for i in range(len(momentum)):
            trial[i] += step * dot(root[i, : i + 1], momentum)
        lp = evaluate(mover.density, mover.chain, trial, mover.gradient)
        if lp == -math.inf:
            return _Trial(lp, 0.0, 0.0)
        _kick(mover, root, 0.5 * step)
    term -= 0.5 * dot(momentum, momentum)
    _log_mixture(mover, trial)
    return _Trial(lp, term, math.log(mover.terms[k] / share))


@jit
def _chance(gain: float) -> float:
    return 0.0 if math.isnan(gain) else math.exp(min(gain, 0.0))


@jit
def _move(mover: _Mover, population: Population, kind: int, step: float) -> tuple[float, bool, float]:
    """Returns the chance of accepting, whether it did, and that chance as far as the step decides it."""
    chain, member = mover.chain, population.turn[mover.chain]
    point = population.points[chain, member]
    copy(point, mover.trial)
    if kind >= _REDRAW:
        lp, term, switch = _redraw(mover, kind - _REDRAW)
    elif kind == _AXIAL:
        lp, term, switch = _along_axis(mover)
    else:
        lp, term, switch = _hamiltonian(mover, step) if kind == _HAMILTONIAN else _reversible(mover, step)
    gain = lp - population.lp[chain, member] + term
    chance, merit = _chance(gain + switch), _chance(gain)
    if not uniform(mover.stream) < chance:
        return chance, False, merit
    copy(mover.trial, point)
    population.lp[chain, member] = lp
    population.likelihood[chain, member] = mover.density.values[chain, LIKELIHOOD]
    return chance, True, merit


@jit
def _move_whole_numbers(mover: _Mover, population: Population, chains: Chains, gain: float) -> float:
    density, chain, member = mover.density, mover.chain, population.turn[mover.chain]
    point, before = population.points[chain, member], population.lp[chain, member]
    lp, rate = sweep(density, chains, chain, point, mover.gradient, before, len(mover.gradient), gain)
    if lp != before:
        population.lp[chain, member] = evaluate(density, chain, point, mover.gradient)
        population.likelihood[chain, member] = density.values[chain, LIKELIHOOD]
    return rate


@jit
def _advance(
    mover: _Mover,
    moves: GuidedTuning,
    population: Population,
    chains: Chains,
    trace: Trace,
    span: Round,
) -> None:
    chain, size = mover.chain, len(mover.white)
    local = _HAMILTONIAN if moves.hamiltonian else _REVERSIBLE
    aim = _HAMILTONIAN_ACCEPTANCE if moves.hamiltonian else _LOCAL_ACCEPTANCE
    for draw in range(span.begin, span.end):
        rates, rate, accepted, tried, succeeded = 0.0, 0.0, False, 0.0, 0.0
        for _ in range(span.thin):
            if len(mover.gradient) < len(mover.trial):
                rate = _move_whole_numbers(
                    mover, population, chains, moves.adaptation_rate / math.sqrt(1.0 + draw)
                )
            for i in range(len(mover.gradient) * moves.redraws):
                _move(mover, population, _REDRAW + i, 0.0)
            if size and uniform(mover.stream) < moves.independent:
                rate, accepted, merit = _move(mover, population, _REVERSIBLE, math.inf)
                tried, succeeded = tried + 1.0, succeeded + rate
            elif size and local == _REVERSIBLE and uniform(mover.stream) < _AXIAL_SHARE:
                rate, accepted, merit = _move(mover, population, _AXIAL, 0.0)
            elif size:
                rate, accepted, merit = _move(mover, population, local, chains.steps[chain])
                chains.steps[chain] = min(
                    adapt_step_size(chains.steps[chain], merit - aim, moves.adaptation_rate, draw),
                    _LONGEST_STEP,
                )
            if mover.density.stop[0]:
                return
            rates += rate
        trace.stats[_TRIED, chain, draw], trace.stats[_SUCCEEDED, chain, draw] = tried, succeeded
        give_draw(population, chains, trace, chain, draw, rates / span.thin, accepted)


@kernel
def advance(
    mixture: StudentMixture,
    shears: Shears,
    moves: GuidedTuning,
    work: Floats,
    population: Population,
    args: KernelArgs,
) -> None:
    """Run one round."""
    density, chains, trace, span, first, last = args
    (count, size), width = mixture.means.shape, chains.points.shape[1]
    for chain in range(first, last):
        own, stream = work[chain], chains.streams[chain]
        trial, white, terms = own[0, :width], own[1, :size], own[3, :count]
        gradient = own[2, : width - chains.fixed_sums.shape[1]]
        mover = _Mover(mixture, shears, density, chain, stream, trial, white, gradient, terms)
        _advance(mover, moves, population, chains, trace, span)
