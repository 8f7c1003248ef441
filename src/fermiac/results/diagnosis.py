"""The statistics and the verdict of a run."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics import Columns, Statistics, find_problems, summarize
from fermiac.diagnostics.batch_means import Moments, estimated
from fermiac.diagnostics.screening import is_screened, joined, screened
from fermiac.results.draws import Arrays, Draws

_FEW = 1000  # columns, whose draws take little memory to copy


@dataclass(frozen=True)
class Diagnosis:
    """The problems of a run, and the statistics of each element of each variable."""

    #: What the verdict saw, in the order of `checked_columns`. Elements beyond doubt may have only estimates.
    checked: Statistics
    problems: list[str]
    #: The draws, if `checked` is not simply their statistics.
    draws: Draws | None = field(default=None, repr=False)

    @functools.cached_property
    def statistics(self) -> Statistics:
        """Those of the draws, in the order of `Draws.values`."""
        return self.checked if self.draws is None else summarize(*self.draws.values.values(), cores=None)

    def at(self, columns: Sequence[int]) -> Statistics:
        """The same for some columns. A few come without the cost of the others."""
        if self.draws is not None and 0 < len(columns) <= _FEW:
            return summarize(columns_of(self.draws).take(columns))
        return Statistics(*np.array(self.statistics if columns else self.checked)[:, columns])


def columns_of(draws: Draws, values: Arrays | None = None) -> Columns:
    """The elements of the kept draws, or of other values of the same variables, named by their labels."""
    labels: Mapping[str, list[object]] = {
        name: [None if dim is None else draws.coords.get(dim) for dim in dims]
        for name, dims in draws.dims.items()
    }
    return Columns(draws.values if values is None else values, labels)


def unknown_columns(draws: Draws) -> list[list[int]]:
    """For each variable, the columns that tables list: of an observed one, only its missing entries."""
    sizes = {name: math.prod(x.shape[2:]) for name, x in draws.values.items()}
    starts = itertools.accumulate(sizes.values(), initial=0)
    return [
        np.arange(start, start + size)[draws.gaps.get(name, ...)].tolist()
        for (name, size), start in zip(sizes.items(), starts, strict=False)
    ]


def summary_columns(draws: Draws) -> list[int]:
    """The same in one list."""
    return [column for columns in unknown_columns(draws) for column in columns]


def checked_columns(draws: Draws) -> Columns:
    """The elements of the kept draws, and then those of the latents that were not stored, with draws of 0."""
    blanks = {name: np.broadcast_to(0.0, draws.shape + x["last"].shape) for name, x in draws.unstored.items()}
    return columns_of(draws, {**draws.values, **blanks} if blanks else None)


def diagnose(draws: Draws, cores: int | None = 1) -> Diagnosis:
    """Check a run, on up to `cores` threads. None uses every core."""
    arrays, rough = list(draws.values.values()), False
    if (order := walker_order(draws.stats)) is not None:
        statistics = _worse(
            summarize(*arrays, cores=cores), summarize(*(x[:, order] for x in arrays), cores=cores)
        )
    else:
        statistics, rough = screened(*arrays, cores=cores), any(map(is_screened, arrays))
    if others := [_from_moments(x) for x in draws.unstored.values()]:
        statistics = joined(statistics, *others)
    still = not any(x.sd.any() for x in others)  # and then their blank draws show that no chain moved
    stored = tuple(name for name in draws.latents if still or name not in draws.unstored)
    problems = find_problems(checked_columns(draws), statistics, stored, draws.stats, draws.alarms)
    return Diagnosis(statistics, [*draws.alarms, *problems], draws if rough or draws.unstored else None)


def walker_order(stats: Arrays) -> NDArray[np.intp] | None:
    """The order that puts each walker's draws together, if any walker gave several."""
    walkers = stats.get("walker")
    if walkers is None or len(set(walkers[0].tolist())) == walkers.shape[1]:
        return None
    return np.argsort(walkers[0], kind="stable")


def _from_moments(unstored: Mapping[str, Any]) -> Statistics:
    kinds = [kind for kind in ("moments", "by_walker") if kind in unstored]
    return functools.reduce(_worse, (estimated(Moments(*unstored[kind])) for kind in kinds))


def _worse(by_time: Statistics, by_walker: Statistics) -> Statistics:
    """Walkers give draws in turn, so a drift shows in the order of time, and their memory only by walker."""
    picks: dict[str, np.ufunc] = dict.fromkeys(("mcse_mean", "r_hat"), np.fmax)
    picks |= dict.fromkeys(("ess_bulk", "ess_tail", "r_hat_chance"), np.fmin)
    return by_time._replace(
        **{k: pick(getattr(by_time, k), getattr(by_walker, k)) for k, pick in picks.items()}
    )
