"""A model under a learnt prior. The old data are gone by then, so each model is probed with its own rows."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError
from fermiac.models.rebinding import groups
from fermiac.models.rebinding.arguments import columns_in, in_order
from fermiac.models.rebinding.probe import Probe, grown
from fermiac.models.rebinding.rows import check_own_rows
from fermiac.models.tracing.calls import Call
from fermiac.models.tracing.trace import Role


class PriorSource(NamedTuple):
    """What a learnt prior keeps of the model that it comes from. It holds none of the rows."""

    function: str
    coords: Mapping[str, Any]
    fixed: Mapping[str, Any]
    #: The order of the columns of each argument that has any.
    columns: Mapping[str, list[Any]]
    #: Why the latents of that function mean something else on other rows, if they do.
    flaw: str | None


def source_of(call: Call, covered: Collection[str]) -> PriorSource:
    call.confirm()
    try:
        check_own_rows(Probe.at_point(call, covered), call.named_arguments)
        flaw = None
    except ModelError as error:
        flaw = str(error)
    tables = {name: columns for name, x in call.named_arguments.items() if (columns := columns_in(x))}
    return PriorSource(_name_of(call), call.trace.coords, call.trace.fixed, tables, flaw)


def under_prior(call: Call, source: PriorSource, covered: Collection[str]) -> Call:
    """The call with the labels and fixed values of a prior's source. An error waits for its first use."""
    arguments = call.named_arguments
    tables = {
        name: in_order(arguments[name], columns)
        for name, columns in source.columns.items()
        if (given := columns_in(arguments.get(name))) != columns and set(given) == set(columns)
    }
    result = call.changed(tables, source.coords, source.fixed)

    def check() -> None:
        if call.has_trace:
            call.confirm()
        trace, known = result.trace, source.function == _name_of(call)
        if source.flaw and known:
            raise ModelError(f"the prior cannot be carried to other data: {source.flaw}")
        check_own_rows(Probe.at_point(result, covered), arguments, thorough=not known)
        if dims := grown(source.coords, trace.coords):
            _check_new_groups(Probe.at_point(result, covered), dims)

    return result.settled(check)


def _check_new_groups(probe: Probe, dims: list[str]) -> None:
    trace = probe.fitted
    groups.check_prior_factors(
        trace,
        {x.name for x in trace.with_role(Role.LATENT) if x.name in probe.draws and set(x.dims) & set(dims)},
    )
    if name := groups.order_matters(probe, {}, trace, groups.sorted_coords(trace, dims)):
        raise ModelError(
            f"what {name} gets depends on the order of {', '.join(dims)}, and new groups come after those of "
            f"the prior, whatever their labels. {groups.BY_LABEL}"
        )
    spare = {dim: np.fromiter([*trace.coords[dim], object()], object) for dim in dims}
    groups.check_uncoupled(probe, trace, probe.run({}, trace.coords | spare), dims)


def _name_of(call: Call) -> str:
    return f"{call.function.name}{list(call.function.signature.parameters)}"
