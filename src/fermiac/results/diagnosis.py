"""The statistics and the verdict of a run."""

from collections.abc import Mapping
from dataclasses import dataclass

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


def diagnose(draws: Draws, cores: int | None = 1) -> Diagnosis:
    """Check a run, on up to `cores` threads. None uses every core."""
    statistics = summarize(*draws.values.values(), cores=cores)
    problems = find_problems(columns_of(draws), statistics, draws.latents, draws.stats)
    return Diagnosis(statistics, [*draws.alarms, *problems])
