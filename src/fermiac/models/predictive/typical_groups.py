"""Expected values on new data, which need not name the groups that are set to their population's centre."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.models.batch import count_of
from fermiac.models.definition import Model
from fermiac.models.predictive.columns import Column, holders_of
from fermiac.models.predictive.expectation import Expectation
from fermiac.models.predictive.posterior_predictive import carried
from fermiac.models.rebinding.arguments import columns_in, length
from fermiac.models.rebinding.probe import close
from fermiac.models.tracing.trace import Role
from fermiac.target import Values


def expected(
    model: Model,
    draws: Mapping[str, Any],
    data: Mapping[str, Any],
    rng: np.random.Generator,
    without: Collection[str],
    from_prior: Collection[str],
) -> Values:
    """As `predict`, with each outcome's mean in place of a draw."""

    def run(draws: Mapping[str, Any], rng: np.random.Generator, pick: Callable[[Any], Any]) -> Values:
        filled = data
        for column in absent:  # with the first or the last label, which must make no difference
            codes, count = column.levels()[0], length(data.get(column.argument)) or _rows(model, data, column)
            filled = column.replaced(column.repeated(pick(codes), count), filled)
        trace, given = carried(model, draws, filled, [*without, *from_prior], rng)
        return Expectation(trace, given, without).values(given, count_of(draws), rng)

    if absent := _absent(model, data, without):
        first = {name: x[:1] for name, x in draws.items()}
        a, b = (run(first, np.random.default_rng(0), pick) for pick in (np.argmin, np.argmax))
        for site in model.trace.with_role(Role.OBSERVED):
            if not close(a[site.name], b[site.name]).all():
                raise ModelError(
                    f"{site.name} depends on {', '.join(x.name for x in absent)} even with the effects of "
                    f"{', '.join(without)} at their centres: pass it for the new rows"
                )
    return run(draws, rng, np.argmin)


def _absent(model: Model, data: Mapping[str, Any], without: Collection[str]) -> list[Column]:
    """The columns of labels that the new rows lack. A dimension `a:b` crosses two."""
    arguments = model.call.named_arguments
    names = dict.fromkeys(name for dim in without for name in (dim, *dim.split(":")))
    columns = [Column(model, name) for name in names if len(holders_of(arguments, name)) == 1]
    return [
        column
        for column in columns
        if (
            column.name != column.argument and column.name not in columns_in(data[column.argument])
            if column.argument in data
            else column.name == column.argument and _rows(model, data, column) != length(column.data)
        )
    ]


def _rows(model: Model, data: Mapping[str, Any], column: Column) -> int | None:
    """The new length of the arguments that were as long as a column."""
    arguments, fitted = model.call.named_arguments, length(column.data)
    lengths = [
        length(x) or 1 for n, x in data.items() if x is not None and length(arguments.get(n)) == fitted
    ]
    return max(lengths, default=fitted)
