"""Declares the latents of a regression, with the user's priors in place of the defaults, and lists them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.distributions import Distribution, Truncated
from fermiac.distributions.attributes import bounds, select
from fermiac.errors import ModelError
from fermiac.formula.blocks import PriorBlock, joined
from fermiac.formula.parsing import INTERCEPT
from fermiac.formula.spelling import unknown
from fermiac.graph import Array
from fermiac.models import groups, latent

#: A default prior's scale, in units of the outcome's. It is that of rstanarm and Bambi.
WIDTH = 2.5
POSITIVE, REAL = (0.0, np.inf), (-np.inf, np.inf)


class Latents:
    """The latents of one run. `taken` are the user's names, which no dimension made here may have."""

    def __init__(self, priors: Mapping[str, Any], taken: Collection[str]) -> None:
        self._priors, self._taken, self._asked = priors, taken, dict[str, None]()
        #: For each latent, the dimensions of its distribution's own axes.
        self.event_dims: dict[str, tuple[str, ...]] = {}
        #: Each variable or row, with its prior as text or as a distribution.
        self.listing: list[tuple[str, Any]] = []

    def dimension(self, name: str, labels: Sequence[Any]) -> str:
        """Declare a dimension with these labels, and return its name."""
        while name in self._taken:
            name += "_"
        groups(name, list(labels), levels=list(labels))
        return name

    def declare(
        self, name: str, d: Distribution, dims: Sequence[str] = (), shape: Any = None, text: str | None = None
    ) -> Array:
        """`fm.latent`, with `dims` for the distribution's own axes too. An empty `text` lists nothing."""
        leading = max(len(dims) - d.event_ndim, 0)
        if dims[leading:]:
            self.event_dims[name] = tuple(dims[leading:])
        if text != "":
            self.listing.append((name, text or d))
        return latent(name, d, shape, tuple(dims[:leading]))

    def scalar(self, name: str, default: Distribution, limits: tuple[float, float] = POSITIVE) -> Array:
        """Declare one number, with the user's prior or else the default."""
        return self.declare(name, self.prior(name, limits) or default)

    def spreads(self, name: str, labels: Sequence[str], dim: str, default: Distribution) -> Array:
        """Declare a standard deviation for each label, with the user's priors or else the default."""
        every = list(range(len(labels)))
        blocks = self.blocks(name, labels, POSITIVE, every)
        if left := [i for i in every if not any(i in block.positions for block in blocks)]:
            blocks.append(PriorBlock(left, select(default, (len(labels),), left)))
        self.list_rows(name, labels, blocks)
        return self.declare(name, joined(blocks), [dim], text="")

    def given(self, name: str) -> Any:
        """What the user gave for a variable or a row, or None."""
        self._asked[name] = None
        return self._priors.get(name)

    def prior(self, name: str, limits: tuple[float, float], size: int = 1) -> Distribution | None:
        """The user's prior for `size` numbers, cut off at their limits."""
        if (d := self.given(name)) is None:
            return None
        if not isinstance(d, Distribution) or d.discrete:
            raise ModelError(
                f"the prior for {name} must be a continuous distribution, such as fm.Normal(0, 1), "
                f"not {d!r:.60}"
            )
        if d.shape not in ((), (size,), (-1,)):
            raise ModelError(f"the prior for {name} has shape {d.shape}, but it is for {size} value(s)")
        lower, upper = bounds(d.support)
        beyond = np.any(lower < limits[0]) or np.any(upper > limits[1])
        return Truncated(d, *limits) if beyond else d

    def blocks(
        self, name: str, labels: Sequence[str], limits: tuple[float, float], whole: Sequence[int]
    ) -> list[PriorBlock]:
        """The user's priors for the rows of a vector. That of the variable serves those in `whole`."""
        rows = {i: self.prior(f"{name}[{label}]", limits) for i, label in enumerate(labels)}
        found = [PriorBlock([i], d) for i, d in rows.items() if d is not None]
        left = [k for k, i in enumerate(whole) if rows[i] is None]
        if not whole or (d := self.prior(name, limits, len(whole))) is None or not left:
            return found
        if len(left) < len(whole) and d.event_ndim:
            raise ModelError(f"{name} has a joint prior, so none of its rows can have another")
        part = select(d, (len(whole),), left) if len(left) < len(whole) and d.shape else d
        return [PriorBlock([whole[k] for k in left], part), *found]

    def list_rows(self, name: str, labels: Sequence[str], blocks: Sequence[PriorBlock]) -> None:
        """List the prior of each row."""
        for positions, d in blocks:
            for k, i in enumerate(positions):
                own = select(d, (len(positions),), k) if d.shape and not d.event_ndim else d
                self.listing.append((f"{name}[{labels[i]}]", own))

    def check_all_used(self) -> None:
        """Refuse a prior that nothing has asked for."""
        for name in self._priors:
            if name not in self._asked:
                raise unknown("the model has nothing that takes a prior under the name", name, self._asked)


def slopes_of(names: Sequence[str]) -> list[int]:
    """The positions of all columns but the intercept."""
    return [i for i, name in enumerate(names) if name != INTERCEPT]
