"""Sufficient statistics for counts: rows with equal predictors become one total."""

from collections.abc import Callable

import numpy as np

from fermiac.distributions import Bernoulli, Binomial, Poisson
from fermiac.distributions.numerics import LOG_2, scalar, weighted
from fermiac.graph import Array, Node
from fermiac.graph.ops.special import gammaln
from fermiac.models.joint.terms import add_up, barrier, weigh
from fermiac.models.rewrites.nested_effects import fold_nested_effects
from fermiac.models.rewrites.row_graphs import row_graph, with_placeholders
from fermiac.models.rewrites.unique_rows import KEPT, Cells, equal_rows
from fermiac.models.tracing.trace import Site

_HUGE = 1e9  # a total beyond which these formulas lose digits that the distributions' own would keep


def _pooled(site: Site) -> tuple[Cells, dict[str, Node]] | None:
    """The cells in which the one traced parameter is constant, and that parameter for each."""
    traced = {name: p for name, p in site.d.parameters.items() if isinstance(p, Node)}
    if len(traced) != 1 or "n" in traced or weigh(site, site.value).sum() > _HUGE:
        return None
    ((name, p),), count = traced.items(), len(site.value)
    rows = row_graph([(p, 0)] if p.size > 1 else [])
    if not rows or not (cells := equal_rows(rows.columns, count, KEPT * count)):
        return None
    return cells, {name: fold_nested_effects(rows.take(cells.examples).get(p, p))}


def _binomial(site: Site) -> Node | None:
    if not (found := _pooled(site)):
        return None
    cells, chance = found
    trial = Bernoulli(**chance)
    n, k = (cells.totals(weigh(site, x)) for x in (np.broadcast_to(site.d.n, site.shape), site.value))
    parts: list[tuple[Array, Array]]
    if "logit" in chance:  # one softplus, that of the commoner outcome, so that the two terms cannot cancel
        common = 1.0 * (2 * k > n)
        parts = [(n, with_placeholders(trial.log_density, common)), (k - common * n, chance["logit"])]
    else:
        parts = [(k, trial.log_density(scalar(1))), (n - k, trial.log_density(scalar(0)))]
    constant = 0 if type(site.d) is Bernoulli else np.sum(weigh(site, _log_orders(site.d.n, site.value)))
    return add_up([_weighted(*parts[0]) + _weighted(*parts[1]), constant, barrier(trial.conditions())])


def _log_orders(n: Array, k: Array) -> Array:
    return Binomial(n, 0.5).log_density(k) + LOG_2 * n


def _poisson(site: Site) -> Node | None:
    if not (found := _pooled(site)):
        return None
    cells, rate = found
    d = Poisson(**rate)
    kernel = (
        _weighted(cells.totals(weigh(site, site.value)), d.log_rate) - cells.totals(site.weights) * d.rate
    )
    return add_up([kernel, -np.sum(weigh(site, gammaln(site.value + 1))), barrier(d.conditions())])


def _weighted(weights: Array, log_x: Array) -> Node:
    return with_placeholders(lambda w: weighted(w, log_x), weights)


FAMILIES: dict[type, Callable[[Site], Node | None]] = {
    Bernoulli: _binomial,
    Binomial: _binomial,
    Poisson: _poisson,
}
