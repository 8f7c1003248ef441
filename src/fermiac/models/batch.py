"""Evaluates parts of a model, and draws from its distributions, at many draws of its latents at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.compiler.evaluator import Known, Workload, evaluate_draws
from fermiac.distributions import MvNormal, MvStudentT
from fermiac.distributions.attributes import traced_parameters
from fermiac.distributions.numerics import last_axes
from fermiac.errors import ModelError
from fermiac.graph import Node, variable
from fermiac.graph.selection import narrowed
from fermiac.models.tracing.trace import Site
from fermiac.runtime.parallel import blocks_of
from fermiac.solvers.inspection import failure_behind

_LONG = 16  # elements of a covariance for each that is drawn, from which it is not kept for every draw
_HELD = 1 << 23  # values in a block of columns, which take 64 MB
_MOST_REPEATS = 8  # of the work that all such blocks have in common, as a price for that bound on memory


class Batch:
    """Values of nodes for `count` draws. `known` ones have a leading axis of draws; `shared` ones do not.

    Much work is compiled, so that only results take memory. That rounds differently: where draws come in
    parts that must agree to the last bit, `total` is the number to decide by.
    """

    def __init__(
        self, count: int, known: Known, shared: Known | None = None, total: int = 0, cores: int = 1
    ) -> None:
        self.count, self.known, self.shared = count, dict(known), shared or {}
        self.total, self.cores = total, cores

    def __call__(self, nodes: Sequence[Node]) -> list[Any]:
        """Each node's values. They are remembered, so that a chain of sites costs no more than its length."""
        if wanted := [node for node in dict.fromkeys(nodes) if node not in self.known]:
            values = evaluate_draws(wanted, self.known, self.shared, self.count, self.cores, self.total)
            self.known.update(zip(wanted, values, strict=True))
        return [self.known[node] for node in nodes]

    def columns(self, vector: Node) -> Iterator[Any]:
        """A vector's values, some elements at a time. Blocks are few where each must compute them all."""
        step = _HELD // self.count
        if vector.size > step:
            whole, least = (Workload.of([x]).operations for x in (vector, narrowed(vector, np.arange(2), -1)))
            step = max(step, vector.size * least // (_MOST_REPEATS * whole + 1))
        for block in blocks_of(vector.size, step):
            part = narrowed(vector, np.arange(block.start, block.stop), -1) if vector.size > step else vector
            yield Batch(self.count, self.known, self.shared, self.total, self.cores).results({"": part})[""]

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
            return (self._correlated if _is_long_vector(site) else self._plain)(site, rng)
        except ModelError as error:
            cause = failure_behind(site.inputs, self)
            raise type(error)(f"{site.variable_name} cannot be drawn. {error}{cause}") from None

    def _plain(self, site: Site, rng: np.random.Generator) -> Any:
        return self.distribution(site).draw((self.count, *site.shape), rng)

    def _correlated(self, site: Site, rng: np.random.Generator) -> Any:
        """Multivariate draws from standard ones. Any that seem invalid are redone, to raise the error."""
        d, noise = site.d, variable(site.shape)
        self.known[noise] = self._plain(replace(site, d=d.standard()), rng)
        values, *conditions = self([d.mu + (d.chol @ noise[..., None])[..., 0], *d.conditions()])
        valid = [x.all(last_axes(x.ndim - 1)) for x in (np.isfinite(values), *conditions)]
        for i in np.flatnonzero(~np.all(valid, axis=0)):
            one = Batch(1, {x: value[i : i + 1] for x, value in self.known.items()}, self.shared)
            values[i] = one._plain(site, rng)[0]
        return values

    def results(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        """Values as users get them: arrays of their own, with integers where the values are whole."""
        values, taken = self(list(nodes.values())), set[int]()
        return {
            name: _own(typed(node, value), taken)
            for (name, node), value in zip(nodes.items(), values, strict=True)
        }


def _is_long_vector(site: Site) -> bool:
    chol = site.d.chol if type(site.d) in (MvNormal, MvStudentT) else None
    return isinstance(chol, Node) and chol.size >= _LONG * site.node.size


def width(sites: Iterable[Site]) -> int:
    """The elements for each draw in the largest array that a batch needs to draw these sites."""
    arrays = (x for site in sites for x in (site.node, *(() if _is_long_vector(site) else site.inputs)))
    return max([1, *(x.size for x in arrays)])


def _own(array: NDArray[Any], taken: set[int]) -> NDArray[Any]:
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


def thinned(draws: NDArray[Any], most: int) -> NDArray[Any]:
    """Evenly spaced rows, at most so many."""
    return draws[:: -(-len(draws) // most)]
