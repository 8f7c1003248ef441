"""Ranks fits to the same data."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.inference.fit import Fit, behind
from fermiac.inference.workflow import estimates
from fermiac.models.predictive.pointwise_likelihood import observed_site, present
from fermiac.models.tracing.trace import Site
from fermiac.results.scores import ranking

if TYPE_CHECKING:
    import pandas as pd


def compare(fits: Mapping[Any, Fit], name: str | None = None) -> "pd.DataFrame":
    """The `loo` of each fit, best first. `elpd_diff` is the loss against the best, and `se_diff` its error.

    `name` picks the observed variable if there are several. Fits to different data are refused.
    """
    if not (isinstance(fits, Mapping) and fits and all(isinstance(fit, Fit) for fit in fits.values())):
        raise ModelError('fm.compare takes a dict of fits by label, such as {"line": a, "curve": b}')
    sites = {
        label: observed_site(behind(fit).origin.model_for("fm.compare"), name) for label, fit in fits.items()
    }
    (first, site), *others = sites.items()
    for label, other in others:
        if not np.array_equal(_outcomes(site), _outcomes(other), equal_nan=True):
            raise ModelError(
                f"{first!r} and {label!r} were fitted to different data, so their scores do not compare: "
                f"fit the same values of {site.name} in the same order, "
                "and put any transform in the distribution"
            )
        if present(site).shape != present(other).shape:
            raise ModelError(
                f"{first!r} and {label!r} leave out different parts of {site.name}: "
                "use vectors in both, or in neither"
            )
    table = ranking({label: estimates.psis_loo(behind(fit), name) for label, fit in fits.items()})
    estimates.warn_of_problems("The ranking", {repr(label): behind(fit) for label, fit in fits.items()})
    return table


def _outcomes(site: Site) -> Any:
    return np.stack(
        [site.value, site.value if site.upper is None else np.where(np.isnan(site.value), np.nan, site.upper)]
    )
