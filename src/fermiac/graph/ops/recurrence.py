"""The primitives behind `scan`: a recurrence with any body, and a linear one of a single number."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.graph.autodiff import Guards, gradient, pull_back, total
from fermiac.graph.node import Node, is_constant, make, variable
from fermiac.graph.op import Cost, Op
from fermiac.graph.ops.elementwise import ADD, SUBTRACT, finite, where, zeros
from fermiac.graph.ops.linalg import SHORT
from fermiac.graph.ops.outputs import Body, outputs_of
from fermiac.graph.ops.structure import PLACE, SLICE, join
from fermiac.graph.ops.views import VIEW, batched, broadcast_to, move_axes
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.traverse import dependents, evaluate, loop_invariants, substitute, toposort, vmap

#: By direction, the rows of a history before each step and after it, and its first and last.
ENDS = {False: (slice(-1), slice(1, None), 0, -1), True: (slice(1, None), slice(-1), -1, 0)}
_MOST_LAGS = 12  # of a carry that is unrolled, which costs their square for each row


@dataclass(frozen=True, eq=False)
class ScanBody(Body):
    """A step whose other inputs are `row_count` rows of arrays, and then constants."""

    row_count: int
    length: int
    reverse: bool

    @property
    def rows(self) -> list[Node]:
        return self.others[: self.row_count]

    @property
    def constants(self) -> list[Node]:
        return self.others[self.row_count :]

    def split(self, args: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        a, b = len(self.carries), len(self.carries) + self.row_count
        return list(args[:a]), list(args[a:b]), list(args[b:])


def recur(
    steps: Sequence[tuple[Node, Node, Node]], rows: dict[Node, Node], length: int, reverse: bool = False
) -> list[Node]:
    """The history of each carry, `length + 1` rows long, from its (variable, start, next value).

    `rows` maps variables to arrays that they run along. In reverse, the start is the last row.
    """
    carries = [carry for carry, _, _ in steps]
    for i, (carry, start, result) in enumerate(steps):
        if lags := _lags(carry, result, carries):  # each pass makes one more of them right
            history, rest = zeros((length + 1, *carry.shape)), [*steps[:i], *steps[i + 1 :]]
            for _ in range(lags):
                parts = [start[None], *vmap([result], rows | {carry: history[ENDS[reverse][0]]}, length)]
                history = join(parts[:: -1 if reverse else 1], 0)
            found = recur(rest, rows | {carry: history[ENDS[reverse][0]]}, length, reverse) if rest else []
            return [*found[:i], history, *found[i:]]
    (carry, start, result), *others = steps
    if not others and not carry.shape and length > SHORT and _is_linear_step(result, carry):
        slope, offset = gradient(result, [carry])[0], Rewriter({carry: zeros(())})(result)
        slopes, offsets = vmap([slope, offset], rows, length)
        return [linear_recurrence(slopes, offsets, start, reverse)]
    return outputs_of(_loop(steps, rows, length, reverse))


def _lags(carry: Node, result: Node, carries: Sequence[Node]) -> int:
    """For a carry that only holds the last few rows, and so needs no loop, how many. Otherwise 0."""
    order = toposort([result])
    moving = dependents(order, carries)
    if carry.kind != "real" or not all(
        x is carry or x.op in (SLICE, VIEW, PLACE) for x in moving.intersection(order)
    ):
        return 0
    if result not in moving:
        return 1
    left = np.ones(carry.shape)  # what is left of a first carry
    for lags in range(1, 1 + (carry.size if carry.size <= _MOST_LAGS else 0)):
        others = {x: np.zeros(x.shape, x.dtype) for x in order if x not in moving}
        if not np.any(left := evaluate([result], others | {carry: left})[0]):
            return lags
    return 0


def _is_linear_step(result: Node, carry: Node) -> bool:
    """A running product does not count: regrouped, it could overflow where its partial products do not."""
    return carry.kind == "real" and result.op in (ADD, SUBTRACT) and is_affine_in(result, carry)


def is_affine_in(output: Node, x: Node) -> bool:
    """Whether the output is affine in x, by steps that neither combine its elements nor hide a NaN."""
    moving = dependents(toposort([output]), [x])
    return all(
        (not node.op.masks(node) if node.op.elementwise else node.op.cost is Cost.FREE)
        and node.op.affine([a in moving for a in node.args])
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
    outside, varying = loop_invariants(results, carries), dependents(toposort(results), rows)
    moving = [node for node in outside if node in varying]
    still = [node for node in outside if node not in varying]
    inner = {node: variable(node.shape, node.kind) for node in carries + moving + still}
    inputs = [inner[node] for node in carries], [inner[node] for node in moving + still]
    body = ScanBody(*inputs, substitute(results, inner), len(moving), length, reverse)
    return make(RECUR, starts + vmap(moving, rows, length) + still, body, ())


def _evaluate(node: Node, *args: Any) -> list[Any]:
    body: ScanBody = node.param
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


def _pullback(node: Node, direct: list[Node], wanted: list[int], guards: Guards) -> list[Node]:
    """The carries' cotangents follow a recurrence the other way; the rest then need no loop."""
    body: ScanBody = node.param
    _, rows, constants = body.split(node.args)
    before, after, first, last = ENDS[body.reverse]
    past = [history[before] for history in outputs_of(node)]

    later, own = ([variable(carry.shape) for carry in body.carries] for _ in range(2))
    passed = pull_back(zip(body.results, later, strict=True), body.carries, guards.inside(node, body.inputs))
    passed = substitute(passed, dict(zip(body.constants, constants, strict=True)))
    steps = [(v, g[last], a + b) for v, g, a, b in zip(later, direct, own, passed, strict=True)]
    along = zip(body.carries + body.rows + own, past + rows + [g[before] for g in direct], strict=True)
    adjoints = recur(steps, dict(along), body.length, not body.reverse)

    # Stand-ins keep the arguments apart, even where one is computed from another.
    stand_ins = [variable(x.shape, x.kind) for x in past + rows] + body.constants
    stepped = vmap(body.results, dict(zip(body.carries + body.rows, stand_ins, strict=False)), body.length)
    seeds = zip(stepped, (a[after] for a in adjoints), strict=True)
    rest = pull_back(seeds, stand_ins[len(past) :], guards.inside(node, stand_ins))
    every = [adjoint[first] for adjoint in adjoints] + rest
    return substitute([every[i] for i in wanted], dict(zip(stand_ins, past + rows + constants, strict=True)))


