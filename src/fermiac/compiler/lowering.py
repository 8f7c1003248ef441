"""What the scheduler and the emitter ask about a primitive: how it becomes machine code."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from fermiac.compiler.ir import Code, Combine, Value
from fermiac.compiler.storage import Destination, Index, Memory, Storage, long_axes
from fermiac.graph import Node, Shape
from fermiac.graph.op import Op


class Pass(IntEnum):
    """Scans follow in loops of their own. Behind other work, their rounds would not overlap."""

    PLAIN, FORWARD, BACKWARD = range(3)


class Write(NamedTuple):
    """One sweep over `domain` that contributes to a stored node."""

    node: Node
    part: int | None  # which of its terms, for a node that accumulates
    inputs: Sequence[Node]
    domain: Shape
    looped: list[int]
    during: Pass = Pass.PLAIN

    @property
    def loops(self) -> Shape:
        return tuple(self.domain[axis] for axis in self.looped)

    def indices(self, counters: Sequence[Any]) -> Iterator[Index]:
        """The elements of the domain that one round of its loops deals with."""
        position = dict(zip(self.looped, counters, strict=True))
        spans = [[position[axis]] if axis in position else range(n) for axis, n in enumerate(self.domain)]
        return itertools.product(*spans)


class Emitter(Protocol):
    """What a lowering can use of the code that is being written."""

    code: Code
    storage: dict[Node, Storage]
    targets: dict[Node, Destination]
    #: What the routines with several outputs have left.
    outputs: dict[Node, Sequence[Storage]]

    def value(self, node: Node, index: Index) -> Any:
        """An element of a node, or a vector of them."""

    def alias(self, node: Node, *prefix: Any) -> Storage:
        """A node, or a row of it, as a leaf for `emit`."""

    def emit(self, leaves: Mapping[Node, Storage], results: Sequence[tuple[Node, Destination]]) -> None:
        """Write a graph of its own, such as the body of a loop, that stores each result in its target."""

    def copy(self, node: Node, target: Destination) -> None:
        """Store a node."""


class Lowering:
    """A primitive gives its elements one by one, or accumulates terms over a loop, or calls a routine."""

    #: Whether its routine may start BLAS's threads.
    uses_blas = False
    #: The arguments that it reads at positions known only at run time.
    looks_up: Sequence[int] = ()
    #: How its terms are combined, and the term that changes nothing.
    combine: Combine = operator.add
    neutral = 0.0
    #: Whether the places of its terms are known only at run time.
    scatters = False

    def element(self, emitter: Emitter, node: Node, index: Index) -> Value:
        """An element, or a vector of them, from those of the arguments."""
        raise NotImplementedError

    def accumulates(self, node: Node) -> bool:
        return False

    def term(self, emitter: Emitter, write: Write, index: Index) -> tuple[Index, Value]:
        """Where, and what, one element of a write's domain contributes to a node that accumulates."""
        raise NotImplementedError

    def is_routine(self, node: Node) -> bool:
        return False

    def call(self, emitter: Emitter, node: Node) -> Memory | Sequence[Storage]:
        """Run the routine. Returns where its result is, or each of several."""
        raise NotImplementedError

    def needs_loop(self, node: Node) -> bool:
        """Whether the node must be stored, rather than computed where it is used."""
        return self.is_routine(node) or self.accumulates(node)

    def writes(self, node: Node) -> list[Write]:
        """The sweeps that store the node: over its own elements, or over the first argument's."""
        part, domain = (0, node.args[0].shape) if self.accumulates(node) else (None, node.shape)
        return [Write(node, part, node.args, domain, long_axes(domain))]

    def store(self, emitter: Emitter, write: Write, counters: Sequence[Any]) -> None:
        """One round of a write that does not accumulate."""
        for index in write.indices(counters):
            emitter.targets[write.node].store(index, emitter.value(write.node, index))

    def finish(self, emitter: Emitter, node: Node) -> None:
        """Whatever is left to store after the loop."""


class Inline(Lowering):
    """A primitive whose elements are computed where they are used, by `function(emitter, node, index)`."""

    def __init__(self, function: Callable[[Emitter, Node, Index], Any], looks_up: Sequence[int] = ()) -> None:
        self._function, self.looks_up = function, looks_up

    def element(self, emitter: Emitter, node: Node, index: Index) -> Any:
        return self._function(emitter, node, index)


class Routine(Lowering):
    """A primitive that `function(emitter, node)` computes as a whole."""

    def __init__(
        self, function: Callable[[Emitter, Node], Memory | Sequence[Storage]], uses_blas: bool = False
    ) -> None:
        self._function, self.uses_blas = function, uses_blas

    def is_routine(self, node: Node) -> bool:
        return True

    def call(self, emitter: Emitter, node: Node) -> Memory | Sequence[Storage]:
        return self._function(emitter, node)


#: The lowering of each primitive. The modules of `lowerings` fill it, and any other module may add to it.
LOWERINGS: dict[Op, Lowering] = {}
