"""A run in ArviZ's schema."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.results.draws import Arrays, Draws

if TYPE_CHECKING:
    import xarray as xr


def to_datatree(
    draws: Draws, observed: Arrays, log_likelihood: Mapping[str, tuple[Any, Any]], warmup: bool = False
) -> "xr.DataTree":
    """The groups that have any variables.

    A log likelihood, shaped (chain, draw, point), comes with the mask of the observations that it scores. If
    some are missing it stays flat, and its coordinate gives the position of each point in the flattened data.
    """
    import xarray as xr

    shaped = {
        name: points.reshape(points.shape[:2] + seen.shape) if seen.all() else points
        for name, (points, seen) in log_likelihood.items()
    }
    sampled = {"posterior": draws.values, "sample_stats": draws.stats, "log_likelihood": shaped}
    if warmup:
        sampled |= {"warmup_posterior": draws.warmup, "warmup_sample_stats": draws.warmup_stats}
    groups = {
        name: _dataset(draws, x, ("chain", "draw"), "posterior" in name) for name, x in sampled.items() if x
    }
    for name, (_, seen) in log_likelihood.items():
        if not seen.all():
            groups["log_likelihood"].coords[groups["log_likelihood"][name].dims[2]] = np.flatnonzero(seen)
    if observed:
        groups["observed_data"] = _dataset(draws, observed, (), False)
    return xr.DataTree.from_dict(groups)


def _dataset(draws: Draws, arrays: Arrays, leading: tuple[str, ...], labelled: bool) -> "xr.Dataset":
    import xarray as xr

    variables, coords = {}, {}
    for name, array in arrays.items():
        named, dims = dict(enumerate(draws.dims.get(name, ()) if labelled else ())), list(leading)
        for axis in range(array.ndim - len(leading)):
            dim = named.get(axis)
            dims.append(
                f"{name}_dim_{axis}" if dim is None or dim in dims else dim
            )  # no dimension may repeat
            while dims[-1] in arrays:
                dims[-1] += "_"
            if dim is not None:
                coords[dims[-1]] = draws.coords[dim]
        coords |= {dim: np.arange(n) for dim, n in zip(dims, array.shape, strict=True) if dim not in coords}
        variables[name] = dims, np.array(array) if not leading else array
    return xr.Dataset(variables, coords, {"inference_library": "fermiac"})
