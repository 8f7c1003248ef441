"""Sorting, interpreting, substituting and batching. None recurses along a graph, so it may be any depth."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.graph.node import DTYPES, LITERAL, VARIABLE, Node, is_constant, make
from fermiac.graph.ops.views import expand


def toposort(outputs: Iterable[Node], leaves: Collection[Node] = frozenset()) -> list[Node]:
    """Every node that the outputs need, each after its arguments, without looking behind `leaves`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[Any] = [*outputs][::-1]
    while stack:
        node = stack.pop()
        if node is None:  # marks that the arguments of the node below it are done
            order.append(stack.pop())
        elif node not in seen:
            seen.add(node)
            if node.args and node not in leaves:
                stack += (node, None, *node.args[::-1])
            else:
                order.append(node)
    return order


def with_bodies(outputs: Iterable[Node]) -> list[Node]:
    """Every node that the outputs need, and after them those inside their loops."""
    order = toposort(outputs)
    return order + [x for node in order if node.op.has_body for x in with_bodies(node.param.results)]


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and the nodes of a sorted graph that depend on one."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def loop_invariants(outputs: Sequence[Node], carries: Iterable[Node]) -> list[Node]:
    """The last nodes on the way to the outputs that depend on no carry, but for literals."""
    looped = dependents(order := toposort(outputs), carries)
    edge = [*(arg for node in order if node in looped for arg in node.args), *outputs]
    return [node for node in dict.fromkeys(edge) if node not in looped and node.op is not LITERAL]


def depends(node: Any, on: Node | Iterable[Node]) -> bool:
    sources = {on} if isinstance(on, Node) else set(on)
    return isinstance(node, Node) and not sources.isdisjoint(toposort([node], sources))


def variables(outputs: Iterable[Node]) -> list[Node]:
    return [node for node in toposort(outputs) if node.op is VARIABLE]


def evaluate(outputs: Sequence[Node], given: Mapping[Node, Any]) -> list[Any]:
    """The interpreter: the outputs by NumPy, given values for their variables or for any other nodes."""
    with np.errstate(all="ignore"):
        return run(toposort(outputs, given), outputs, given)


def constant(node: Node) -> Any:
    """The value of a node that depends on data alone, and otherwise None."""
    return None if variables([node]) else evaluate([node], {})[0]


def run(order: Sequence[Node], outputs: Sequence[Node], given: Mapping[Node, Any]) -> list[Any]:
    """`evaluate` for a graph that is sorted already. Each value is dropped after its last use."""
    values: dict[Node, Any] = {}
    uses = Counter([arg for node in order if node not in given for arg in node.args] + list(outputs))
    for node in order:
        if node in given:
            values[node] = np.asarray(given[node], DTYPES[node.kind])
        elif is_constant(node):
            values[node] = np.asarray(node.param)
        else:
            assert node.op.evaluate, f"{node} was given no value"
            values[node] = node.op.evaluate(node, *[values[arg] for arg in node.args])
            for arg in node.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
    return [values[node] for node in outputs]


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The outputs with some nodes replaced by others of the same shape."""
    new = dict(replacements)
    for node in toposort(outputs, replacements):
        if node not in new and any(arg in new for arg in node.args):
            args = [new.get(arg, arg) for arg in node.args]
            new[node] = make(node.op, args, node.param, node.shape, node.kind)
    return [new.get(node, node) for node in outputs]


def vmap(outputs: Sequence[Node], batches: Mapping[Node, Node], size: int) -> list[Node]:
    """The outputs for `size` cases at once, along a new first axis that the values of `batches` have."""
    new = dict(batches)
    for node in toposort(outputs, batches):
        if node not in new and any(arg in new for arg in node.args):
            assert node.op.batch
            new[node] = node.op.batch(node, size, *[new.get(arg, arg) for arg in node.args])
    return [new[node] if node in new else expand(node, size) for node in outputs]
