"""Ranks fits to the same data by cross-validation."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fermiac.errors import ModelError
from fermiac.inference.fit import Fit, behind
from fermiac.inference.workflow.cross_validation import cross_validate
from fermiac.inference.workflow.estimates import warn_if_not_ok
from fermiac.inference.workflow.observations import Observations, check_comparable
from fermiac.models.predictive.held_out import left_out
from fermiac.results.loo import Loo, ranking
from fermiac.results.stacking import stacking_weights

if TYPE_CHECKING:
    import pandas as pd


def compare(fits: Mapping[Any, Fit | Loo] | Sequence[Fit | Loo], name: str | None = None) -> "pd.DataFrame":
    """The `loo` of each fit, best first. A result of `loo` or `kfold` may stand in place of a fit.

    `elpd_diff` is the loss against the best, and `se_diff` its error. `weight` is the stacking weight: each
    model's share in the mixture that predicts best. `name` picks the observed variable if there are several.
    Fits to different data are refused, and so are fits of which one gives a value a probability and another a
    density.
    """
    fits = dict(enumerate(fits)) if isinstance(fits, list | tuple) else fits
    if not (isinstance(fits, Mapping) and fits and all(isinstance(x, Fit | Loo) for x in fits.values())):
        raise ModelError(
            'fm.compare takes a dict of fits by label, such as {"line": a, "curve": b}, or of results of '
            "fit.loo or fit.kfold"
        )
    outcomes = {label: behind(x) for label, x in fits.items() if isinstance(x, Fit)}
    parts = {label: left_out(x.origin.model_for("fm.compare"), name) for label, x in outcomes.items()}
    data = {k: x.observations if isinstance(x, Loo) else Observations.of(parts[k]) for k, x in fits.items()}
    for a, b in itertools.combinations(data, 2):
        check_comparable(f"{a!r} and {b!r}", data[a], data[b])
    scores = {
        k: x if isinstance(x, Loo) else cross_validate(outcomes[k], parts[k], of=f" of {k!r}")
        for k, x in fits.items()
    }
    table = ranking(scores)
    table["weight"] = stacking_weights([scores[label].pointwise.ravel() for label in table.index])
    warn_if_not_ok("The ranking", {repr(label): x for label, x in outcomes.items()})
    return table
