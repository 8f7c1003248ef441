"""The outcome as numbers, and the location and scale that it gives to the default priors."""

from typing import Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError
from fermiac.formula.design import DataRows, codes_among
from fermiac.formula.expressions import is_numeric
from fermiac.formula.links import LINKS
from fermiac.formula.parsing import Expression
from fermiac.formula.spelling import listed
from fermiac.models.tracing.labels import encode
from fermiac.models.tracing.observations import place

_LABELLED = "binary", "categories", "ranks"


class Response(NamedTuple):
    """A number for each row, or NaN. Where they are codes, `levels` holds what they stand for."""

    values: Any
    levels: list[Any] | None


class Scale(NamedTuple):
    """Where a linear predictor lies, and by how much it may vary."""

    location: float
    spread: float


def read_outcome(rows: DataRows, x: Expression, kind: str) -> Response:
    """The outcome, of a family's `kind`. It is missing where any of its columns has a gap or is absent."""
    known = rows.frame.reindex(columns=x.columns).notna().all(axis=1).to_numpy()
    part, values, levels = rows.subset(known), np.full(len(known), np.nan), None
    if kind in _LABELLED:
        levels = rows.remember(f"outcomes of {x.label}", lambda: _levels(part, x, kind))
    if not known.any():
        return Response(values, levels)
    found = part.values(x) if levels is None else codes_among(x.label, part.labels(x), levels)
    if not is_numeric(found) or np.ndim(found) != 1:
        raise ModelError(
            f"the outcome {x.label} holds {np.ravel(found)[0]!r:.40}, and not one number for each row: for "
            'labels, pass family="bernoulli", "categorical" or "ordinal"'
        )
    values[known] = found
    if (wrong := known & np.isnan(values)).any():
        raise ModelError(f"the outcome {x.label} is not a number{place(wrong)}: choose another transform")
    return Response(values, levels)


def _levels(rows: DataRows, x: Expression, kind: str) -> list[Any] | None:
    values = rows.values(x)
    if kind == "binary" and (not len(values) or (is_numeric(values) and np.isin(values, (0, 1)).all())):
        return None
    declared = getattr(getattr(rows.frame.get(x.label), "dtype", None), "categories", None)
    if kind == "ranks" and declared is None and not is_numeric(values):
        raise ModelError(
            f"the ordinal outcome {x.label} is text, which has no order: make it a pandas Categorical or a "
            "Polars Enum with its levels from lowest to highest, or use numbers"
        )
    levels = list(encode(x.label, rows.labels(x), None, None)[1].tolist())
    if declared is not None and (kind == "ranks" or len(levels) < 2):
        levels = declared.tolist()
    if len(levels) < 2 or (kind == "binary" and len(levels) > 2):
        needed = (
            'two: for more, see the families "categorical" and "binomial"'
            if kind == "binary"
            else "two or more"
        )
        raise ModelError(
            f"the outcome {x.label} has the values {listed(levels)}, but its family needs {needed}"
        )
    return levels


def check_ends(name: str, values: Any, family: str, kind: str, has_zeros: bool) -> None:
    """Refuse exact outcomes at an end of the support, where the density is 0 or infinite."""
    if kind in ("positive", "logarithmic", "share") and not has_zeros and (wrong := values == 0).any():
        raise ModelError(
            f'{name} is 0{place(wrong)}, which the family {family} cannot give: use family="hurdle_{family}"'
        )
    if kind == "share" and (wrong := values == 1).any():
        raise ModelError(
            f"{name} is 1{place(wrong)}, which the family {family} cannot give: for counts out of a total, "
            'use family="binomial"'
        )


@np.errstate(all="ignore")
def outcome_scale(values: Any, kind: str, link: str, offset: Any, trials: Any) -> tuple[float, float, float]:
    """The location and spread of the linear predictor without its offset, and the outcome's own spread."""
    y = np.log(values) if kind == "logarithmic" else values
    usable = np.isfinite(y) & ((y > 0) | (kind not in ("positive", "share")))
    y, offset, trials = (np.broadcast_to(x, usable.shape)[usable] for x in (y, offset, trials))
    if not len(y) or kind in ("categories", "ranks"):
        return 0.0, 1.0, 1.0
    if link == "identity":
        y, offset = y - offset, 0 * offset
    spread = float((y.std() if np.ptp(y) else abs(y[0])) or 1)
    if LINKS[link].log_odds:  # half a success and half a failure keep it from 0 and 1
        mean = (np.clip(y, 0, abs(trials)).sum() + 0.5) / (abs(trials).sum() + 1)
    else:
        mean = y.mean() if link == "identity" else abs(y).mean() or 1 / len(y)
    location = float(LINKS[link].forward(mean))
    # A log or log odds has no units, so 1 is a large change whatever the data.
    units = {"identity": spread, "inverse": location}.get(link, 1.0)
    return location - float(offset.mean()), units, spread
