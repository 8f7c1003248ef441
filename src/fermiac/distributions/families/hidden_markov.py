"""Series whose elements depend on a hidden Markov chain, which is summed out."""

import copy
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np

from fermiac.distributions import domains
from fermiac.distributions.base import Distribution, ParameterMap
from fermiac.distributions.domains import Domain
from fermiac.distributions.families.mixtures import WithComponents
from fermiac.distributions.numerics import all_over, broadcast, choose, expand, unless_impossible
from fermiac.errors import ModelError
from fermiac.graph import (
    Array,
    ArrayLike,
    Node,
    Operand,
    Shape,
    detach,
    evaluate,
    scan,
    toposort,
    variables,
)
from fermiac.graph.conversion import moveaxis
from fermiac.graph.node import is_constant
from fermiac.graph.ops.elementwise import EXP
from fermiac.graph.ops.views import broadcasts
from fermiac.math import logsumexp

_BY_STEP = domains.TRANSITION._replace(ndim=3, square=False)


class HiddenMarkov(WithComponents):
    """A series drawn from the component of `d` that a hidden Markov chain is in at each step.

    The chain starts with probabilities `initial` and goes from state i to j with probability
    `transition[i, j]`. That may have a leading axis of time, with an entry for each move. The last axis
    of `d` runs over states, and the one before it, if any, over steps.
    """

    domains: ClassVar[Mapping[str, Domain]] = {"initial": domains.SIMPLEX, "transition": domains.TRANSITION}
    _inner_axes = 2
    initial: Array
    transition: Array

    def __init__(
        self, initial: ArrayLike, transition: ArrayLike, d: Distribution | Sequence[Distribution]
    ) -> None:
        self._take_components(d)
        self._conditions = []
        initial, transition = self._checked("initial", initial), self._checked("transition", transition)
        *batch, length = self._component_batch(initial.shape[-1], "initial") or (1,)
        others = self._broadcast({"initial": initial.shape[:-1], "d": tuple(batch)})
        #: Whether the axis of `transition` before its last two could yet be of time or of separate series.
        self._undecided = transition.ndim > 2
        if self._undecided:
            count, series = transition.shape[-3], others[-1] if others else 1
            self._read_as_time(count in (length - 1, length) or (series > 1 and count not in (1, series)))
        self._bind(initial=initial, transition=transition)

    def _read_as_time(self, timed: bool) -> None:
        vars(self)["domains"] = {**self.domains, "transition": _BY_STEP if timed else domains.TRANSITION}

    @property
    def _timed(self) -> bool:
        return self.domains["transition"] is _BY_STEP

    def _prepare(self) -> None:
        states, size = self.initial.shape[-1], self.transition.shape[-1]
        if size != states or self.transition.shape[-2] != size:
            raise ModelError(
                f"HiddenMarkov: initial has {states} entries, but transition is "
                f"{self.transition.shape[-2]} by {size}"
            )
        *batch, length = self._component_batch(states, "initial") or (1,)
        outer = self._broadcast({"the chain": self.shape, "d": tuple(batch)})
        self.shape = (*outer, -1 if length == 1 else length, *self._event)
        self.event_ndim = 1 + len(self._event)

    def _map_parts(self, f: ParameterMap) -> None:
        super()._map_parts(f)
        self._undecided = False  # its parameters may gain axes

    def for_shape(self, shape: Shape) -> Self:
        if not self._undecided or len(shape) < self.event_ndim:
            return self
        *batch, length = shape[: len(shape) - len(self._event)]
        *before, count = self.transition.shape[:-2]
        of_series = broadcasts((*before, count), tuple(batch))
        of_time = count in (length - 1, length) or (count == 1 and len(before) > 0 and not of_series)
        if of_time and of_series and count > 1:
            raise ModelError(
                f"HiddenMarkov: the axis of {count} in transition could be of time or of the {count} series: "
                "pass transition[None] for time, or transition[:, None] for a matrix for each series"
            )
        suited = copy.copy(self)
        suited._undecided = False
        suited._read_as_time(of_time or (self._timed and not of_series))
        suited._bind(**self.parameters)
        if -1 in suited.shape and length:
            suited._by_step(self.transition, length - 1)  # which checks the length
        return suited

    def _by_step(self, x: Array, moves: int) -> Array:
        """An array like `transition`, with a first axis for the moves."""
        if not self._timed:
            return np.broadcast_to(x, (moves, *x.shape))
        if (count := x.shape[-3]) not in (1, moves, moves + 1):
            raise ModelError(
                f"HiddenMarkov: transition has a leading axis of {count}, but a series of {moves + 1} steps "
                f"makes {moves} moves: give it an entry for each, those of a forecast too"
            )
        rows = moveaxis(x, -3, 0)
        return rows[count - moves :] if count > 1 else np.broadcast_to(rows, (moves, *rows.shape[1:]))

    def contains(self, x: Array) -> Array:
        return all_over(self._in_any(x), -1)

    def log_density(self, x: Array, missing: Array | bool = False) -> Array:
        """The forward algorithm. Steps marked in `missing` are summed out, whatever `x` holds there."""
        emissions: Array = np.where(expand(missing), 0.0, self._log_densities(x))
        emissions = broadcast(emissions, (*self.batch_shape, 1, 1))
        start = unless_impossible(np.log(self.initial)) + emissions[..., 0, :]
        forward = _scaled_forward if _fully_connected(self.transition) else _log_forward
        if not (moves := emissions.shape[-2] - 1):
            return logsumexp(start, axis=-1)
        transition = self._by_step(self.transition, moves) if self._timed else self.transition
        return forward(start, transition, moveaxis(emissions[..., 1:, :], -2, 0), self._timed)

    def _moments(self) -> tuple[Operand, Operand]:
        if -1 in self.shape:
            return super()._moments()
        chances = [broadcast(self.initial, (*self.batch_shape, 1))]
        for move in self._by_step(self.transition, self.shape[len(self.batch_shape)] - 1):
            chances.append(np.sum(expand(chances[-1]) * move, axis=-2))
        return self._mixture_moments(np.stack(chances, axis=-2))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        *batch, length = shape[: len(shape) - len(self._event)]
        rows = np.indices(batch, sparse=True)
        states = [choose(self.initial, tuple(batch), rng)]
        for move in self._by_step(self.transition, length - 1):
            states.append(choose(broadcast(move, (*batch, 1, 1))[(*rows, states[-1])], tuple(batch), rng))
        return self._draw_from(np.stack(states, axis=-1), self.initial.shape[-1], rng)


