"""A fitted model run forwards, on its own arguments or on new ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import Node, toposort, variables
from fermiac.models.batch import count_of
from fermiac.models.definition import Model
from fermiac.models.predictive.simulation import forward
from fermiac.models.rebinding.joining import conformed
from fermiac.models.rebinding.probe import FORECAST, Probe, same
from fermiac.models.tracing.arguments import snapshot
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.target import Values


def predict(
    model: Model, draws: Mapping[str, Any], data: Mapping[str, Any], rng: np.random.Generator
) -> Values:
    """Every variable for each draw, with these arguments replaced. Draws have one leading axis."""
    model.check_names(data)
    fitted, old = model.trace, model.named_arguments
    changes = {name: conformed(old.get(name), snapshot(value)) for name, value in data.items()}
    changes = {name: x for name, x in changes.items() if x is None or not same(old.get(name), x)}
    given = {site.name: draws[site.name] for site in fitted.with_role(Role.LATENT)}
    trace = fitted
    imputed = [site.name for site in fitted.with_role(Role.OBSERVED) if site.name in draws]
    if changes:
        probe = Probe(model, given, changes)
        trace = probe.trace
        for site in trace.with_role(Role.LATENT):
            _check_groups(site, fitted, trace)
        probe.check()
        dropped = any(x is None for x in changes.values())
        imputed = [name for name in imputed if probe.unchanged(name, dropped)]
    given |= {name: draws[name] for name in imputed}
    count = count_of(draws)
    return forward(trace, count, {name: x for name, x in given.items() if name in trace.sites}, rng)


def _check_groups(site: Site, fitted: ModelTrace, trace: ModelTrace) -> None:
    """Refuse new groups where there is no population to draw them from."""
    for axis, dim in enumerate(site.dims):
        labels = trace.coords[str(dim)][len(fitted.coords[str(dim)]) :]
        if len(labels) and axis >= len(site.batch_shape):
            raise ModelError(f"{site.name} is a series over the fitted labels of {dim}. {FORECAST}")
        if len(labels) and not trace.names(site.inputs) and not _scaled_by_hand(site, str(dim), trace):
            raise ModelError(
                f"the fit has not seen the {dim} {str(labels[0])!r}, and the prior of {site.name} has no "
                "latent parent to learn a population from: check the label, or add data with fit.update"
            )


def _scaled_by_hand(site: Site, dim: str, trace: ModelTrace) -> bool:
    """Whether the latent is the z of `mu + sigma * z`, for a sigma that all groups share."""
    shared = {s.node for s in trace.with_role(Role.LATENT) if dim not in s.dims}
    forms = {site.node}

    def is_scale(node: Node) -> bool:
        parents = variables([node])
        return bool(parents) and shared.issuperset(parents)

    for node in toposort(x for other in trace.sites.values() for x in other.inputs):
        if node.op.name in ("view", "slice", "gather") and node.args[0] in forms:
            forms.add(node)
        elif node.op.name in ("multiply", "matmul") and not forms.isdisjoint(node.args):
            if any(map(is_scale, node.args)):
                return True
            forms.add(node)
    return False
