"""Makes a lookup in a table cost what it reads.

Two rewrites: `f(table[group])` becomes `f(table)[group]` where f works on each row alone, so that a row is
checked or normalised once however often it is looked up. And `f(x)[i, j]` becomes `f(x[i, j])`, so that no
other entry is computed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fermiac.graph.conversion import as_node
from fermiac.graph.node import DATA, Node, data, is_constant, make
from fermiac.graph.ops.elementwise import INDEX, WHERE, apply
from fermiac.graph.ops.structure import GATHER, gather, join
from fermiac.graph.ops.views import VIEW, broadcast_shapes, broadcast_to, unbroadcast, view
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.selection import DEEPEST
from fermiac.graph.traverse import toposort

_LARGE = 256  # elements, below which an array costs a whole fit less than a rewrite does
_SPARSE = 4  # entries of a table for each that is read, from which reading them out of order pays


def with_cheap_lookups(output: Node) -> Node:
    """The same function, with both rewrites made wherever they save work."""
    order = toposort([output])
    if not any(_repeats_rows(node) or _reads_few(node) for node in order):
        return output
    rewrite, lookups = Rewriter(), dict[Node, _Lookup]()
    for node in order:
        new = rewrite(node)
        if _reads_few(new) or (_reads_entries(new) and node.args[0] in lookups):
            rewrite[node] = _entries(new.args[0], new.args[1:])
        elif lookup := _by_table_row(node, lookups, rewrite):
            lookups[node], rewrite[node] = lookup, lookup.rows()
        elif _repeats_rows(new) and (lookup := _as_lookup(new)):
            lookups[node] = lookup
    return rewrite(output)


def _repeats_rows(node: Node) -> bool:
    """Whether a node looks up rows of several entries, and more of them than its table has."""
    if node.op is not GATHER or node.size < _LARGE:
        return False
    return node.size > max(node.args[0].size, node.args[1].size)


def _reads_entries(node: Node) -> bool:
    """Whether a node looks up single entries of an array that is computed."""
    return node.op is GATHER and bool(node.args[0].args) and len(node.args) == node.args[0].ndim + 1


def _reads_few(node: Node) -> bool:
    """Whether those are few, and the array is large."""
    return _reads_entries(node) and node.args[0].size >= max(_LARGE, _SPARSE * node.size)


class _Lookup(NamedTuple):
    """Rows of a table. It has an axis for each of the index's, so that axes keep their numbers."""

    table: Node  # (rows, 1, ..., *row)
    codes: Node  # of the rows

    def rows(self) -> Node:
        return gather(view(self.table, [0, *range(self.codes.ndim, self.table.ndim)]), [self.codes])


def _as_lookup(node: Node) -> _Lookup | None:
    table, *indices = node.args
    index, lengths, row = indices[0], table.shape[: len(indices)], table.shape[len(indices) :]
    if len(indices) > 1:
        numbers = [number for i in indices if (number := _as_number(i)) is not None]
        if len(numbers) < len(indices):
            return None
        flat = sum(number * math.prod(lengths[axis + 1 :]) for axis, number in enumerate(numbers))
        index = apply(INDEX, flat, np.int64(math.prod(lengths) - 1))
    return _Lookup(table.reshape(-1, *[1] * (index.ndim - 1), *row), index)


def _as_number(index: Node) -> Node | None:
    """An index in the form that arithmetic takes."""
    if index.op is DATA:
        return data(index.param, "int")
    if index.op is INDEX:
        return as_node(np.clip(index.args[0], 0, index.args[1]))
    if index.op is VIEW and (source := _as_number(index.args[0])) is not None:
        return view(source, index.param, index.shape)
    return None


def _by_table_row(node: Node, lookups: dict[Node, _Lookup], rewrite: Rewriter) -> _Lookup | None:
    """The node as a lookup, if each of its rows follows from that row of lookups with one index."""
    if not (found := [lookups[arg] for arg in node.args if arg in lookups]):
        return None
    table, index = found[0]
    if node.shape[: index.ndim] != index.shape or any(other.codes is not index for other in found):
        return None
    guard = node.op is WHERE and node.args[0] not in lookups and is_constant(node.args[2])
    if guard and (filled := _with_filler(node, lookups[node.args[1]], rewrite(node.args[0]))):
        return filled
    for axis in range(index.ndim):
        if node.op.axes(node, axis) != [axis if arg in lookups else None for arg in node.args]:
            return None
    args = [lookups[arg].table if arg in lookups else rewrite(arg) for arg in node.args]
    shape = table.shape[: index.ndim] + node.shape[index.ndim :]
    if node.op.rebuild:
        return _Lookup(broadcast_to(as_node(node.op.rebuild(node, args, shape)), shape), index)
    return _Lookup(make(node.op, args, node.param, shape, node.kind), index)


def _with_filler(node: Node, lookup: _Lookup, valid: Node) -> _Lookup | None:
    """`where(valid, rows, filler)`, as indexing by a latent makes it, from a table with one more row."""
    (table, index), filler = lookup, node.args[2]
    by_row = valid.shape == index.shape + (1,) * (node.ndim - index.ndim)
    if not by_row or filler.ndim or node.kind != table.kind or (number := _as_number(index)) is None:
        return None
    last = np.int64(len(table))
    longer = join([table, broadcast_to(filler, (1, *table.shape[1:]))], 0)
    index = apply(INDEX, np.where(valid.reshape(index.shape), number, last), last)
    return _Lookup(longer, index) if longer.kind == node.kind else None


def _entries(x: Node, indices: Sequence[Node]) -> Node:
    """`x[*indices]`, from the same entries of whatever x is computed from."""
    shape, first = broadcast_shapes(*(index.shape for index in indices)), data(0, "index")
    done: dict[tuple[int, ...], tuple[Node, Sequence[Node]]] = {}

    def visit(x: Node, at: Sequence[Node], depth: int) -> Node:
        at = [first if length == 1 else unbroadcast(index) for index, length in zip(at, x.shape, strict=True)]
        if (key := (id(x), *map(id, at))) not in done:
            done[key] = picked(x, at, depth + 1), at  # the indices stay alive, and so do their ids
        return done[key][0]

    def picked(x: Node, at: Sequence[Node], depth: int) -> Node:
        if _is_in_order(x, at):
            return x
        if x.op is VIEW:
            source = x.args[0]
            own = [at[x.param.index(axis)] if axis in x.param else first for axis in range(source.ndim)]
            return visit(source, own, depth)
        if x.op is GATHER and depth < DEEPEST:
            rank = x.args[1].ndim
            return visit(x.args[0], [*(visit(i, at[:rank], depth) for i in x.args[1:]), *at[rank:]], depth)
        if x.op.elementwise and depth < DEEPEST and (x.size > math.prod(shape) or x.kind == "index"):
            return apply(x.op, *(visit(arg, at[x.ndim - arg.ndim :], depth) for arg in x.args))
        return gather(x, at)

    return broadcast_to(visit(x, indices, 0), shape)


def _is_in_order(x: Node, indices: Sequence[Node]) -> bool:
    """Whether the indices give x as it is."""
    every = np.indices(x.shape, sparse=True)
    return all(
        index.op is DATA
        and (line.size == 1 or index.shape[-x.ndim + axis :] == line.shape[axis:])
        and np.array_equal(index.param.ravel(), line.ravel())
        for axis, (index, line) in enumerate(zip(indices, every, strict=True))
    )
