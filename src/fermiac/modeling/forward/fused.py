"""A variable's parameters, their checks and its noise as one loop, which writes each value once."""

import math
import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from fermiac.compiler.rows import RowProgram
from fermiac.compiler.schedule import is_routine
from fermiac.distributions import Markov
from fermiac.distributions.attributes import parts
from fermiac.distributions.numerics import all_of, traced
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, as_node, substitute, toposort, variable
from fermiac.graph.callbacks import callbacks
from fermiac.graph.linalg import SHORT
from fermiac.graph.node import DATA, VARIABLE
from fermiac.modeling.batch import interpreted
from fermiac.modeling.forward.blocks import blocks_of, built_in
from fermiac.modeling.forward.noise import Noise
from fermiac.modeling.forward.variates import as_int64
from fermiac.modeling.language.story import Site
from fermiac.native import blas
from fermiac.native.cores import available_cores, for_each

_WORTH_IT = 20_000  # values, from which a call is mostly arithmetic
_PER_NODE = 200  # and for each operation to compile
_CACHED = 1 << 15  # elements of a matrix that stay in the cache from one draw to the next
_LONGEST_VALUE = 32  # a longer vector is correlated by BLAS, and chances are searched by bisection
_BLOCK = 1 << 17  # values
_PRODUCT_BLOCK, _SHARING = 1 << 19, 8  # values and draws at the least, for one pass over a large matrix


class Fused:
    """Compiled nodes, for many draws of the variables or `known` nodes behind them.

    A product with a large matrix of data is left to BLAS, which reads the matrix once for many draws.
    """

    def __init__(self, outputs: Sequence[Node], known: Collection[Node] = ()) -> None:
        order = toposort(outputs, known)
        self._leaves = [x for x in order if x.op is VARIABLE or (x.args and x in known)]
        self._products = [x for x in order if x not in known and _is_large_product(x)]
        cut = {x: variable(x.shape, x.kind) for x in (*self._leaves, *self._products)}
        self._inputs = [x for x in toposort(outputs, cut) if x in cut]
        self._program = RowProgram(substitute(outputs, cut), [cut[x] for x in self._inputs])
        self._shapes = [x.shape for x in outputs]
        self._blas = bool(self._products) or any(is_routine(x) and x.op.name != "recur" for x in order)
        largest = max(outputs[0].size, *(x.size for x in order if x.args), 1)
        self._step = max(_SHARING, _PRODUCT_BLOCK // largest) if self._products else _BLOCK // largest

    def __call__(self, known: Mapping[Node, Any], count: int) -> list[Any]:
        results = [np.empty((count, *shape)) for shape in self._shapes]

        def work(rows: slice) -> None:
            values = {x: known[x][rows] for x in self._leaves}
            if self._products:
                found = interpreted(self._products, values, {}, rows.stop - rows.start)
                values.update(zip(self._products, found, strict=True))
            self._program([values[x] for x in self._inputs], [result[rows] for result in results])

        with blas.one_thread() if self._blas else nullcontext():
            for_each(work, blocks_of(count, max(self._step, 1)), available_cores())
        return results


def _is_large_product(node: Node) -> bool:
    if node.op.name != "matmul" or node.args[0].shape[-1] <= SHORT:
        return False
    return any(x.op is DATA and (x.size > _CACHED or is_routine(node)) for x in node.args)


def worth_fusing(node: Node, count: int) -> bool:
    """Whether there is a long loop to run often enough. Sizes alone decide, so a seed fixes the result."""
    return count * node.size >= _WORTH_IT and max(node.shape, default=0) > SHORT


def fewest_draws(outputs: Sequence[Node]) -> float:
    """From how many draws it pays to compile these nodes. Calls of a user's code are left to NumPy."""
    return math.inf if callbacks(outputs) else len(toposort(outputs)) * _PER_NODE / outputs[0].size


class Drawing:
    """The graph of a site's value for one draw, and that graph compiled."""

    def __init__(self, site: Site) -> None:
        self._noise, self._whole = Noise(), site.node.kind == "int"
        self._compiled: Fused | None = None
        if site.d is None:
            self.outputs = [site.node]
        else:
            x = as_node(site.d.draw(site.shape, self._noise))
            valid = as_node(np.all(all_of(*map(np.all, _conditions(site.d, x)))))
            self.outputs = [as_int64(x) if self._whole else x, valid]
        self.fewest_draws = fewest_draws(self.outputs)

    def __call__(self, known: Mapping[Node, Any], count: int, rng: np.random.Generator) -> Any:
        """The values for each draw of the `known` nodes; None if a parameter is invalid at any."""
        self._compiled = self._compiled or Fused(self.outputs, known)
        noise, (high, low) = self._noise, rng.integers(2**32, size=2).tolist()
        starts = low + noise.used * np.arange(count, dtype=float)
        positions = {noise.high: np.full(count, float(high)), noise.start: starts}
        values, *valid = self._compiled({**known, **positions}, count)
        return (values.view(np.int64) if self._whole else values) if np.all(valid) else None


def _conditions(d: Any, x: Array) -> list[Array]:
    """All that a distribution checks of plain parameters, which is more than a density needs."""
    if isinstance(d, Markov):
        return _conditions(d.first, x) + _conditions(d.conditionals(x), x)
    own = [d.domains[name].holds(p) for name, p in d.parameters.items() if traced(p)]
    return [*own, *d.conditions(), *(c for part in parts(d) for c in _conditions(part, x))]


_drawings = weakref.WeakKeyDictionary[Site, Drawing | None]()


def drawing_of(site: Site, count: int) -> Drawing | None:
    """How to get `count` values of a site from machine code, if that is possible and pays."""
    if not worth_fusing(site.node, count):
        return None
    if site not in _drawings:
        try:
            _drawings[site] = Drawing(site) if _suitable(site) else None
        except ModelError:
            _drawings[site] = None
    drawing = _drawings[site]
    return drawing if drawing and count >= drawing.fewest_draws else None


def _suitable(site: Site) -> bool:
    if site.d is None:
        return site.node.kind == "real" and bool(site.node.args)
    return built_in(site.d) and _short(site.d)


def _short(d: Any) -> bool:
    cores = [p.shape[-1] for name, p in d.parameters.items() if d.domains[name].ndim]
    return max(cores, default=0) <= _LONGEST_VALUE and all(map(_short, parts(d)))
