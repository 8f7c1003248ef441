"""Running a model forwards."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.modeling.batch import Batch, corner, typed
from fermiac.modeling.blocks import by_blocks
from fermiac.modeling.models import Model, as_model, checked_values
from fermiac.modeling.story import Role, Site, Story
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
    latents, count, rng = story.with_role(Role.LATENT), operator.index(draws), generator_of(rng)
    values = checked_values(story, given or {}, [site.name for site in latents])
    for site in story.with_role(Role.PRIOR_FACTOR):
        raise ModelError(f"the prior factor {site.name} cannot be simulated: write it as a distribution")
    repeated = {name: np.broadcast_to(value, (count, *value.shape)) for name, value in values.items()}
    for site in latents:
        if not site.d.proper and site.name not in repeated:
            raise ModelError(
                f"{site.name} has an improper prior, {type(site.d).__name__}, which has no draws: "
                f"choose a proper one, or pass given={{{site.name!r}: value}}"
            )
    return forward(story, count, repeated, rng)


def generator_of(rng: Any) -> np.random.Generator:
    """The generator for an `rng=` argument."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ModelError(f"rng must be a seed of at least 0 or a NumPy Generator, not {rng!r}") from error


def prior_draws(model: Model, count: int, rng: np.random.Generator) -> Values:
    """Draws of those latents and tracked values whose priors can be simulated."""
    story, drawable = model.story, Story()
    barred = set(story.names([site.node for site in story.with_role(Role.PRIOR_FACTOR)]))
    while barred != (barred := barred | set(story.names([x for n in barred for x in story.sites[n].inputs]))):
        pass  # a factor on a latent also reweights its parents
    needed = set(story.names([x for site in story.sites.values() for x in site.inputs]))
    for site in story.with_role(Role.LATENT, Role.TRACKED, Role.OBSERVED):
        wanted = site.name in needed if site.role is Role.OBSERVED else site.name not in barred
        proper = site.d is None or site.d.proper
        if wanted and proper and drawable.sites.keys() >= set(story.names(site.inputs)):
            drawable.sites[site.name] = site
    draws = forward(drawable, count, {}, rng)
    return {name: value for name, value in draws.items() if story.sites[name].role is not Role.OBSERVED}


def forward(story: Story, count: int, given: Mapping[str, Any], rng: np.random.Generator) -> Values:
    """Draw each variable in turn, but for the values given. All have a leading axis of draws.

    A latent may be given for its first groups only. An observed variable is always drawn: what is given for
    it is what later code sees in its gaps.
    """
    sites = story.with_role(Role.LATENT, Role.OBSERVED, Role.TRACKED)
    drawn = [s for s in sites if s.role is Role.OBSERVED or (s.d is not None and not _complete(s, given))]
    tracked = [site.node for site in sites if site.d is None]
    seed = rng.integers(2**63, size=2).tolist()

    @np.errstate(all="ignore")
    def work(rows: slice) -> Values:
        stream = np.random.Generator(np.random.SFC64([*seed, rows.start]))
        values = {name: value[rows] for name, value in given.items()}
        batch = Batch(rows.stop - rows.start, {story.sites[name].node: x for name, x in values.items()})
        for site in drawn:
            kept, values[site.name] = values.get(site.name), batch.draw(site, stream)
            if kept is None or site.role is Role.LATENT:
                batch.known[site.node] = values[site.name]
            if kept is not None and site.role is Role.LATENT:
                values[site.name][corner(kept.shape)] = kept
        batch(tracked)
        return {s.name: typed(s.node, batch.known[s.node] if s.d is None else values[s.name]) for s in sites}

    nodes = [*(site.node for site in sites), *(x for site in drawn for x in site.inputs)]
    return by_blocks(work, count, nodes, any(-1 in site.d.shape for site in drawn))


def _complete(site: Site, given: Mapping[str, Any]) -> bool:
    return site.name in given and given[site.name].shape[1:] == site.shape
