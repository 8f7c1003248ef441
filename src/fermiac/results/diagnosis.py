"""The statistics and the verdict of a run."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fermiac.diagnostics import Columns, Statistics, find_problems, summarize
from fermiac.results.draws import Arrays, Draws


@dataclass(frozen=True)
class Diagnosis:
    """The statistics of each element of each variable, in the order of `Draws.values`, and the problems."""

    statistics: Statistics
    problems: list[str]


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


def diagnose(draws: Draws, cores: int | None = 1) -> Diagnosis:
    """Check a run, on up to `cores` threads. None uses every core."""
    statistics = summarize(*draws.values.values(), cores=cores)
    walkers = draws.stats.get("walker")
    if walkers is not None and len(set(walkers[0].tolist())) < walkers.shape[1]:
        order = walkers[0].argsort(kind="stable")
        statistics = _worse(statistics, summarize(*(x[:, order] for x in draws.values.values()), cores=cores))
    problems = find_problems(columns_of(draws), statistics, draws.latents, draws.stats, draws.alarms)
    return Diagnosis(statistics, [*draws.alarms, *problems])


def _worse(by_time: Statistics, by_walker: Statistics) -> Statistics:
    """Walkers give draws in turn, so a drift shows in the order of time, and their memory only by walker."""
    picks: dict[str, np.ufunc] = dict.fromkeys(("mcse_mean", "r_hat"), np.fmax)
    picks |= dict.fromkeys(("ess_bulk", "ess_tail", "r_hat_chance"), np.fmin)
    return by_time._replace(
        **{k: pick(getattr(by_time, k), getattr(by_walker, k)) for k, pick in picks.items()}
    )
