"""Running a model forwards."""

import itertools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.compiler.evaluator import Known
from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError, guided
from fermiac.models.batch import Batch, corner, typed
from fermiac.models.definition import Model, as_model, checked_values
from fermiac.models.predictive.drawing import by_blocks, drawing_of
from fermiac.models.priors.learnt import own_factors
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.runtime.parallel import available_cores
from fermiac.target import Values


@guided
def simulate(
    model: Model, draws: int = 1000, *, given: Mapping[str, Any] | None = None, rng: Any = None
) -> Values:
    """Draws of every latent, tracked and observed variable from the prior, each of shape `(draws, ...)`.

    Latents that are `given` keep their values. An improper prior must be given; a prior factor is refused.
    """
    trace = as_model(model, "fm.simulate").trace
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ModelError(f"draws must be a whole number of at least 1, not {draws!r}")
    latents, count, rng = trace.with_role(Role.LATENT), operator.index(draws), generator_of(rng)
    values = _checked(trace, {} if given is None else given)
    for site in own_factors(trace, Role.PRIOR_FACTOR):
        raise ModelError(f"the prior factor {site.name} cannot be simulated: write it as a distribution")
    repeated = learnt_draws(model, count, rng)
    repeated |= {name: np.broadcast_to(value, (count, *value.shape)) for name, value in values.items()}
    for site in latents:
        if not site.d.proper and site.name not in repeated:
            raise ModelError(
                f"{site.name} has an improper prior, {type(site.d).__name__}, which has no draws: "
                f"choose a proper one, or pass given={{{site.name!r}: value}}"
            )
    return forward(trace, count, repeated, rng)


def _checked(trace: ModelTrace, given: Any) -> Values:
    if not hasattr(given, "items"):
        raise ModelError(f'given must be a dict of values by name, such as {{"mu": 3.0}}, not {given!r:.60}')
    values = checked_values(trace, given, [site.name for site in trace.with_role(Role.LATENT)])
    for name, x in values.items():
        if trace.sites[name].d.discrete and (wrong := x[np.floor(x) != x]).size:
            raise ModelError(f"{name} is discrete, but was given {wrong[0]:g}: give it whole numbers")
    return values


def learnt_draws(model: Model, count: int, rng: np.random.Generator) -> Values:
    """Draws of the latents that `with_prior` covers."""
    return model.prior.draws(model.trace, count, rng) if model.prior else {}


def prior_draws(model: Model, count: int, rng: np.random.Generator) -> Values:
    """Draws of those latents and tracked values whose priors can be simulated."""
    trace, drawable = model.trace, ModelTrace()
    given = learnt_draws(model, count, rng)
    barred = set(trace.names([site.node for site in own_factors(trace, Role.PRIOR_FACTOR)]))
    for site in reversed(trace.sites.values()):  # a factor on a latent also reweights its parents
        barred.update(trace.names(site.inputs) if site.name in barred else ())
    needed = set(trace.names([x for site in trace.sites.values() for x in site.inputs]))
    for site in trace.with_role(Role.LATENT, Role.TRACKED, Role.OBSERVED):
        wanted = site.name in needed if site.role is Role.OBSERVED else site.name not in barred
        proper = site.d is None or site.d.proper or site.name in given
        if wanted and proper and drawable.sites.keys() >= set(trace.names(site.inputs)):
            drawable.sites[site.name] = site
    draws = forward(drawable, count, {name: x for name, x in given.items() if name in drawable.sites}, rng)
    return {name: value for name, value in draws.items() if trace.sites[name].role is not Role.OBSERVED}


@np.errstate(all="ignore")
def draw_unknowns(model: Model, count: int, rng: np.random.Generator) -> Values:
    """Exact draws from the prior that SMC starts at: of the latents, and of gaps that others depend on."""
    for site in model.trace.with_role(Role.PRIOR_FACTOR):
        raise ModelError(
            f"SMC starts from draws of the prior, and the prior factor {site.name} has none: write it as a "
            "distribution, or use the default sampler"
        )
    batch = Batch(count, {})
    for site in model.joint.unknowns:
        name, gap = site.variable_name, site.name != site.variable_name
        if not site.d.proper:
            cause = (
                f"the gaps inside {name} have no prior of their own" if gap else f"that of {name} is improper"
            )
            cure = "declare them with fm.latent" if gap else "write an @fm.model with proper priors"
            raise ModelError(
                f"SMC starts from draws of the prior, but {cause}: {cure}, or use another sampler"
            )
        batch.known[site.node] = batch.draw(site, rng)
    return {site.name: batch.known[site.node] for site in model.joint.unknowns}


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
            for site, value in zip(run, _by_numpy(run, count, known, given, rng).values(), strict=True):
                keep(site, value)
    return {site.name: values[site.name] for site in sites}


def _by_numpy(
    sites: list[Site], count: int, known: Known, given: Mapping[str, Any], rng: np.random.Generator
) -> Values:
    drawn, seed = [site for site in sites if site.d is not None], rng.integers(2**63, size=2).tolist()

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
        return {s.name: typed(s.node, batch.known[s.node] if s.d is None else values[s.name]) for s in sites}

    return by_blocks(work, count, sites)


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
