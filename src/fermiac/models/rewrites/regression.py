"""Finds a logistic, binomial or Poisson regression in an observation: its design and its coefficients."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.distributions import Bernoulli, Binomial, Poisson
from fermiac.graph import Node, as_node, evaluate, variables
from fermiac.graph.node import DATA
from fermiac.graph.ops.elementwise import ADD, EXP, MULTIPLY
from fermiac.graph.ops.structure import GATHER
from fermiac.graph.ops.views import unbroadcast
from fermiac.models.joint.joint import rewritten
from fermiac.models.joint.terms import weigh
from fermiac.models.rewrites.linear_predictor import Regressor, by_row, linear_form
from fermiac.models.rewrites.row_graphs import select_rows_early
from fermiac.models.tracing.trace import Site
from fermiac.runtime.parallel import blocks_of
from fermiac.target import Floats, Ints

_BLOCK = 1 << 15  # elements of the design that are filled at once, while they are in the cache


class Regression(NamedTuple):
    """Rows with the log likelihood `counts * eta - exposures * A(eta)`, up to a constant.

    `eta` is `design @ coefficients + offset`, and A is softplus if `logistic`, and otherwise exp.
    """

    design: Floats
    offset: Floats
    counts: Floats
    exposures: Floats
    logistic: bool

    def rows(self, index: slice | NDArray[np.bool]) -> "Regression":
        """The regression on some of its rows."""
        design, offset, counts, exposures = (x[index] for x in self[:4])
        return Regression(design, offset, counts, exposures, self.logistic)


def regression_of(site: Site, most_columns: int) -> tuple[Regression, Node] | None:
    """The regression and its coefficients, which may be any function of the latents."""
    if type(site.d) not in (Bernoulli, Binomial, Poisson) or site.upper is not None or len(site.shape) != 1:
        return None
    if isinstance(site.value, Node) or len(site.inputs) != 1 or site.inputs[0].shape != site.shape:
        return None
    d = rewritten(site, select_rows_early(site.inputs)).d
    logistic = type(d) is not Poisson
    eta, exposures = (d._log_odds(), d.n) if logistic else _log_rate_and_exposure(d)
    if not isinstance(eta, Node) or isinstance(exposures, Node):
        return None
    offset, terms = np.zeros(site.shape), list[tuple[Regressor, Ints | None, Node]]()
    for column, coefficient in linear_form(eta).items():
        if not variables([coefficient]):
            value = evaluate([coefficient], {})[0]
            offset += column.values() * value if column.matrix is None else value @ column.values()
        elif not by_row(column, coefficient):
            terms.append((column, None, coefficient.reshape(-1)))
        elif levels := _by_level(coefficient):
            terms += [(column, *level) for level in levels]
        else:
            return None
    if not 0 < sum(coefficient.size for *_, coefficient in terms) <= most_columns:
        return None
    counts, exposures = (
        np.array(np.broadcast_to(weigh(site, x), site.shape)) for x in (site.value, exposures)
    )
    regression = Regression(_design(terms, len(offset)), offset, counts, exposures, logistic)
    return regression, as_node(np.concatenate([coefficient for *_, coefficient in terms]))


def _by_level(x: Node) -> list[tuple[Ints | None, Node]]:
    """A vector as a sum of `effects[codes]`, with codes of None for a number. Empty if it is no such sum."""
    if (small := unbroadcast(x)).size == 1:
        return [(None, small.reshape(1))]
    if x.op is GATHER and x.args[0].ndim == x.ndim == 1 and x.args[1].op is DATA:
        return [(x.args[1].param, x.args[0])]
    if x.op not in (ADD, MULTIPLY) or not all(parts := [_by_level(arg) for arg in x.args]):
        return []
    if x.op is ADD:
        return parts[0] + parts[1]
    for scale, levels in zip(x.args, parts[::-1], strict=True):
        if scale.size == 1:
            return [(codes, scale * effects) for codes, effects in levels]
    return []


def _log_rate_and_exposure(d: Poisson) -> tuple[Any, Any]:
    """The parts of `exposure * exp(eta)`."""
    rate = as_node(d.rate)
    for exposure, factor in (rate.args, rate.args[::-1]) if rate.op is MULTIPLY else ():
        if exposure.op is DATA and factor.op is EXP and factor.shape == rate.shape:
            return (factor.args[0], exposure.param) if (exposure.param > 0).all() else (None, 1.0)
    return d.log_rate, 1.0


def _design(terms: list[tuple[Regressor, Ints | None, Node]], count: int) -> Floats:
    """The columns of each term, of which one that looks up its coefficient has one for each level."""
    ends = np.cumsum([coefficient.size for *_, coefficient in terms])
    design = np.empty((count, ends[-1]))
    for rows in blocks_of(count, _BLOCK // ends[-1]):
        for (column, codes, coefficient), end in zip(terms, ends, strict=True):
            part = design[rows, end - coefficient.size : end]
            part[:] = 1.0 if column.matrix is None else column.matrix.param[rows]
            for factor in column.factors:
                part *= factor.param[rows, None]
            if codes is not None:
                part *= codes[rows, None] == np.arange(coefficient.size)
    return design
