"""Posterior draws and sampler statistics, as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.errors import ModelError

Arrays = Mapping[str, NDArray[Any]]


class Replicates(NamedTuple):
    """Observed values, their upper ends if censored, and posterior predictive draws along a first axis."""

    value: NDArray[Any]
    upper: NDArray[Any] | None
    draws: NDArray[Any]
    weights: NDArray[Any] | None = None


class Curves(NamedTuple):
    """Draws of an expected outcome, shaped (draw, point, level, entry), at points along a predictor."""

    #: Of the predictor, the outcome and the column that has the levels.
    names: tuple[str, str, str]
    points: NDArray[Any]
    #: Of the points, the levels and the entries of one outcome, where they have any.
    labels: NDArray[Any] | None
    levels: NDArray[Any] | None
    entries: NDArray[Any] | None
    #: What the outcome's values 0, 1, ... stand for, if they are codes.
    codes: NDArray[Any] | None
    draws: NDArray[Any]
    #: The predictor, the outcome's lower and upper ends, and the level of each row, if it has one of each.
    data: tuple[NDArray[Any], ...] | None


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
    #: For each latent that `keep=` left out, its running "moments" and the "last" draw of the last chain.
    #: Where walkers give draws in turn, "by_walker" has the moments with each walker's draws together.
    unstored: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws in each."""
        return next(iter(self.values.values())).shape[:2]

    def pooled(self, most: int | None = None) -> dict[str, NDArray[Any]]:
        """The values with the chains one after another; with `most`, only that many, evenly spread."""
        if self.unstored:
            raise ModelError(
                f"this needs the draws of every latent, but keep= left out {', '.join(self.unstored)}: "
                "sample again with those in keep=, or without it"
            )
        values = {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in self.values.items()}
        return {name: x[:: -(-len(x) // most)] for name, x in values.items()} if most else values

    def thinned(self, count: Any) -> "Draws":
        """The values alone, at `count` evenly spaced draws of each chain, or at all for None."""
        if count is None:
            return self
        if not isinstance(count, int | np.integer) or isinstance(count, bool) or count < 1:
            raise ModelError(f"draws must be a whole number of at least 1, not {count!r:.60}")
        if count > (kept := self.shape[1]):
            raise ModelError(
                f"the fit has {kept:,} draws in each chain, not {count:,}: ask for fewer, or extend it"
            )
        picked = np.linspace(0, kept - 1, count, dtype=int)
        return Draws({name: x[:, picked] for name, x in self.values.items()}, unstored=self.unstored)

    def by_chain(self, value: NDArray[Any]) -> NDArray[Any]:
        """Undoes `pooled`."""
        return value.reshape(*self.shape, *value.shape[1:])
