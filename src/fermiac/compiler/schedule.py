"""Decides which arrays are stored, and groups the loops that write them so that they fuse.

Short axes are unrolled and long ones are looped. An array is computed where it is used, in registers,
unless it needs a loop of its own, is read out of step, or is used in two loops.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from fermiac.compiler.storage import long_axes
from fermiac.graph import Node, Shape, toposort
from fermiac.graph.node import LITERAL, Op
from fermiac.graph.ops.linalg import SHORT
from fermiac.graph.ops.special import FORMULAS
from fermiac.graph.ops.structure import WHOLE

#: Writes its argument to a place that the caller gives.
SINK = Op("sink")

_FREE = {"view", "slice", "index"}  # these only change where elements are read
_ROUTINES = {"recur", "external", "cholesky", "precision", "solve_triangular", "solve", "slogdet", "sort"}
_CHEAP = {"add", "subtract", "multiply", "negative"}
_SLOW = {"exp", "expm1", "log", "log1p", "expit", "softplus", "logaddexp", "power", "sqrt", "tanh", "sin"}
_SLOW |= {"cos", *FORMULAS}
_UNROLL = 32  # multiply-adds of a matrix product per round of its loop
_BLAS_FROM = 16  # the shortest axis of a product at which dgemm beats a plain loop
_CACHED = 1 << 17  # elements that are still in the cache when a second loop reads them
_NEARBY = 1 << 14  # and that are so near the processor that a second loop costs next to nothing
_MANY = 2000  # nodes, beyond which more loops would take too long to compile
_CHAIN = 60  # operations in a row that may be inlined, which bounds the emitter's recursion


class Pass(IntEnum):
    """Scans and scatters follow in loops of their own. Behind other work, their rounds would not overlap."""

    PLAIN, FORWARD, BACKWARD, SCATTER = range(4)


Kernel = tuple[int, Pass, Shape]  # a stage, a pass, and the lengths of its nested loops


class Write(NamedTuple):
    """One pass over `domain` that contributes to a stored node."""

    node: Node
    part: int | None  # which of its terms, for a node that accumulates
    inputs: Sequence[Node]
    domain: Shape
    looped: list[int]

    @property
    def loops(self) -> Shape:
        return tuple(self.domain[axis] for axis in self.looped)


@dataclass
class Stage:
    """What can be done once all earlier stages are, in the order of these fields."""

    small: list[Node] = field(default_factory=list)
    routines: list[Node] = field(default_factory=list)
    kernels: defaultdict[tuple[Pass, Shape], list[Write]] = field(default_factory=lambda: defaultdict(list))


def loops(shape: Shape) -> Shape:
    return tuple(sorted(n for n in shape if n > SHORT))


def is_routine(node: Node) -> bool:
    if node.op.name == "matmul":
        return min(*node.shape[-2:], node.args[0].shape[-1]) >= _BLAS_FROM
    return node.op.name in _ROUTINES


def accumulates(node: Node) -> bool:
    """Whether the node is built up over a loop, rather than element by element."""
    match node.op.name:
        case "sum" | "max":
            return any(node.args[0].shape[axis] > SHORT for axis in node.param)
        case "matmul":
            return node.args[0].shape[-1] > max(SHORT, min(_UNROLL, max(node.shape)))
        case "place":
            return any(
                window[axis] != WHOLE or part.shape[axis] != node.shape[axis]
                for axis in long_axes(node.shape)
                for part, window in zip(node.args, node.param, strict=True)
            )
    return node.op.name == "scatter"


def _needs_loop(node: Node) -> bool:
    return node.op.name in ("sink", "linear") or is_routine(node) or accumulates(node)


def _writes(node: Node) -> list[Write]:
    if node.op.name == "linear":
        return [Write(node, None, node.args, node.args[0].shape, [0])]
    if not accumulates(node):
        return [Write(node, None, node.args, node.shape, long_axes(node.shape))]
    if node.op.name == "place":
        return [Write(node, i, [x], x.shape, long_axes(x.shape)) for i, x in enumerate(node.args)]
    if node.op.name != "matmul":
        return [Write(node, 0, node.args, node.args[0].shape, long_axes(node.args[0].shape))]
    domain = (*node.shape, node.args[0].shape[-1])
    # Among axes of equal length, the vector axis is the one along which the larger factor is stored.
    a, b = node.args
    ends = (-3, -1) if a.size >= b.size else (-1, -2)
    along = len(domain) + ends[not _is_transposed(a if a.size >= b.size else b)]
    looped = sorted(long_axes(domain), key=lambda axis: (domain[axis], axis == along))
    while len(looped) > 1 and math.prod(domain) // math.prod(domain[a] for a in looped[1:]) <= _UNROLL:
        del looped[0]
    return [Write(node, 0, node.args, domain, looped)]


def _is_transposed(x: Node) -> bool:
    return x.op.name == "view" and None not in x.param[-2:] and x.param[-2] > x.param[-1]


def _out_of_step(node: Node) -> list[Node]:
    """The arguments that are not read once per element, in the order of the node's own loops."""
    if is_routine(node):
        return list(node.args)
    found = [x for write in _writes(node) for x in write.inputs if loops(x.shape) != write.loops]
    return [*found, node.args[0]] if node.op.name == "gather" else found


