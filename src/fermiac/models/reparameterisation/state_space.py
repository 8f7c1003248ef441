"""The reparameterisation of a series whose state is several numbers: an AR(2), a linear trend, a VAR.

The state is the carry and the latest element, and moves linearly. A backward information filter collects what
later data say about it, so that the coordinates are the independent innovations of a Kalman smoother.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fermiac.distributions import Markov
from fermiac.distributions.attributes import traced_parameters
from fermiac.distributions.transforms import Identity
from fermiac.graph import (
    Node,
    as_node,
    depends,
    gradient,
    scan,
    solve_triangular,
    substitute,
    toposort,
)
from fermiac.graph.ops.elementwise import zeros
from fermiac.graph.ops.views import broadcast_to
from fermiac.graph.traverse import dependents
from fermiac.models.joint.terms import add_up, barrier
from fermiac.models.reparameterisation.non_centred import NonCentred
from fermiac.models.tracing.trace import Site

_LARGEST_STATE = 8  # a step of the filter costs its cube


class StateSpaceInnovations(NonCentred):
    """Inside, time comes first and vectors are columns. Its z is a pair: first values and innovations."""

    starting_precision = 1.0  # with none, an unstable transition would make the series explode
    shift = 0

    def __init__(self, site: Site, noise: Any, rest: Any, motion: list[Any], lead: int) -> None:
        self.transition, self.drift, self.carry = motion
        self.first, self.rest, self.lead = site.d.first, rest.standard(), lead
        self.batch, self.element = site.batch_shape, site.d.shape[1:]
        self.width = math.prod(self.element)
        super().__init__(site, noise, 0, _cholesky_of(rest, self.width))

    @classmethod
    def of(cls, site: Site, noise: Any, lead: int = 1) -> Self | None:
        """The first `lead` elements follow `first`. All but the last of them stand in for the carry."""
        d = site.d
        if (
            not isinstance(d, Markov)
            or d.batch_shape
            or d.event_ndim > 2
            or site.shape[-d.event_ndim] <= lead
        ):
            return None
        if not isinstance(d.transform, Identity) or d.template.standard() is None:
            return None
        if (space := d.state_space()) is None or space.state.size > _LARGEST_STATE:
            return None
        state, rest = space.state, space.d
        mean = broadcast_to(as_node(rest.mu), d.shape[1:]).ravel()
        following = as_node(np.concatenate([space.carry, mean]))
        transition: Any = np.stack([gradient(x, [state])[0] for x in following])
        fixed = transition, _cholesky_of(rest, 1), *traced_parameters(rest.standard())
        moving = dependents(toposort([following]), [state]) - {state}
        if any(depends(x, state) for x in fixed) or not all(x.op.differentiable for x in moving):
            return None
        (offset,) = substitute([following], {state: zeros(state.shape)})
        found = cls(site, noise, rest, [transition, offset[:, None], space.start[lead - 1 :, None]], lead)
        found.log_prior += barrier(c for c in rest.conditions() if not depends(c, state))
        return found

    def _condition(self, precision: Any, centre: Any) -> Any:
        def pass_back(message: tuple[Node, Node], row: tuple[Node, Node]) -> tuple[Any, Any]:
            (total, score), gains = _conditioned(message, row, self.scale)
            back = self.transition.T
            return (back @ total @ self.transition, back @ (score - total @ self.drift)), gains

        size, (first, rest) = len(self.drift), zip(*map(self._split, (precision, centre)), strict=True)
        nothing = zeros((*self.batch, size, size)), zeros((*self.batch, size, 1))
        message, self.gains = scan(pass_back, nothing, rest, reverse=True)
        located = self.first.standard() is not None
        self.first_scale = _cholesky_of(self.first, self.width) if located else np.eye(self.lead * self.width)
        self.expected = self._state(
            np.broadcast_to(as_node(self.first.mu), self.width)[:, None] if located else first[1]
        )
        self.first_gains = _conditioned(message, first, self.first_scale)[1]
        return -add_up(_log_diagonal(gains[0]) for gains in (self.first_gains, self.gains))

    def _forward(self, shifted: Any) -> tuple[Any, Any]:
        def step(state: Node, row: tuple[Node, ...]) -> tuple[Node, Any]:
            state, z = _state_from_innovation(self.transition @ state + self.drift, self.scale, *row)
            return state, (z, state[..., -self.width :, :])

        first, rest = self._split(shifted)
        state = _state_from_innovation(self.expected, self.first_scale, first, *self.first_gains)[0]
        z, later = scan(step, state, (rest, *self.gains))[1]
        first = state[..., len(self.carry) :, :]
        return (first, z), self._joined(first, later)

    def _backward(self, x: Any) -> tuple[Any, Any]:
        def step(state: Node, element: Node) -> tuple[Any, Any]:
            expected = self.transition @ state + self.drift
            return np.concatenate([expected[..., : -self.width, :], element], -2), expected

        first, rest = self._split(x)
        z, v = _innovation_from_state(scan(step, self._state(first), rest)[1], self.scale, rest, *self.gains)
        return (first, z), self._joined(
            _innovation_from_state(self.expected, self.first_scale, first, *self.first_gains)[1], v
        )

    def _log_standard(self, z: Any) -> Node:
        first, rest = (x.reshape(-1, *self.element) for x in z)
        scales = math.prod(self.batch) * _log_diagonal(self.first_scale)
        return add_up([self.first.log_density(first), scales, self.rest.log_density(rest)])

    def _log_scale(self) -> Any:
        first, rest = (_log_diagonal(x)[:, None] for x in (self.first_scale, self.scale))
        times = self.shape[len(self.batch)] - self.lead
        shapes = (*self.batch, *first.shape), (times, *self.batch, *rest.shape)
        return self._joined(*map(np.broadcast_to, (first, rest), shapes))

    def _state(self, first: Any) -> Any:
        return np.concatenate(
            [np.broadcast_to(self.carry, (*first.shape[:-2], *self.carry.shape)), first], -2
        )

    def _split(self, x: Any) -> tuple[Any, Any]:
        x = x.reshape(*self.batch, -1, self.width, 1)
        return x[..., : self.lead, :, :].reshape(*self.batch, -1, 1), np.moveaxis(
            x[..., self.lead :, :, :], -3, 0
        )

    def _joined(self, first: Any, rest: Any) -> Any:
        parts = first.reshape(*self.batch, self.lead, self.width, 1), np.moveaxis(rest, 0, -3)
        return np.concatenate(parts, -3).reshape(self.shape)


def _conditioned(message: Sequence[Any], data: Sequence[Any], scale: Any) -> tuple[Any, Any]:
    """A Gaussian message about a state, with data on its last numbers added and their noise integrated out.

    The gains give z of that noise: `root.T @ z = v + shift - feedback @ expected state`.
    """
    (total, score), (precision, centre), width = message, data, len(scale)
    last = np.eye(total.shape[-1])[:, -width:]
    total, score = total + last @ (precision * last.T), score + last @ (precision * centre)
    weighted = scale.T @ total[..., -width:, :]
    root = np.linalg.cholesky(np.eye(width) + weighted[..., -width:] @ scale)
    feedback, shift = (solve_triangular(root, x) for x in (weighted, scale.T @ score[..., -width:, :]))
    return (total - feedback.mT @ feedback, score - feedback.mT @ shift), (root, feedback, shift)


def _state_from_innovation(expected: Any, scale: Any, v: Any, root: Any, feedback: Any, shift: Any) -> Any:
    z = solve_triangular(root, v + shift - feedback @ expected, True)
    return expected + np.eye(expected.shape[-2])[:, -len(scale) :] @ scale @ z, z


def _innovation_from_state(expected: Any, scale: Any, x: Any, root: Any, feedback: Any, shift: Any) -> Any:
    z = solve_triangular(scale, x - expected[..., -len(scale) :, :])
    return z, root.mT @ z - shift + feedback @ expected


def _cholesky_of(d: Any, width: int) -> Any:
    return as_node(d.chol if d.event_ndim else np.eye(width) * d.sigma)


def _log_diagonal(matrix: Any) -> Any:
    return np.log(np.diagonal(as_node(matrix), 0, -2, -1))
