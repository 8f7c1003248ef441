"""Random draws of a model's variables in bulk: as machine code where that pays, else by NumPy."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.compiler.evaluator import CompiledDraws, Workload, in_blocks
from fermiac.distributions import Markov
from fermiac.distributions.attributes import parts
from fermiac.distributions.numerics import all_of, all_over, traced
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, as_node
from fermiac.graph.ops.linalg import SHORT
from fermiac.models.batch import width
from fermiac.models.predictive.random_variates import as_int64
from fermiac.models.predictive.traced_generator import TracedGenerator
from fermiac.models.tracing.trace import Site
from fermiac.runtime.parallel import available_cores
from fermiac.target import Values

_VARIATE = 100  # operations that a compiled value is taken to spare: it is checked too, and its code is kept
_LONGEST_VALUE = 32  # a longer vector is correlated by BLAS, and chances are searched by bisection


class CompiledSite:
    """A variable's parameters, their checks and its random numbers as one compiled loop."""

    def __init__(self, site: Site) -> None:
        self._noise, self._whole = TracedGenerator(), site.node.kind == "int"
        self._compiled: CompiledDraws | None = None
        if site.d is None:
            self.outputs = [site.node]
        else:
            x = as_node(site.d.draw(site.shape, self._noise))
            valid = is_valid(site.d, x)
            self.outputs = [as_int64(x) if self._whole else x, valid]
        self.workload = Workload.of(self.outputs)._replace(operations=_VARIATE * site.node.size)

    def __call__(self, known: Mapping[Node, Any], count: int, rng: np.random.Generator) -> Any:
        """The values for each draw of the `known` nodes; None if a parameter is invalid at any."""
        self._compiled = self._compiled or CompiledDraws(self.outputs, known)
        noise, (high, low) = self._noise, rng.integers(2**32, size=2).tolist()
        starts = low + noise.used * np.arange(count, dtype=float)
        positions = {noise.high: np.full(count, float(high)), noise.start: starts}
        values, *valid = self._compiled({**known, **positions}, count, available_cores())
        return (values.view(np.int64) if self._whole else values) if np.all(valid) else None


def is_valid(d: Any, x: Array) -> Node:
    """Whether all parameters are, in one truth value. Those of a series depend on its values `x`."""
    return as_node(np.all(all_of(*map(all_over, _conditions(d, x)))))


def _conditions(d: Any, x: Array) -> list[Array]:
    """All that a distribution checks of plain parameters, which is more than a density needs."""
    if isinstance(d, Markov):
        return _conditions(d.first, x) + _conditions(d.conditionals(x), x)
    own = [d.domains[name].holds(p) for name, p in d.parameters.items() if traced(p)]
    return [*own, *d.conditions(), *(c for part in parts(d) for c in _conditions(part, x))]


_drawings = weakref.WeakKeyDictionary[Site, CompiledSite | None]()


def drawing_of(site: Site, count: int) -> CompiledSite | None:
    """How to get `count` values of a site from machine code, if that is possible and pays.

    Sizes alone decide, so a seed fixes the result.
    """
    at_best = Workload.of([])._replace(operations=_VARIATE * site.node.size)  # known without tracing
    if not at_best.is_worth_compiling(count) or max(site.shape, default=0) <= SHORT:
        return None
    if site not in _drawings:
        try:
            _drawings[site] = CompiledSite(site) if _can_be_traced(site) else None
        except ModelError:
            _drawings[site] = None
    drawing = _drawings[site]
    return drawing if drawing and drawing.workload.is_worth_compiling(count) else None


def _can_be_traced(site: Site) -> bool:
    if site.d is None:
        return site.node.kind == "real" and bool(site.node.args)
    return _is_built_in(site.d) and site.d.told_by_parameters and _has_short_vectors(site.d)


def _has_short_vectors(d: Any) -> bool:
    cores = [p.shape[-1] for name, p in d.parameters.items() if d.domains[name].ndim]
    return max(cores, default=0) <= _LONGEST_VALUE and all(map(_has_short_vectors, parts(d)))


def _is_built_in(d: Any) -> bool:
    """Whether a distribution runs none of a user's code."""
    return type(d).__module__.startswith("fermiac.") and all(map(_is_built_in, parts(d)))


def by_blocks(work: Callable[[slice], Values], count: int, sites: Sequence[Site], names: list[str]) -> Values:
    """What `work` gives under these names for each block of `count` draws of the sites, joined."""
    graph, drawn = Workload.of([x for s in sites for x in s.inputs]), [s.d for s in sites if s.d is not None]
    workload = graph._replace(
        width=width(sites),
        uses_blas=graph.uses_blas or any(d.event_ndim for d in drawn),
        has_loop=graph.has_loop or any(-1 in d.shape for d in drawn),
        calls_python=graph.calls_python or not all(map(_is_built_in, drawn)),
    )
    values = in_blocks(lambda rows: [*map(work(rows).get, names)], count, workload, available_cores())
    return dict(zip(names, values, strict=True))
