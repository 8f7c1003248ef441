"""A posterior as the joint prior of another model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fermiac.approx.flows import Flow
from fermiac.distributions import MvNormal
from fermiac.distributions.attributes import bounds, select
from fermiac.distributions.numerics import spans
from fermiac.distributions.transforms import Angle, Transform, interval
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, Shape, as_node, variable
from fermiac.models.batch import Batch, corner
from fermiac.models.joint.placeholders import Unweighted
from fermiac.models.joint.terms import scored
from fermiac.models.rebinding.learnt_prior import PriorSource
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.target import Values

#: The name of the factor that holds a learnt prior.
LEARNT = "/learnt prior"


class Learnt(Unweighted):
    """Stands for a latent's own prior, which still gives its support and the population of new groups."""

    shape = property(lambda self: self.like.shape)


@dataclass(frozen=True, eq=False)
class Prior:
    """A joint density fitted to a posterior's draws. `fit.as_prior()` makes one for `Model.with_prior`."""

    #: The total variation distance from the posterior: the most by which the probability of any event is off.
    error: float
    #: The latents that it covers, in the order of the flow's coordinates.
    shapes: Mapping[str, Shape]
    flow: Flow = field(repr=False)
    supports: Mapping[str, Any] = field(repr=False)
    source: PriorSource = field(repr=False)
    #: The prior factors that the posterior already holds.
    factors: frozenset[str] = field(repr=False)

    @np.errstate(all="ignore")
    def applied(self, trace: ModelTrace) -> ModelTrace:
        """The trace with this prior in place of its latents' own."""
        terms = [self._new_groups(trace, name) for name in self.shapes]
        u, log_jacobian = unbounded(trace, self.shapes)
        # Group effects keep their own prior, so that they are centred as usual. The factor divides it out.
        effects = {name: site for name in self.shapes if population_of((site := trace.sites[name]).d)}
        terms += [-np.sum(scored(site, site.node)) for site in effects.values()]
        sites = {
            name: replace(site, d=Learnt(site.d)) if name in self.shapes and name not in effects else site
            for name, site in trace.sites.items()
            if not (site.role is Role.PRIOR_FACTOR and name in self.factors)
        }
        density = as_node(self.flow.log_density(u) - log_jacobian + sum(terms))
        inside = as_node(np.where(density > -np.inf, density, -np.inf))  # outside a support it is NaN
        return replace(trace, sites=sites | {LEARNT: Site(LEARNT, Role.PRIOR_FACTOR, inside)})

    def _new_groups(self, trace: ModelTrace, name: str) -> Array:
        """The log density of the elements that a latent has gained. Any other change is refused."""
        site, shape = trace.sites.get(name), self.shapes[name]
        if site is None or site.role is not Role.LATENT:
            raise ModelError(
                f"the prior covers {name}, which is not a latent of this model: use the same latents"
            )
        named = min(len(site.dims), len(site.batch_shape))
        alike = len(site.shape) == len(shape) and site.shape[named:] == shape[named:]
        if not alike or np.less(site.shape, shape).any():
            raise ModelError(
                f"{name} has shape {site.shape}, but {shape} in the prior: declare groups with fm.groups and "
                "dims=. For a latent that runs along the rows, use fit.update"
            )
        if not _same_support(support_of(_fitted_part(site, shape)), self.supports[name]):
            raise ModelError(
                f"{name} has another support than in the prior: give it the same one in both models"
            )
        if site.shape == shape:
            return as_node(0)
        if not site.d.normalised:
            raise ModelError(f"{name} has new groups, which keep its own prior: choose a normalised one")
        fresh = np.ones(site.batch_shape, bool)
        fresh[corner(shape[: fresh.ndim])] = False
        return as_node(np.where(fresh, site.d.logpdf(site.node), 0)).sum()

    def draws(self, trace: ModelTrace, count: int, rng: np.random.Generator) -> Values:
        """Draws of the latents that it covers, without any groups that they have gained in the trace."""
        u, columns = self.flow.draw(count, rng), columns_of(trace, self.shapes)
        free = {
            name: (transform, u[:, columns[name]].reshape(count, *shape))
            for name, (transform, shape) in zip(self.shapes, _transforms(trace, self.shapes), strict=True)
        }
        batch, values = Batch(count, {}), {}
        for site in (site for site in trace.with_role(Role.LATENT) if site.name in free):
            transform, own = free[site.name]
            node = variable(own.shape[1:])
            batch.known[node] = own
            (values[site.name],) = batch([as_node(transform.forward(node)[0])])
            batch.known[site.node] = np.zeros((count, *site.shape))  # for later bounds
            batch.known[site.node][corner(values[site.name].shape)] = values[site.name]
        return values


