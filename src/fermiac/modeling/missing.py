"""Splits an observed variable that has gaps into what was seen and what is unknown."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions.fallbacks import select
from fermiac.errors import ModelError
from fermiac.graph import Array, variable
from fermiac.modeling.story import Role, Site


class Pieces(NamedTuple):
    terms: list[Site]  # observations without gaps
    gaps: list[Site]  # latents, each with its distribution given what was seen and the gaps before it
    entries: dict[str, Any]  # each gap's index into the variable
    filled: Array  # the variable, with the gaps' nodes in place


def split(site: Site) -> Pieces:
    missing = np.isnan(site.value)
    event = tuple(range(-site.d.event_ndim, 0))
    absent = missing.all(event)
    if (missing.any(event) != absent).any():
        raise ModelError(f"{site.name} has a vector that is only partly there: drop it, or fill it in")
    if absent.all():
        gap = replace(site, name=f"{site.name}/missing", role=Role.LATENT, value=None, upper=None)
        return Pieces([], [gap], {}, gap.node)
    seen, unseen = np.nonzero(~absent), np.nonzero(absent)
    value, upper = site.value[seen], None if site.upper is None else site.upper[seen]
    node = variable(site.value[unseen].shape, site.node.kind)
    gap = Site(f"{site.name}/missing", Role.LATENT, node, select(site.d, absent.shape, unseen))
    term = Site(
        site.name, site.role, variable(value.shape), select(site.d, absent.shape, seen), (), value, upper
    )
    position = np.where(absent, np.cumsum(absent).reshape(absent.shape) - 1, 0)
    known = np.where(missing, 0, site.value)
    whole = site.d.discrete and site.upper is None
    return Pieces(
        [term],
        [gap],
        {gap.name: unseen},
        np.where(missing, node[position], known.astype(int if whole else float)),
    )
