"""Checks that new groups leave the known ones alone, and that the order of the groups does not matter."""

from contextlib import suppress
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import Node, toposort, variables
from fermiac.graph.ops.elementwise import MULTIPLY
from fermiac.graph.ops.linalg import MATMUL
from fermiac.models.rebinding.arguments import length, mixed, take
from fermiac.models.rebinding.probe import Coords, Probe, close, grown
from fermiac.models.rebinding.rows import FIXED, FORECAST
from fermiac.models.tracing.calls import Arguments
from fermiac.models.tracing.labels import matched
from fermiac.models.tracing.snapshots import same
from fermiac.models.tracing.trace import ModelTrace, Role, Site

BY_LABEL = (
    "Look up what belongs to a group by its label, as in table.loc[labels] or with a column of the rows, "
    "or list every group from the start with levels= of fm.groups"
)


def check_new_groups(probe: Probe, changes: Arguments, new: ModelTrace) -> None:
    """Refuse a prediction for groups that cannot be drawn, or that change what the fitted ones mean."""
    fitted, old = probe.fitted, probe.call.named_arguments
    if not (dims := grown(fitted.coords, new.coords)):
        return
    latents = [x for x in new.with_role(Role.LATENT) if x.name in probe.draws and set(x.dims) & set(dims)]
    for site in latents:
        _check_population(site, probe, new)
    tables = tables_of(old, changes, fitted.coords, new.coords)
    appended = [same(take(changes[name], slice(length(old[name]))), old[name]) for name in tables]
    if (not appended or not all(appended)) and (
        name := order_matters(probe, changes, new, sorted_coords(new, dims))
    ):
        raise ModelError(
            f"what {name} gets depends on the order of {', '.join(dims)}, and new groups come after the "
            "fitted ones, whatever their labels. Give a table the fitted groups first, as in fit.coords. "
            f"{BY_LABEL}"
        )
    for site in latents:
        if not probe.starts(fitted, new, site.name):
            raise ModelError(
                f"new groups are drawn from the prior of {site.name}, which the new {', '.join(changes)} "
                f"changes for the fitted groups too. {FIXED}"
            )
    padded = probe.run({name: mixed(name, old[name], changes[name], True) for name in tables})
    check_uncoupled(probe, probe.baseline, padded, dims)


def check_uncoupled(
    probe: Probe, before: ModelTrace | None, padded: ModelTrace | None, dims: list[str]
) -> None:
    """Refuse a model in which groups without rows, as `padded` has, change the likelihood."""
    if not (before and padded):
        return
    for site in before.with_role(Role.OBSERVED, Role.FACTOR):
        if site.name not in padded.sites:
            continue
        # A factor that is not finite would hide the change.
        if site.d is None and not (
            probe.alike(before, padded, site.name) and np.isfinite(probe.reading(before, site.name)[0]).all()
        ):
            raise _factor_refusal(site, f"a new {dims[0]}")
        if not probe.starts(before, padded, site.name):
            raise ModelError(
                f"a new {dims[0]} changes what {site.name} gets for the known ones, as a mean or a softmax "
                "over the groups does: add its rows with fit.update, with NaN for the outcomes that are not "
                "known"
            )


def check_prior_factors(trace: ModelTrace, drawn: set[str]) -> None:
    """Refuse to draw latents, or their new groups, from a prior that a factor changes."""
    for site in trace.with_role(Role.PRIOR_FACTOR):
        for name in drawn.intersection(trace.names(site.inputs)):
            raise _factor_refusal(site, f"the elements of {name} that the fit does not hold")


def _factor_refusal(site: Site, what: str) -> ModelError:
    return ModelError(
        f"the factor {site.name} bears on {what}, and a factor cannot be drawn from: write it as a "
        "distribution, such as fm.Truncated, or add the rows with fit.update"
    )


def tables_of(old: Arguments, changes: Arguments, known: Coords, coords: Coords) -> dict[str, str]:
    """The changed arguments that had a row for each group, and have one now, with their dimensions."""
    sizes = {(len(known[dim]), len(coords[dim])): dim for dim in grown(known, coords)}
    lengths = {name: (length(old.get(name)), length(x)) for name, x in changes.items()}
    return {name: sizes[pair] for name, pair in lengths.items() if pair in sizes}


