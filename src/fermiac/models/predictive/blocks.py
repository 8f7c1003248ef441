"""Works through many draws a block at a time, so that temporaries stay small and cores share the work."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from fermiac.compiler.schedule import is_routine
from fermiac.distributions.attributes import parts
from fermiac.graph import toposort
from fermiac.graph.ops.external import callbacks
from fermiac.graph.ops.linalg import MATMUL
from fermiac.models.batch import width
from fermiac.models.tracing.trace import Site
from fermiac.runtime import blas
from fermiac.runtime.parallel import available_cores, blocks_of, for_each
from fermiac.target import Values

_BLOCK = 1 << 18  # elements in a block's largest array: enough to hide the cost of batching its graph
_STEPWISE = 16  # a series takes a Python step per element, however many draws there are, so it takes more
_SHARING = 4  # the fewest draws that share one pass over the matrix of a product


def by_blocks(work: Callable[[slice], Values], count: int, sites: Sequence[Site]) -> Values:
    """What `work` gives for each block of `count` draws of the sites, joined.

    The blocks do not depend on the number of cores. A user's code is never called from two threads.
    """
    nodes, drawn = [x for site in sites for x in site.inputs], [s.d for s in sites if s.d is not None]
    order = toposort(nodes)
    stepwise = any(node.op.has_body for node in order) or any(-1 in d.shape for d in drawn)
    products = any(x.op is MATMUL or is_routine(x) for x in order if x.args) or any(
        d.event_ndim for d in drawn
    )
    step = max(_SHARING if products else 1, _BLOCK * (_STEPWISE if stepwise else 1) // width(sites))
    with blas.one_thread() if products else nullcontext():
        if 2 * step >= count:  # a second block would start only after the first
            return {name: np.array(value, order="C") for name, value in work(slice(0, count)).items()}
        serial = stepwise or bool(callbacks(nodes)) or not all(map(built_in, drawn))
        return _joined(work, blocks_of(count, step), 1 if serial else available_cores())


def built_in(d: Any) -> bool:
    """Whether a distribution runs none of a user's code."""
    return type(d).__module__.startswith("fermiac.") and all(map(built_in, parts(d)))


def _joined(work: Callable[[slice], Values], blocks: list[slice], cores: int) -> Values:
    first = work(blocks[0])
    joined = {name: np.empty((blocks[-1].stop, *x.shape[1:]), x.dtype) for name, x in first.items()}
    wider: list[tuple[str, slice, Any]] = []

    def store(rows: slice) -> None:
        for name, value in (work(rows) if rows.start else first).items():
            if np.can_cast(value.dtype, joined[name].dtype):
                joined[name][rows] = value
            else:  # whole numbers, with an infinity among them
                wider.append((name, rows, value))

    for_each(store, blocks, cores)
    for name, rows, value in wider:
        joined[name] = joined[name].astype(value.dtype, copy=False)
        joined[name][rows] = value
    return joined
