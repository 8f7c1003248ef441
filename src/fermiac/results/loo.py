"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (PSIS), and rankings by it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.diagnostics.columns import Floats

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Loo:
    """Cross-validation: leave-one-out by Pareto-smoothed importance sampling, or by refits as in `kfold`."""

    #: The sum of the log predictive densities of the observations, each given all others.
    elpd: float
    #: Its standard error.
    se: float
    #: The effective number of parameters.
    p: float
    #: Each observation's term. Missing observations are left out.
    pointwise: Floats = field(repr=False)
    #: The shape of the tail of each term's weights, or 0 for a term from a refit.
    pareto_k: Floats = field(repr=False)
    #: The largest `pareto_k` at which a term is reliable, for this many draws.
    good_k: float = field(repr=False)
    #: What was scored, by which `compare` knows that two results are of the same data.
    observations: Any = field(default=None, repr=False)

    def __str__(self) -> str:
        unreliable = np.count_nonzero(self.pareto_k > self.good_k)
        doubt = (
            f" Pareto k is above {self.good_k:.2g} for {unreliable:,} of {self.pareto_k.size:,} observations."
        )
        score = f"elpd {self.elpd:.1f} (se {self.se:.1f}), with {self.p:.1f} effective parameters."
        return score + doubt * bool(unreliable)


def total_of(elpd: Floats, lpd: Floats, pareto_k: Floats, good_k: float) -> Loo:
    """The estimate from each observation's log predictive density, when held out and when fitted."""
    return Loo(float(elpd.sum()), _se_of_sum(elpd), float(lpd.sum() - elpd.sum()), elpd, pareto_k, good_k)


def _se_of_sum(terms: Floats) -> float:
    """The standard error of a sum of independent terms."""
    return float(np.sqrt(terms.size * terms.var())) if terms.size > 1 else np.nan


def ranking(scores: Mapping[Any, Loo]) -> "pd.DataFrame":
    """A row for each model, best first, with the error of its difference from the best."""
    import pandas as pd

    order = sorted(scores, key=lambda label: -scores[label].elpd)
    best, rows = scores[order[0]], []
    for x in map(scores.__getitem__, order):
        se_diff = _se_of_sum(x.pointwise.ravel() - best.pointwise.ravel())
        rows.append((x.elpd, x.se, x.elpd - best.elpd, se_diff, x.p, x.pareto_k.max()))
    columns = ["elpd", "se", "elpd_diff", "se_diff", "p", "max_k"]
    return pd.DataFrame(rows, pd.Index(order, tupleize_cols=False), columns)
