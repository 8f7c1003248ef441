"""Variables of any shape, seen as one numbered row of scalars."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Columns:
    """The elements of arrays shaped (chain, draw, ...), numbered in order. Names are made on demand.

    `labels` gives, for a variable, the labels along each of its leading axes, or None for positions.
    """

    def __init__(
        self, values: Mapping[str, NDArray[Any]], labels: Mapping[str, Sequence[Any]] | None = None
    ) -> None:
        self.values = values
        self._labels = labels or {}
        self._names = list(values)
        self._starts = [0, *itertools.accumulate(math.prod(a.shape[2:]) for a in values.values())]
        self.chains, self.draws = next((a.shape[:2] for a in values.values()), (0, 0))

    def __len__(self) -> int:
        return self._starts[-1]

    def of(self, variables: Iterable[str]) -> Indices:
        """The columns of these variables."""
        spans = dict(zip(self._names, itertools.pairwise(self._starts), strict=True))
        return np.concatenate([np.arange(0), *(np.arange(*spans[name]) for name in variables)])

    def find(self, name: str) -> list[int]:
        """The columns of a variable, or that of one element as the summary names it, or none."""
        if name in self.values:
            return list(self.of([name]))
        owners = [variable for variable in self.values if str(name).startswith(f"{variable}[")]
        return [column for column in self.of(owners) if self.name(column) == name]

    def variable(self, column: int) -> str:
        """The variable that a column belongs to."""
        return self._locate(column)[0]

    def name(self, column: int) -> str:
        """A name such as `mu`, `L[0, 1]` or `alpha[AITKIN]`."""
        variable, index = self._locate(column)
        axes = itertools.chain(self._labels.get(variable, ()), itertools.repeat(None))
        parts = [str(i if labels is None else labels[i]) for i, labels in zip(index, axes, strict=False)]
        return f"{variable}[{', '.join(parts)}]" if parts else variable

    def element(self, column: int) -> NDArray[Any]:
        """The draws of one column, in their own type."""
        variable, index = self._locate(column)
        return self.values[variable][..., *index]

    def take(self, columns: Iterable[int]) -> Floats:
        """The draws of a few columns, shaped (chain, draw, column)."""
        return np.stack([*map(self.element, columns)], axis=-1, dtype=float)

    def _locate(self, column: int) -> tuple[str, tuple[Any, ...]]:
        position = bisect.bisect_right(self._starts, column) - 1
        variable = self._names[position]
        return variable, np.unravel_index(column - self._starts[position], self.values[variable].shape[2:])
