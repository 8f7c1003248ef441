"""What a fit shows with the help of its model: predictions, plots, the report and ArviZ's groups."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fermiac import results
from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError, warn
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.workflow import effects, export
from fermiac.models import Model
from fermiac.models.predictive import (
    factor_rows,
    pointwise_likelihood,
    posterior_predictive,
    prior_predictive,
    typical_groups,
)
from fermiac.models.tracing.trace import Role
from fermiac.results import Replicates
from fermiac.results.report import write_fit
from fermiac.target import Values

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


_PLOT_ELEMENTS = 4_000_000  # simulated for one figure


def predict(outcome: Outcome, data: Mapping[str, Any], **options: Any) -> Values:
    """Posterior predictive draws or, given the option `without`, expected values."""
    means = "without" in options
    model = outcome.origin.model_for("expected" if means else "predict")
    data, options = split_options(model, data, options)
    data = model.function.accept(data)
    draws, rng = outcome.draws.thinned(options["draws"]), generator_of(options["rng"])
    from_prior = _dimensions(model, "from_prior", options["from_prior"])
    if means:
        without = _dimensions(model, "without", options["without"])
        values = typical_groups.expected(model, draws.pooled(), data, rng, without, from_prior)
    else:
        values = posterior_predictive.predict(model, draws.pooled(), data, rng, from_prior)
    return {name: draws.by_chain(value) for name, value in values.items()}


def split_options(
    model: Model, data: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The data with the options that name arguments of the model, and the others. `...` is none given."""
    given = {name: x for name, x in options.items() if x is not ...}
    own = {name: given.pop(name) for name in model.call.named_arguments if name in given}
    return {**data, **own}, dict.fromkeys(options) | given


def _dimensions(model: Model, option: str, names: Any) -> list[str]:
    known = list(dict.fromkeys(x for site in model.trace.with_role(Role.LATENT) for x in site.dims if x))
    names = [] if names is None else list(names) if isinstance(names, list | tuple | set) else [names]
    for name in names:
        if not isinstance(name, str) or name not in known:
            choice = f"choose from {', '.join(known)}" if known else "declare one with fm.groups and dims="
            raise ModelError(f"{option}= takes dimensions of latents, and {name!r:.60} is none: {choice}")
    return list(names)


def to_arviz(
    outcome: Outcome, log_likelihood: bool, warmup: bool, predictive: bool, prior: bool, rng: Any
) -> "xr.DataTree":
    """The tree shares the fit's arrays, which it must not be able to change."""
    groups, rng = arviz_groups(outcome, log_likelihood, warmup), generator_of(rng)
    groups |= export.predictive_groups(outcome, rng) if predictive else {}
    groups |= export.prior_groups(outcome, rng) if prior else {}
    if predictive:
        export.drop_gaps(groups, outcome.origin.model_for("predictive=True"))
    if outcome.origin.model:
        export.label_rows(groups, outcome.origin.model)
    tree = results.to_datatree(groups)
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
    if log_likelihood and draws.unstored and not origin.plain:
        warn(f"The log likelihood is left out, as keep= left out {', '.join(draws.unstored)}.")
    elif log_likelihood and origin.model and not origin.plain:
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
    predictors = origin.model.function.predictors if origin.model else ()
    write_fit(
        path,
        draws,
        outcome.diagnosis,
        origin.outline,
        lambda kind, variables: plot(outcome, kind, variables, False),
        absent if origin.model is None else "",
        {x: functools.partial(plot_effect, outcome, x, None, None) for x in predictors},
    )


def plot_effect(outcome: Outcome, x: Any, by: Any, name: str | None) -> "Figure":
    from fermiac.results.plots.effect import draw

    if x is None:
        raise ModelError('an effect plot needs a predictor, as in fit.plot("effect", "x")')
    return draw(effects.curves(outcome, x, by, name))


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
                name: Replicates(site.value, site.upper, values[name], site.weights)
                for name, site in sites.items()
            }
    return results.plot(draws, kind, variables=variables, warmup=warmup, simulated=simulated)
