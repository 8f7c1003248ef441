"""Ancestral sampling: each variable of a trace is drawn in turn, given those before it."""

import itertools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.compiler.evaluator import Known
from fermiac.models.batch import Batch, corner, typed
from fermiac.models.joint.states import HIDDEN
from fermiac.models.predictive.drawing import by_blocks, drawing_of
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.runtime.parallel import available_cores
from fermiac.target import Values


def forward(trace: ModelTrace, count: int, given: Mapping[str, Any], rng: np.random.Generator) -> Values:
    """Draw each variable in turn, but for the values given. All have a leading axis of draws.

    A latent may be given for its first groups only. An observed variable is always drawn: what is given for
    it is what later code sees in its gaps.
    """
    sites = trace.with_role(Role.LATENT, Role.OBSERVED, Role.TRACKED)
    known = {trace.sites[name].node: x for name, x in given.items()}
    values = {s.name: np.array(typed(s.node, given[s.name]), order="C") for s in sites if _complete(s, given)}

    def keep(site: Site, value: Any) -> None:
        values[site.name] = value
        if site.role is not Role.OBSERVED or site.node not in known:
            known[site.node] = value

    ways = [(site, drawing_of(site, count)) for site in sites if site.name not in values]
    for drawing, group in itertools.groupby(ways, operator.itemgetter(1)):
        run = [site for site, _ in group]
        if drawing and (value := drawing(known, count, rng)) is not None:
            keep(run[0], _with_kept(value, given.get(run[0].name) if run[0].role is Role.LATENT else None))
        else:  # which also finds the words for an invalid parameter
            for name, value in _by_numpy(run, count, known, given, rng).items():
                keep(trace.sites[name], value)
    return {site.name: values[site.name] for site in sites if not site.name.endswith(HIDDEN)}


def _by_numpy(
    sites: list[Site], count: int, known: Known, given: Mapping[str, Any], rng: np.random.Generator
) -> Values:
    drawn, seed = [site for site in sites if site.d is not None], rng.integers(2**63, size=2).tolist()
    shown = [site for site in sites if not site.name.endswith(HIDDEN)]

    @np.errstate(all="ignore")
    def work(rows: slice) -> Values:
        stream, values = np.random.Generator(np.random.SFC64([*seed, rows.start])), {}
        part = {node: x[rows] for node, x in known.items()}
        batch = Batch(rows.stop - rows.start, part, cores=available_cores())
        for site in drawn:
            if site.role is Role.LATENT:
                kept = given[site.name][rows] if site.name in given else None
                values[site.name] = batch.known[site.node] = draw_rest(batch, site, kept, stream)
            else:
                values[site.name] = batch.draw(site, stream)
                batch.known.setdefault(site.node, values[site.name])
        batch([site.node for site in sites if site.d is None])
        return {s.name: typed(s.node, batch.known[s.node] if s.d is None else values[s.name]) for s in shown}

    return by_blocks(work, count, sites, [site.name for site in shown])


def draw_rest(batch: Batch, site: Site, kept: Any, rng: np.random.Generator) -> Any:
    """Draws of a latent whose first groups, if any, are `kept`."""
    if kept is not None and kept.shape[1:] == site.shape:
        return kept
    values = batch.draw(site, rng)
    return values if kept is None else _with_kept(np.array(values), kept)


def _with_kept(values: Any, kept: Any) -> Any:
    if kept is not None:
        values[corner(kept.shape)] = kept
    return values


def _complete(site: Site, given: Mapping[str, Any]) -> bool:
    return site.role is Role.LATENT and site.name in given and given[site.name].shape[1:] == site.shape
