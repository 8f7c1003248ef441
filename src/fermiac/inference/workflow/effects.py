"""The effect of a predictor, as a table and as curves to plot."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac import results
from fermiac.distributions import Categorical, OrderedLogistic
from fermiac.distributions.families.categorical import Ranked
from fermiac.errors import ModelError
from fermiac.inference.runs.outcome import Outcome
from fermiac.models.predictive.effects import Effects
from fermiac.results.draws import Curves

if TYPE_CHECKING:
    import pandas as pd

_CURVE_DRAWS = 1000  # which place the ends of a band within a tenth of an sd
_CURVE_POINTS = 50  # enough for a spline to look smooth


def effect(outcome: Outcome, x: Any, by: Any, name: str | None, interval: float) -> "pd.DataFrame":
    """The summary of an average effect, in a row for each label of `x` but the first, and of `by`."""
    import pandas as pd

    effects = Effects(outcome.origin.model_for("effect"), outcome.draws.pooled(), x, by, name)
    values = effects.effect()
    axes = [] if effects.shifts else [pd.Index(effects.labels[1][1:], name=x)]
    axes += [] if by is None else [pd.Index(effects.levels, name=by)]
    axes += [pd.Index(labels, name=effects.site.name) for labels in _entries(outcome, values.shape[3:])]
    table = results.summary_of(outcome.draws.by_chain(values), interval)
    return table.set_axis(pd.MultiIndex.from_product(axes) if len(axes) > 1 else axes[0] if axes else [x])


def curves(outcome: Outcome, x: Any, by: Any, name: str | None) -> Curves:
    """The expected outcome over the range of `x`, with the data."""
    draws = outcome.draws.pooled(_CURVE_DRAWS)
    effects = Effects(outcome.origin.model_for("an effect plot"), draws, x, by, name)
    site = effects.site
    if effects.shifts:
        places = np.asarray(effects.x.data, float)
        if places.min() == places.max():
            raise ModelError(f"{x} has one value in the data, and so no range to plot: use fit.effect({x!r})")
        points, labels = np.linspace(places.min(), places.max(), _CURVE_POINTS), None
    else:
        (points, labels), places = effects.labels, effects.x.levels()[0]
    values = effects.curve(points)
    seen = site.value
    ranked = isinstance(site.d, OrderedLogistic | Ranked)
    if isinstance(site.d, Categorical) and not ranked:  # whose classes each have a curve
        seen = np.where(np.isnan(seen)[..., None], np.nan, seen[..., None] == np.arange(values.shape[-1]))
    upper = site.upper if site.upper is not None and site.upper.shape == seen.shape else seen
    entries, paired = _entries(outcome, values.shape[3:]), (*places.shape, *values.shape[3:]) == seen.shape
    return Curves(
        names=(str(x), site.name, str(by)),
        points=points if labels is None else np.arange(len(labels)),
        labels=labels,
        levels=None if by is None else effects.levels,
        entries=entries[0] if len(entries) == 1 else None,
        codes=_entries(outcome, (int(site.d.support[1]) + 1,))[0] if ranked else None,
        draws=values.reshape(*values.shape[:3], -1),
        data=(places, seen, upper, effects.codes) if paired else None,
    )


def _entries(outcome: Outcome, shape: tuple[int, ...]) -> list[Any]:
    """Labels along the axes of one outcome. A formula keeps those of its classes as `category`."""
    classes = outcome.draws.coords.get("category", np.arange(0))
    return [classes if shape == classes.shape else np.arange(n) for n in shape]
