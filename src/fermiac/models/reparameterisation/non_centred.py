"""The non-centred parameterisation of location-scale families, with a degree of centring from warm-up."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fermiac.graph import Array, Node, Operand, Shape, as_node, gradient, variable
from fermiac.models.batch import Batch
from fermiac.models.joint.terms import add_up, barrier, scored
from fermiac.models.reparameterisation.coordinates import Coordinates, as_stored, free_array
from fermiac.models.tracing.trace import Site

_VANISHED = 14.0  # in logs, below the largest scale among the draws
_FEWEST_DRAWS = 10  # that give a usable variance


class NonCentred(Coordinates, ABC):
    """A partly non-centred latent: the sampler's v gives the standard form z, and z the unconstrained x."""

    independent = standard = False
    starting_precision = 0.0
    shift: Any  # the mean of z, in units of its spread

    def __init__(self, site: Site, noise: Array, mu: Operand, scale: Array) -> None:
        self.site, self.transform, self.mu, self.scale = site, site.d.transform, mu, scale
        self.noise = noise
        self.shape: Shape = self.transform.free_shape(site.shape)
        self.free, v = free_array(self.shape)
        stored_precision, precision = free_array(self._precision_shape())
        stored_centre, centre = free_array(self.shape)
        self.settings = {stored_precision: self.starting_precision, stored_centre: 0.0}
        self.log_spread = add_up([self._condition(precision / noise**2, centre)])
        self.z, x = self._forward(v + self.shift)
        self.x = as_node(x)
        value, own_jacobian = self.transform.forward(self.x)
        self.value = as_node(value)
        self.log_jacobian = add_up([own_jacobian, self.log_spread, self._log_scale()])
        terms = [self._log_standard(self.z), self.log_spread, barrier(site.d.conditions())]
        self.log_prior = add_up(terms)

    def as_standard(self) -> Self:
        """Let the unknown be z itself, as it is in a model that writes `mu + sigma * z`."""
        self.standard, self.value, self.log_jacobian = True, self.z, add_up([self.log_spread])
        return self

    def inverse(self, x: Array) -> Array:
        x = self.mu + self.scale * x if self.standard else self.transform.inverse(x)
        return as_stored(self._backward(x)[1] - self.shift, self.free.ndim)

    def refit(self, batch: Batch, slopes: Mapping[Node, Any]) -> list[Any]:
        """New settings, from warm-up draws and the density's slope in each coordinate."""
        x, scores = self._scores(batch, slopes)
        precision, centre = fit_gaussian(x, scores * self._noise_variances(batch))
        if shared := tuple(range(precision.ndim - len(self._precision_shape()))):
            precision = np.median(precision, shared)
        return [as_stored(setting, setting.ndim) for setting in (precision, centre)]

    def _scores(self, batch: Batch, slopes: Mapping[Node, Any]) -> list[Any]:
        """The draws of x, and the score of the rest of the model: the gradient less that of x's prior."""
        (stored, slope), x = free_array(self.shape), variable(self.shape)
        batch.known[stored], batch.known[x] = slopes[self.free], batch([self.x])[0]
        z, shifted = self._backward(x)
        return batch([x, *gradient(np.sum(slope * (shifted - self.shift)) - self._log_standard(z), [x])])

    def _noise_variances(self, batch: Batch) -> Any:
        return batch([as_node(self.noise)])[0].reshape(-1, *[1] * len(self.shape)) ** 2

    @abstractmethod
    def _condition(self, precision: Array, centre: Array) -> Array:
        """Work out the spread of z and its `shift`. Returns the log of the spread."""

    @abstractmethod
    def _forward(self, shifted: Array) -> tuple[Any, Array]:
        """z and x, from `v + shift`."""

    @abstractmethod
    def _backward(self, x: Array) -> tuple[Any, Array]:
        """z and `v + shift`, from x."""

    def _precision_shape(self) -> Shape:
        return self.shape

    def _log_scale(self) -> Array:
        return np.broadcast_to(np.log(self.scale), self.shape)

    def _log_standard(self, z: Array) -> Node:
        """The log density of z."""
        value, log_jacobian = self.transform.forward(z)
        return add_up([scored(replace(self.site, d=self.site.d.standard()), value), log_jacobian])


def usable_draws(unknowns: Iterable[Coordinates], batch: Batch) -> Any:
    """An index of the draws in which no scale is nearly 0. In the others, scores are rounding error."""
    logs = batch([as_node(np.mean(c._log_scale())) for c in unknowns if isinstance(c, NonCentred)])
    usable = np.all([x > x.max() - _VANISHED for x in logs], axis=0)
    return usable if _FEWEST_DRAWS < np.count_nonzero(usable) < batch.count else slice(None)


def fit_gaussian(draws: Any, scores: Any) -> tuple[Any, Any]:
    """A precision and a centre. A Gaussian's score is `precision * (centre - x)`, which moments give."""
    precision = np.nan_to_num(scores.std(0) / draws.std(0), posinf=0)
    return precision, np.nan_to_num(draws.mean(0) + scores.mean(0) / precision, posinf=0, neginf=0)


class NonCentredElements(NonCentred):
    """Independent elements of a location-scale family, such as Normal or StudentT."""

    def _condition(self, precision: Array, centre: Array) -> Array:
        information = 1 + precision * self.scale**2
        self.spread = 1 / np.sqrt(information)
        self.shift = self.spread * self.scale * precision * (centre - self.mu)
        return -0.5 * np.log(information)

    def _forward(self, shifted: Array) -> tuple[Any, Array]:
        z = shifted * self.spread
        return z, self.mu + self.scale * z

    def _backward(self, x: Array) -> tuple[Any, Array]:
        z = (x - self.mu) / self.scale
        return z, z / self.spread
