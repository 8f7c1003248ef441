"""The Kalman filter and its smoother, which also gives the gradient of the likelihood.

Observations enter one number at a time (Durbin and Koopman, "Time Series Analysis by State Space Methods").
With m states, a mean is kept as row and column m of its covariance, so that the same steps update both.
Forwards that matrix is [[P, a], [a', .]]. Backwards it is [[N, r], [r', .]], where r is the slope of the log
likelihood in a, and (r r' - N) / 2 is its slope in P. Rows are padded to whole vectors, and the zeros of the
transition and the design are skipped.
"""

import math
from typing import Any, NamedTuple

from fermiac.graph.node import Array, Node, is_constant
from fermiac.graph.ops.elementwise import where
from fermiac.graph.ops.kernels import Kernel
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.runtime import jit, kernel
from fermiac.runtime.vectors import WIDTH, fma, load, padded, store, total, transpose_block, zero


class Series(NamedTuple):
    """A model of n steps with m states and p outcomes. An axis of time, t, may also have length 1."""

    transition: Any  # (t, m, m). The last n - 1 of these, and of the next, are used
    state_cov: Any  # (t, m, m)
    design: Any  # (t, p, m)
    noise: Any  # (t, p): variances
    mean: Any  # (1, m), of the first state
    cov: Any  # (1, m, m)
    y: Any  # (n, p), finite
    seen: Any  # (n, p): 0 in a gap


class Results(NamedTuple):
    """The log likelihood, its slopes, and what the smoother finds. Those that are not asked for are empty."""

    log_p: Any
    transition: Any
    state_cov: Any
    design: Any
    noise: Any
    mean: Any
    cov: Any
    y: Any
    #: Of each outcome, given all other outcomes that were seen.
    means: Any
    variances: Any
    #: The mean of the states given all that was seen.
    states: Any


class _Work(NamedTuple):
    moments: Any  # the matrix that is carried from step to step
    product: Any
    turned: Any
    added: Any  # forwards the state's covariance, and backwards the sum of slopes in it
    slope: Any  # the sum of slopes in the transition
    values: Any  # the entries of each row of the transition that are not 0,
    columns: Any  # their columns,
    counts: Any  # and how many there are
    design: Any
    lines: Any
    gains: Any  # for each outcome: its covariance with the states, and its expected value less its own
    variances: Any  # of each outcome, given those before it
    history: Any  # the moments after each step, if they are needed


#: The rows of `lines`: 1 in place m, 1 in the places before it, and two for results on the way.
_LAST, _STATES, _FIRST, _SECOND = range(4)


@jit(inline=True)
def _row_at(t: int, steps: int, array: Any) -> int:
    return t + len(array) - steps if len(array) > 1 else 0


@jit
def _compress(matrix: Any, work: _Work) -> None:
    """List the entries of a transition, with a further 1 that passes the mean on."""
    m = len(matrix)
    for i in range(m):
        count = 0
        for j in range(m):
            work.values[i, count], work.columns[i, count] = matrix[i, j], j
            count += matrix[i, j] != 0
        work.counts[i] = count
    work.values[m, 0], work.columns[m, 0], work.counts[m] = 1.0, m, 1


@jit
def _pad(matrix: Any, out: Any) -> None:
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            out[i, j] = matrix[i, j]


@jit
def _pad_symmetric(matrix: Any, out: Any) -> None:
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            out[i, j] = 0.5 * (matrix[i, j] + matrix[j, i])


@jit
def _flush(padded_sum: Any, out: Any) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j], padded_sum[i, j] = padded_sum[i, j], 0.0


@jit(inline=True)
def _move(source: Any, work: _Work) -> None:
    """`product = transition @ source`, and `turned` is its transpose."""
    width = len(source)
    for j in range(0, width, WIDTH):
        for i in range(len(work.counts)):
            row = zero()
            for k in range(int(work.counts[i])):
                row = fma(work.values[i, k], load(source, int(work.columns[i, k]), j), row)
            store(work.product, i, j, row)
    for j in range(0, width, WIDTH):
        for i in range(0, width, WIDTH):
            transpose_block(work.product, work.turned, i, j)


