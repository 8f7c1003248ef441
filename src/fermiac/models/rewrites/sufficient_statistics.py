"""Sufficient statistics for a sum of squared residuals, in the form of a few pseudo-rows.

The residuals are a table of data times a vector of coefficients, and only their length matters. So within a
cell, where the coefficients and the scale are the same for all rows, the rows may be rotated.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.graph import Array, Node, Operand
from fermiac.graph.node import data, is_constant
from fermiac.models.joint.terms import add_up
from fermiac.models.rewrites.linear_predictor import Form, by_row
from fermiac.models.rewrites.qr import project_out, triangular_factor
from fermiac.models.rewrites.row_graphs import row_graph
from fermiac.models.rewrites.unique_rows import KEPT, Cells, equal_rows


class Grouping(NamedTuple):
    cells: Cells
    #: The nodes that run along the rows, with one element per cell.
    taken: dict[Node, Node]


def sum_of_squares(y: Array, mean: Form, spread: Operand, scale: Node) -> tuple[Node, Grouping | None] | None:
    """The sum of `((y - mean) / (spread * scale)) ** 2` and its cells, or None if too many rows remain."""
    offsets = {column: c for column, c in mean.items() if is_constant(c) and column.matrix is None}
    varying = {column: c for column, c in mean.items() if by_row(column, c) and column not in offsets}
    shared = {column: c for column, c in mean.items() if column not in offsets and column not in varying}
    width = len(varying) + sum(column.width for column in shared) + 1
    per_cell = width if scale.ndim else len(varying)  # cells that differ in scale cannot pool anything
    room = KEPT * len(y) - (width - per_cell)
    rows = row_graph([(x, 0) for x in (*varying.values(), scale) if x.ndim])
    cells = equal_rows(rows.columns, len(y), room / per_cell) if rows and per_cell else None
    grouping = Grouping(cells, rows.take(cells.examples)) if rows and cells else None
    if room < 0 or (per_cell and not grouping):
        return None

    table = _table(varying | shared, y - sum(x.values() * c.param for x, c in offsets.items()), spread)
    own = project_out(table, per_cell, grouping.cells) if grouping else np.zeros(0)
    pooled = triangular_factor(table[per_cell:]) if per_cell < width else np.zeros(0)
    if not (np.isfinite(own).all() and np.isfinite(pooled).all()):
        return None

    residuals = [_residuals(pooled[:-1], shared), data(pooled[-1, -1])] if per_cell < width else []
    if grouping:
        varying = {column: grouping.taken[c] for column, c in varying.items()}
        scale = grouping.taken[scale] if scale.ndim else scale
        residuals.append(_residuals(own, varying | shared))
    return add_up((r / scale) ** 2 for r in residuals if r.size), grouping


def _table(form: Form, y: Array, spread: Operand) -> NDArray[Any]:
    table, start = np.empty((sum(column.width for column in form) + 1, len(y))), 0
    for column in form:
        table[start : start + column.width] = column.values()
        start += column.width
    table[-1] = y
    return np.divide(table, spread, out=table) if np.ndim(spread) else table


def _residuals(pseudo_rows: Array, form: Form) -> Node:
    """The last axis of the pseudo-rows holds the form's columns, and then the outcome."""
    residuals, start = data(pseudo_rows[..., -1]), 0
    for column, c in form.items():
        if column.matrix is None:
            residuals -= data(pseudo_rows[..., start]) * c
        else:
            residuals -= data(pseudo_rows[..., start : start + column.width]) @ c
        start += column.width
    return residuals