def _fully_connected(transition: Array) -> bool:
    """Whether every state can follow every other.

    A smooth function that is not 0 at one point is 0 almost nowhere. One made of pieces may be, unless the
    pieces are inside an exponential.
    """
    if isinstance(transition, Node):
        inputs, positive = variables([transition]), {x for x in toposort([transition]) if x.op is EXP}
        for x in toposort([transition], positive):
            if x.op.piecewise or (x.kind != "real" and not is_constant(x)):
                return False
        (transition,) = evaluate([transition], {v: np.full(v.shape, 0.3) for v in inputs})
    return bool(np.all(np.abs(transition) > 1e-100))


def _scaled_forward(start: Array, transition: Array, emissions: Array, timed: bool) -> Array:
    """In probabilities, with no exp or log in the loop.

    Each step's best emission is scaled to 1. Its state is always reachable, so the total cannot underflow.
    """

    def step(belief: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        joint = np.sum(expand(belief) * (row[1] if timed else transition), axis=-2) * row[0]
        total = np.sum(joint, axis=-1)
        return joint / expand(total), total

    (first, best_first), (likelihoods, best) = _scaled(start), _scaled(emissions)
    total = np.sum(first, axis=-1)
    _, totals = scan(step, first / expand(total), (likelihoods, transition if timed else None))
    log_p: Array = np.log(total) + best_first + np.sum(np.log(totals) + best, axis=0)
    return log_p


def _scaled(log_p: Array) -> tuple[Array, Array]:
    """Probabilities relative to the largest, and its log. If all are 0, that log alone says so."""
    best = detach(np.max(log_p, axis=-1))
    return np.exp(np.where(expand(best) == -np.inf, 0.0, log_p - expand(best))), best


def _log_forward(start: Array, transition: Array, emissions: Array, timed: bool) -> Array:
    """In logs: with forbidden moves, a state that is vanishingly unlikely now may be the only way on."""
    log_transition = unless_impossible(np.log(transition))

    def step(log_joint: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        paths = expand(log_joint) + (row[1] if timed else log_transition)
        return unless_impossible(logsumexp(paths, axis=-2)) + row[0], None

    return logsumexp(scan(step, start, (emissions, log_transition if timed else None))[0], axis=-1)