def _batch(node: Node, size: int, *args: Node) -> list[Node]:
    """Batch the body, and then swap the axes of time and batch."""
    body: ScanBody = node.param
    new = dict(zip(body.inputs, args, strict=True))
    old = dict(zip(body.inputs, node.args, strict=True))
    moved = [v for v in body.inputs if new[v] is not old[v]]
    wide = {v: variable((size, *v.shape), v.kind) for v in body.carries + moved}
    rows = {wide.get(v, v): move_axes(new[v], [1], 0) if v in wide else new[v] for v in body.rows}
    results = substitute(vmap(body.results, wide, size), {wide.get(v, v): new[v] for v in body.constants})
    steps = [(wide[v], batched(new[v], v, size), x) for v, x in zip(body.carries, results, strict=True)]
    return [move_axes(x, [1], 0) for x in outputs_of(_loop(steps, rows, body.length, body.reverse))]


def _evaluate_linear(
    node: Node, slopes: NDArray[Any], offsets: NDArray[Any], start: NDArray[Any]
) -> NDArray[Any]:
    order = slice(None, None, -1 if node.param else 1)
    rows = zip(slopes[order].tolist(), offsets[order].tolist(), strict=True)
    return np.array(list(accumulate(rows, lambda x, row: row[0] * x + row[1], initial=float(start))))[order]


def _linear_pullback(node: Node, parts: list[Node], wanted: list[int], guards: Guards) -> list[Node]:
    """The cotangents of the usual slices enter as they are, which spares passes over memory."""
    before, after, first, last = ENDS[node.param]
    masked = guards.masked or guards.saturated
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
    return linear_recurrence(slopes.T, offsets.T, start, node.param).T


#: The history of one number under `x = slope * x + offset`, which compiles to vector code.
LINEAR = Op(
    "linear",
    _evaluate_linear,
    batch=_batch_linear,
    pullback=_linear_pullback,
    runs_backwards=lambda node: node.param,
)
#: The history of each carry of a `ScanBody`.
RECUR = Op(
    "recur",
    _evaluate,
    batch=_batch,
    pullback=_pullback,
    outputs=lambda node: [((node.param.length + 1, *x.shape), x.kind) for x in node.param.carries],
    has_body=True,
    runs_backwards=lambda node: node.param.reverse,
    signature=lambda node: (node.param.row_count, node.param.length, node.param.reverse),
)