@jit(inline=True)
def _move_again(work: _Work, share: float) -> None:
    """Finish `moments = transition @ moments @ transition.T + share * added`. Asymmetry would build up."""
    _move(work.turned, work)
    for j in range(0, len(work.moments), WIDTH):
        for i in range(len(work.counts)):
            row = fma(0.5, load(work.product, i, j), fma(share, load(work.added, i, j), zero()))
            store(work.moments, i, j, fma(0.5, load(work.turned, i, j), row))


@jit(inline=True)
def _combine(weights: Any, row: int, matrix: Any, count: int, j: int, start: Any) -> Any:
    """`start` and a vector of `weights[row, :count] @ matrix[:count]`."""
    for k in range(count):
        start = fma(weights[row, k], load(matrix, k, j), start)
    return start


@jit(inline=True)
def _add_outer(matrix: Any, count: int, factor: float, vectors: Any, row: int) -> None:
    for j in range(0, matrix.shape[1], WIDTH):
        scaled = fma(factor, load(vectors, row, j), zero())
        for k in range(count):
            store(matrix, k, j, fma(vectors[row, k], scaled, load(matrix, k, j)))


@jit(inline=True)
def _predict_outcome(work: _Work, i: int, at: int, y: float) -> float:
    """Store the gains of outcome i, and return its variance without its own noise."""
    spread = zero()
    for j in range(0, len(work.moments), WIDTH):
        gain = fma(-y, load(work.lines, _LAST, j), zero())
        for k in range(len(work.counts) - 1):
            if work.design[i, k] != 0:
                gain = fma(work.design[i, k], load(work.moments, k, j), gain)
        store(work.gains, at, j, gain)
        spread = fma(load(work.design, i, j), gain, spread)
    return total(spread)  # type: ignore[no-any-return]


@jit
def _filter(given: Series, work: _Work) -> float:
    (steps, outcomes), m, log_p = given.y.shape, given.mean.shape[1], 0.0
    _pad_symmetric(given.cov[0], work.moments)
    for k in range(m):
        work.moments[k, m] = work.moments[m, k] = given.mean[0, k]
    for t in range(steps):
        if t == 1 or (t and len(given.transition) > 1):
            _compress(given.transition[_row_at(t, steps, given.transition)], work)
        if t == 1 or (t and len(given.state_cov) > 1):
            _pad_symmetric(given.state_cov[_row_at(t, steps, given.state_cov)], work.added)
        if t == 0 or len(given.design) > 1:
            _pad(given.design[t], work.design)
        if t:
            _move(work.moments, work)
            _move_again(work, 1.0)
        for i in range(outcomes):
            at, noise = t * outcomes + i, given.noise[_row_at(t, steps, given.noise), i]
            work.variances[at] = variance = _predict_outcome(work, i, at, given.y[t, i]) + noise
            if given.seen[t, i]:
                log_p -= 0.5 * (math.log(variance) + work.gains[at, m] ** 2 / variance) + LOG_SQRT_2PI
                _add_outer(work.moments, m + 1, -1 / variance, work.gains, at)
        if len(work.history):
            saved = work.history[t]
            for j in range(0, len(work.moments), WIDTH):
                for k in range(m + 1):
                    store(saved, k, j, load(work.moments, k, j))
    return log_p


@jit(inline=True)
def _absorb(work: _Work, i: int, error: float, variance: float, precision: float) -> None:
    """Take outcome i into N and r, given the product of its gains with them in `_FIRST`."""
    lines, design = work.lines, work.design
    for j in range(0, len(work.moments), WIDTH):
        half = fma(error / variance, load(lines, _LAST, j), fma(0.5 * precision, load(design, i, j), zero()))
        store(lines, _SECOND, j, fma(-1 / variance, load(lines, _FIRST, j), half))
    for j in range(0, len(work.moments), WIDTH):
        z, half = load(design, i, j), load(lines, _SECOND, j)
        for k in range(len(work.counts)):
            store(
                work.moments,
                k,
                j,
                fma(lines[_SECOND, k], z, fma(design[i, k], half, load(work.moments, k, j))),
            )


