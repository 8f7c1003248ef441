"""Finds the sums of squares in a normal likelihood, and collapses them."""

from collections.abc import Callable

import numpy as np

from fermiac.distributions import LogNormal, Normal
from fermiac.graph import Array, Node, Operand, as_node, substitute, toposort
from fermiac.graph.node import DATA, data, literal
from fermiac.graph.ops.elementwise import MULTIPLY, apply
from fermiac.graph.ops.structure import SUM
from fermiac.graph.ops.views import unbroadcast
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.models.joint.terms import add_up, barrier, weigh
from fermiac.models.rewrites.linear_predictor import linear_form
from fermiac.models.rewrites.sufficient_statistics import sum_of_squares
from fermiac.models.rewrites.unique_rows import FEW_ROWS
from fermiac.models.tracing.trace import Site

_DEEPEST = 8  # operations between a sum and its square


def _normal(site: Site, y: Array) -> Node | None:
    spread, scale = _split_scale(as_node(site.d.sigma))
    divisor, count = spread / np.sqrt(weigh(site, 1.0)), np.sum(weigh(site, np.ones(len(y))))
    if not (found := sum_of_squares(y, linear_form(as_node(site.d.mu)), divisor, scale)):
        return None
    squares, grouping = found
    counts = count
    if grouping and scale.ndim:
        scale, counts = grouping.taken[scale], grouping.cells.totals(site.weights)
    log_scales = add_up([counts * np.log(scale)])
    constant = count * LOG_SQRT_2PI + weigh(site, np.log(spread)).sum()
    return as_node(barrier([scale > 0]) - 0.5 * squares - log_scales - constant)


def _log_normal(site: Site) -> Node | None:
    term = _normal(site, log_y := np.log(site.value))
    return None if term is None else term - weigh(site, log_y).sum()


def _split_scale(sigma: Node) -> tuple[Operand, Node]:
    """Positive data along the rows, or 1, and a factor that is a scalar or runs along the rows too."""
    (column, scale), *others = linear_form(sigma).items()
    if others or column.matrix is not None or not np.all((spread := column.values()) > 0):
        return 1.0, sigma
    return spread, scale


def collapse_sums_of_squares(term: Node) -> Node:
    """The term without the sums of squares that no Normal declares: in factors and plain functions, say."""
    replacements = {}
    for node in toposort([term]):
        if node.op is not SUM or (x := node.args[0]).ndim != 1 or x.size < FEW_ROWS:
            continue
        if _is_quadratic(x) and (mean := _mean(x)) is not None:
            replacements[node] = np.float64(x.size) * mean
    return substitute([term], replacements)[0] if replacements else term


def _is_scalar(x: Node) -> bool:
    return not unbroadcast(x).ndim


def _is_square(x: Node) -> bool:
    return x.op is MULTIPLY and x.args[0] is x.args[1]


def _is_quadratic(x: Node, depth: int = _DEEPEST) -> bool:
    """Whether a vector is made of squares, data and scalars, by operations that commute with a mean."""
    if _is_scalar(x) or x.op is DATA or _is_square(x):
        return True
    vectors = [not _is_scalar(arg) for arg in x.args]
    commutes = x.op.elementwise and x.op.affine(vectors)
    return depth > 0 and commutes and x.kind == "real" and all(_is_quadratic(a, depth - 1) for a in x.args)


def _mean(x: Node) -> Node | None:
    if _is_scalar(x):
        return unbroadcast(x)
    if x.op is DATA:
        return data(x.param.mean())
    if _is_square(x):
        found = sum_of_squares(np.zeros(x.size), linear_form(x.args[0]), 1.0, literal(1))
        return found and found[0] / np.float64(x.size)
    args = [mean for arg in x.args if (mean := _mean(arg)) is not None]
    return apply(x.op, *args) if len(args) == len(x.args) else None


FAMILIES: dict[type, Callable[[Site], Node | None]] = {
    Normal: lambda site: _normal(site, site.value),
    LogNormal: _log_normal,
}
