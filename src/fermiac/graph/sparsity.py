"""Which elements of an array are 0 whatever the latents are."""

from typing import Any

import numpy as np

from fermiac.graph.node import Array, Node, is_constant
from fermiac.graph.ops.elementwise import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, WHERE
from fermiac.graph.ops.linalg import MATMUL
from fermiac.graph.ops.structure import GATHER, PLACE, SCATTER, SLICE
from fermiac.graph.ops.views import VIEW
from fermiac.graph.traverse import toposort

#: These give 0 wherever they do for arguments that are 1 in place of any other number.
_ON_MASKS = {ADD, MULTIPLY, NEGATIVE, MATMUL, VIEW, SLICE, PLACE, GATHER, SCATTER}


def may_be_nonzero(x: Array) -> Any:
    """A mask that is false only where x is 0 by its construction, as off the diagonal of `np.diag(v)`."""
    if not isinstance(x, Node):
        return x != 0
    masks: dict[Node, Any] = {}
    for node in toposort([x]):
        masks[node] = np.broadcast_to(_mask(node, [masks[arg] for arg in node.args]), node.shape)
    return masks[x]


def _mask(node: Node, masks: list[Any]) -> Any:
    if is_constant(node):
        return np.not_equal(node.param, 0)
    if node.op is WHERE:
        return np.where(masks[0], masks[1], False) | (masks[2] & ~(masks[0] & is_constant(node.args[0])))
    if node.op is SUBTRACT:
        return masks[0] | masks[1]
    if node.op is DIVIDE:
        return masks[0]
    fixed_indices = all(is_constant(x) for x in node.args if x.kind == "index")
    if node.op in _ON_MASKS and node.op.evaluate and fixed_indices:
        args = (
            x.param if x.kind == "index" else 1.0 * mask for x, mask in zip(node.args, masks, strict=True)
        )
        return node.op.evaluate(node, *args) != 0
    return True