@jit
def _add_design_slope(work: _Work, t: int, i: int, score: float, precision: float, out: Any) -> None:
    """This needs the moments before the outcome was seen, so it takes the outcome out of the history."""
    m, at, lines, before = len(out), t * len(work.design) + i, work.lines, work.history[t]
    _add_outer(before, m + 1, 1 / work.variances[at], work.gains, at)
    for k in range(m):
        own = lines[_FIRST, k] / work.variances[at] - precision * work.design[i, k]
        lines[_SECOND, k] = score * work.moments[m, k] + own
    lines[_SECOND, m] = score
    for j in range(0, len(work.moments), WIDTH):
        store(lines, _FIRST, j, _combine(lines, _SECOND, before, m + 1, j, zero()))
    for k in range(m):
        out[k] += lines[_FIRST, k]


@jit(inline=True)
def _smooth_outcome(given: Series, out: Results, work: _Work, t: int, i: int) -> None:
    (steps, outcomes), m, explained = given.y.shape, given.mean.shape[1], zero()
    at = t * outcomes + i
    for j in range(0, len(work.moments), WIDTH):
        product = _combine(work.gains, at, work.moments, m, j, zero())
        store(work.lines, _FIRST, j, product)
        explained = fma(
            fma(load(work.lines, _STATES, j), load(work.gains, at, j), zero()), product, explained
        )
    error, variance = -work.gains[at, m], work.variances[at]
    if not given.seen[t, i]:
        if len(out.means):
            out.means[t, i] = given.y[t, i] - error + work.lines[_FIRST, m]
            out.variances[t, i] = variance - total(explained)
        return
    score, precision = (
        (error - work.lines[_FIRST, m]) / variance,
        (1 + total(explained) / variance) / variance,
    )
    _absorb(work, i, error, variance, precision)
    if len(out.means):
        out.means[t, i], out.variances[t, i] = given.y[t, i] - score / precision, 1 / precision
    if len(out.y):
        out.y[t, i] = -score
    if len(out.noise):
        out.noise[_row_at(t, steps, out.noise), i] += 0.5 * (score * score - precision)
    if len(out.design):
        _add_design_slope(work, t, i, score, precision, out.design[_row_at(t, steps, out.design), i])


@jit(inline=True)
def _add_cov_slope(work: _Work, m: int) -> None:
    for j in range(0, len(work.moments), WIDTH):
        half = fma(0.5, load(work.moments, m, j), zero())
        for k in range(m):
            rest = fma(-0.5, load(work.moments, k, j), load(work.added, k, j))
            store(work.added, k, j, fma(work.moments[m, k], half, rest))


@jit
def _smooth_states(out: Results, work: _Work, t: int) -> None:
    """With N T in `turned`: the states at t, and the slope `r states' - N T P` of the move from them."""
    m, after = len(work.slope), work.history[t]
    for j in range(0, len(work.moments), WIDTH):
        states = _combine(work.turned, m, after, m, j, load(after, m, j))
        store(work.lines, _FIRST, j, states)
        for k in range(m if len(out.transition) else 0):
            minus = _combine(work.turned, k, after, m, j, fma(-work.turned[k, m], states, zero()))
            store(work.slope, k, j, fma(-1.0, minus, load(work.slope, k, j)))
    for k in range(m if len(out.states) else 0):
        out.states[t, k] = work.lines[_FIRST, k]


@jit(inline=True)
def _step_back(given: Series, out: Results, work: _Work, t: int) -> None:
    """Carry N and r back over the move to step t."""
    steps = len(given.y)
    if t == steps - 1 or len(given.transition) > 1:
        _compress(given.transition[_row_at(t, steps, given.transition)].T, work)
    if len(out.state_cov):
        _add_cov_slope(work, len(work.slope))
    _move(work.moments, work)
    if len(out.transition) or len(out.states):
        _smooth_states(out, work, t - 1)
    _move_again(work, 0.0)
    if len(out.state_cov) > 1 or (t == 1 and len(out.state_cov)):
        _flush(work.added, out.state_cov[_row_at(t, steps, out.state_cov)])
    if len(out.transition) > 1 or (t == 1 and len(out.transition)):
        _flush(work.slope, out.transition[_row_at(t, steps, out.transition)])


