"""Posterior draws and sampler statistics, as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


class Replicates(NamedTuple):
    """Observed values, their upper ends if censored, and posterior predictive draws along a first axis."""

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

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws in each."""
        return next(iter(self.values.values())).shape[:2]

    def pooled(self, most: int | None = None) -> dict[str, NDArray[Any]]:
        """The values with the chains one after another; with `most`, only that many, evenly spread."""
        values = {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in self.values.items()}
        return {name: x[:: -(-len(x) // most)] for name, x in values.items()} if most else values

    def by_chain(self, value: NDArray[Any]) -> NDArray[Any]:
        """Undoes `pooled`."""
        return value.reshape(*self.shape, *value.shape[1:])
