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


def se_of_sum(terms: Floats) -> float:
    """The standard error of a sum of independent terms."""
    return float(np.sqrt(terms.size * terms.var())) if terms.size > 1 else np.nan


def ranking(scores: Mapping[Any, Loo]) -> "pd.DataFrame":
    """A row for each model, best first, with the error of its difference from the best."""
    import pandas as pd

    order = sorted(scores, key=lambda label: -scores[label].elpd)
    best = scores[order[0]]
    rows = [
        (
            s.elpd,
            s.se,
            s.elpd - best.elpd,
            se_of_sum(s.pointwise.ravel() - best.pointwise.ravel()),
            s.p,
            s.pareto_k.max(),
        )
        for s in map(scores.__getitem__, order)
    ]
    return pd.DataFrame(
        rows, pd.Index(order, tupleize_cols=False), ["elpd", "se", "elpd_diff", "se_diff", "p", "max_k"]
    )
