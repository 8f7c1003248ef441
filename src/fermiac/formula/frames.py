"""The user's data as a pandas frame, and its rows with gaps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError, warn
from fermiac.formula.spelling import listed, unknown
from fermiac.models.tracing.foreign import to_pandas


def as_frame(data: Any) -> Any:
    """A table of any library, or a dict of columns, as a pandas frame whose rows go by position."""
    import pandas as pd

    data = to_pandas(data)
    if not hasattr(data, "keys"):
        raise ModelError(
            f"data must be a pandas or Polars frame, a Dataset or a dict of columns, not {data!r:.60}"
        )
    if not isinstance(data, pd.DataFrame):
        columns = {name: _by_position(data[name]) for name in list(data.keys())}
        try:
            data = pd.DataFrame(columns if any(map(np.ndim, columns.values())) else [columns])
        except ValueError:
            shapes = ", ".join(f"{name} has shape {np.shape(x)}" for name, x in columns.items())
            raise ModelError(f"the columns of data must have one axis and one length, but {shapes}") from None
    return data.reset_index(drop=True).rename(columns=str)


def _by_position(column: Any) -> Any:
    column = to_pandas(column)
    return column.array if hasattr(column, "reset_index") and column.ndim == 1 else column


def column_of(frame: Any, name: str) -> Any:
    """The one column of this name."""
    if name not in frame.columns:
        raise unknown("data has no column", name, frame.columns)
    if (column := frame[name]).ndim > 1:
        raise ModelError(f"data has several columns called {name!r}: rename all but one")
    return column


def complete_rows(frame: Any, columns: Sequence[str]) -> tuple[Any, tuple[str, ...]]:
    """The positions of the rows with no gap in these columns, and a note on any others, also as a warning."""
    gaps = {name: column_of(frame, name).isna().to_numpy() for name in columns}
    kept = np.flatnonzero(~np.any([np.zeros(len(frame), bool), *gaps.values()], axis=0))
    if not len(kept):
        empty = [name for name, gap in gaps.items() if gap.any()]
        raise ModelError(f"data has no {f'row without a gap in {listed(empty)}' if empty else 'rows'}")
    if len(kept) == len(frame):
        return kept, ()
    counts = ", ".join(f"{gap.sum():,} in {name}" for name, gap in gaps.items() if gap.any())
    note = f"Left out {len(frame) - len(kept):,} of {len(frame):,} rows for a missing predictor: {counts}."
    warn(note)
    return kept, (note,)
