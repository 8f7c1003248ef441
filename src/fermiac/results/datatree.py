"""Draws as an xarray DataTree in ArviZ's schema (InferenceData)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.io.netcdf import ATTRIBUTES, Group
from fermiac.results.draws import Arrays, Draws

if TYPE_CHECKING:
    import xarray as xr


def to_datatree(groups: Mapping[str, Group]) -> "xr.DataTree":
    """The groups as ArviZ takes them."""
    import xarray as xr

    return xr.DataTree.from_dict({name: xr.Dataset(*x, dict(ATTRIBUTES)) for name, x in groups.items()})


def groups_of(
    draws: Draws, observed: Arrays, log_likelihood: Mapping[str, tuple[Any, Any]], warmup: bool
) -> dict[str, Group]:
    """The groups that have any variables.

    A log likelihood, shaped (chain, draw, point), comes with the mask of the observations that it scores. If
    some are missing it stays flat, and its coordinate gives the position of each point in the flattened data.
    """
    shaped = {
        name: points.reshape(points.shape[:2] + seen.shape) if seen.all() else points
        for name, (points, seen) in log_likelihood.items()
    }
    sampled = {"posterior": draws.values, "sample_stats": draws.stats, "log_likelihood": shaped}
    if warmup:
        sampled |= {"warmup_posterior": draws.warmup, "warmup_sample_stats": draws.warmup_stats}
    groups = {
        name: group_of(x, ("chain", "draw"), draws.dims if "posterior" in name else {}, draws.coords)
        for name, x in sampled.items()
        if x
    }
    for name, (_, seen) in log_likelihood.items():
        if not seen.all():
            variables, coords = groups["log_likelihood"]
            coords[variables[name][0][2]] = np.flatnonzero(seen)
    if observed:
        groups["observed_data"] = group_of({name: np.array(x) for name, x in observed.items()}, (), {}, {})
    return groups


def group_of(arrays: Arrays, leading: tuple[str, ...], own: Mapping[str, Any], labels: Arrays) -> Group:
    """Arrays whose `leading` dimensions are followed by their `own`, where those have names."""
    variables, coords = {}, {dim: labels[dim] for dim in leading if dim in labels}
    for name, array in arrays.items():
        named, dims = dict(enumerate(own.get(name, ()))), list(leading)
        for axis in range(array.ndim - len(leading)):
            dim = named.get(axis)
            dims.append(f"{name}_dim_{axis}" if dim is None or dim in dims else dim)  # none may repeat
            while dims[-1] in arrays or (dims[-1] != dim and dims[-1] in labels):
                dims[-1] += "_"
            if dim is not None:
                coords[dims[-1]] = labels[dim]
        coords |= {dim: np.arange(n) for dim, n in zip(dims, array.shape, strict=True) if dim not in coords}
        variables[name] = dims, array
    return Group(variables, coords)
