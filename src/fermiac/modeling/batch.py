"""Evaluates parts of a model at many draws at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.compiler.rows import map_rows
from fermiac.distributions import MvNormal
from fermiac.distributions.attributes import traced_parameters
from fermiac.errors import ModelError
from fermiac.graph import Node, evaluate, substitute, toposort, variable, vmap
from fermiac.graph.callbacks import callbacks
from fermiac.graph.node import DATA
from fermiac.graph.views import VIEW
from fermiac.modeling.language.story import Site

Known = Mapping[Node, Any]

_LONG = 16  # elements of a matrix for each that is drawn
_COMPILE_FROM = 2_000_000  # operations on elements, from which machine code pays for itself


class Batch:
    """Values of nodes for `count` draws. `known` ones have a leading axis of draws; `shared` ones do not.

    Much work is compiled, which rounds differently. Where draws come in parts that must agree to the last
    bit, `total` is the number to decide by.
    """

    def __init__(self, count: int, known: Known, shared: Known | None = None, total: int = 0) -> None:
        self.count, self.known, self.shared = count, dict(known), shared or {}
        self.total = total or count

    def __call__(self, nodes: Sequence[Node]) -> list[Any]:
        """Each node's values. They are remembered, so that a chain of sites costs no more than its length."""
        if wanted := [node for node in dict.fromkeys(nodes) if node not in self.known]:
            order = toposort(wanted, self.known)
            rows = {x: self.known[x] for x in order if x in self.known}
            shared = {x: self.shared[x] for x in order if x in self.shared}
            work = self.total * sum(x.size for x in order if x.args and x not in rows and x.op is not VIEW)
            work -= sum(x.size for x in order if x.op is DATA)  # which a program first has to copy
            run = _compiled if work > _COMPILE_FROM and rows and not callbacks(wanted) else interpreted
            self.known.update(zip(wanted, run(wanted, rows, shared, self.count), strict=True))
        return [self.known[node] for node in nodes]

    def distribution(self, site: Site) -> Any:
        """The site's distribution with plain parameters and a leading axis of draws."""
        if not self(traced_parameters(site.d)):
            return site.d

        def at_draws(p: Any, core_ndim: int) -> Any:
            if not isinstance(p, Node):
                return p
            padding = len(site.batch_shape) - (p.ndim - core_ndim)
            return self.known[p].reshape(self.count, *[1] * padding, *p.shape)

        return site.d.map_parameters(at_draws)

    def draw(self, site: Site, rng: np.random.Generator) -> Any:
        """One draw of the site for each draw of its parents."""
        if (values := self._correlated(site, rng)) is not None:
            return values
        try:
            return self.distribution(site).draw((self.count, *site.shape), rng)
        except ModelError as error:
            raise type(error)(f"{site.variable_name} cannot be drawn. {error}") from None

    def _correlated(self, site: Site, rng: np.random.Generator) -> Any:
        """Draws of a long Gaussian vector, without a matrix kept for each. None if a parameter is invalid."""
        d = site.d
        if type(d) is not MvNormal or not isinstance(d.chol, Node) or d.chol.size < _LONG * site.node.size:
            return None
        noise = variable(site.shape)
        self.known[noise] = rng.standard_normal((self.count, *site.shape))
        values, *valid = self([d.mu + (d.chol @ noise[..., None])[..., 0], *d.conditions()])
        return values if np.isfinite(values).all() and all(map(np.all, valid)) else None

    def results(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        """Values as users get them: arrays of their own, with integers where the values are whole."""
        values, taken = self(list(nodes.values())), set[int]()
        return {
            name: _own(typed(node, value), taken)
            for (name, node), value in zip(nodes.items(), values, strict=True)
        }


def interpreted(nodes: list[Node], rows: Known, shared: Known, count: int) -> list[Any]:
    wide = {x: variable((count, *x.shape), x.kind) for x in rows}
    return evaluate(vmap(nodes, wide, count), {**shared, **{wide[x]: rows[x] for x in rows}})


def _compiled(nodes: list[Node], rows: Known, shared: Known, count: int) -> list[Any]:
    inputs = {x: variable(x.shape, x.kind) for x in rows if x.args}
    given = {inputs.get(x, x): np.asarray(value) for x, value in rows.items()}
    results = map_rows(substitute(nodes, inputs), given, shared, count)
    return [value.astype(node.dtype, copy=False) for node, value in zip(nodes, results, strict=True)]


def _own(array: Any, taken: set[int]) -> Any:
    """The array, or a copy if it is a view or has been handed out already."""
    if array.base is not None or not array.flags.c_contiguous or id(array) in taken:
        return np.array(array, order="C")
    taken.add(id(array))
    return array


def typed(node: Node, value: Any) -> Any:
    """A node's value in the type that users expect of it."""
    whole = node.kind == "int" and (value.dtype.kind == "i" or np.isfinite(value).all())
    return value.astype(np.int64 if whole else node.dtype, copy=False)


def corner(shape: Sequence[int]) -> tuple[slice, ...]:
    """The index of the start of each axis, where the fitted groups are."""
    return tuple(map(slice, shape))


def count_of(draws: Mapping[str, Any]) -> int:
    """The length of the leading axis that all these draws have."""
    return len(next(iter(draws.values())))


def thinned(draws: Any, most: int) -> Any:
    """Evenly spaced rows, at most so many."""
    return draws[:: -(-len(draws) // most)]
