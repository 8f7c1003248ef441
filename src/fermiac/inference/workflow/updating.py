"""A fit to the old and the new data joined."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.inference.approximation.running import approximated
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.runs.running import outcome_of
from fermiac.inference.runs.settings import usable
from fermiac.mcmc import Run
from fermiac.models import Model
from fermiac.models.rebinding.appending import appended
from fermiac.models.tracing.trace import Site


def update(old: Outcome, data: Mapping[str, Any], rng: Any) -> Outcome:
    """Sample the joined model with the options of the old fit, and a head start from its draws."""
    fitted, options = old.origin.model_for("update").verified(), old.origin.options
    data = fitted.function.accept(data, to_fit=True)
    model = Model(appended(fitted.call, data, may_reorder=fitted.prior is None), fitted.prior)
    same_codes = all(
        list(labels) == list(model.trace.coords[dim][: len(labels)])
        for dim, labels in fitted.trace.coords.items()
    )
    usable(options["sampler"])
    starts = [_still_fitting(start, model) for start in options.get("init", ())]
    init, sites = starts if any(starts) else None, model.trace.sites
    if "approximation" in options:
        return approximated(model, options, init, rng)
    earlier = {
        name: x
        for name, x in old.draws.values.items()
        if name in sites and _reusable(x.shape[2:], sites[name])
    }

    def new_run(*arguments: Any) -> Run:
        run = Run(*arguments)
        run.earlier = earlier if old.ok and same_codes else {}
        return run

    return outcome_of(model, options, init, rng, new_run=new_run)


def _reusable(shape: tuple[int, ...], site: Site) -> bool:
    """Whether a variable that had this shape has gained nothing but groups."""
    dims = [*site.dims, *[None] * len(site.shape)]
    return len(shape) == len(site.shape) and all(
        old == new or (dim is not None and 0 < old < new)
        for old, new, dim in zip(shape, site.shape, dims, strict=False)
    )


def _still_fitting(start: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """A start without the latents that have gained groups or rows."""
    sites = model.trace.sites
    return {name: x for name, x in start.items() if name in sites and np.shape(x) == sites[name].shape}
