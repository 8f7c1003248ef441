"""Random walks that are written as a prior on differences, such as `Normal(0, tau).logpdf(np.diff(x))`.

They get the coordinates of the `Markov` series that the statement describes. The density stays as written.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import Flat, Markov, Normal
from fermiac.distributions.families.real import LocationScale
from fermiac.distributions.transforms import Identity
from fermiac.graph import Node, as_node, substitute, toposort, variables
from fermiac.graph.node import DATA
from fermiac.graph.ops.elementwise import DIVIDE, zeros
from fermiac.graph.ops.structure import SLICE
from fermiac.graph.traverse import constant
from fermiac.models.tracing.trace import Site

_SHORTEST = 10  # elements, below which the mass matrix copes
_HIGHEST_ORDER = 3  # of the differences that smoothing priors use


class DifferencePrior(NamedTuple):
    """The `Markov` series that a statement on differences of this order describes."""

    series: Site
    order: int
    statement: Site


def difference_priors(roots: Sequence[Site], terms: Sequence[Site]) -> dict[Site, DifferencePrior]:
    """The random walks among the latents without parents, whose scales and coefficients may use the rest."""
    long = [site for site in roots if len(site.shape) == 1 and site.node.size >= _SHORTEST]
    vectors = {s.node: s for s in long if not s.d.discrete and isinstance(s.d.transform, Identity)}
    free, found = {site.node for site in roots if site.node not in vectors and not site.d.discrete}, {}
    lengths = {len(x) - order for x in vectors for order in range(1, _HIGHEST_ORDER + 1)}
    for term in terms if vectors else ():
        for residual, scale in _residuals(term, lengths):
            site, *others = [vectors.get(x) for x in variables([residual]) if x not in free] or [None]
            usable = (parents := variables([scale])) and free.issuperset(parents) and not others
            if site and usable and (walk := _difference_prior(site, residual, scale, term)):
                found[site] = walk
    return found


def _residuals(term: Site, lengths: Collection[int]) -> Iterator[tuple[Node, Node]]:
    """The vectors that a statement divides by one number, and that number."""
    pairs = [node.args for node in toposort(term.inputs) if node.op is DIVIDE]
    if isinstance(term.d, LocationScale) and term.node.size in lengths:
        pairs.append((as_node(term.value - term.d.mu), as_node(term.d.sigma)))
    return ((x, scale) for x, scale in pairs if x.ndim == 1 and len(x) in lengths and not scale.shape)


def _difference_prior(site: Site, residual: Node, scale: Node, term: Site) -> DifferencePrior | None:
    order, weights = len(site.node) - len(residual), _weights(residual, site.node)
    varies = any(np.ptp(1.0 * x.param) for x in toposort([residual]) if x.op is DATA and x.size)
    last = constant(as_node(weights.get(order, 0)))
    if varies or not last or 0 not in weights or not 0 < order <= _HIGHEST_ORDER:
        return None
    offset = substitute([residual], {site.node: zeros(site.shape)})[0][0]

    def step(carry: tuple[Node, ...], previous: Node) -> tuple[Any, Normal]:
        past = (*carry, previous)
        mean = sum((weights[lag] * x for lag, x in enumerate(past) if lag in weights), offset) / -last
        return past[1:], Normal(mean, abs(scale / last))

    return DifferencePrior(replace(site, d=Markov(Flat(), step, (0.0,) * (order - 1))), order, term)


def _weights(node: Node, x: Node) -> dict[int, Any]:
    """w with `node[t] = sum(w[lag] * x[t + lag]) + offset`, which is empty if there is none."""
    found: dict[Node, dict[int, Any]] = {x: {0: 1}}
    for each in toposort([node]):
        if not any(moving := [arg in found for arg in each.args]):
            continue
        if each.op is SLICE and each.param[0][1] == 1:
            found[each] = {lag + each.param[0][0]: w for lag, w in found[each.args[0]].items()}
        elif each.op.elementwise and each.op.affine(moving) and each.ndim == 1 and each.op.derivative:
            found[each] = defaultdict(int)
            for i, arg in enumerate(each.args):
                for lag, w in found.get(arg, {}).items():
                    found[each][lag] += each.op.derivative(each, as_node(w), i)
            if any(w.ndim for w in found[each].values()):
                return {}
        else:
            return {}
    return found[node]
