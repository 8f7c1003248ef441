"""The log weight of every value of a discrete latent, as a graph.

A term is an array of log weights that count in full. The latent leaves the terms through a table whose last
axis runs over its values.
"""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fermiac.graph import Array, Node, Shape, as_node, depends, evaluate, toposort, variable, variables, vmap
from fermiac.graph.node import data
from fermiac.graph.ops.elementwise import LESS, LESS_EQUAL
from fermiac.graph.ops.structure import scatter
from fermiac.graph.ops.views import broadcast_to, move_axes, unbroadcast, view
from fermiac.graph.traverse import constant, dependents
from fermiac.math import logsumexp, take
from fermiac.models.marginalisation.dependence import NOBODY, owners
from fermiac.models.marginalisation.hoisting import Hoister

#: Joint values of an array whose elements meet in one term.
MAX_COMBINATIONS = 256


class Enumeration(NamedTuple):
    scores: Node  # the latent's shape if its elements are independent, then the values
    values: Any  # consecutive numbers, or whole arrays along the first axis
    rest: list[Node]  # what was in the terms but does not depend on the latent

    def summed(self) -> Node:
        return as_node(logsumexp(self.scores, -1))

    def pick(self, chance: Node) -> Array:
        """The value at which the cumulative probability passes `chance`. It is never an impossible one."""
        weights = np.exp(self.scores - self.scores.max(-1, keepdims=True))
        below = np.cumsum(weights, -1)
        index = np.sum(below[..., :-1] < chance[..., None] * below[..., -1:], -1)
        return index + self.values[0] if self.values.ndim == 1 else take(self.values, index)


def tabulate(z: Node, values: Any, terms: Sequence[Node], limit: int) -> Enumeration | None:
    """The table of these terms, unless it needs an array of more than `limit` elements."""
    if z.size == 1:
        return _single(z, values, terms, limit)
    if (found := owners(terms, {z: np.arange(z.size).reshape(z.shape)})) is None:
        return _jointly(z, values, terms, limit)
    if len(values) * largest(terms, z) > limit:
        return None
    cases = at_each(z, values, terms)
    scores = [collect(case, owner, z.shape) for case, owner in zip(cases, found, strict=True)]
    return Enumeration(_total(scores), values, _unowned([x[..., 0] for x in cases], found))


def largest(terms: Sequence[Node], z: Node) -> int:
    """The size of the largest array on the way from z to the terms."""
    return max(node.size for node in dependents(toposort(terms), [z]))


def possible(scores: Array) -> Node:
    """NaN is a rejection, here of one value alone. What is impossible passes on no derivative."""
    return as_node(np.where(scores > -np.inf, scores, -np.inf))


def _total(scores: Sequence[Array]) -> Node:
    """What is the same in all rows is added up first."""
    return possible(sum(sorted(map(as_node, scores), key=lambda score: unbroadcast(score).size), as_node(0)))


def at_each(z: Node, values: Any, terms: Sequence[Node]) -> list[Node]:
    """The terms with a last axis for the values. A value that is a number is given to all elements of z."""
    count, own = len(values), range(1, z.ndim + 1) if values.ndim > 1 else [None] * z.ndim
    hoist = Hoister()
    cases = vmap(terms, {z: view(data(values, "int"), [0, *own], (count, *z.shape))}, count)
    return [move_axes(hoist(case), [0], case.ndim) for case in cases]


def collect(term: Node, owner: Any, shape: Shape) -> Array:
    """A term summed by the element of the latent that each entry depends on. Later axes are kept."""
    trailing = term.shape[owner.ndim :]
    if (owner == NOBODY).all():
        return np.zeros(shape + trailing)
    shared = tuple(axis for axis in range(owner.ndim) if (owner == owner.take([0], axis)).all())
    term = term.sum(shared)
    owner = owner[tuple(0 if i in shared else slice(None) for i in range(owner.ndim))]
    if owner.shape == shape and (owner.ravel() == np.arange(owner.size)).all():
        return term
    if (owner == NOBODY).any():
        term, owner = term[owner != NOBODY], owner[owner != NOBODY]
    return scatter(
        as_node(term), [data(i, "index") for i in np.unravel_index(owner, shape)], shape + trailing
    )


def _unowned(terms: Sequence[Node], found: Sequence[Any]) -> list[Node]:
    pairs = zip(terms, found, strict=True)
    return [as_node(np.where(owner == NOBODY, term, 0)) for term, owner in pairs if (owner == NOBODY).any()]


def _totals(z: Node, values: Any, terms: Sequence[Node]) -> list[Array]:
    return [case.sum(tuple(range(case.ndim - 1))) for case in at_each(z, values, terms)]


def _jointly(z: Node, values: Any, terms: Sequence[Node], limit: int) -> Enumeration | None:
    count = len(values) ** min(z.size, MAX_COMBINATIONS)
    if count > MAX_COMBINATIONS or count * largest(terms, z) > limit:
        return None
    arrays = np.reshape(list(itertools.product(values, repeat=z.size)), (count, *z.shape))
    return Enumeration(_total(_totals(z, arrays, terms)), arrays, [])


def _single(z: Node, values: Any, terms: Sequence[Node], limit: int) -> Enumeration | None:
    switches = [_switch(z, values, term) for term in terms]
    plain = [term for term, switch in zip(terms, switches, strict=True) if switch is None]
    if len(values) * largest(plain, z) > limit:
        return None
    scores, rest = _totals(z, values, plain), []
    if found := [switch for switch in switches if switch is not None]:
        bins = (len(values) + 1,)
        before = reduce(np.add, [collect(switch.before, switch.moment, bins) for switch in found])
        after = reduce(np.add, [collect(switch.after, switch.moment, bins) for switch in found])
        # Two sums and no difference, since a row may be impossible on one side.
        scores += [np.cumsum(after[:-1]), np.cumsum(before[:0:-1])[::-1]]
        rest = _unowned([switch.before for switch in found], [switch.moment for switch in found])
    return Enumeration(_total(scores), values, rest)


class _Switch(NamedTuple):
    """A term whose elements each change once as a change point rises."""

    before: Node
    after: Node
    moment: Any  # the position of the first value that gives `after`


def _switch(z: Node, values: Any, term: Node) -> _Switch | None:
    gates = {node: gate for node in toposort([term]) if (gate := _gate(z, values, node))}
    if not gates:
        return None
    before, after = (
        Hoister(
            {node: broadcast_to(data(late == side, "bool"), node.shape) for node, (_, late) in gates.items()}
        )(term)
        for side in (False, True)
    )
    if depends(before, z) or depends(after, z):
        return None
    found = owners([term], {node: moment for node, (moment, _) in gates.items()})
    return None if found is None else _Switch(before, after, found[0])


def _gate(z: Node, values: Any, node: Node) -> tuple[Any, bool] | None:
    """For a comparison of data with a number that rises with z: where it flips, and to what."""
    if node.op not in (LESS, LESS_EQUAL) or node.size == 1:
        return None
    late = node.args[1].size == 1  # data < z becomes true
    rows, level = node.args if late else node.args[::-1]
    if level.size > 1 or set(variables([level])) != {z} or (thresholds := constant(rows)) is None:
        return None
    every = variable((len(values), *z.shape), "int")
    given = {every: values.reshape(every.shape)}
    levels = evaluate(vmap([level], {z: every}, len(values)), given)[0].ravel()
    if not (levels[1:] >= levels[:-1]).all() or np.isnan(thresholds).any():
        return None
    side: Any = "right" if late == (node.op is LESS) else "left"
    return np.searchsorted(levels, thresholds, side).reshape(node.shape), late
