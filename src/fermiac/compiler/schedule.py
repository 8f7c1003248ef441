"""Decides which arrays are stored, and groups the loops that write them so that they fuse.

Short axes are unrolled and long ones are looped. An array is computed where it is used, in registers,
unless it needs a loop of its own, is read out of step, or is used in two loops.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fermiac.compiler.lowering import LOWERINGS, Pass, Write
from fermiac.compiler.storage import loops
from fermiac.graph import Node, Shape, toposort
from fermiac.graph.node import LITERAL
from fermiac.graph.op import Cost
from fermiac.graph.ops.elementwise import NEGATIVE
from fermiac.graph.ops.outputs import ITEM

_NEARBY = 1 << 14  # elements that stay so near the processor that a second loop costs next to nothing
_MANY = 2000  # nodes, beyond which more loops would take too long to compile
_CHAIN = 60  # operations in a row that may be inlined, which bounds the emitter's recursion


Kernel = tuple[int, Pass, Shape]  # a stage, a pass, and the lengths of its nested loops


@dataclass
class Stage:
    """What can be done once all earlier stages are, in the order of these fields."""

    small: list[Node] = field(default_factory=list)
    routines: list[Node] = field(default_factory=list)
    kernels: defaultdict[tuple[Pass, Shape], list[Write]] = field(default_factory=lambda: defaultdict(list))


def is_routine(node: Node) -> bool:
    return LOWERINGS[node.op].is_routine(node)


def _writes(node: Node) -> list[Write]:
    return LOWERINGS[node.op].writes(node)


def _out_of_step(node: Node) -> list[Node]:
    """The arguments that are not read once per element, in the order of the node's own loops."""
    if is_routine(node):
        return list(node.args)
    found = [x for write in _writes(node) for x in write.inputs if loops(x.shape) != write.loops]
    return found + [node.args[i] for i in LOWERINGS[node.op].looks_up]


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
        if node in wanted and node.op.cost is Cost.FREE:
            wanted.update(node.args)
        elif LOWERINGS[node.op].needs_loop(node) or (
            node in wanted and loops(node.shape) and node.op is not ITEM
        ):
            stored.add(node)
        if node.op is not ITEM:
            wanted.update(_out_of_step(node))
        if apart and node.op.cost is Cost.SLOW and loops(node.shape) and node.size <= _NEARBY:
            stored.add(node)  # f(x) and g(-x) must meet in one loop, to share their steps
            wanted.update(x.args[0] if x.op is NEGATIVE else x for x in node.args)
    return stored


def _chain_breaks(order: Sequence[Node], stored: Collection[Node]) -> set[Node]:
    """The nodes to store as well, so that no chain of inlined operations is longer than `_CHAIN`."""
    breaks: set[Node] = set()
    chain: defaultdict[Node, int] = defaultdict(int)
    for node in order:
        if node not in stored and node.op is not ITEM and (loops(node.shape) or node.op.cost is Cost.FREE):
            chain[node] = 1 + max(chain[arg] for arg in node.args)
            if chain[node] > _CHAIN and node.kind != "index":
                breaks.add(node)
                chain[node] = 0
    return breaks


def _is_cheap(node: Node, users: Mapping[Node, Collection[Kernel]]) -> bool:
    """Whether a node is quicker to compute again than to store, and stores no more arrays in its place."""
    own = {x for x in node.args if loops(x.shape) and len(users[x]) < 2}
    return node.op.cost is Cost.CHEAP and len(own) < 2


def _stages(order: Sequence[Node], stored: Collection[Node], ready: Mapping[Node, int]) -> list[Stage]:
    """It works backwards, to know which kernels read a node. One that two would compute is stored too."""
    stages = [Stage() for _ in range(max(ready.values(), default=0) + 1)]
    users: defaultdict[Node, set[Kernel]] = defaultdict(set)

    def read_by(kernels: set[Kernel], inputs: Sequence[Node]) -> None:
        for x in inputs:
            users[x] |= kernels

    def put(write: Write, stage: int) -> None:
        stages[stage].kernels[write.during, write.loops].append(write)
        read_by({(stage, write.during, write.loops)}, write.inputs)

    for node in reversed(order):
        if node.op is ITEM:
            continue
        if is_routine(node):
            stages[ready[node] - 1].routines.append(node)
        elif node in stored:
            for write in _writes(node):
                put(write, max(ready[x] for x in write.inputs))
        elif node.op.cost is not Cost.FREE and not loops(node.shape):
            stages[ready[node]].small.append(node)
        elif node.op.cost is not Cost.FREE and len(users[node]) > 1 and not _is_cheap(node, users):
            put(_writes(node)[0], min(users[node])[0])
        else:
            read_by(users[node], node.args)
    for stage in stages:
        stage.small.reverse()
        stage.routines.reverse()
        for writes in stage.kernels.values():
            writes.reverse()
    return stages
