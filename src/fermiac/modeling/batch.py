"""Evaluates parts of a model at many draws at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.compiler.program import compile_function
from fermiac.distributions.fallbacks import traced_parameters
from fermiac.errors import ModelError
from fermiac.graph import Node, evaluate, toposort, variable, vmap
from fermiac.graph.callbacks import callbacks
from fermiac.modeling.story import Site

_COMPILE_FROM = 100_000  # elements in the average operation, from which machine code pays for itself


class Batch:
    """Values of nodes for `count` draws. `known` ones have a leading axis of draws; `shared` ones do not."""

    def __init__(
        self, count: int, known: Mapping[Node, Any], shared: Mapping[Node, Any] | None = None
    ) -> None:
        self.count, self.known, self.shared = count, dict(known), shared or {}

    def __call__(self, nodes: Sequence[Node], may_compile: bool = False) -> list[Any]:
        """Each node's values. They are remembered, so that a chain of sites costs no more than its length."""
        if wanted := [node for node in nodes if node not in self.known]:
            order = toposort(wanted, self.known)
            wide = {x: variable((self.count, *x.shape), x.kind) for x in order if x in self.known}
            given = {x: self.shared[x] for x in order if x in self.shared}
            given |= {new: self.known[old] for old, new in wide.items()}
            outputs = vmap(wanted, wide, self.count)
            if may_compile and _worth_compiling(outputs):
                values = compile_function(list(given), outputs)(*given.values())
            else:
                values = evaluate(outputs, given)
            self.known.update(zip(wanted, values, strict=True))
        return [self.known[node] for node in nodes]

    def distribution(self, site: Site) -> Any:
        """The site's distribution with plain parameters and a leading axis of draws."""
        if not self(traced_parameters(site.d), may_compile=True):
            return site.d

        def at_draws(p: Any, core_ndim: int) -> Any:
            if not isinstance(p, Node):
                return p
            padding = len(site.batch_shape) - (p.ndim - core_ndim)
            return self.known[p].reshape(self.count, *[1] * padding, *p.shape)

        return site.d.map_parameters(at_draws)

    def draw(self, site: Site, rng: np.random.Generator) -> Any:
        """One draw of the site for each draw of its parents."""
        try:
            return self.distribution(site).draw((self.count, *site.shape), rng)
        except ModelError as error:
            raise type(error)(f"{site.name.partition('/')[0]} cannot be drawn. {error}") from None

    def results(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        """Values as users get them: arrays of their own, with integers where the values are whole."""
        values = self(list(nodes.values()))
        return {
            name: np.array(typed(node, value), order="C")
            for (name, node), value in zip(nodes.items(), values, strict=True)
        }


def _worth_compiling(outputs: Sequence[Node]) -> bool:
    sizes = [node.size for node in toposort(outputs) if node.args]
    return len(sizes) > 10 and sum(sizes) > _COMPILE_FROM * len(sizes) and not callbacks(outputs)


def typed(node: Node, value: Any) -> Any:
    """A node's value in the type that users expect of it."""
    whole = node.kind == "int" and (value.dtype.kind == "i" or np.isfinite(value).all())
    return value.astype(np.int64 if whole else node.dtype, copy=False)


def corner(shape: Sequence[int]) -> tuple[slice, ...]:
    """The index of the start of each axis, where the fitted groups are."""
    return tuple(map(slice, shape))
