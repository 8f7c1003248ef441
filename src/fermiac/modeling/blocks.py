"""Works through many draws a block at a time, so that temporaries stay small and cores share the work."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fermiac.graph import Node, toposort, variables
from fermiac.graph.callbacks import callbacks
from fermiac.graph.traverse import dependents
from fermiac.native.cores import available_cores
from fermiac.target import Values

_BLOCK = 1 << 18  # elements in a block's largest array: enough to hide the cost of batching its graph
_STEPWISE = 16  # a series takes a Python step per element, however many draws there are, so it takes more


def by_blocks(
    work: Callable[[slice], Values], count: int, nodes: Sequence[Node], stepwise: bool = False
) -> Values:
    """What `work` gives for each block of `count` draws, joined. `nodes` are what it evaluates.

    The blocks do not depend on the number of cores. A user's function is never called from two threads.
    """
    order = toposort(nodes)
    largest = max((node.size for node in dependents(order, variables(nodes))), default=1)
    stepwise = stepwise or any(node.op.name == "recur" for node in order)
    step = max(1, _BLOCK * (_STEPWISE if stepwise else 1) // max(largest, 1))
    first = work(slice(0, min(step, count)))
    if step >= count:
        return {name: np.array(value, order="C") for name, value in first.items()}
    joined = {name: np.empty((count, *value.shape[1:]), value.dtype) for name, value in first.items()}
    wider: list[tuple[str, slice, Any]] = []

    def store(start: int) -> None:
        rows = slice(start, min(start + step, count))
        for name, value in (work(rows) if start else first).items():
            if np.can_cast(value.dtype, joined[name].dtype):
                joined[name][rows] = value
            else:  # whole numbers, with an infinity among them
                wider.append((name, rows, value))

    _each(store, range(0, count, step), 1 if stepwise or callbacks(nodes) else available_cores())
    for name, rows, value in wider:
        joined[name] = joined[name].astype(value.dtype, copy=False)
        joined[name][rows] = value
    return joined


def _each(function: Callable[[int], None], items: range, cores: int) -> None:
    if min(cores, len(items) - 1) < 2:
        list(map(function, items))
        return
    from concurrent.futures import ThreadPoolExecutor

    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as pool:
        list(pool.map(function, items))
