"""Finds a column that meets a row in a log density by mistake, so that each of n rows counts n times."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import Node
from fermiac.graph.ops.elementwise import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, WHERE
from fermiac.graph.ops.structure import SUM
from fermiac.graph.ops.views import VIEW

_ADDITIVE = {SUM, VIEW, ADD, SUBTRACT, NEGATIVE}
_SCALING = {MULTIPLY, DIVIDE, WHERE}


def describe(d: Any, x: Any, result: Node) -> str | None:
    """The shapes, if the distribution has stretched n values to n by n."""
    rows = [n for n in np.shape(x)[: np.ndim(x) - d.event_ndim] if n != 1]
    if len(rows) != 1 or [n for n in result.shape if n != 1] != rows * 2:
        return None
    return f"the value has shape {np.shape(x)} but {type(d).__name__} has shape {d.shape}"


def refuse_in_sum(name: str, total: Node, suspects: Mapping[Node, str]) -> None:
    """Refuse a factor that just adds up such a table. A mixture, or a weight for each pair, does more."""
    terms, seen = [total] if suspects else [], set[Node]()
    for node in terms:  # which grows
        if node in suspects:
            raise ModelError(
                f"{name} sums a log density in which a column meets a row, so that every value counts with "
                f"every distribution: {suspects[node]}. Drop the axis of length 1 with .ravel(), or, if all "
                "pairs are meant, pass the value through np.broadcast_to"
            )
        if node.op in _SCALING:
            full = [arg for arg in node.args if arg.size == node.size]
            parts = full if len(full) == 1 or node.size == 1 else []
        else:
            parts = list(node.args) if node.op in _ADDITIVE else []
        terms += set(parts) - seen
        seen.update(parts)
