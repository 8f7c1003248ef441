"""Primitives with several outputs, and those with a body."""

from dataclasses import dataclass

from fermiac.graph.node import Node, make
from fermiac.graph.op import Op, always, never


@dataclass(frozen=True, eq=False)
class Body:
    """One step of a loop, as a graph without data. Its `inputs` stand for the loop's arguments, in order."""

    #: The variables that take the `results` of the step before.
    carries: list[Node]
    #: The variables for the other arguments.
    others: list[Node]
    results: list[Node]

    @property
    def inputs(self) -> list[Node]:
        return self.carries + self.others


def outputs_of(node: Node) -> list[Node]:
    """A node for each output of a primitive that has several. The primitive's own node has the shape ()."""
    assert node.op.outputs
    return [make(ITEM, [node], i, shape, kind) for i, (shape, kind) in enumerate(node.op.outputs(node))]


#: One of several outputs. Its cotangent is handed on as it is, with its number.
ITEM = Op(
    "item",
    lambda node, outputs: outputs[node.param],
    lambda node, g, _: (node.param, g),
    lambda node, size, outputs: outputs[node.param],
    affine=always,
    folds=never,
)
