"""The step of a Markov series as a graph, so that it can be rebound to other latents or to draws."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import attributes
from fermiac.distributions.base import Distribution
from fermiac.distributions.custom import adopt
from fermiac.distributions.numerics import at_least, broadcast
from fermiac.errors import ModelError
from fermiac.graph import (
    Array,
    Node,
    Shape,
    as_node,
    depends,
    substitute,
    variable,
    variables,
    vmap,
)
from fermiac.graph.control_flow import trace_step
from fermiac.graph.traverse import constant, loop_invariants

Step = Callable[[Any, Any], tuple[Any, Distribution]]


class TracedStep(NamedTuple):
    """A step function as a closed graph, in which variables stand for everything that it reads."""

    previous: Node
    carries: list[Node]
    captured: list[Node]
    starts: list[Node]
    next_carries: list[Node]
    template: Distribution
    """The distribution that the step returns."""
    parameters: list[Node]
    """The template's traced parameters, in the order that `map_parameters` meets them."""

    def distribution(self, values: Sequence[Array], batch_ndim: int, leading: int) -> Distribution:
        """The template with these parameters, whose `leading` extra axes go before an element's axes."""
        remaining = iter(values)

        def replace(p: Array, core: int) -> Array:
            if not isinstance(p, Node):
                return p
            value = next(remaining)
            return np.reshape(value, (*value.shape[:leading], *at_least(p, batch_ndim + core).shape))

        return self.template.map_parameters(replace)


def trace_transition(first: Distribution, step: Step, carry: Any) -> tuple[TracedStep, list[Node]]:
    """The rule, and the traced values that `step` closes over."""

    def checked(carry: Any, previous: Node) -> tuple[Any, Distribution]:
        returned = step(carry, previous)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise ModelError("the step of Markov must return (carry, distribution)")
        return returned[0], adopt(returned[1], "the step of Markov")

    try:
        inspect.signature(step).bind(carry, first)
    except TypeError:
        raise ModelError("Markov needs a function step(carry, previous) -> (carry, distribution)") from None
    element = first.shape
    if -1 in element:
        raise ModelError(f"Markov: the first element needs a fixed shape, which {first!r} does not have")
    for _ in range(2):  # The step may widen a scalar first element.
        previous = variable(element, "int" if first.discrete else "real")
        carried, template = trace_step(checked, carry, previous)
        if -1 not in template.shape:
            element = np.broadcast_shapes(element, template.shape)
        if element == previous.shape:
            break
    if element != previous.shape or template.discrete != first.discrete or -1 in template.shape:
        raise ModelError(f"Markov: the step gives {template!r}, whose values differ in kind from {first!r}")
    carries, starts, next_carries = ([triple[i] for triple in carried] for i in range(3))
    outputs = starts + next_carries + attributes.traced_parameters(template)
    free = [node for node in loop_invariants(outputs, [previous, *carries]) if variables([node])]
    captured = [variable(node.shape, node.kind) for node in free]
    closed, n = substitute(outputs, dict(zip(free, captured, strict=True))), len(carries)
    starts, next_carries, parameters = closed[:n], closed[n : 2 * n], closed[2 * n :]
    return TracedStep(previous, carries, captured, starts, next_carries, template, parameters), free


def apply_batched(outputs: list[Node], inputs: dict[Node, Array], batch: Shape) -> list[Array]:
    """The outputs at inputs that may have leading batch axes. Each result has as many, some of length 1."""
    size = math.prod(batch)
    wide = {
        v: as_node(broadcast(x, (*batch, *v.shape))).reshape(size, *v.shape)
        for v, x in inputs.items()
        if x.ndim > v.ndim
    }
    results = [
        vmap([out], wide, size)[0].reshape((*batch, *out.shape))
        if depends(out, wide)
        else as_node(at_least(out, len(batch) + out.ndim))
        for out in outputs
    ]
    results = substitute(results, {v: as_node(x) for v, x in inputs.items() if v not in wide})
    return [node if (value := constant(node)) is None else value for node in results]