@jit
def _smooth(given: Series, out: Results, work: _Work) -> None:
    (steps, outcomes), m = given.y.shape, given.mean.shape[1]
    work.moments[:] = work.added[:] = work.slope[:] = 0.0
    for k in range(m if len(out.states) else 0):
        out.states[steps - 1, k] = work.history[steps - 1, m, k]
    for t in range(steps - 1, -1, -1):
        if len(given.design) > 1:
            _pad(given.design[t], work.design)
        for i in range(outcomes - 1, -1, -1):
            _smooth_outcome(given, out, work, t, i)
        if t:
            _step_back(given, out, work, t)
    for k in range(m if len(out.mean) else 0):
        out.mean[0, k] = work.moments[m, k]
    if len(out.cov):
        _add_cov_slope(work, m)
        _flush(work.added, out.cov[0])


@kernel
def _kalman(given: Series, out: Results, work: _Work) -> None:
    m = given.mean.shape[1]
    work.moments[:] = work.product[:] = work.added[:] = work.design[:] = work.lines[:] = 0.0
    work.lines[_LAST, m] = work.lines[_STATES, :m] = 1.0
    work.counts[:] = 0.0
    out.transition[:] = out.state_cov[:] = out.design[:] = out.noise[:] = out.y[:] = 0.0
    out.log_p[0] = _filter(given, work)
    slopes = len(out.transition) + len(out.state_cov) + len(out.design) + len(out.noise) + len(out.y)
    if slopes or len(out.mean) or len(out.cov) or len(out.means) or len(out.states):
        _smooth(given, out, work)


def _shapes(given: Series, wanted: frozenset[str]) -> tuple[Results, _Work]:
    (steps, outcomes), m = given.y, given.mean[1]
    width, every = padded(m + 1), Results((1,), *given[:-1], given.y, given.y, (steps, m))
    results = Results._make(
        shape if name in wanted or name == "log_p" else (0, *shape[1:])
        for name, shape in every._asdict().items()
    )
    square, listed = (width, width), (m + 1, m)
    history = (steps if wanted & {"transition", "design", "states"} else 0, m + 1, width)
    by_outcome = (outcomes, width), (4, width), (steps * outcomes, width), (steps * outcomes,)
    return results, _Work(
        square, square, square, square, (m, width), listed, listed, (m + 1,), *by_outcome, history
    )


def _pullback(
    given: Series, wanted: frozenset[str], cotangents: Results, positions: list[int]
) -> list[Array]:
    """Only the log likelihood is differentiated. As a rule its own call has the slopes already."""
    names = [Series._fields[i] for i in positions]
    slopes, g = _KALMAN(*given, option=wanted.union(names)), cotangents.log_p[..., 0]
    factors = [g[(..., *[None] * _KALMAN.ranks[i])] for i in positions]
    return [where(x == 0, 0, x * getattr(slopes, name)) for x, name in zip(factors, names, strict=True)]


_KALMAN = Kernel(_kalman, Series(3, 3, 3, 2, 2, 3, 2, 2), _shapes, _pullback)


def log_likelihood(series: Series) -> Array:
    """That of the outcomes that were seen. It is NaN if one has no variance, given those before it."""
    moving = [name for name, x in series._asdict().items() if isinstance(x, Node) and not is_constant(x)]
    log_p: Array = _KALMAN(*series, option=frozenset(moving)).log_p[..., 0]
    return log_p


def outcome_moments(series: Series) -> tuple[Array, Array]:
    """The mean and the variance of each outcome, seen or not, given all others that were seen."""
    results = _KALMAN(*series, option=frozenset(["means", "variances"]))
    return results.means, results.variances


def smoothed_states(series: Series) -> Array:
    """The mean of the states, given the outcomes that were seen."""
    states: Array = _KALMAN(*series, option=frozenset(["states"])).states
    return states
