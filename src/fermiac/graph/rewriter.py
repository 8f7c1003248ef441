"""Incremental substitution of nodes, with simplification."""

from fermiac.graph.node import Node, make
from fermiac.graph.ops.elementwise import apply
from fermiac.graph.traverse import toposort


class Rewriter(dict[Node, Node]):
    """Replacements, and all that has been rewritten with them. Calling it rewrites a node.

    Operations are simplified anew, so that `log(sigma)` becomes `u` when sigma becomes `exp(u)`.
    """

    def __call__(self, output: Node) -> Node:
        if output not in self:
            for node in toposort([output], self):
                if node not in self and node.args:
                    self[node] = self._rebuilt(node, [self.get(arg, arg) for arg in node.args])
        return self.get(output, output)

    @staticmethod
    def _rebuilt(node: Node, args: list[Node]) -> Node:
        if all(new is old for new, old in zip(args, node.args, strict=True)):
            return node
        if node.op.elementwise:
            return apply(node.op, *args)
        return make(node.op, args, node.param, node.shape, node.kind)
