"""From a graph to a function pointer with its data, through two caches.

A graph of known structure and shapes reuses its `CompiledGraph`. One that differs only in its lengths gets
a new table of lengths and offsets, but the same text of IR, and so reuses the machine code.
"""

import ctypes
import functools
import hashlib
import operator
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.compiler.emit import emit
from fermiac.compiler.ir import INT, REAL, Code, Value
from fermiac.compiler.storage import Memory, dense_strides, long_axes, padded_layout
from fermiac.errors import TraceError
from fermiac.graph import Node, Shape, detach, gradient, substitute, toposort, variable
from fermiac.graph.node import DATA, VARIABLE, check_size
from fermiac.graph.singularities import INFINITE, Regularity, Singularities, before_poles, regularity_of
from fermiac.graph.traverse import with_bodies
from fermiac.runtime import machine

Groups = Sequence[Sequence[Node]]

# Instructions in all, and without a branch, beyond which LLVM's better code generator takes seconds.
_QUICK_FROM, _QUICK_FROM_STRAIGHT = 50_000, 5_000


class Slot(NamedTuple):
    """Where a data leaf goes, in words from the data pointer."""

    start: int
    strides: Shape


@dataclass(frozen=True)
class CompiledGraph:
    """Machine code, and the layout of its data for one set of shapes."""

    library: machine.Library
    table: NDArray[np.int64]
    slots: list[Slot | None]  # for the data leaves of the graph, if they are used, and then for `fixed`
    fixed: list[Any]  # data that the derivative rules brought in
    data_words: int
    scratch_words: int
    sizes: list[int]  # of the buffers
    linked: list[Any]


