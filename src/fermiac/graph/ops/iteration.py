"""A loop that ends on a condition. It has no derivative: whoever uses it differentiates what it finds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fermiac.graph.conversion import as_node
from fermiac.graph.node import Node, make, variable
from fermiac.graph.op import Op, Shape
from fermiac.graph.ops.outputs import Body, outputs_of
from fermiac.graph.ops.views import batched, broadcast_to
from fermiac.graph.traverse import loop_invariants, run, substitute, toposort, vmap

#: Enough for bisection to gain 60 digits.
MOST_ROUNDS = 200


def until(step: Callable[..., Sequence[Any]], starts: Sequence[Any], shape: Shape) -> list[Node]:
    """Repeat `done, *carries = step(done, *carries)` until all is done, or for `MOST_ROUNDS`.

    `done` has the given shape and starts false. The step must leave alone whatever is done.
    """
    firsts = [as_node(np.zeros(shape, bool)), *map(as_node, starts)]
    carries = [variable(x.shape, "real" if i else "bool") for i, x in enumerate(firsts)]
    results = [
        broadcast_to(as_node(new), old.shape) for new, old in zip(step(*carries), carries, strict=True)
    ]
    return _loop(carries, firsts, results)


def _loop(carries: list[Node], starts: list[Node], results: list[Node]) -> list[Node]:
    """Whatever does not depend on a carry leaves the body. Its last result says whether all is done."""
    results = [*results, results[0].all()]
    outside = loop_invariants(results, carries)
    inner = {node: variable(node.shape, node.kind) for node in carries + outside}
    body = Body([inner[x] for x in carries], [inner[x] for x in outside], substitute(results, inner))
    return outputs_of(make(UNTIL, starts + outside, body, ()))


def _evaluate(node: Node, *args: Any) -> list[Any]:
    body: Body = node.param
    order, given = toposort(body.results), dict(zip(body.inputs, args, strict=True))
    for _ in range(MOST_ROUNDS):
        *carries, done = run(order, body.results, given)
        given.update(zip(body.carries, carries, strict=True))
        if done:
            break
    return carries


def _batch(node: Node, size: int, *args: Node) -> list[Node]:
    body: Body = node.param
    new, old = (dict(zip(body.inputs, each, strict=True)) for each in (args, node.args))
    moved = [x for x in body.others if new[x] is not old[x]]
    wide = {x: variable((size, *x.shape), x.kind) for x in body.carries + moved}
    results = substitute(vmap(body.results[:-1], wide, size), {wide.get(x, x): new[x] for x in body.others})
    return _loop([wide[x] for x in body.carries], [batched(new[x], x, size) for x in body.carries], results)


#: The last value of each carry of a `Body`.
UNTIL = Op(
    "until",
    _evaluate,
    batch=_batch,
    outputs=lambda node: [(x.shape, x.kind) for x in node.param.carries],
    has_body=True,
)
