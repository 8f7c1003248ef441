"""A model on its old and new data joined, for `fit.update`."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.models.rebinding.arguments import join, length, take, with_one_index
from fermiac.models.rebinding.groups import (
    BY_LABEL,
    order_matters,
    positions,
    sorted_coords,
    tables_of,
)
from fermiac.models.rebinding.probe import Probe, grown
from fermiac.models.tracing.calls import Arguments, Call
from fermiac.models.tracing.labels import LabelError
from fermiac.models.tracing.snapshots import same
from fermiac.models.tracing.trace import Role


def appended(call: Call, data: Mapping[str, Any], may_reorder: bool) -> Call:
    """The call with the data appended to its arguments.

    `fm.fixed` values stay. So do the codes of groups, unless the model depends on their order and
    `may_reorder` lets them take the order of a fit to all rows.
    """
    old, fitted = call.named_arguments, call.trace
    if not data:
        raise ModelError(f"update needs new data by name, for some of {', '.join(old)}")
    call.check_names(data)
    call.confirm()
    joined = {name: join(name, *pair) for name, pair in _aligned(call, with_one_index(old, data)).items()}
    joined = _with_unique_index(call, joined)
    result = _runnable(call.changed(joined, fitted.coords, fitted.fixed), old, list(data))
    probe = Probe.at_point(result, result.point)
    _check_rows_count(probe, call, joined)
    dims = grown(fitted.coords, result.trace.coords)
    if not dims:
        return result
    afresh = probe.run({}, {})
    coords = sorted_coords(result.trace, dims, afresh.coords if afresh else {})
    if not (name := order_matters(probe, {}, result.trace, coords)):
        return result
    tables = tables_of(old, joined, fitted.coords, coords)
    if tables and all(_keeps_its_start(probe, call, site.name) for site in fitted.sites.values() if site.d):
        return result
    keeps_order = (np.all(np.diff(positions(coords[d], fitted.coords[d])) > 0) for d in dims)
    if may_reorder and not tables and all(keeps_order):
        return call.changed(joined, coords, fitted.fixed)
    raise ModelError(
        f"what {name} gets depends on the order of {', '.join(dims)}, and new groups come after the fitted "
        f"ones, whatever their labels. Fit all rows with fm.sample. Or: {BY_LABEL}"
    )


def _with_unique_index(call: Call, joined: Arguments) -> Arguments:
    """Count the joined rows afresh if their labels repeat, unless the model reads those labels."""
    old = call.named_arguments
    names = [
        n
        for n, x in joined.items()
        if hasattr(x, "axes") and hasattr(old[n], "axes") and not x.index.is_unique
    ]
    if not names:
        return joined
    probe, fitted = Probe.at_point(call, call.point), call.trace
    other = probe.run({name: old[name].set_axis(-1 - np.arange(len(old[name]))) for name in names})
    unread = (
        other
        and other.sites.keys() == fitted.sites.keys()
        and not grown(fitted.coords, other.coords)
        and all(probe.alike(fitted, other, name) for name in fitted.sites)
    )
    return joined | {name: joined[name].reset_index(drop=True) for name in names if unread}


def _keeps_its_start(probe: Probe, call: Call, name: str) -> bool:
    return name in probe.fitted.sites and probe.starts(call.trace, probe.fitted, name)


def _runnable(call: Call, old: Arguments, names: list[str]) -> Call:
    try:
        call.trace  # noqa: B018
    except LabelError:
        raise
    except (ValueError, IndexError) as error:
        if empty := [name for name in names if old.get(name) is None]:
            raise ModelError(
                f"the model does not run on the joined data: {error}\nThe fit had None for "
                f"{', '.join(empty)}: give those alone, for the fitted rows, or fit with NaN in place of None"
            ) from error
        lengths = {length(old[name]) for name in names if name in old} - {None}
        if not (behind := [name for name in old if name not in names and length(old[name]) in lengths]):
            raise
        raise ModelError(
            f"the model does not run on the joined data: {error}\nNo new rows were given for "
            f"{', '.join(behind)}: pass each argument that has rows, with NaN for outcomes that are not known"
        ) from error
    return call


def _check_rows_count(probe: Probe, call: Call, joined: Arguments) -> None:
    """Refuse new rows that a likelihood passes over only because of where they stand."""
    before, after = call.trace, probe.fitted
    sites = [x for x in before.with_role(Role.OBSERVED, Role.FACTOR) if x.name in after.sites]
    if after.sites.keys() != before.sites.keys():
        return
    idle = [
        x.name for x in sites if x.shape == after.sites[x.name].shape and probe.alike(before, after, x.name)
    ]
    counts = {
        name: (length(call.named_arguments.get(name)) or 0, length(x) or 0) for name, x in joined.items()
    }
    swapped = {
        name: take(joined[name], np.roll(np.arange(new), new - old))
        for name, (old, new) in counts.items()
        if 0 < old < new
    }
    if idle and swapped and (other := probe.run(swapped)):
        for name in idle:
            site = other.sites.get(name)
            if site and not (
                same(site.value, after.sites[name].value) if site.d else probe.alike(after, other, name)
            ):
                raise ModelError(
                    f"the new rows of {', '.join(swapped)} would not reach {name}, which reads only the "
                    "first ones: have the model take the number of rows from the data, as in len(y)"
                )


def _aligned(call: Call, data: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each argument. One that the rows shared is first repeated for each."""
    pairs = {name: (call.named_arguments.get(name), new) for name, new in data.items()}
    counts = {
        (length(old), 1 if length(new) is None else length(new)) for old, new in pairs.values() if length(old)
    }
    if len(counts) == 1:
        ((rows, added),) = counts
        for name, (old, new) in pairs.items():
            if isinstance(old, numbers.Real) and _shared_by_rows(call, name, np.full(rows or 0, old)):
                pairs[name] = np.full(rows or 0, old), [new] * (added or 0) if np.isscalar(new) else new
    return pairs


def _shared_by_rows(call: Call, name: str, repeated: Any) -> bool:
    """Whether a scalar only broadcasts over the rows, so that no outcome or latent multiplies with it."""
    trace = Probe.at_point(call, ()).run({name: repeated})
    drawn = call.trace.with_role(Role.LATENT, Role.OBSERVED, Role.FACTOR, Role.PRIOR_FACTOR)
    return bool(trace) and all(
        x.name in trace.sites and trace.sites[x.name].shape == x.shape for x in drawn if trace
    )
