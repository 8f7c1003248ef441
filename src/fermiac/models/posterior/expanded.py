"""A posterior with many rows in which a regression's likelihood has given way to its quadratic expansion."""

from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.compiler import build
from fermiac.compiler.evaluator import Workload
from fermiac.distributions import Binomial, Poisson
from fermiac.graph import Node, as_node
from fermiac.models.joint.terms import weigh
from fermiac.models.posterior.target import Posterior
from fermiac.models.rewrites.expansion import Expansion, expanded, kernel_of, most_columns
from fermiac.models.rewrites.regression import Regression, regression_of
from fermiac.models.tracing.trace import Role, Site
from fermiac.target import Entry, Expanded, Remainder

#: Rows below which NUTS takes about as long as finding and compiling the expansion.
FEWEST_ROWS = 30_000
_MOST_EXACT = 0.1  # the share of the rows that may stay in the density


class ExpandedPosterior(Posterior, Expanded):
    """Its density is an approximation. Only a sampler that corrects for the `remainder` may use it."""

    def __init__(
        self, full: Posterior, site: Site, regression: Regression, coefficients: Node, expansion: Expansion
    ) -> None:
        term = expansion.log_likelihood(coefficients) + _constant(site, regression)
        terms = [Site(site.name, Role.FACTOR, as_node(term)) if x is site else x for x in full.joint.terms]
        super().__init__(full.model, full.inits, joint=replace(full.joint, terms=terms))
        self.notes, self.name, self.pilot = full.notes, site.variable_name, dict[str, Any]()
        self.exact_rows = len(expansion.exact.design)
        step = self._rewrite(coefficients) - expansion.centre
        self._steps = build([self._settings, self._point], [[as_node(step), as_node(step @ expansion.root)]])
        self.remainder = Remainder(
            Entry(self._steps.address, self._steps.data, self._steps.scratch_words),
            regression.design,
            np.ascontiguousarray(expansion.eta),
            regression.exposures * (expansion.reach > 0),
            np.cumsum(expansion.curvature * expansion.reach**3),
            float(expansion.reach.max()),
            regression.logistic,
        )


def rows_of(posterior: Posterior) -> dict[Site, int]:
    """For each term that is worth expanding, the rows that it has once equal ones are merged."""
    large = [site for site in posterior.terms if site.d is not None and site.node.size >= FEWEST_ROWS]
    rows = {site: min(Workload.of([posterior.terms[site]]).width, site.node.size) for site in large}
    return {site: count for site, count in rows.items() if count >= FEWEST_ROWS}


def expanded_posterior(full: Posterior, cores: int) -> ExpandedPosterior | None:
    """The posterior with its longest term expanded, if that is a regression with few coefficients."""
    if not (rows := rows_of(full)) or full.discrete or not full.compiled:
        return None
    site = max(rows, key=rows.__getitem__)
    with np.errstate(all="ignore"):
        if not (found := regression_of(site, most_columns(rows[site]))):
            return None
        expansion = expanded(found[0], int(_MOST_EXACT * rows[site]), cores)
        return expansion and ExpandedPosterior(full, site, *found, expansion)


def _constant(site: Site, regression: Regression) -> float:
    """What the log likelihood has beside its kernel, as seen at a predictor of 0."""
    if regression.logistic and np.all(site.d.n == 1):
        return 0.0
    exposures = regression.exposures / weigh(site, 1.0)
    d = Binomial(site.d.n, 0.5) if regression.logistic else Poisson(np.nan_to_num(exposures, nan=1.0))
    return float(np.sum(weigh(site, d.log_density(site.value))) - kernel_of(regression, 0.0))
