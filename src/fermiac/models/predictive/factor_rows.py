"""Splits a factor of the likelihood into the log likelihoods of its rows of data."""

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import Node, as_node, toposort
from fermiac.graph.node import DATA
from fermiac.graph.ops.elementwise import DIVIDE, MULTIPLY, NEGATIVE, apply
from fermiac.graph.ops.structure import SUM
from fermiac.models.tracing.trace import Site

#: Operations that are linear, and not just affine, in these arguments: they commute with a sum over one.
_LINEAR_IN = {NEGATIVE: (0,), MULTIPLY: (0, 1), DIVIDE: (0,)}


class FactorError(ModelError):
    """A factor of the likelihood cannot be shared out among the observations."""


def factor_rows(factor: Site) -> Node:
    """The entries of a factor or, if it is a multiple of one sum, the terms of that sum."""
    rows = _summands(factor.node)
    if rows is None:
        raise FactorError(
            f"the factor {factor.name} is one number, so its rows of data cannot be scored one by one: give "
            "fm.factor an array with each row's whole log likelihood, or use fm.observe (with upper= for "
            "censored data). If it is part of the prior, pass prior=True"
        )
    if not any(x.op is DATA and x.ndim and x.kind != "index" for x in toposort([rows])):
        raise FactorError(
            f"the factor {factor.name} is part of the likelihood, but holds no values to score: "
            "pass prior=True if it is part of the prior, or else declare its data with fm.observe"
        )
    return as_node(np.atleast_1d(np.squeeze(rows)))


def _summands(node: Node) -> Node | None:
    if node.ndim:
        return node
    if node.op is SUM:
        return node.args[0]
    sums = {i: terms for i in _LINEAR_IN.get(node.op, ()) if (terms := _summands(node.args[i])) is not None}
    if len(sums) != 1:
        return None
    return apply(node.op, *(sums.get(i, arg) for i, arg in enumerate(node.args)))
