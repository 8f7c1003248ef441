"""The plain record of a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


class Replicates(NamedTuple):
    """An observed variable, any upper ends of its outcomes, and draws of it along a first axis."""

    value: NDArray[Any]
    upper: NDArray[Any] | None
    draws: NDArray[Any]


@dataclass(frozen=True)
class Draws:
    """What a sampler produced. Values and statistics are shaped (chain, draw, ...), under ArviZ's names."""

    values: Arrays
    stats: Arrays = field(default_factory=dict)
    #: The burn-in. It may be computed on first use.
    warmup: Arrays = field(default_factory=dict)
    warmup_stats: Arrays = field(default_factory=dict)
    #: The names in `values` that are unknowns. The others are tracked or imputed.
    latents: tuple[str, ...] = ()
    #: The dimension of each axis of a variable after chain and draw, where there is any.
    dims: Mapping[str, tuple[str | None, ...]] = field(default_factory=dict)
    #: The labels of each dimension.
    coords: Arrays = field(default_factory=dict)
    #: Lines for the printed fit.
    notes: tuple[str, ...] = ()
    #: Problems that the sampler itself found.
    alarms: tuple[str, ...] = ()
    #: For an observed variable with missing entries, their positions in the flattened data.
    gaps: Arrays = field(default_factory=dict)
