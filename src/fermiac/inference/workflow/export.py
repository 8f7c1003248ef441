"""A fit in ArviZ's groups, with those that are simulated from its model."""

from typing import Any

import numpy as np

from fermiac import results
from fermiac.errors import ModelError, warn
from fermiac.graph import asarray
from fermiac.inference.runs.outcome import Outcome
from fermiac.models import Model
from fermiac.models.predictive import posterior_predictive, prior_predictive
from fermiac.models.predictive.log_prior import log_priors
from fermiac.models.predictive.pointwise_likelihood import batch_of, observed_sites, present
from fermiac.models.rebinding.arguments import columns_in
from fermiac.models.tracing.foreign import data_arrays
from fermiac.models.tracing.trace import Role, Site
from fermiac.results.datatree import group_of

Groups = dict[str, results.Group]

_SAMPLE = "chain", "draw"


def predictive_groups(outcome: Outcome, rng: np.random.Generator) -> Groups:
    """The posterior predictive draws of each observed variable."""
    model, draws = outcome.origin.model_for("predictive=True"), outcome.draws
    values = posterior_predictive.predict(model, draws.pooled(), {}, rng)
    outcomes = {site.name: draws.by_chain(values[site.name]) for site in model.trace.with_role(Role.OBSERVED)}
    return {"posterior_predictive": group_of(outcomes, _SAMPLE, {}, {})} if outcomes else {}


def prior_groups(outcome: Outcome, rng: np.random.Generator) -> Groups:
    """One chain of draws from the prior, and the log prior at each draw of the posterior."""
    model, draws = outcome.origin.model_for("prior=True"), outcome.draws
    try:
        values = prior_predictive.prior_predictive(model, draws.shape[1], None, rng)
    except ModelError as error:
        values = prior_predictive.prior_draws(model, draws.shape[1], rng)
        warn(f"The prior is exported in part, and without predictions, as {str(error).partition(':')[0]}.")
    observed = [site.name for site in model.trace.with_role(Role.OBSERVED)]
    log_prior = batch_of(model.joint, draws.pooled()).results(log_priors(model))
    arrays = {
        "prior": {name: x[None] for name, x in values.items() if name not in observed},
        "prior_predictive": {name: x[None] for name, x in values.items() if name in observed},
        "log_prior": {name: draws.by_chain(x) for name, x in log_prior.items()},
    }
    return {name: group_of(x, _SAMPLE, draws.dims, draws.coords) for name, x in arrays.items() if x}


def drop_gaps(groups: Groups, model: Model) -> None:
    """Keep of an outcome and its predictions just the rows that have a log likelihood, as `loo_pit` needs."""
    for name, site in observed_sites(model).items():
        if (seen := present(site)).ndim != 1 or seen.all():
            continue
        for title in groups.keys() & {"observed_data", "posterior_predictive", "prior_predictive"}:
            variables, coords = groups[title]
            dims, array = variables[name]
            axis = array.ndim - len(site.shape)
            variables[name], coords[dims[axis]] = (dims, array.compress(seen, axis)), np.flatnonzero(seen)


def label_rows(groups: Groups, model: Model) -> None:
    """Put labels in place of the positions along each outcome's first axis, where its rows have any."""
    for name, site in observed_sites(model).items():
        arrays = [
            x for x in data_arrays(model.call.arguments) if x.shape == site.shape and _holds(x, site.value)
        ]
        labels = None if arrays else _row_labels(model, site)
        for title, (variables, coords) in groups.items():
            dims = [dim for dim in variables[name][0] if dim not in _SAMPLE] if name in variables else []
            flat = title == "log_likelihood" and len(site.batch_shape) != 1 and np.isnan(site.value).any()
            if flat or not dims:
                continue
            if arrays:
                _take_dims(groups[title], name, dict(zip(dims, arrays[0].dims, strict=False)), arrays[0])
            elif labels is not None and (title != "log_likelihood" or len(coords[dims[0]]) <= len(labels)):
                coords[dims[0]] = labels[coords[dims[0]]]


def _take_dims(group: results.Group, name: str, names: dict[str, str], array: Any) -> None:
    """Give a variable the labels of an xarray, and those of its dimensions that mean nothing else there."""
    variables, coords = group
    for old, new in names.items():
        if len(coords[old]) > array.sizes[new]:
            return
        labels = coords[old] = array[new].to_numpy()[coords[old]]
        if new not in variables and np.array_equal(coords.get(new, labels), labels):
            coords[new] = coords.pop(old)
            variables[name] = [new if dim == old else dim for dim in variables[name][0]], variables[name][1]


def _row_labels(model: Model, site: Site) -> Any:
    """The pandas index of an outcome, unless it only numbers the rows, or else a group's labels for them."""
    arguments = model.call.named_arguments.values()
    columns = [*arguments, *(x[key] for x in arguments for key in columns_in(x))]
    columns = [
        x for x in columns if isinstance(x, list) or getattr(x, "shape", ())[:1] == site.shape[:1] != ()
    ]
    for x in columns:
        named = hasattr(x, "axes") and x.index.dtype.kind not in "iu" and x.index.is_unique
        if named and x.index.nlevels == 1 and _holds(x, site.value):
            return x.index.to_numpy()
    for labels in model.trace.coords.values():
        for x in columns if labels.shape == site.shape[:1] else ():
            if np.shape(x) == labels.shape and set(np.asarray(x).tolist()) == set(labels.tolist()):
                return np.asarray(x)
    return None


def _holds(column: Any, values: Any) -> bool:
    try:
        return np.array_equal(asarray(column), values, equal_nan=True)
    except ModelError:  # it is not of numbers
        return False
