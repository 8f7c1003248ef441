"""Fits as plain data, and in files."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.inference.runs import settings
from fermiac.inference.runs.outcome import Origin, Outcome
from fermiac.inference.saving import fingerprints
from fermiac.inference.saving.labels import original_labels, saved_labels
from fermiac.inference.workflow.views import arviz_groups
from fermiac.io import netcdf
from fermiac.models import Model, posterior_of
from fermiac.models.definition import as_model
from fermiac.results import Draws
from fermiac.results.batches import BatchResults
from fermiac.results.datatree import group_of

#: The fields of `Draws` that ArviZ's schema has a group for.
_GROUPS = {
    "values": "posterior",
    "stats": "sample_stats",
    "warmup": "warmup_posterior",
    "warmup_stats": "warmup_sample_stats",
}


def _record_of(outcome: Outcome) -> dict[str, Any]:
    """All of a fit but its model, as data that `io.packing` takes."""
    origin, draws = outcome.origin, dict(vars(outcome.draws))
    record = {
        "draws": draws | {field: dict(draws[field]) for field in _GROUPS},
        "options": settings.described(origin.options),
        "plain": origin.plain,
        "seed": origin.seed,
        "ending": origin.ending,
        "outline": origin.outline,
    }
    model = origin.model or origin.density
    if model is None:
        return record | {"model": origin.saved_model}
    known = fingerprints.fingerprint(model, fingerprints.probes_of(outcome.draws))
    return record | {"model": {**known, "fixed": model.trace.fixed}}


def restore(record: Mapping[str, Any], arrays: Mapping[str, Any], target: Any) -> Outcome:
    """A fit from its record and ArviZ's groups. A `target` must be the model or function that was sampled."""
    stored = {
        field: record["draws"].get(field, {}) | arrays.get(group, {}) for field, group in _GROUPS.items()
    }
    draws, options = Draws(**record["draws"] | stored), settings.rebuilt(record["options"])
    origin = Origin(
        options=options,
        plain=record["plain"],
        seed=record["seed"],
        ending=record["ending"],
        saved_outline=record["outline"],
        saved_model=record["model"],
    )
    return Outcome(draws, origin) if target is None else _with_model(origin, draws, target)


def _with_model(origin: Origin, draws: Draws, target: Any) -> Outcome:
    if (known := origin.saved_model) is None:
        raise ModelError("this fit had lost its model when it was saved, so none can be checked: omit model=")
    if not origin.plain:
        # An updated fit has the order of labels and the fixed values of its first data.
        given = as_model(target, "fm.load")
        draws = replace(draws, coords={dim: _own_labels(x, given, dim) for dim, x in draws.coords.items()})
        model = Model(given.call.changed({}, draws.coords, known["fixed"]), given.prior)
    elif isinstance(target, Model):
        raise ModelError("this fit is of a plain function: pass that function as model=")
    else:
        model = posterior_of(target, origin.options["init"], "fm.load").model
    if cause := fingerprints.difference(known, model):
        raise ModelError(f"the saved fit comes from {cause}: pass the model and the data that were sampled")
    return Outcome(draws, replace(origin, density=model) if origin.plain else replace(origin, model=model))


def _own_labels(saved: Any, model: Model, dim: str) -> Any:
    if saved.dtype != object:
        return saved
    return np.fromiter(original_labels(saved, model.trace.coords.get(dim, ())), object)


def save(outcome: Outcome, path: Any, log_likelihood: bool) -> None:
    """Write a fit."""
    record, groups = _record_of(outcome), arviz_groups(outcome, log_likelihood, warmup=True)
    texts = {"seed": str(outcome.origin.seed), "settings": ascii(record["options"])}
    arrays = {group: record["draws"].pop(field) for field, group in _GROUPS.items()}
    netcdf.write(path, groups, texts, {"fit": record}, arrays)


def save_many(outcomes: Mapping[Hashable, Outcome], batch: BatchResults, path: Any) -> None:
    """Write a batch. Variables that all fits share are stacked along data sets, after chain and draw."""
    everything = [*outcomes, *batch.failed, *batch.unfinished]
    saved = dict(zip(everything, saved_labels(everything), strict=True))
    records = {saved[label]: _record_of(outcome) for label, outcome in outcomes.items()}
    parts = [record["draws"] for record in records.values()]
    stacks = {field: _take_stacks(parts, field) for field in ("values", "stats")}
    dims, coords = (parts[0]["dims"], parts[0]["coords"]) if parts else ({}, {})
    dimension = "dataset"
    while dimension in stacks["values"] or dimension in coords:
        dimension += "_"
    labels = np.array([*records]) if all(type(x) is int for x in records) else np.fromiter(records, object)
    leading, coords = ("chain", "draw", dimension), {**coords, dimension: labels}
    groups = {
        _GROUPS[field]: group_of(arrays, leading, dims if field == "values" else {}, coords)
        for field, arrays in stacks.items()
        if arrays
    }
    failed = {
        saved[label]: ("ModelError" if isinstance(error, ModelError) else type(error).__name__, str(error))
        for label, error in batch.failed.items()
    }
    record = {"fits": records, "failed": failed, "unfinished": [saved[x] for x in batch.unfinished]}
    netcdf.write(path, groups, {}, record, {_GROUPS[field]: arrays for field, arrays in stacks.items()})


def _take_stacks(parts: list[dict[str, Any]], field: str) -> dict[str, Any]:
    """Stack the arrays of one shape, type and labelling in all parts, and leave None in their place."""

    def layout(part: Mapping[str, Any], name: str) -> Any:
        if (x := part[field].get(name)) is None:
            return None
        return x.shape, x.dtype, [dim and part["coords"][dim].tolist() for dim in part["dims"].get(name, ())]

    stacks = {}
    for name in list(parts[0][field]) if parts else ():
        first = layout(parts[0], name)
        if all(layout(part, name) == first for part in parts):
            stacks[name] = np.stack([part[field][name] for part in parts], 2)
            for part in parts:
                part[field][name] = None
    return stacks


def restore_many(record: dict[str, Any], arrays: Mapping[str, Any], model: Any) -> tuple[Any, Any, Any]:
    """What `save_many` wrote: the outcomes and the errors by label, and the unfinished labels."""
    if not (model is None or hasattr(model, "items") or isinstance(model, list | tuple)):
        raise ModelError("this file holds a batch: pass as model= the list or dict given to fm.sample_many")
    models, fits = dict(model.items() if hasattr(model, "items") else enumerate(model or ())), {}
    labels = original_labels(record["fits"], models)
    for index, (label, own) in enumerate(zip(labels, record["fits"].values(), strict=True)):
        if model is not None and label not in models:
            raise ModelError(f"model= has none for the data set {label!r}: pass one for each label")
        part = {
            key: {name: x[:, :, index].copy() for name, x in group.items()} for key, group in arrays.items()
        }
        try:
            fits[label] = restore(own, part, models.get(label))
        except ModelError as error:
            raise ModelError(f"data set {label!r}: {error}") from None
    failed = {
        label: ModelError(text) if kind == "ModelError" else RuntimeError(f"{kind}: {text}")
        for label, (kind, text) in record["failed"].items()
    }
    return fits, failed, record["unfinished"]
