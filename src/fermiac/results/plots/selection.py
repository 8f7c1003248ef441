"""Which elements a plot shows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fermiac.diagnostics import Columns, printable
from fermiac.diagnostics.columns import Floats, Indices
from fermiac.errors import ModelError
from fermiac.results.diagnosis import columns_of
from fermiac.results.draws import Arrays, Draws, Replicates

_LONGEST_NAME = 32  # characters, the width of a panel
_LARGEST = 1e300  # Matplotlib's axes overflow near the end of the floats


@dataclass(frozen=True)
class Elements:
    """The elements that were asked for, as columns grouped by the name that asked for them."""

    draws: Draws
    columns: Columns
    groups: list[list[int]]
    warmup: bool
    simulated: Arrays

    def __len__(self) -> int:
        return sum(map(len, self.groups))

    def first(self, most: int) -> list[int]:
        """At most this many columns, taken from each group in turn so that a long one hides no other."""
        turns = sorted(
            (turn, g) for g, group in enumerate(self.groups) for turn in range(min(most, len(group)))
        )
        return [self.groups[g][turn] for g, turn in sorted((g, turn) for turn, g in turns[:most])]

    def name(self, column: int) -> str:
        """A column's name, short enough for a label."""
        return shortened(self.columns.name(column))

    def values(self, column: int) -> Floats:
        """A column's draws, shaped (chain, draw), with NaN for those that cannot be drawn."""
        return drawable(self.columns.element(column))

    def burn_in(self, column: int) -> Floats:
        """A column's warm-up draws, or none if they were not asked for or not kept."""
        return self.element(self.draws.warmup if self.warmup else {}, column)

    def element(self, others: Arrays, column: int) -> Floats:
        """A column's element in other draws of the variables, or none if its variable is not among them."""
        variable = self.columns.variable(column)
        if variable not in others:
            return np.empty((self.columns.chains, 0))
        element = column - self.columns.of([variable])[0]
        return drawable(Columns({variable: others[variable]}).element(element))


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """A name, abbreviated to fit a label."""
    name = printable(name)
    return name if len(name) <= longest else f"{name[: longest - 11]}…{name[-10:]}"


def drawable(values: Floats) -> Floats:
    """The values, with NaN for those that cannot be drawn."""
    return np.where(np.abs(values, dtype=float) < _LARGEST, values, np.nan)


def select(draws: Draws, variables: list[str] | None, warmup: bool, simulated: Arrays) -> Elements:
    """The elements named, or else all that vary, latents first."""
    columns = columns_of(draws)
    if not columns.draws:
        raise ModelError("there are no draws to plot: sample with draws=1 or more")
    if variables is None:
        names = sorted(draws.values, key=lambda name: name not in draws.latents)
        groups = [columns.of([name])[_varying(draws.values[name])].tolist() for name in names]
        groups = groups if any(groups) else [columns.of([name]).tolist() for name in names]
    else:
        groups = [_find(columns, name) for name in variables]
    if not any(groups):
        raise ModelError(f"there is nothing to plot: name some of {printable(', '.join(draws.values))}")
    return Elements(draws, columns, groups, warmup, simulated)


def select_checks(checks: Mapping[str, Replicates], variables: list[str] | None) -> dict[str, Replicates]:
    """The observed variables named, or else all."""
    names = list(checks if variables is None else variables)
    if not names or not checks.keys() >= set(names):
        choices = f"choose from {printable(', '.join(checks))}" if checks else "declare some with fm.observe"
        raise ModelError(f"a predictive plot shows observed variables that have data: {choices}")
    return {name: checks[name] for name in names}


def _varying(values: Floats) -> Indices:
    rows = values.reshape(values.shape[0] * values.shape[1], -1)
    same = rows[0] == rows[-1]  # which settles most columns without a pass over all draws
    same[same] = (rows[:, same] == rows[0, same]).all(axis=0)
    return np.flatnonzero(~same)


def _find(columns: Columns, name: str) -> list[int]:
    if (found := columns.find(name)) or name in columns.values:
        return found
    raise ModelError(
        f"there is no variable {name!r} to plot: choose from {printable(', '.join(columns.values))}, "
        "or name a row of the summary"
    )
