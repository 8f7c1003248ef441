"""A model's argument, or a column of one, by its name."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.models.definition import Model
from fermiac.models.rebinding.arguments import columns_in, labelled_like, take
from fermiac.models.tracing.calls import Arguments
from fermiac.models.tracing.foreign import is_xarray
from fermiac.models.tracing.labels import encode


class Column:
    """The data of this name, and the `argument` that is or holds them."""

    def __init__(self, model: Model, name: Any) -> None:
        self.name, self._coords, arguments = name, model.trace.coords, model.call.named_arguments
        holders = holders_of(arguments, name)
        if not holders:
            known = [str(x) for key, value in arguments.items() for x in columns_in(value) or [key]]
            near = difflib.get_close_matches(str(name), known) or known[:20]
            raise ModelError(
                f"{model.function.name} has no argument or column {name!r:.60}: try {', '.join(near)}"
            )
        if len(holders) > 1:
            raise ModelError(f"{' and '.join(holders)} both have a column {name!r}: rename one")
        self.argument, self._holder = holders[0], arguments[holders[0]]
        self._in_table = name not in arguments
        self.data = self._holder[name] if self._in_table else self._holder
        if self.data is None or columns_in(self.data) or np.ndim(self.data) > 1:
            raise ModelError(f"{name} is not one column of data: name a vector, or a column of a table")

    def levels(self) -> tuple[Any, Any]:
        """The code of each row, and the labels that occur, in the model's order if it has one."""
        codes, labels = encode(str(self.name), self.data, None, self._coords.get(self.name))
        used, codes = np.unique(codes, return_inverse=True)
        return codes, labels[used]

    def picked(self, rows: Any) -> Any:
        """The values in these rows, in their own type."""
        values = take(self.data, rows)
        return values.array if hasattr(values, "axes") else values.to_numpy() if is_xarray(values) else values

    def replaced(self, values: Any, arguments: Mapping[str, Any] | None = None) -> Arguments:
        """These arguments, or just the fitted one that holds this column, with other values in it."""
        holder = (arguments or {}).get(self.argument, self._holder)
        if not self._in_table:
            holder = labelled_like(holder, values)
        elif isinstance(holder, Mapping):
            holder = {**holder, self.name: labelled_like(holder.get(self.name), values)}
        elif hasattr(holder, "with_columns"):  # Polars
            holder = holder.with_columns(type(self.data)(self.name, values))
        else:
            holder = holder.copy()
            holder[self.name] = values
        return {**(arguments or {}), self.argument: holder}

    def repeated(self, row: int, count: int | None) -> Any:
        """The value of one fitted row, `count` times. A column that is one value stays so."""
        return self.data if not np.ndim(self.data) else self.picked(np.full(count or 1, row))


def holders_of(arguments: Arguments, name: Any) -> list[str]:
    """The argument of this name, or else those that have such a column."""
    if not isinstance(name, str | int):
        return []
    return (
        [str(name)] if name in arguments else [key for key, x in arguments.items() if name in columns_in(x)]
    )