def schedule(sinks: Sequence[Node], leaves: Collection[Node], lanes: int) -> list[Stage]:
    """The stages that compute the sinks from the leaves."""
    order = [node for node in toposort(sinks, leaves) if node not in leaves and node.op is not LITERAL]
    stored = _must_be_stored(order, apart=lanes == 4 and len(order) <= _MANY)
    stored |= _chain_breaks(order, stored)
    ready: defaultdict[Node, int] = defaultdict(int)  # the first stage that can read each node
    for node in order:
        ready[node] = max(ready[arg] for arg in node.args) + (node in stored)
    return _stages(order, stored, ready)


def _must_be_stored(order: Sequence[Node], apart: bool) -> set[Node]:
    """The nodes that need a loop of their own, and the long ones that are read out of step.

    With `apart`, slow functions get a loop to themselves. In AVX2, rounds with more work do not overlap.
    """
    stored: set[Node] = set()
    wanted: set[Node] = set()
    for node in reversed(order):
        if node in wanted and node.op.name in _FREE:
            wanted.update(node.args)
        elif _needs_loop(node) or (node in wanted and loops(node.shape) and node.op.name != "item"):
            stored.add(node)
        if node.op.name != "item":
            wanted.update(_out_of_step(node))
        if apart and node.op.name in _SLOW and loops(node.shape) and node.size <= _NEARBY:
            stored.add(node)  # f(x) and g(-x) must meet in one loop, to share their steps
            wanted.update(x.args[0] if x.op.name == "negative" else x for x in node.args)
    return stored


def _chain_breaks(order: Sequence[Node], stored: Collection[Node]) -> set[Node]:
    """The nodes to store as well, so that no chain of inlined operations is longer than `_CHAIN`."""
    breaks: set[Node] = set()
    chain: defaultdict[Node, int] = defaultdict(int)
    for node in order:
        if node not in stored and node.op.name != "item" and (loops(node.shape) or node.op.name in _FREE):
            chain[node] = 1 + max(chain[arg] for arg in node.args)
            if chain[node] > _CHAIN and node.kind != "index":
                breaks.add(node)
                chain[node] = 0
    return breaks


def _pass(write: Write) -> Pass:
    node = write.node
    if node.op.name == "linear":
        return Pass.BACKWARD if node.param else Pass.FORWARD
    apart = node.op.name == "scatter" and len(node) > SHORT and math.prod(write.domain) <= _CACHED
    return Pass.SCATTER if apart else Pass.PLAIN


def _is_cheap(node: Node, users: Mapping[Node, Collection[Kernel]]) -> bool:
    """Whether a node is quicker to compute again than to store, and stores no more arrays in its place."""
    own = {x for x in node.args if loops(x.shape) and len(users[x]) < 2}
    return node.op.name in _CHEAP and len(own) < 2


def _stages(order: Sequence[Node], stored: Collection[Node], ready: Mapping[Node, int]) -> list[Stage]:
    """It works backwards, to know which kernels read a node. One that two would compute is stored too."""
    stages = [Stage() for _ in range(max(ready.values(), default=0) + 1)]
    users: defaultdict[Node, set[Kernel]] = defaultdict(set)

    def read_by(kernels: set[Kernel], inputs: Sequence[Node]) -> None:
        for x in inputs:
            users[x] |= kernels

    def put(write: Write, stage: int) -> None:
        stages[stage].kernels[_pass(write), write.loops].append(write)
        read_by({(stage, _pass(write), write.loops)}, write.inputs)

    for node in reversed(order):
        if node.op.name == "item":
            continue
        if is_routine(node):
            stages[ready[node] - 1].routines.append(node)
        elif node in stored:
            for write in _writes(node):
                put(write, max(ready[x] for x in write.inputs))
        elif node.op.name not in _FREE and not loops(node.shape):
            stages[ready[node]].small.append(node)
        elif node.op.name not in _FREE and len(users[node]) > 1 and not _is_cheap(node, users):
            put(_writes(node)[0], min(users[node])[0])
        else:
            read_by(users[node], node.args)
    for stage in stages:
        stage.small.reverse()
        stage.routines.reverse()
        for writes in stage.kernels.values():
            writes.reverse()
    return stages
