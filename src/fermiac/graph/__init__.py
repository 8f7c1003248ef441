"""Array expressions: tracing through NumPy's protocols, derivatives, batching and an interpreter."""

from fermiac.graph import functions, special
from fermiac.graph.autodiff import gradient
from fermiac.graph.elementwise import detach
from fermiac.graph.linalg import solve_triangular
from fermiac.graph.node import Array, Node, Shape, as_node, asarray, holds_node, variable
from fermiac.graph.recurrence import scan
from fermiac.graph.traverse import depends, evaluate, substitute, toposort, variables, vmap

__all__ = [
    "Array",
    "Node",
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
    "variable",
    "variables",
    "vmap",
]
