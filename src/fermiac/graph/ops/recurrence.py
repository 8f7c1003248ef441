"""Loops. The primitives are bare recurrences; all else in a `scan` is computed for every step at once."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph.autodiff import finite, gradient, pull_back, total
from fermiac.graph.node import LITERAL, Node, Op, as_node, is_constant, is_whole, make, variable
from fermiac.graph.ops.elementwise import as_number, is_affine, where, zeros
from fermiac.graph.ops.linalg import SHORT
from fermiac.graph.ops.structure import PLACE
from fermiac.graph.ops.views import batched, broadcast_shapes, broadcast_to, expand, move_axes
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.traverse import dependents, evaluate, substitute, toposort, variables, vmap

# By direction, the rows of a history before each step and after it, and its first and last.
_ENDS = {False: (slice(-1), slice(1, None), 0, -1), True: (slice(1, None), slice(-1), -1, 0)}


@dataclass(frozen=True, eq=False)
class Body:
    """One step, as a closed graph. A recurrence's arguments match `carries + rows + constants`."""

    carries: list[Node]
    rows: list[Node]
    constants: list[Node]
    results: list[Node]
    length: int
    reverse: bool

    @property
    def inputs(self) -> list[Node]:
        return self.carries + self.rows + self.constants

    def split(self, args: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        a, b = len(self.carries), len(self.carries) + len(self.rows)
        return list(args[:a]), list(args[a:b]), list(args[b:])


def recur(
    steps: Sequence[tuple[Node, Node, Node]], rows: dict[Node, Node], length: int, reverse: bool = False
) -> list[Node]:
    """The history of each carry, `length + 1` rows long, from its (variable, start, next value).

    `rows` maps variables to arrays that they run along. In reverse, the start is the last row.
    """
    (carry, start, result), *others = steps
    if not others and not carry.shape and length > SHORT and _is_linear_step(result, carry):
        slope, offset = gradient(result, [carry])[0], Rewriter({carry: zeros(())})(result)
        slopes, offsets = vmap([slope, offset], rows, length)
        return [linear_recurrence(slopes, offsets, start, reverse)]
    loop = _loop(steps, rows, length, reverse)
    return [make(ITEM, [loop], i, (length + 1, *c.shape), c.kind) for i, (c, *_) in enumerate(steps)]


def _is_linear_step(result: Node, carry: Node) -> bool:
    """A running product does not count: regrouped, it could overflow where its partial products do not."""
    return carry.kind == "real" and result.op.name in ("add", "subtract") and is_affine_in(result, carry)


def is_affine_in(output: Node, x: Node) -> bool:
    moving = dependents(toposort([output]), [x])
    return all(
        node.op.name in ("view", "slice") or is_affine(node, [arg in moving for arg in node.args])
        for node in moving - {x}
    )


def linear_recurrence(slopes: Node, offsets: Node, start: Node, reverse: bool = False) -> Node:
    """The history of `x = slope * x + offset`. The offsets have a row per step; the rest broadcast."""
    slopes, start = broadcast_to(slopes, offsets.shape), broadcast_to(start, offsets.shape[1:])
    if offsets.ndim == 1 and len(offsets) > SHORT:
        return make(LINEAR, [slopes, offsets, start], reverse, (len(offsets) + 1,))
    x, slope, offset = (variable(start.shape) for _ in range(3))
    rows = {slope: slopes, offset: offsets}
    return recur([(x, start, slope * x + offset)], rows, len(offsets), reverse)[0]


def _loop(
    steps: Sequence[tuple[Node, Node, Node]], rows: dict[Node, Node], length: int, reverse: bool
) -> Node:
    """Whatever does not depend on a carry leaves the body, and so the body holds no data."""
    carries, starts, results = map(list, zip(*steps, strict=True))
    order = toposort(results)
    looped, varying = dependents(order, carries), dependents(order, rows)
    edge = [arg for node in order if node in looped for arg in node.args] + results
    outside = [node for node in dict.fromkeys(edge) if node not in looped and node.op is not LITERAL]
    moving = [node for node in outside if node in varying]
    still = [node for node in outside if node not in varying]
    inner = {node: variable(node.shape, node.kind) for node in carries + moving + still}
    groups = [[inner[node] for node in group] for group in (carries, moving, still)]
    body = Body(groups[0], groups[1], groups[2], substitute(results, inner), length, reverse)
    return make(RECUR, starts + vmap(moving, rows, length) + still, body, ())


def _evaluate(node: Node, *args: Any) -> list[Any]:
    body: Body = node.param
    state, rows, constants = body.split(args)
    order, history = toposort(body.results), [state]
    steps: list[Any] = [x for x in order if x.args]
    values = {x: np.asarray(x.param) for x in order if is_constant(x)}
    for t in range(body.length)[:: -1 if body.reverse else 1]:
        values.update(
            zip(body.inputs, [*history[-1], *[row[t, ...] for row in rows], *constants], strict=True)
        )
        for x in steps:  # the interpreter's bookkeeping would take longer than a step's small arrays do
            values[x] = x.op.evaluate(x, *[values[arg] for arg in x.args])
        history.append([values[x] for x in body.results])
    return [np.array(column) for column in zip(*history[:: -1 if body.reverse else 1], strict=True)]


def _derivative(node: Node, parts: list[tuple[int, Node]], wanted: list[int], masked: bool) -> list[Node]:
    """The carries' cotangents follow a recurrence the other way; the rest then need no loop."""
    body: Body = node.param
    _, rows, constants = body.split(node.args)
    before, after, first, last = _ENDS[body.reverse]
    shapes = [(body.length + 1, *carry.shape) for carry in body.carries]
    past = [make(ITEM, [node], i, shapes[i], c.kind)[before] for i, c in enumerate(body.carries)]
    direct = [total([g for j, g in parts if j == i] or [zeros(shape)]) for i, shape in enumerate(shapes)]

    later, own = ([variable(carry.shape) for carry in body.carries] for _ in range(2))
    passed = pull_back(zip(body.results, later, strict=True), body.carries, masked)
    passed = substitute(passed, dict(zip(body.constants, constants, strict=True)))
    steps = [(v, g[last], a + b) for v, g, a, b in zip(later, direct, own, passed, strict=True)]
    along = zip(body.carries + body.rows + own, past + rows + [g[before] for g in direct], strict=True)
    adjoints = recur(steps, dict(along), body.length, not body.reverse)

    # Stand-ins keep the arguments apart, even where one is computed from another.
    stand_ins = [variable(x.shape, x.kind) for x in past + rows] + body.constants
    stepped = vmap(body.results, dict(zip(body.carries + body.rows, stand_ins, strict=False)), body.length)
    rest = pull_back(zip(stepped, (a[after] for a in adjoints), strict=True), stand_ins[len(past) :], masked)
    every = [adjoint[first] for adjoint in adjoints] + rest
    return substitute([every[i] for i in wanted], dict(zip(stand_ins, past + rows + constants, strict=True)))


def _batch(node: Node, size: int, *args: Node) -> Node:
    """Batch the body. The items then swap the axes of time and batch."""
    body: Body = node.param
    new = dict(zip(body.inputs, args, strict=True))
    old = dict(zip(body.inputs, node.args, strict=True))
    moved = [v for v in body.inputs if new[v] is not old[v]]
    wide = {v: variable((size, *v.shape), v.kind) for v in body.carries + moved}
    rows = {wide.get(v, v): move_axes(new[v], [1], 0) if v in wide else new[v] for v in body.rows}
    results = substitute(vmap(body.results, wide, size), {wide.get(v, v): new[v] for v in body.constants})
    steps = [(wide[v], batched(new[v], v, size), x) for v, x in zip(body.carries, results, strict=True)]
    return _loop(steps, rows, body.length, body.reverse)


def _batch_item(node: Node, size: int, loop: Node) -> Node:
    return move_axes(make(ITEM, [loop], node.param, (len(node), size, *node.shape[1:]), node.kind), [1], 0)


def _evaluate_linear(node: Node, slopes: Any, offsets: Any, start: Any) -> Any:
    order = slice(None, None, -1 if node.param else 1)
    rows = zip(slopes[order].tolist(), offsets[order].tolist(), strict=True)
    return np.array(list(accumulate(rows, lambda x, row: row[0] * x + row[1], initial=float(start))))[order]


def _linear_derivative(node: Node, parts: list[Node], wanted: list[int], masked: bool) -> list[Node]:
    """The cotangents of the usual slices enter as they are, which spares passes over memory."""
    before, after, first, last = _ENDS[node.param]
    slopes = finite(node.args[0]) if masked else node.args[0]
    usual = [node[before], node[after], node[last:][:1]]
    found: list[list[Node]] = [[zeros(x.shape)] for x in (*usual, node)]
    for g in parts:
        fits = [g.op is PLACE and (g.param, g.args[0].shape) == ((x.param,), x.shape) for x in usual]
        found[[*fits, True].index(True)].append(g.args[0] if any(fits) else g)
    early, late, end, whole = map(total, found)
    own = early + whole[before] + (slopes * late if len(found[1]) > 1 else 0)
    adjoint = linear_recurrence(slopes, own, end[0] + whole[last], not node.param)
    g = adjoint[after] + late
    every = where(g == 0, 0, g * node[before]) if masked else g * node[before], g, adjoint[first]
    return [every[i] for i in wanted]


def _batch_linear(node: Node, size: int, *args: Node) -> Node:
    slopes, offsets, start = (batched(new, old, size) for new, old in zip(args, node.args, strict=True))
    return linear_recurrence(slopes.T, offsets.T, start, node.param).T  # type: ignore[no-any-return]


#: The history of one number under `x = slope * x + offset`, which compiles to vector code.
LINEAR = Op("linear", _evaluate_linear, _linear_derivative, _batch_linear)
RECUR = Op("recur", _evaluate, _derivative, _batch)
ITEM = Op("item", lambda node, results: results[node.param], lambda node, g, _: (node.param, g), _batch_item)


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [] if tree is None else [tree]


def _like(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, tuple):
        return tuple(_like(branch, leaves) for branch in tree)
    return None if tree is None else next(leaves)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any, *, reverse: bool = False
) -> tuple[Any, Any]:
    """A compiled loop. Returns the last carry and the stacked outs.

    `step(carry, x) -> (carry, out)` is applied along the first axis of `xs`. The carry, `xs` and `out` may
    each be a tuple. `step` is traced, so it may not branch on its arguments or declare variables.
    With `reverse` it starts from the last row, and the outs stay in the order of `xs`.
    """
    arrays = [as_node(x) for x in _leaves(xs)]
    lengths = {x.shape[:1] for x in arrays}
    if len(lengths) != 1 or () in lengths:
        shapes = ", ".join(str(x.shape) for x in arrays) or "nothing"
        raise ModelError(f"fm.scan needs xs of one length, but got {shapes}: np.arange(n) gives n steps")
    length = len(arrays[0])
    rows = {variable(x.shape[1:], x.kind): x for x in arrays}
    steps, out = trace_step(step, carry, _like(xs, iter(rows)))
    outs = [as_node(leaf) for leaf in _leaves(out)]
    finals = [start for _, start, _ in steps]
    if steps and length:
        histories = recur(steps, rows, length, reverse)
        before, after, _, last = _ENDS[reverse]
        finals = [history[last] for history in histories]
        pairs = list(zip(steps, histories, strict=True))
        rows |= {result: history[after] for (*_, result), history in pairs if result.args}
        rows |= {current: history[before] for (current, *_), history in pairs}
    stacked = vmap(outs, rows, length) if length else [expand(leaf, 0) for leaf in outs]
    results: list[Any] = finals + stacked
    if not variables(results):
        results = [np.array(value)[()] for value in evaluate(results, {})]
    flat = iter(results)
    return _like(carry, flat), _like(out, flat)


