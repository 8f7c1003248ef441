"""A variable's parameters, their checks and its noise as one loop, which writes each value once."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.distributions import Markov
from fermiac.distributions.attributes import parts
from fermiac.distributions.numerics import all_of, traced
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, as_node, toposort
from fermiac.graph.ops.external import callbacks
from fermiac.graph.ops.linalg import SHORT
from fermiac.models.batch import Compiled
from fermiac.models.predictive.blocks import built_in
from fermiac.models.predictive.noise import Noise
from fermiac.models.predictive.variates import as_int64
from fermiac.models.tracing.trace import Site
from fermiac.runtime.parallel import available_cores

_WORTH_IT = 20_000  # values, from which a call is mostly arithmetic
_PER_NODE = 200  # and for each operation to compile
_LONGEST_VALUE = 32  # a longer vector is correlated by BLAS, and chances are searched by bisection


class Drawing:
    """The graph of a site's value for one draw, and that graph compiled."""

    def __init__(self, site: Site) -> None:
        self._noise, self._whole = Noise(), site.node.kind == "int"
        self._compiled: Compiled | None = None
        if site.d is None:
            self.outputs = [site.node]
        else:
            x = as_node(site.d.draw(site.shape, self._noise))
            valid = as_node(np.all(all_of(*map(np.all, _conditions(site.d, x)))))
            self.outputs = [as_int64(x) if self._whole else x, valid]
        self.fewest_values = np.inf if callbacks(self.outputs) else len(toposort(self.outputs)) * _PER_NODE

    def __call__(self, known: Mapping[Node, Any], count: int, rng: np.random.Generator) -> Any:
        """The values for each draw of the `known` nodes; None if a parameter is invalid at any."""
        self._compiled = self._compiled or Compiled(self.outputs, known)
        noise, (high, low) = self._noise, rng.integers(2**32, size=2).tolist()
        starts = low + noise.used * np.arange(count, dtype=float)
        positions = {noise.high: np.full(count, float(high)), noise.start: starts}
        values, *valid = self._compiled({**known, **positions}, count, available_cores())
        return (values.view(np.int64) if self._whole else values) if np.all(valid) else None


def _conditions(d: Any, x: Array) -> list[Array]:
    """All that a distribution checks of plain parameters, which is more than a density needs."""
    if isinstance(d, Markov):
        return _conditions(d.first, x) + _conditions(d.conditionals(x), x)
    own = [d.domains[name].holds(p) for name, p in d.parameters.items() if traced(p)]
    return [*own, *d.conditions(), *(c for part in parts(d) for c in _conditions(part, x))]


_drawings = weakref.WeakKeyDictionary[Site, Drawing | None]()


def drawing_of(site: Site, count: int) -> Drawing | None:
    """How to get `count` values of a site from machine code, if that is possible and pays.

    Sizes alone decide, so a seed fixes the result.
    """
    if count * site.node.size < _WORTH_IT or max(site.shape, default=0) <= SHORT:
        return None
    if site not in _drawings:
        try:
            _drawings[site] = Drawing(site) if _suitable(site) else None
        except ModelError:
            _drawings[site] = None
    drawing = _drawings[site]
    return drawing if drawing and count * site.node.size >= drawing.fewest_values else None


def _suitable(site: Site) -> bool:
    if site.d is None:
        return site.node.kind == "real" and bool(site.node.args)
    return built_in(site.d) and _short(site.d)


def _short(d: Any) -> bool:
    cores = [p.shape[-1] for name, p in d.parameters.items() if d.domains[name].ndim]
    return max(cores, default=0) <= _LONGEST_VALUE and all(map(_short, parts(d)))