def population_of(d: Any) -> tuple[Array, Array] | None:
    """The location and the scale of each element, where that scale is learnt."""
    pair = (d.mean, d.sd) if isinstance(d, MvNormal) else d.standard() and (d.mu, d.sigma)
    return pair if pair and isinstance(pair[1], Node) else None


def _fitted_part(site: Site, shape: Shape) -> Any:
    d = site.d.like if isinstance(site.d, Learnt) else site.d
    return d if shape == site.shape else select(d, site.batch_shape, corner(shape[: len(site.batch_shape)]))


def _transforms(trace: ModelTrace, shapes: Mapping[str, Shape]) -> Iterator[tuple[Transform, Shape]]:
    """One-to-one maps onto the supports, with the shapes of their coordinates."""
    for name, shape in shapes.items():
        d = _fitted_part(trace.sites[name], shape)
        transform = interval(*bounds(d.support)) if isinstance(d.transform, Angle) else d.transform
        yield transform, transform.free_shape(shape)


def columns_of(trace: ModelTrace, shapes: Mapping[str, Shape]) -> dict[str, slice]:
    """Where each of these latents lies among the unbounded coordinates."""
    sizes = (math.prod(shape) for _, shape in _transforms(trace, shapes))
    return dict(zip(shapes, spans(sizes), strict=True))


def unbounded(trace: ModelTrace, shapes: Mapping[str, Shape]) -> tuple[Node, Node]:
    """These latents as one vector of unbounded coordinates, and the log Jacobian of the way back."""
    parts, total = [], as_node(0)
    for (name, shape), (transform, _) in zip(shapes.items(), _transforms(trace, shapes), strict=True):
        u = as_node(transform.inverse(trace.sites[name].node[corner(shape)]))
        parts.append(u.ravel())
        total = total + np.sum(transform.forward(u)[1])
    return as_node(np.concatenate(parts)), total


def support_of(d: Any) -> tuple[Any, ...]:
    """The kind of a support and its ends, with NaN for one that depends on a latent."""
    return type(d.transform).__name__, *(np.nan if isinstance(x, Node) else x for x in bounds(d.support))


def _same_support(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    ends = (np.broadcast_arrays(x, y) for x, y in zip(a[1:], b[1:], strict=True))
    return a[0] == b[0] and all(np.array_equal(x, y, equal_nan=True) for x, y in ends)


def check_normalised(trace: ModelTrace) -> None:
    """Refuse a model whose density has an unknown constant."""
    for site in own_factors(trace, Role.PRIOR_FACTOR):
        raise ModelError(
            f"the prior factor {site.name} leaves the prior unnormalised, so there is no evidence: "
            "write it as a distribution"
        )
    for site in trace.with_role(Role.LATENT, Role.OBSERVED):
        if not isinstance(site.d, Learnt) and not (site.d.proper and site.d.normalised):
            fault = "unnormalised" if site.d.proper else "improper"
            raise ModelError(
                f"{site.name} has an {fault} distribution, {type(site.d).__name__}, so there is no evidence: "
                "choose a proper, normalised one, or compare with fit.loo()"
            )


def own_factors(trace: ModelTrace, *roles: Role) -> list[Site]:
    """The factors that the model function declares, without that of a learnt prior."""
    return [site for site in trace.with_role(*roles) if site.name != LEARNT]