#: Whether a loop's step is being traced. A step runs an unknown number of times, so it may declare nothing.
IN_STEP = ContextVar("in_step", default=False)


def run_step(step: Callable[..., Any], *args: Any) -> Any:
    token = IN_STEP.set(True)
    try:
        return step(*args)
    finally:
        IN_STEP.reset(token)


def trace_step(step: Callable[..., Any], carry: Any, x: Any) -> tuple[list[tuple[Node, Node, Node]], Any]:
    """Trace until the carries' shapes and kinds settle: a start of 0 may stand for a vector of reals."""
    starts = [as_number(as_node(leaf)) for leaf in _leaves(carry)]
    current = [variable(start.shape, "int" if is_whole(start) else "real") for start in starts]
    for _ in range(2 * len(starts) + 1):
        returned = run_step(step, _like(carry, iter(current)), x)
        if not isinstance(returned, tuple) or len(returned) != 2 or len(_leaves(returned[0])) != len(starts):
            raise ModelError("the step of fm.scan must return (carry, out), with a carry like the first one")
        results = [as_number(as_node(leaf)) for leaf in _leaves(returned[0])]
        wider = [
            variable(broadcast_shapes(v.shape, new.shape), v.kind if is_whole(new) else "real")
            for v, new in zip(current, results, strict=True)
        ]
        if all((a.shape, a.kind) == (b.shape, b.kind) for a, b in zip(current, wider, strict=True)):
            triples = zip(current, starts, results, strict=True)
            steps = [(v, broadcast_to(a, v.shape), broadcast_to(b, v.shape)) for v, a, b in triples]
            return steps, returned[1]
        current = wider
    raise ModelError("the carry of fm.scan grows at every step: it must keep its shape")
