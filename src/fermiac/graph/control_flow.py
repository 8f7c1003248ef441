"""`scan`, a loop whose step is traced once. Whatever does not depend on the carry leaves the loop."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph.conversion import as_node
from fermiac.graph.node import Node, is_whole, variable
from fermiac.graph.op import Kind
from fermiac.graph.ops.elementwise import as_number
from fermiac.graph.ops.recurrence import ENDS, recur
from fermiac.graph.ops.views import broadcast_shapes, broadcast_to, expand
from fermiac.graph.traverse import evaluate, variables, vmap


def leaves(tree: Any) -> list[Any]:
    """The arrays in nested tuples and dicts. Their order does not depend on that of a dict's keys."""
    if isinstance(tree, dict):
        return leaves(tuple(tree[key] for key in sorted(tree, key=repr)))
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def like(tree: Any, arrays: Iterable[Any]) -> Any:
    """The tree with these arrays for its leaves."""
    remaining = iter(arrays)
    if isinstance(tree, dict):
        filled = {key: like(tree[key], remaining) for key in sorted(tree, key=repr)}
        return {key: filled[key] for key in tree}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([like(branch, remaining) for branch in tree])
    return None if tree is None else next(remaining)


def _keys(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return [(key, _keys(tree[key])) for key in sorted(tree, key=repr)]
    return [key for branch in tree for key in _keys(branch)] if isinstance(tree, tuple) else []


def checked_return(returned: Any, carry: Any) -> tuple[Any, Any]:
    """What a step returned, if that is a pair that starts with something like its carry."""
    pair = isinstance(returned, tuple) and len(returned) == 2
    if not pair or len(leaves(returned[0])) != len(leaves(carry)) or _keys(returned[0]) != _keys(carry):
        raise ModelError("the step of fm.scan must return (carry, out), with a carry like the first one")
    return returned[0], returned[1]


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any, *, reverse: bool = False
) -> tuple[Any, Any]:
    """A compiled loop. Returns the last carry and the stacked outs.

    `step(carry, x) -> (carry, out)` is applied along the first axis of `xs`. The carry, `xs` and `out` may
    each be a tuple or a dict. `step` is traced, so it may not branch on its arguments or declare variables.
    With `reverse` it starts from the last row, and the outs stay in the order of `xs`.
    """
    arrays = [as_node(x) for x in leaves(xs)]
    lengths = {x.shape[:1] for x in arrays}
    if len(lengths) != 1 or () in lengths:
        shapes = ", ".join(str(x.shape) for x in arrays) or "nothing"
        raise ModelError(f"fm.scan needs xs of one length, but got {shapes}: length=n gives n steps")
    length = len(arrays[0])
    rows = {variable(x.shape[1:], x.kind): x for x in arrays}
    steps, out = trace_step(step, carry, like(xs, iter(rows)))
    outs = [as_node(leaf) for leaf in leaves(out)]
    finals = [start for _, start, _ in steps]
    if steps and length:
        histories = recur(steps, rows, length, reverse)
        before, after, _, last = ENDS[reverse]
        finals = [history[last] for history in histories]
        pairs = list(zip(steps, histories, strict=True))
        rows |= {result: history[after] for (*_, result), history in pairs if result.args}
        rows |= {current: history[before] for (current, *_), history in pairs}
    stacked = vmap(outs, rows, length) if length else [expand(leaf, 0) for leaf in outs]
    results: list[Any] = finals + stacked
    if not variables(results):
        results = [np.array(value)[()] for value in evaluate(results, {})]
    flat = iter(results)
    return like(carry, flat), like(out, flat)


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
    starts = [as_node(leaf) for leaf in leaves(carry)]
    current = [variable(start.shape, _common_kind(start)) for start in starts]
    for _ in range(3 * len(starts) + 1):  # each may widen from bool to int to real, and in shape
        returned = checked_return(run_step(step, like(carry, current), x), carry)
        results = [as_node(leaf) for leaf in leaves(returned[0])]
        wider = [
            variable(broadcast_shapes(v.shape, new.shape), _common_kind(v, new))
            for v, new in zip(current, results, strict=True)
        ]
        if all((a.shape, a.kind) == (b.shape, b.kind) for a, b in zip(current, wider, strict=True)):
            triples = zip(current, starts, results, strict=True)
            steps = [(v, _as_carry(a, v), _as_carry(b, v)) for v, a, b in triples]
            return steps, returned[1]
        current = wider
    raise ModelError("the carry of fm.scan grows at every step: it must keep its shape")


def _common_kind(*values: Node) -> Kind:
    return (
        "bool" if all(x.kind == "bool" for x in values) else "int" if all(map(is_whole, values)) else "real"
    )


def _as_carry(x: Node, carry: Node) -> Node:
    return broadcast_to(x if carry.kind == "bool" else as_number(x), carry.shape)
