"""Works through many draws a block at a time, so that temporaries stay small and cores share the work."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from fermiac.distributions.attributes import parts
from fermiac.graph import Node, toposort, variables
from fermiac.graph.callbacks import callbacks
from fermiac.graph.traverse import dependents
from fermiac.native import blas
from fermiac.native.cores import available_cores, for_each
from fermiac.target import Values

_BLOCK = 1 << 18  # elements in a block's largest array: enough to hide the cost of batching its graph
_STEPWISE = 16  # a series takes a Python step per element, however many draws there are, so it takes more
_SHARING = 4  # the fewest draws that share one pass over the matrix of a product


def by_blocks(
    work: Callable[[slice], Values], count: int, nodes: Sequence[Node], drawn: Sequence[Any] = ()
) -> Values:
    """What `work` gives for each block of `count` draws, joined. It evaluates `nodes` and draws from `drawn`.

    The blocks do not depend on the number of cores. A user's code is never called from two threads.
    """
    order = toposort(nodes)
    largest = max((node.size for node in dependents(order, variables(nodes))), default=1)
    stepwise = any(node.op.name in ("recur", "linear") for node in order) or any(-1 in d.shape for d in drawn)
    products = any(node.op.name == "matmul" for node in order)
    step = max(_SHARING if products else 1, _BLOCK * (_STEPWISE if stepwise else 1) // max(largest, 1))
    if 2 * step >= count:  # a second block would start only after the first
        return {name: np.array(value, order="C") for name, value in work(slice(0, count)).items()}
    serial = stepwise or bool(callbacks(nodes)) or not all(map(built_in, drawn))
    with blas.one_thread() if products and not serial else nullcontext():  # the blocks take the cores
        return _joined(work, blocks_of(count, step), 1 if serial else available_cores())


def built_in(d: Any) -> bool:
    """Whether a distribution runs none of a user's code."""
    return type(d).__module__.startswith("fermiac.") and all(map(built_in, parts(d)))


def blocks_of(count: int, step: int) -> list[slice]:
    """Blocks of at most `step` draws, and of one size, so that threads finish together."""
    number = -(-count // step)
    return [slice(count * i // number, count * (i + 1) // number) for i in range(number)]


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