class Program:
    """Machine code with its data: `status = entry(data, scratch, *input buffers, *output buffers)`.

    A buffer holds its arrays one after another, in C order. The code never writes to its data, so threads
    may share a program, each with `scratch_words` of its own.
    """

    def __init__(self, compiled: CompiledGraph, arrays: Sequence[Any]) -> None:
        self._compiled = compiled
        self.address = compiled.library.address("entry")
        self.scratch_words = compiled.scratch_words
        before = len(compiled.table)
        self._arena = arena = np.zeros(before + compiled.data_words + 8)
        origin = before + (-(arena.ctypes.data // 8 + before)) % 8  # on a cache line
        self.data: int = arena.ctypes.data + 8 * origin
        arena[origin - before : origin].view(np.int64)[:] = compiled.table
        for slot, array in zip(compiled.slots, [*arrays, *compiled.fixed], strict=True):
            if slot is not None:
                dtype = np.int64 if array.dtype == np.int64 else np.float64
                strides = [8 * stride for stride in slot.strides]
                np.ndarray(array.shape, dtype, arena, 8 * (origin + slot.start), strides)[...] = array

    def __call__(self, *buffers: NDArray[np.float64]) -> None:
        """Run once on C-contiguous float64 buffers of the right sizes."""
        sizes = [b.size if b.dtype == np.float64 and b.flags.c_contiguous else -1 for b in buffers]
        if len(sizes) != len(self._compiled.sizes) or any(map(operator.lt, sizes, self._compiled.sizes)):
            raise ValueError(f"the program needs contiguous float64 buffers of sizes {self._compiled.sizes}")
        scratch = np.zeros(self.scratch_words)
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * (2 + len(buffers)))
        signature(self.address)(self.data, scratch.ctypes.data, *[buffer.ctypes.data for buffer in buffers])


class _Data(NamedTuple):
    """The leaves that hold one array, and all that machine code may know of its values."""

    leaves: list[Node]
    regularity: Regularity


@dataclass(frozen=True)
class _Request:
    """What to compile. Requests are equal when their graphs are, whatever data those hold."""

    key: tuple[Any, ...]
    graph: list[Any] = field(compare=False)


def build(
    inputs: Groups, outputs: Groups, objective: Node | None = None, wrt: Sequence[Node] = (), lanes: int = 0
) -> Program:
    """Compile a graph whose inputs and outputs are grouped into buffers.

    With an `objective`, one more output buffer gets its gradient with respect to `wrt`.
    """
    roots = [x for group in outputs for x in group] + ([] if objective is None else [objective])
    leaves: dict[int, _Data] = {}
    structure = _structure([x for group in inputs for x in group], [*roots, *wrt], leaves)
    grouping = tuple(map(len, inputs)), tuple(map(len, outputs)), objective is None
    request = _Request(
        (structure, grouping, lanes or machine.LANES), [inputs, outputs, objective, wrt, leaves]
    )
    try:
        return Program(_compile(request), [array.leaves[0].param for array in leaves.values()])
    finally:
        request.graph.clear()  # the cache keeps the request, and must not keep the user's data


def fingerprint(inputs: Sequence[Node], outputs: Sequence[Node]) -> tuple[Any, ...]:
    """A key that is equal for graphs with the same structure and the same data."""
    digest = hashlib.blake2b()
    for node in with_bodies(outputs):
        if node.op is DATA:
            digest.update(node.param.tobytes())
    return _structure(inputs, outputs, {}), digest.digest()


def _structure(inputs: Sequence[Node], outputs: Sequence[Node], leaves: dict[int, _Data]) -> tuple[Any, ...]:
    """A graph as nested tuples. Its data leaves go into `leaves`, those with the same array together."""
    order = toposort([*inputs, *outputs])
    check_size(len(order))
    number: dict[Node, int] = {}
    rows: list[Any] = []
    sensitive = before_poles(order)
    for node in order:
        param = node.op.signature(node)
        if node.op is DATA:
            if (key := id(node.param if node.shape else node)) not in leaves:
                leaves[key] = _Data([], regularity_of(node, node in sensitive))
            same, regularity = leaves[key]
            param = number[same[0]] if same else None, regularity
            same.append(node)
        elif node.op.has_body:
            param = param, len(node.param.carries), _structure(node.param.inputs, node.param.results, {})
        elif node.op is VARIABLE and len(rows) >= len(inputs):
            raise TraceError(
                "a value from inside fm.scan, or from another run of the model, is used outside it"
            )
        number[node] = len(rows)
        rows.append((node.op, param, node.shape, node.kind, *[number[arg] for arg in node.args]))
    return (*rows, *[number[node] for node in outputs])


@functools.lru_cache(256)
def _compile(request: _Request) -> CompiledGraph:
    inputs, outputs, objective, wrt, leaves = request.graph
    known, replaced = _placeholders(leaves.values())
    outputs = [substitute(group, replaced) for group in outputs]
    if objective is not None:
        objective, *wrt = substitute([objective, *wrt], replaced)
        outputs.append(gradient(objective, wrt, Singularities(known)))
    used = dict.fromkeys(toposort(x for group in outputs for x in group))
    fixed = [node for node in used if node.op is DATA]

    code = Code(request.key[-1], len(inputs) + len(outputs))
    packed = [_pack(buffer, group) for buffer, group in zip(code.buffers, [*inputs, *outputs], strict=True)]
    storage = {x: _laid_out(x, memory) for group in packed[: len(inputs)] for x, memory in group if x in used}
    places, words = _place_data(code, [*known, *fixed], used, storage)
    emit(code, storage, [pair for group in packed[len(inputs) :] for pair in group])
    return CompiledGraph(
        library=_assembled(code),
        table=np.array(code.table[::-1], np.int64),
        slots=places,
        fixed=[node.param for node in fixed],
        data_words=words + code.lanes,
        scratch_words=code.scratch_words + 32,
        sizes=[sum(node.size for node in group) for group in (*inputs, *outputs)],
        linked=code.linked,
    )


def _placeholders(arrays: Iterable[_Data]) -> tuple[dict[Node, Regularity], dict[Node, Node]]:
    """A variable for each array of data, and what replaces each leaf, so that no choice rests on values."""
    known: dict[Node, Regularity] = {}
    replaced: dict[Node, Node] = {}
    for leaves, regularity in arrays:
        known[slot := variable(leaves[0].shape, leaves[0].kind)] = regularity
        # The derivative of a matrix product trusts a bare variable to be finite.
        replaced |= dict.fromkeys(leaves, detach(slot) if slot.ndim > 1 and regularity is INFINITE else slot)
    return known, replaced


def _place_data(
    code: Code, leaves: Sequence[Node], used: Container[Node], storage: dict[Node, Memory]
) -> tuple[list[Slot | None], int]:
    """Add the leaves that are used to `storage`, with scalars in the table. Returns slots and their words."""
    places: list[Slot | None] = []
    words = 8
    for node in leaves:
        if node not in used:
            places.append(None)
            continue
        strides, size = padded_layout(node.shape, code.lanes)
        if node.shape:
            pointer, start = code.offset(code.data, code.integer(words, "data")), words
            words += -(-size // 8) * 8
        else:
            pointer, start = code.reserve(), -len(code.table)
        storage[node] = Memory(pointer, strides, True, INT if node.kind == "index" else REAL)
        places.append(Slot(start, strides))
    return places, words


def _assembled(code: Code) -> machine.Library:
    text = code.text()
    straight = max(block.count("\n") for block in text.split(":\n"))
    return machine_code(text, 0 if code.size > _QUICK_FROM or straight > _QUICK_FROM_STRAIGHT else 2)


def _pack(buffer: Value, nodes: Sequence[Node]) -> list[tuple[Node, Memory]]:
    code, start, packed = buffer.code, 0, []
    for node in nodes:
        pointer = code.offset(buffer, code.integer(start, "packed"))
        packed.append((node, Memory(pointer, dense_strides(node.shape), False)))
        start += node.size
    return packed


def _laid_out(x: Node, memory: Memory) -> Memory:
    """An input, or a copy of it if its vector axis is not its last."""
    if all(memory.strides[axis] == 1 for axis in long_axes(x.shape)[-1:]):
        return memory
    copy = Memory.scratch(memory.pointer.code, x.shape)
    emit(memory.pointer.code, {x: memory}, [(x, copy)])
    return copy


@functools.lru_cache(128)
def machine_code(text: str, level: int) -> machine.Library:
    return machine.load(machine.assemble(text, level=level))
