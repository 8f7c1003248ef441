"""A fit on other arguments, for predictions."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError, TraceError
from fermiac.models.rebinding.arguments import length, map_columns
from fermiac.models.rebinding.groups import check_new_groups, check_prior_factors
from fermiac.models.rebinding.probe import Probe, ProbeTracer
from fermiac.models.rebinding.rows import FIXED, FORECAST, check_latents, check_rows
from fermiac.models.tracing.calls import Arguments, Call
from fermiac.models.tracing.labels import LabelError
from fermiac.models.tracing.snapshots import same
from fermiac.models.tracing.trace import ModelTrace, Role
from fermiac.models.tracing.verification import check_against_plain_run


def replaced(probe: Probe, given: Arguments, redraw: bool = True) -> tuple[ModelTrace, list[str]]:
    """The trace with the `given` arguments, and the observed variables whose gaps stay as they were fitted.

    With `redraw`, later code sees the draws of a variable whose distribution has changed, unless its data
    were given again.
    """
    old = probe.call.named_arguments
    changes = {name: x for name, x in given.items() if x is None or not same(old.get(name), x)}
    call, tracer = _traced(probe, changes)
    probe.coords = tracer.trace.coords
    check_latents(probe, tracer.trace, ", ".join(changes))
    while redraw and (
        moved := _moved(probe, tracer.trace, {n: x for n, x in given.items() if n not in changes})
    ):
        probe.redrawn = [*probe.redrawn, *moved]
        call, tracer = _traced(probe, changes)
    trace = tracer.trace
    check_new_groups(probe, changes, trace)
    check_rows(probe, old, changes, trace)
    check_prior_factors(
        trace, {x.name for x in trace.with_role(Role.LATENT) if tracer.needs_prior(x.name, x.shape)}
    )
    tracer.validate()
    for name in probe.redrawn:
        _check_draws_are_used(probe, changes, trace, name)
    check_against_plain_run(
        tracer, call.program, {name: x[0] for name, x in probe.values(trace).items() if name in probe.draws}
    )
    dropped = any(x is None for x in changes.values())
    gappy = [
        x for x in trace.with_role(Role.OBSERVED) if x.name in probe.fitted.sites and np.isnan(x.value).any()
    ]
    stale = [x for x in gappy if same(x.value, probe.fitted.sites[x.name].value)]
    return trace, [
        x.name
        for x in stale
        if not (dropped and np.isnan(x.value).all()) and probe.alike(probe.fitted, trace, x.name)
    ]


def _traced(probe: Probe, changes: Arguments) -> tuple[Call, ProbeTracer]:
    names = ", ".join(changes)
    try:
        return probe.traced(changes)
    except LabelError:
        raise
    except KeyError as error:
        raise ModelError(
            f"the new {names} lacks {error}, which the model reads: add it, with NaN for an outcome"
        ) from error
    except (ValueError, IndexError) as error:
        raise ModelError(
            f"the model does not run on the new {names}: {error}{_advice(probe, changes, error)}"
        ) from error


def _advice(probe: Probe, changes: Arguments, error: Exception) -> str:
    """The way out of an error that new arguments have caused, from what the old ones show."""
    old = probe.call.named_arguments
    if isinstance(error, TraceError):
        return "\nCode after fm.observe sees the draws of data that are not given: pass those data too."
    resized = {n for name, x in changes.items() if (n := length(old.get(name))) not in (None, length(x))}
    for site in probe.fitted.with_role(Role.LATENT):
        if not site.dims and resized.intersection(site.shape[:1]):
            return f"\nThe latent {site.name} has an element for each row. {FORECAST}"
    if left := [name for name, x in old.items() if name not in changes and length(x) in resized]:
        return f"\nPass each argument that has rows: {', '.join(left)} kept the fitted ones."
    return f"\n{FIXED}." if isinstance(error, IndexError) or "out of range" in str(error) else ""


def _moved(probe: Probe, trace: ModelTrace, repeated: Arguments) -> list[str]:
    """The observed variables that have their fitted data, by default, but another distribution."""
    fitted, moved = probe.fitted.sites, []
    for site in list(trace.sites.values())[:-1]:  # no code follows the last
        if site.role is Role.OBSERVED and site.name in fitted and site.name not in probe.redrawn:
            stale = same(site.value, fitted[site.name].value)
            if (stale or site.shape != fitted[site.name].shape) and np.isnan(site.value).all() != stale:
                moved += [] if probe.alike(probe.fitted, trace, site.name) else [site.name]
    for name, value in repeated.items() if moved else ():
        if other := probe.run({name: map_columns(value, _disturbed) if length(value) else _disturbed(value)}):
            moved = [n for n in moved if n not in other.sites or same(other.sites[n].value, fitted[n].value)]
    return moved


def _disturbed(values: Any) -> Any:
    if np.ndim(values):
        return np.roll(values, 1, 0)
    return values + 1 if isinstance(values, int | float | np.number) else values


def _check_draws_are_used(probe: Probe, changes: Arguments, trace: ModelTrace, name: str) -> None:
    """Refuse later code that reads a redrawn variable from the argument, where its draws cannot reach."""
    data = probe.fitted.sites[name].value
    ranks = np.argsort(data, None, "stable")

    def disturbed(column: Any) -> Any:
        source = column.shape == data.shape and np.array_equal(np.argsort(column, None, "stable"), ranks)
        return _disturbed(column) if source else column

    arguments = probe.call.named_arguments | changes
    others = {
        key: x for key in arguments if not same(x := map_columns(arguments[key], disturbed), arguments[key])
    }
    if others and (other := probe.run(changes | others)) and probe.alike(trace, other, name):
        for later in _observed_after(trace, name, other.sites):
            if not probe.alike(trace, other, later):
                raise ModelError(
                    f"the new {', '.join(changes)} changes the distribution of {name}, but {later} reads its "
                    f"fitted data from the argument {next(iter(others))}. Go on with the value that "
                    "fm.observe returns, so that the change flows on. To hold the data fixed, use "
                    "fm.simulate(model, given=fit)"
                )


def _observed_after(trace: ModelTrace, name: str, among: Collection[str] | Mapping[str, Any]) -> list[str]:
    names = [site.name for site in trace.with_role(Role.OBSERVED)]
    return [later for later in names[names.index(name) + 1 :] if later in among]
