"""Series whose elements depend on a hidden Markov chain, which is summed out."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from fermiac.distributions import domains
from fermiac.distributions.base import Distribution
from fermiac.distributions.domains import Domain
from fermiac.distributions.families.mixtures import WithComponents
from fermiac.distributions.numerics import all_over, broadcast, choose, expand, unless_impossible
from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike, Node, Operand, Shape, detach, evaluate, scan, toposort, variables
from fermiac.graph.conversion import moveaxis
from fermiac.graph.node import is_constant
from fermiac.graph.ops.elementwise import EXP
from fermiac.math import logsumexp


class HiddenMarkov(WithComponents):
    """A series drawn from the component of `d` that a hidden Markov chain is in at each step.

    The chain starts with probabilities `initial` and goes from state i to j with probability
    `transition[i, j]`. The last axis of `d` runs over states, and the one before it, if any, over steps.
    """

    domains: ClassVar[Mapping[str, Domain]] = {"initial": domains.SIMPLEX, "transition": domains.TRANSITION}
    _inner_axes = 2
    initial: Array
    transition: Array

    def __init__(
        self, initial: ArrayLike, transition: ArrayLike, d: Distribution | Sequence[Distribution]
    ) -> None:
        self._take_components(d)
        self._bind(initial=initial, transition=transition)

    def _prepare(self) -> None:
        states, size = self.initial.shape[-1], self.transition.shape[-1]
        if size != states:
            raise ModelError(
                f"HiddenMarkov: initial has {states} entries, but transition is {size} by {size}"
            )
        *batch, length = self._component_batch(states, "initial") or (1,)
        outer = self._broadcast({"the chain": self.shape, "d": tuple(batch)})
        self.shape = (*outer, -1 if length == 1 else length, *self._event)
        self.event_ndim = 1 + len(self._event)

    def contains(self, x: Array) -> Array:
        return all_over(self._in_any(x), -1)

    def log_density(self, x: Array, missing: Array | bool = False) -> Array:
        """The forward algorithm. Steps marked in `missing` are summed out, whatever `x` holds there."""
        emissions: Array = np.where(expand(missing), 0.0, self._log_densities(x))
        emissions = broadcast(emissions, (*self.batch_shape, 1, 1))
        start = unless_impossible(np.log(self.initial)) + emissions[..., 0, :]
        forward = _scaled_forward if _fully_connected(self.transition) else _log_forward
        if emissions.shape[-2] == 1:
            return logsumexp(start, axis=-1)
        return forward(start, self.transition, moveaxis(emissions[..., 1:, :], -2, 0))

    def _moments(self) -> tuple[Operand, Operand]:
        if -1 in self.shape:
            return super()._moments()
        chances = [broadcast(self.initial, (*self.batch_shape, 1))]
        for _ in range(self.shape[len(self.batch_shape)] - 1):
            chances.append(np.sum(expand(chances[-1]) * self.transition, axis=-2))
        return self._mixture_moments(np.stack(chances, axis=-2))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        *batch, length = shape[: len(shape) - len(self._event)]
        rows = np.indices(batch, sparse=True)
        transition = broadcast(self.transition, (*batch, 1, 1))
        states = [choose(self.initial, tuple(batch), rng)]
        for _ in range(length - 1):
            states.append(choose(transition[(*rows, states[-1])], tuple(batch), rng))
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


def _scaled_forward(start: Array, transition: Array, emissions: Array) -> Array:
    """In probabilities, with no exp or log in the loop.

    Each step's best emission is scaled to 1. Its state is always reachable, so the total cannot underflow.
    """

    def step(belief: Array, likelihood: Array) -> tuple[Array, Array]:
        joint = np.sum(expand(belief) * transition, axis=-2) * likelihood
        total = np.sum(joint, axis=-1)
        return joint / expand(total), total

    (first, best_first), (likelihoods, best) = _scaled(start), _scaled(emissions)
    total = np.sum(first, axis=-1)
    _, totals = scan(step, first / expand(total), likelihoods)
    log_p: Array = np.log(total) + best_first + np.sum(np.log(totals) + best, axis=0)
    return log_p


def _scaled(log_p: Array) -> tuple[Array, Array]:
    """Probabilities relative to the largest, and its log. If all are 0, that log alone says so."""
    best = detach(np.max(log_p, axis=-1))
    return np.exp(np.where(expand(best) == -np.inf, 0.0, log_p - expand(best))), best


def _log_forward(start: Array, transition: Array, emissions: Array) -> Array:
    """In logs: with forbidden moves, a state that is vanishingly unlikely now may be the only way on."""
    log_transition = unless_impossible(np.log(transition))

    def step(log_joint: Array, emission: Array) -> tuple[Array, None]:
        return unless_impossible(logsumexp(expand(log_joint) + log_transition, axis=-2)) + emission, None

    return logsumexp(scan(step, start, emissions)[0], axis=-1)
