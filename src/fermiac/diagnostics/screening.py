"""Statistics for the verdict on many variables: from ranks only where running moments leave a doubt."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics.batch_means import Accumulator, beyond_doubt, estimated, scaled_by_sd
from fermiac.diagnostics.statistics import Statistics, summarize
from fermiac.runtime.parallel import available_cores, blocks_of

_LONG = 256  # elements of a variable, below which ranks take only milliseconds
_FEWEST_DRAWS = 400  # per chain. With fewer, even independent draws lack the margin
_COPIED = 1 << 22  # doubtful values at a time


def is_screened(array: NDArray[Any]) -> bool:
    """Whether `screened` gives estimates for some elements of an array shaped (chain, draw, ...)."""
    return array.dtype == float and array.shape[1] >= _FEWEST_DRAWS and math.prod(array.shape[2:]) >= _LONG


def screened(*arrays: NDArray[Any], cores: int | None = 1) -> Statistics:
    """As `summarize`, with the same verdict. But the statistics of elements beyond doubt are estimates."""
    if not any(map(is_screened, arrays)):
        return summarize(*arrays, cores=cores)
    cores = cores or available_cores()
    return joined(*(_screened(x, cores) if is_screened(x) else summarize(x, cores=cores) for x in arrays))


def joined(*parts: Statistics) -> Statistics:
    """The statistics of several variables, in order."""
    return Statistics(*np.hstack([np.array(part) for part in parts]))


def _screened(array: NDArray[Any], cores: int) -> Statistics:
    table = np.ascontiguousarray(array).reshape(*array.shape[:2], -1)
    accumulator = Accumulator(scaled_by_sd(table), *table.shape[:2])
    accumulator.add(table, cores)
    moments = accumulator.finish()
    doubtful = np.flatnonzero(~beyond_doubt(moments, len(table)))
    if 2 * len(doubtful) > table.shape[2]:
        return summarize(table, cores=cores)
    statistics = np.array(estimated(moments))
    for block in blocks_of(len(doubtful), _COPIED // math.prod(table.shape[:2])):
        statistics[:, doubtful[block]] = summarize(table.take(doubtful[block], 2), cores=cores)
    return Statistics(*statistics)
