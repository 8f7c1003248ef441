"""Array expressions: tracing through NumPy's protocols, derivatives, batching and an interpreter."""

from fermiac.graph.autodiff import gradient
from fermiac.graph.control_flow import IN_STEP, scan, trace_step
from fermiac.graph.conversion import as_node, asarray, holds_node
from fermiac.graph.node import Array, ArrayLike, Node, Operand, variable
from fermiac.graph.numpy_api import functions
from fermiac.graph.op import Shape
from fermiac.graph.ops import special
from fermiac.graph.ops.elementwise import detach
from fermiac.graph.ops.linalg import solve_triangular
from fermiac.graph.traverse import depends, evaluate, substitute, toposort, variables, vmap

__all__ = [
    "IN_STEP",
    "Array",
    "ArrayLike",
    "Node",
    "Operand",
    "Shape",
    "as_node",
    "asarray",
    "depends",
    "detach",
    "evaluate",
    "functions",
    "gradient",
    "holds_node",
    "scan",
    "solve_triangular",
    "special",
    "substitute",
    "toposort",
    "trace_step",
    "variable",
    "variables",
    "vmap",
]
