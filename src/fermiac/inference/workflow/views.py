"""What a fit shows with the help of its model: predictions, plots, the report and ArviZ's groups."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fermiac import results
from fermiac.distributions.numerics import generator_of
from fermiac.errors import warn
from fermiac.inference.runs.outcome import Outcome
from fermiac.models.predictive import (
    factor_rows,
    pointwise_likelihood,
    posterior_predictive,
    prior_predictive,
)
from fermiac.results import Replicates
from fermiac.results.report import write_fit
from fermiac.target import Values

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


_PLOT_ELEMENTS = 4_000_000  # simulated for one figure


def predict(outcome: Outcome, data: Mapping[str, Any], rng: Any) -> Values:
    origin, draws = outcome.origin, outcome.draws
    values = posterior_predictive.predict(
        origin.model_for("predict"), draws.pooled(), data, generator_of(rng)
    )
    return {name: draws.by_chain(value) for name, value in values.items()}


def to_arviz(outcome: Outcome, log_likelihood: bool, warmup: bool) -> "xr.DataTree":
    """The tree shares the fit's arrays, which it must not be able to change."""
    tree = results.to_datatree(arviz_groups(outcome, log_likelihood, warmup))
    for node in tree.subtree:
        for variable in node.data_vars.values():
            variable.variable.data = read_only(variable.to_numpy())
    return tree


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def arviz_groups(outcome: Outcome, log_likelihood: bool, warmup: bool) -> dict[str, results.Group]:
    origin, draws = outcome.origin, outcome.draws
    observed, scored = {}, {}
    for name, site in pointwise_likelihood.observed_sites(origin.model).items() if origin.model else ():
        whole = site.d.discrete and site.upper is None and not np.isnan(site.value).any()
        observed[name] = site.value.astype(np.int64) if whole else site.value
    if log_likelihood and origin.model and not origin.plain:
        try:
            parts = pointwise_likelihood.all_pointwise(origin.model)
            scored = {part.name: (draws.by_chain(part.at(draws.pooled())), part.present) for part in parts}
        except factor_rows.FactorError as error:
            if observed:  # or else nothing that looks like data is left without a score
                warn(f"The log likelihood is left out, as {error}")
    return results.groups_of(draws, observed, scored, warmup)


def report(outcome: Outcome, path: str | os.PathLike[str]) -> None:
    origin, draws = outcome.origin, outcome.draws
    absent = (
        "this fit is of a plain function, which has no priors or data to simulate."
        if origin.plain
        else "it is simulated from the model, which a saved fit does not hold. To get it, use "
        "fermiac fit --report, or fm.load(path, model=...).report(...)."
    )
    write_fit(
        path,
        draws,
        outcome.diagnosis,
        origin.outline,
        lambda kind, variables: plot(outcome, kind, variables, False),
        absent if origin.model is None else "",
    )


def plot(outcome: Outcome, kind: str, variables: str | Sequence[str] | None, warmup: bool) -> "Figure":
    """Simulates what the kind of plot needs. The seed is fixed, so a fit always gives the same picture."""
    origin, draws = outcome.origin, outcome.draws
    simulated: Mapping[str, Any] = {}
    if kind in ("prior", "predictive"):
        model, rng = origin.model_for(f"a {kind} plot"), np.random.default_rng(0)
        if kind == "prior":
            budget = _PLOT_ELEMENTS // max(1, sum(x[0, 0].size for x in draws.values.values()))
            prior = prior_predictive.prior_draws(model, min(max(budget, 500), 40_000), rng)
            simulated = {name: value[None] for name, value in prior.items()}
        else:
            budget = _PLOT_ELEMENTS // max(1, sum(site.node.size for site in model.trace.sites.values()))
            values = posterior_predictive.predict(model, draws.pooled(min(max(budget, 20), 2000)), {}, rng)
            sites = pointwise_likelihood.observed_sites(model)
            simulated = {
                name: Replicates(site.value, site.upper, values[name]) for name, site in sites.items()
            }
    return results.plot(draws, kind, variables=variables, warmup=warmup, simulated=simulated)
