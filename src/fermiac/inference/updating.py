"""A fit to the old and the new data joined."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.inference.origin import Origin
from fermiac.modeling import Model
from fermiac.modeling.joining import updated

if TYPE_CHECKING:
    from fermiac.inference.fit import Fit


def update(origin: Origin, data: Mapping[str, Any], rng: Any) -> "Fit":
    """Sample the joined model with the options of the old fit."""
    from fermiac.inference.sampling import sample

    model, options = updated(origin.model_for("update"), data), dict(origin.options)
    starts = [_still_fitting(start, model) for start in options.pop("init", ())]
    return sample(model, **options, init=starts if any(starts) else None, rng=rng)


def _still_fitting(start: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """A start without the latents that have gained groups or rows."""
    sites = model.story.sites
    return {name: x for name, x in start.items() if name in sites and np.shape(x) == sites[name].shape}
