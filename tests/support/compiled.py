"""Graphs as compiled functions of NumPy values."""

import numpy as np

from fermiac.compiler import build
from fermiac.graph import as_node


def compile_function(inputs, outputs, lanes=0):
    """The compiled twin of `evaluate`: a function from the inputs' values to those of the outputs."""
    nodes = [as_node(output) for output in outputs]
    program = build([[x] for x in inputs], [[x] for x in nodes], lanes=lanes)

    def run(*values):
        pairs = zip(inputs, values, strict=True)
        given = [np.array(np.broadcast_to(value, x.shape), np.float64, order="C") for x, value in pairs]
        results = [np.empty(node.shape) for node in nodes]
        program(*given, *results)
        return [result.astype(node.dtype) for node, result in zip(nodes, results, strict=True)]

    return run
