"""Automatic centring of latents of the form `x = mu + sigma * z`, where mu or sigma is itself unknown.

Warm-up fits a Gaussian, with a `precision` and a `centre`, to what the rest of the model says about each
element of x. The sampler's coordinate is then x, standardised by the mean and spread that this Gaussian and
the prior give it for the current mu and sigma. With no precision that is the non-centred form, and with much
it is the centred one. In between it follows sigma, as no fixed blend of the two can.
Any settings give an exact change of variables, so a poor fit costs only speed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fermiac.graph import Array, Node, as_node, gradient, solve_triangular, toposort, variables
from fermiac.graph.linalg import SHORT
from fermiac.modeling.batch import Batch
from fermiac.modeling.coordinates import Coordinates, as_stored, free_array
from fermiac.modeling.observations import broadcasts
from fermiac.modeling.story import Site
from fermiac.modeling.terms import add_up, barrier, scored


class Placement(NamedTuple):
    """The location and scale that a model applies to a standard latent by hand."""

    mu: Array
    sigma: Array


class Centred(Coordinates):
    """Elements with a scale each."""

    def __init__(self, site: Site, placement: Placement | None = None) -> None:
        self.site, self.by_hand = site, placement is not None
        self.mu, self.scale = placement or (site.d.mu, self._scale_of(site.d))
        self.transform, standard = site.d.transform, replace(site, d=site.d.standard())
        self.free, v = free_array(site.shape)
        (stored_precision, precision), (stored_centre, centre) = (
            free_array(shape) for shape in (self._precision_shape(site), site.shape)
        )
        self.settings = stored_precision, stored_centre
        log_slope = self._condition(precision, centre)
        self.z = as_node(self._widen(v + self.shift))
        self.x = as_node(self.mu + self._scaled(self.z))
        value, own_jacobian = self.transform.forward(self.z if self.by_hand else self.x)
        self.value = as_node(value)
        self.log_jacobian = add_up([own_jacobian, log_slope, 0 if self.by_hand else self._log_scale()])
        standard_value, standard_jacobian = self.transform.forward(self.z)
        self.log_standard = add_up([scored(standard, standard_value), standard_jacobian])
        self.log_prior = add_up([self.log_standard, log_slope, barrier(site.d.conditions())])

    def inverse(self, x: Array) -> Array:
        unbounded = self.transform.inverse(x)
        z = unbounded if self.by_hand else self._unscaled(unbounded - self.mu)
        return as_stored(self._narrow(z) - self.shift, self.free.ndim)

    def refit(self, batch: Batch, gradients: Any) -> list[Any]:
        """New settings, from warm-up draws and the gradients of the density in these coordinates."""
        stored, slope = free_array(self.site.shape)
        batch.known[stored] = gradients
        pull = self._pull(slope, gradient(self.log_standard, [self.z])[0])
        x, pulls = batch([self.x, as_node(pull)])
        # A Gaussian pulls with precision * (centre - x), so the ratio of the spreads is its precision.
        precision = np.nan_to_num(pulls.std(0) / x.std(0), posinf=0)
        centre = np.nan_to_num(x.mean(0) + pulls.mean(0) / precision, posinf=0, neginf=0)
        shape = self._precision_shape(self.site)
        precision = np.median(precision, tuple(range(precision.ndim - len(shape))))
        return [as_stored(setting, setting.ndim) for setting in (precision, centre)]

    @staticmethod
    def _scale_of(d: Any) -> Array:
        return d.sigma

    @staticmethod
    def _precision_shape(site: Site) -> tuple[int, ...]:
        return site.shape

    def _condition(self, precision: Array, centre: Array) -> Array:
        """Work out the spread and the standardised mean of z. Returns the log of the spread."""
        information = 1 + precision * self.scale**2
        self.spread = 1 / np.sqrt(information)
        self.shift = self.spread * self.scale * precision * (centre - self.mu)
        return -0.5 * np.log(information)

    def _widen(self, v: Array) -> Array:
        return v * self.spread

    def _narrow(self, z: Array) -> Array:
        return z / self.spread

    def _scaled(self, z: Array) -> Array:
        return self.scale * z

    def _unscaled(self, offset: Array) -> Array:
        return offset / self.scale

    def _log_scale(self) -> Array:
        return np.broadcast_to(np.log(self.scale), self.site.shape)

    def _pull(self, slope: Array, prior_slope: Array) -> Array:
        """The gradient in x of everything but its own prior."""
        return (slope / self.spread - prior_slope) / self.scale


class CentredVector(Centred):
    """Vectors whose scale is a Cholesky factor."""

    @staticmethod
    def _scale_of(d: Any) -> Array:
        return d.chol

    @staticmethod
    def _precision_shape(site: Site) -> tuple[int, ...]:
        """Long vectors share their precisions, since each set of them costs a call of LAPACK."""
        return site.shape if site.shape[-1] <= SHORT else site.shape[-1:]

    def _condition(self, precision: Array, centre: Array) -> Array:
        weighted = self.scale.mT * precision[..., None, :]
        self.root = np.linalg.cholesky(weighted @ self.scale + np.eye(self.site.shape[-1]))
        self.shift = _solve(self.root, _times(weighted, centre - self.mu))
        return -self._log_diagonal(self.root)

    def _widen(self, v: Array) -> Array:
        return _solve(self.root, v, True)

    def _narrow(self, z: Array) -> Array:
        return _times(self.root.mT, z)

    def _scaled(self, z: Array) -> Array:
        return _times(self.scale, z)

    def _unscaled(self, offset: Array) -> Array:
        return _solve(self.scale, offset)

    def _log_scale(self) -> Array:
        return self._log_diagonal(self.scale)

    def _log_diagonal(self, matrix: Array) -> Array:
        return np.broadcast_to(np.log(np.diagonal(matrix, 0, -2, -1)), self.site.shape)

    def _pull(self, slope: Array, prior_slope: Array) -> Array:
        return _solve(self.scale, _times(self.root, slope) - prior_slope, True)


def _times(matrix: Array, vectors: Array) -> Array:
    return (matrix @ vectors[..., None])[..., 0]


def _solve(lower: Array, vectors: Array, transpose: bool = False) -> Array:
    return solve_triangular(lower, vectors[..., None], transpose)[..., 0]


def centring_class(site: Site) -> type[Centred] | None:
    """How to centre a latent, if its location or its scale is unknown."""
    if not site.node.size or not site.inputs or site.d.standard() is None:
        return None
    kind = CentredVector if site.d.event_ndim else Centred
    return kind if isinstance(site.d.mu, Node) or isinstance(kind._scale_of(site.d), Node) else None


def placements(unknowns: Sequence[Site], roots: Sequence[Node]) -> dict[Site, Placement]:
    """The standard latents that a model uses only as `mu + sigma * z`, with mu and sigma from other latents.

    Only latents without parents may enter mu and sigma, so they can all be placed before z is.
    """
    orphans = [site for site in unknowns if not site.inputs]
    candidates = [site for site in orphans if site.node.size > 1 and _is_standard(site.d)]
    if not candidates or len(orphans) < 2:
        return {}
    users: Mapping[Node, list[Node]] = defaultdict(list)
    for node in toposort(roots):
        for arg in node.args:
            users[arg].append(node)
    free = {site.node for site in orphans if site not in candidates and not site.d.discrete}

    def partner(node: Node, operation: str) -> Node | None:
        """The other operand, if the node's one use is this operation with a value from free latents."""
        if len(users[node]) != 1 or users[node][0].op.name != operation:
            return None
        (other,) = [arg for arg in users[node][0].args if arg is not node]
        return other if broadcasts(other.shape, node.shape) and free.issuperset(variables([other])) else None

    found = {}
    for site in candidates:
        if (sigma := partner(site.node, "multiply")) is not None and variables([sigma]):
            mu = partner(users[site.node][0], "add")
            found[site] = Placement(as_node(0) if mu is None else mu, sigma)
    return found


def _is_standard(d: Any) -> bool:
    if d.event_ndim or d.standard() is None or d.support[0] > -np.inf:
        return False
    return bool(np.all(d.mu == 0) and np.all(d.sigma == 1))