def sorted_coords(trace: ModelTrace, dims: list[str], afresh: Coords | None = None) -> dict[str, Any]:
    """The labels in the order that a first fit would give them: as in a run `afresh`, or else sorted."""
    coords = dict(trace.coords)
    for dim in dims:
        labels = list(coords[dim])
        order = list(dict.fromkeys(matched(dim, (afresh or {}).get(dim, ()), labels)))
        with suppress(TypeError):  # labels that have no order keep theirs
            order = order if set(order) == set(labels) else sorted(labels)
            coords[dim] = coords[dim][positions(labels, order)]
    return coords


def positions(labels: Any, wanted: Any) -> Any:
    code = {label: i for i, label in enumerate(labels)}
    return np.array([code[label] for label in wanted], int)


def order_matters(probe: Probe, changes: Arguments, trace: ModelTrace, coords: Coords) -> str | None:
    """A site that gets something else when each group keeps its values but takes its place in `coords`."""
    orders = {dim: positions(trace.coords[dim], labels) for dim, labels in coords.items()}
    orders = {dim: x for dim, x in orders.items() if (x != np.arange(len(x))).any()}
    if not orders or not (other := probe.run(changes, coords)) or other.sites.keys() != trace.sites.keys():
        return None

    def reordered(array: Any, site: Site) -> Any:
        for axis, dim in enumerate(site.dims, 1):
            array = np.take(array, orders[dim], axis) if dim in orders else array
        return array

    probe.use_values(
        other, {name: reordered(x, trace.sites[name]) for name, x in probe.values(trace).items()}
    )
    for site in trace.sites.values():
        unused = site.role is Role.LATENT and not probe.scored and orders.keys().isdisjoint(site.dims)
        if unused or site.role is Role.TRACKED or (site.d is None and not probe.scored):
            continue
        for a, b in zip(probe.reading(trace, site.name), probe.reading(other, site.name), strict=True):
            if site.d is None:
                a, b = (x.reshape(len(x), -1).sum(1) for x in (a, b))
            elif site.role is Role.LATENT:
                a, b = (_over_elements(x, site) for x in (a, b))
                if a.ndim > len(site.dims) and len(site.dims) <= len(site.batch_shape):
                    a = reordered(a, site)
            if not close(a, b).all():
                return site.name
    return None


def _over_elements(parameter: Any, site: Site) -> Any:
    """A parameter of a prior, for each element of the latent."""
    own, batch = len(site.d.batch_shape), site.batch_shape
    padded = np.expand_dims(parameter, tuple(range(1, 1 + len(batch) - own)))
    with suppress(ValueError):  # a prior that is not needed may not fit
        return np.broadcast_to(padded, (len(parameter), *batch, *parameter.shape[1 + own :]))
    return np.zeros(1)


def _check_population(site: Site, probe: Probe, trace: ModelTrace) -> None:
    """Refuse new groups where there is no population to draw them from."""
    for axis, dim in enumerate(map(str, site.dims)):
        labels = trace.coords[dim][len(probe.fitted.coords[dim]) :]
        if len(labels) and axis >= len(site.batch_shape):
            raise ModelError(f"{site.name} is a series over the fitted labels of {dim}. {FORECAST}")
        drawable = dim in probe.from_prior or trace.names(site.inputs)
        if len(labels) and not (drawable or is_non_centred(site, dim, trace)):
            raise ModelError(
                f"the fit has not seen the {dim} {str(labels[0])!r}, and the prior of {site.name} has no "
                "latent parent to learn a population from: check the label, add data with fit.update, or "
                f"draw it from that prior with fit.predict(..., from_prior={dim!r})"
            )


def is_non_centred(site: Site, dim: str, trace: ModelTrace) -> bool:
    """Whether the latent is the z of `mu + sigma * z`, for a sigma that all groups share."""
    shared = {s.node for s in trace.with_role(Role.LATENT) if dim not in s.dims and s is not site}
    forms = {site.node}

    def is_scale(node: Node) -> bool:
        parents = variables([node])
        return bool(parents) and shared.issuperset(parents)

    for node in toposort(x for other in trace.sites.values() for x in other.inputs):
        if node.op.selects and node.args[0] in forms:
            forms.add(node)
        elif node.op in (MULTIPLY, MATMUL) and not forms.isdisjoint(node.args):
            if any(map(is_scale, node.args)):
                return True
            forms.add(node)
    return False
