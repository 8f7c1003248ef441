"""A trace that records each outcome's expected value in place of a draw."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.distributions import Categorical, Cauchy, Markov, MvStudentT, StudentT
from fermiac.distributions.attributes import traced_parameters
from fermiac.distributions.families.categorical import Ranked
from fermiac.errors import ModelError
from fermiac.graph import Node, as_node, variables
from fermiac.graph.ops.external import external
from fermiac.graph.rewriter import Rewriter
from fermiac.models.joint.joint import rewritten
from fermiac.models.joint.states import HIDDEN
from fermiac.models.predictive.drawing import is_valid
from fermiac.models.predictive.forward_sampling import forward
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.target import Values


class Expectation:
    """The means of a trace's outcomes, with the latents along the dimensions `without` at their own means.

    `given` names the latents that have draws, and the observed variables whose gaps have.
    """

    def __init__(self, trace: ModelTrace, given: Collection[str], without: Collection[str] = ()) -> None:
        #: The variables that are given or drawn, and the sites of which results are made.
        self._sources: list[Site] = []
        self._sites: dict[str, Site] = {}
        rewrite = Rewriter()
        for site in trace.with_role(Role.LATENT, Role.OBSERVED, Role.TRACKED):
            site = rewritten(site, rewrite) if without else site
            if site.role is Role.LATENT and not set(site.dims).isdisjoint(without):
                rewrite[site.node] = _typical(site)
                site = Site(site.name, Role.TRACKED, rewrite[site.node])
            elif site.d is not None:  # `forward` would draw an observed variable even if it is given
                role = Role.LATENT if site.name in given else site.role
                self._sources.append(replace(site, name=f"{site.name}/source", role=role))
            self._sites[site.name] = site

    def node(self, name: str) -> Node:
        """An outcome's mean, or a latent or tracked value."""
        site = self._sites[name]
        return _mean(site) if site.role is Role.OBSERVED else site.node

    def sources(self, nodes: Collection[Node], given: Mapping[str, Any]) -> list[Site]:
        """The variables that the nodes need, in order."""
        needed, found = set(variables(nodes)), list[Site]()
        for site in reversed(self._sources):
            if site.node in needed:
                found.insert(0, site)
                needed.update(() if is_given(site, given) else variables(site.inputs))
        return found

    def values(self, given: Mapping[str, Any], count: int, rng: np.random.Generator) -> Values:
        """Every variable at each draw."""
        nodes = {name: self.node(name) for name in self._sites if not name.endswith(HIDDEN)}
        return self.evaluate(nodes, given, count, rng)

    def evaluate(
        self, nodes: Mapping[str, Node], given: Mapping[str, Any], count: int, rng: np.random.Generator
    ) -> Values:
        """Nodes at each draw, by the name of the variable that each is made from."""
        sources = self.sources(nodes.values(), given)
        known = {site.name: given[site.variable_name] for site in sources if site.variable_name in given}
        outputs = {name: Site(name, Role.TRACKED, node) for name, node in nodes.items()}
        values = forward(ModelTrace(sites={x.name: x for x in sources} | outputs), count, known, rng)
        for site in map(self._sites.__getitem__, nodes):
            if site.role is Role.OBSERVED and np.isnan(values[site.name].max(initial=0)):
                raise ModelError(
                    f"{site.name} has no mean at some draws, as a parameter of its {type(site.d).__name__} "
                    "is invalid there or its tails are too heavy: fit.predict names an invalid one"
                )
        return {name: values[name] for name in nodes}


def is_given(site: Site, given: Mapping[str, Any]) -> bool:
    """Whether all of a variable has draws, so that none of it is drawn anew."""
    return site.variable_name in given and given[site.variable_name].shape[1:] == site.shape


def _typical(site: Site) -> Node:
    if site.d.discrete or not site.d.proper:
        raise ModelError(
            f"{site.name} is {'discrete' if site.d.discrete else 'improper'}, so its population has no "
            "centre to put a group at: leave its dimension out of without="
        )
    return _mean(site)


@np.errstate(all="ignore")
def _mean(site: Site) -> Node:
    """NaN if a parameter is invalid. Classes have no order, so they get their probabilities."""
    d, shape = site.d, site.shape
    if isinstance(d, Markov) or -1 in d.shape:
        raise ModelError(
            f"{site.name} is a series, whose mean has no formula: average the draws of fit.predict()"
        )
    if isinstance(d, Categorical) and not isinstance(d, Ranked):
        mean, shape = d.p, (*shape, d.p.shape[-1])
    elif isinstance(d, StudentT | Cauchy | MvStudentT):  # whose centre stands in where nu is 1 or less
        mean = d.mu
    else:
        try:
            mean = d.mean
        except ModelError:  # it takes quadrature, on plain numbers
            mean = _mean_by_python(d)
    return as_node(np.broadcast_to(mean + np.where(is_valid(d, site.node), 0.0, np.nan), shape))


def _mean_by_python(d: Any) -> Any:
    nodes = traced_parameters(d)

    def mean(*values: Any) -> Any:
        at = dict(zip(nodes, values, strict=True))
        return d.map_parameters(lambda p, _: at[p] if isinstance(p, Node) else p).mean

    return external(mean, *nodes, shape=d.shape)
