"""Evaluates parts of a model at many draws at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.distributions.fallbacks import traced_parameters
from fermiac.errors import ModelError
from fermiac.graph import Node, evaluate, toposort, variable, vmap
from fermiac.modeling.story import Site


class Batch:
    """Values of nodes for `count` draws. `known` ones have a leading axis of draws; `shared` ones do not."""

    def __init__(
        self, count: int, known: Mapping[Node, Any], shared: Mapping[Node, Any] | None = None
    ) -> None:
        self.count, self.known, self.shared = count, dict(known), shared or {}

    def __call__(self, nodes: Sequence[Node]) -> list[Any]:
        """Each node's values. They are remembered, so that a chain of sites costs no more than its length."""
        if wanted := [node for node in nodes if node not in self.known]:
            order = toposort(wanted, self.known)
            wide = {x: variable((self.count, *x.shape), x.kind) for x in order if x in self.known}
            given = {x: self.shared[x] for x in order if x in self.shared}
            given |= {new: self.known[old] for old, new in wide.items()}
            self.known.update(zip(wanted, evaluate(vmap(wanted, wide, self.count), given), strict=True))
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
        try:
            return self.distribution(site).draw((self.count, *site.shape), rng)
        except ModelError as error:
            raise type(error)(f"{site.name.partition('/')[0]} cannot be drawn. {error}") from None

    def results(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        """Values as users get them: arrays of their own, with integers where the values are whole."""
        values = self(list(nodes.values()))
        return {name: _typed(node, value) for (name, node), value in zip(nodes.items(), values, strict=True)}


def _typed(node: Node, value: Any) -> Any:
    whole = node.kind == "int" and np.isfinite(value).all()
    return np.array(value, np.int64 if whole else node.dtype, order="C")
