"""Running a model forwards."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.modeling.batch import Batch
from fermiac.modeling.models import Model, as_model, checked_values
from fermiac.modeling.story import Role, Story
from fermiac.target import Values


def simulate(
    model: Model, draws: int = 1000, *, given: Mapping[str, Any] | None = None, rng: Any = None
) -> Values:
    """Draws of every latent, tracked and observed variable from the prior, each of shape `(draws, ...)`.

    Latents that are `given` keep their values. An improper prior must be given; a prior factor is refused.
    """
    story = as_model(model, "fm.simulate").story
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ModelError(f"draws must be a whole number of at least 1, not {draws!r}")
    latents = story.with_role(Role.LATENT)
    values = checked_values(story, given or {}, [site.name for site in latents])
    for site in story.with_role(Role.PRIOR_FACTOR):
        raise ModelError(f"the prior factor {site.name} cannot be simulated: write it as a distribution")
    for site in latents:
        if not site.d.proper and site.name not in values:
            raise ModelError(
                f"{site.name} has an improper prior, {type(site.d).__name__}, which has no draws: "
                f"choose a proper one, or pass given={{{site.name!r}: value}}"
            )
    repeated = {name: np.broadcast_to(value, (draws, *value.shape)) for name, value in values.items()}
    return forward(story, operator.index(draws), repeated, np.random.default_rng(rng))


def forward(story: Story, count: int, given: Mapping[str, Any], rng: np.random.Generator) -> Values:
    """Draw each variable in turn, but for those given, with a leading axis of draws."""
    batch = Batch(count, {story.sites[name].node: value for name, value in given.items()})
    for site in story.with_role(Role.LATENT, Role.OBSERVED):
        if site.name not in given:
            batch.known[site.node] = batch.draw(site, rng)
    return batch.results({s.name: s.node for s in story.with_role(Role.LATENT, Role.OBSERVED, Role.TRACKED)})
