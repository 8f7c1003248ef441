"""Evaluates parts of a model at many draws at once."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.compiler.rows import RowProgram
from fermiac.compiler.schedule import is_routine
from fermiac.distributions import MvNormal, MvStudentT
from fermiac.distributions.attributes import traced_parameters
from fermiac.distributions.numerics import last_axes
from fermiac.errors import ModelError
from fermiac.graph import Node, evaluate, substitute, toposort, variable, vmap
from fermiac.graph.node import DATA, VARIABLE
from fermiac.graph.ops.external import callbacks
from fermiac.graph.ops.linalg import MATMUL, SHORT
from fermiac.graph.ops.views import VIEW
from fermiac.graph.traverse import dependents
from fermiac.models.tracing.trace import Site
from fermiac.runtime import blas
from fermiac.runtime.parallel import blocks_of, for_each

Known = Mapping[Node, Any]

_LONG = 16  # elements of a matrix for each that is drawn
_COMPILE_FROM = 2_000_000  # operations on elements, from which machine code pays for itself
_CACHED = 1 << 15  # elements of a matrix that stay in the cache from one draw to the next
_BLOCK, _REUSE = 1 << 17, 16  # values for a thread, and draws for one allocation of scratch memory
_PRODUCT_BLOCK, _SHARING = 1 << 19, 8  # values and draws at the least, for one pass over a large matrix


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
            self.known.update(zip(wanted, self._evaluate(wanted), strict=True))
        return [self.known[node] for node in nodes]

    def _evaluate(self, nodes: list[Node]) -> list[Any]:
        order, count = toposort(nodes, self.known), self.count
        rows = {x: np.asarray(self.known[x]) for x in order if x in self.known}
        shared = {x: self.shared[x] for x in order if x in self.shared}
        work = operations(x for x in order if x not in rows)
        copied = sum(x.size for x in order if x.op is DATA)  # by a program, before it can start
        if (self.total or count) * work - copied <= _COMPILE_FROM or not (rows and count):
            return _interpreted(nodes, rows, shared, count)
        if callbacks(nodes):
            blocks = blocks_of(count, _COMPILE_FROM // work)
            parts = [_interpreted(nodes, _cut(rows, at), shared, at.stop - at.start) for at in blocks]
            return [np.concatenate(values) for values in zip(*parts, strict=True)]
        rows |= {x: np.broadcast_to(value, (count, *x.shape)) for x, value in shared.items()}
        values = Compiled(nodes, rows, products=not self.total)(rows, count, self.cores)
        return [value.astype(node.dtype, copy=False) for node, value in zip(nodes, values, strict=True)]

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
            raise type(error)(f"{site.variable_name} cannot be drawn. {error}") from None

    def _plain(self, site: Site, rng: np.random.Generator) -> Any:
        return self.distribution(site).draw((self.count, *site.shape), rng)

    def _correlated(self, site: Site, rng: np.random.Generator) -> Any:
        """Without a matrix kept for each draw, but for one that seems invalid."""
        d, noise = site.d, variable(site.shape)
        self.known[noise] = self._plain(replace(site, d=d.standard()), rng)
        values, *conditions = self([d.mu + (d.chol @ noise[..., None])[..., 0], *d.conditions()])
        valid = [x.all(last_axes(x.ndim - 1)) for x in (np.isfinite(values), *conditions)]
        for i in np.flatnonzero(~np.all(valid, axis=0)):
            values[i] = Batch(1, _cut(self.known, slice(i, i + 1)), self.shared)._plain(site, rng)[0]
        return values

    def results(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        """Values as users get them: arrays of their own, with integers where the values are whole."""
        values, taken = self(list(nodes.values())), set[int]()
        return {
            name: _own(typed(node, value), taken)
            for (name, node), value in zip(nodes.items(), values, strict=True)
        }


class Compiled:
    """Nodes as machine code, for many draws of the variables or `known` nodes behind them.

    With `products`, a product of known values and a large matrix of data is left to BLAS, which reads the
    matrix once for many draws.
    """

    def __init__(self, outputs: Sequence[Node], known: Collection[Node], products: bool = True) -> None:
        order = toposort(outputs, known)
        self._leaves = [x for x in order if x.op is VARIABLE or (x.args and x in known)]
        noisy = dependents(order, [x for x in self._leaves if x not in known])
        made = [x for x in order if x.args and x not in known]
        self._products = [x for x in made if products and x not in noisy and _is_large_product(x)]
        cut = {x: variable(x.shape, x.kind) if x.args else x for x in (*self._leaves, *self._products)}
        self._inputs = [x for x in toposort(outputs, cut) if x in cut] if self._products else self._leaves
        replaced = {x: new for x, new in cut.items() if x.args}
        self._program = RowProgram(substitute(outputs, replaced), [cut[x] for x in self._inputs])
        self._shapes = [x.shape for x in outputs]
        self._blas = bool(self._products) or any(is_routine(x) and not x.op.has_body for x in made)
        self._largest = max(1, *(x.size for x in (*outputs, *made)))

    def __call__(self, known: Known, count: int, cores: int) -> list[Any]:
        """The outputs as float64."""
        results = [np.empty((count, *shape)) for shape in self._shapes]

        def work(rows: slice) -> None:
            values = {x: known[x][rows] for x in self._leaves}
            if self._products:
                found = _interpreted(self._products, values, {}, rows.stop - rows.start)
                values.update(zip(self._products, found, strict=True))
            self._program([values[x] for x in self._inputs], [result[rows] for result in results])

        if self._products:  # BLAS rounds by the block, so blocks must not follow the cores
            step = max(_PRODUCT_BLOCK // self._largest, _SHARING)
        else:
            step = max(_BLOCK // self._largest, min(_REUSE, count // (4 * cores)))
        with blas.one_thread() if self._blas else nullcontext():
            for_each(work, blocks_of(count, step), cores)
        return results


def _is_large_product(node: Node) -> bool:
    if node.op is not MATMUL or node.args[0].shape[-1] <= SHORT:
        return False
    return any(x.op is DATA and (x.size > _CACHED or is_routine(node)) for x in node.args)


def _is_long_vector(site: Site) -> bool:
    chol = site.d.chol if type(site.d) in (MvNormal, MvStudentT) else None
    return isinstance(chol, Node) and chol.size >= _LONG * site.node.size


def width(sites: Iterable[Site]) -> int:
    """The elements for each draw in the largest array that a batch needs to draw these sites."""
    arrays = (x for site in sites for x in (site.node, *(() if _is_long_vector(site) else site.inputs)))
    return max([1, *(x.size for x in arrays)])


def operations(nodes: Iterable[Node]) -> int:
    """How many elements these nodes work out."""
    return sum(x.size for x in nodes if x.args and x.op is not VIEW)


def _interpreted(nodes: list[Node], rows: Known, shared: Known, count: int) -> list[Any]:
    wide = {x: variable((count, *x.shape), x.kind) for x in rows}
    return evaluate(vmap(nodes, wide, count), {**shared, **{wide[x]: rows[x] for x in rows}})


def _cut(known: Known, rows: slice) -> Known:
    return {x: value[rows] for x, value in known.items()}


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
