"""`fm.scan`: a Python loop on plain numbers, and a recurrence in the graph where latents take part."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fermiac import graph
from fermiac.graph import Node, asarray, holds_node
from fermiac.graph.control_flow import checked_return, leaves, like, run_step

Step = Callable[[Any, Any], tuple[Any, Any]]


class TracedLoop(NamedTuple):
    """What went into and came out of a traced scan and its step. Each field may be a tuple or a dict."""

    start: Any
    xs: Any
    carry: Any  # the variables that the step was given
    row: Any
    returned: Any  # the step's next carry and its out
    results: Any  # the last carry and the stacked outs


def scan(step: Step, carry: Any, xs: Any, reverse: bool) -> tuple[tuple[Any, Any], TracedLoop | None]:
    """The results, and the traced loop unless no latent took part."""
    if not holds_node(leaves((carry, xs))):
        with suppress(Exception):  # the traced loop has the words for a wrong one
            returns = []
            for returned in python_steps(step, carry, xs, reverse):
                if holds_node(leaves(returned)):
                    break
                returns.append(returned)
            else:
                return results_of(returns, reverse), None
    calls = []

    def recorded(carry: Any, row: Any) -> Any:
        calls.append((carry, row, step(carry, row)))
        return calls[-1][2]

    results = graph.scan(recorded, carry, xs, reverse=reverse)
    return results, TracedLoop(carry, xs, *calls[-1], results)


def python_steps(step: Step, carry: Any, xs: Any, reverse: bool) -> Iterator[tuple[Any, Any]]:
    """The next carry and the out of each step, copied, since a later step may write into them."""
    columns, carry = [as_plain(x)[:: -1 if reverse else 1] for x in leaves(xs)], _copied(carry)
    for row in zip(*columns, strict=True):
        returned = run_step(step, carry, like(xs, row) if isinstance(xs, tuple | dict) else row[0])
        carry, out = checked_return(returned, carry) if isinstance(carry, tuple | dict) else returned
        yield _copied(carry), _copied(out)


def results_of(returns: list[tuple[Any, Any]], reverse: bool) -> tuple[Any, Any]:
    """The last carry and the stacked outs of a Python loop."""
    carry, out = returns[-1]
    return carry, like(out, [x[:: -1 if reverse else 1] for x in stacked([out for _, out in returns])])


def stacked(trees: list[Any]) -> list[Any]:
    """Each leaf of these trees along a new first axis. A number may stand for a vector of them."""
    columns = zip(*map(leaves, trees), strict=True) if not isinstance(trees[0], np.generic) else [trees]
    return [np.array(x if len({a.shape for a in x}) == 1 else np.broadcast_arrays(*x)) for x in columns]


def as_plain(value: Any) -> Any:
    """A new NumPy value, by position, in which whole numbers stay whole."""
    if isinstance(value, Node | np.generic):
        return value
    array = np.array(value)
    return (array if array.dtype.kind in "biu" else np.array(asarray(value)))[()]


def _copied(tree: Any) -> Any:
    if isinstance(tree, tuple | dict):
        return like(tree, map(_copied, leaves(tree)))
    return tree if tree is None or type(tree) is np.float64 or holds_node(tree) else as_plain(tree)
