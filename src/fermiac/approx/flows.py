"""Normalising flows: densities fitted to draws, as chains of invertible maps onto standard normals.

Each map takes rows of coordinates, plain or traced, and gives the mapped rows with their log Jacobians.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from fermiac.approx.lbfgs import maximise
from fermiac.approx.mixtures import thinned
from fermiac.approx.objective import entry_objective
from fermiac.compiler import build
from fermiac.graph import Array, as_node, variable
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.target import Entry

_SHRINKAGES = 0.0, 1e-3, 0.01, 0.1, 0.3, 0.6, 1.0
#: What a layer's few parameters need of the draws: rows, elements, and bins of one coordinate.
_MOST_ROWS, _MOST_ELEMENTS, _BINS = 10_000, 500_000, 128
_LARGEST = 4.0  # of a parameter, which is in standard units or their log
_ITERATIONS, _TOLERANCE = 60, 1e-7  # in the mean log density of the draws


class Layer(Protocol):
    def forward(self, u: Array) -> tuple[Array, Array]: ...
    def inverse(self, z: Any) -> Any: ...


class Flow(NamedTuple):
    size: int
    layers: tuple[Layer, ...]

    @classmethod
    def fit(cls, draws: Any, steps: Sequence[Callable[[Any], Layer]]) -> Self:
        """Each step fits a layer to what those before it leave of the draws."""
        layers: list[Layer] = []
        for step in steps:
            draws = layers[-1].forward(draws)[0] if layers else draws
            layers.append(step(draws))
        return cls(draws.shape[1], tuple(layers))

    def forward(self, u: Array) -> tuple[Array, Array]:
        total: Any = 0.0
        for layer in self.layers:
            u, log_jacobian = layer.forward(u)
            total = total + log_jacobian
        return u, total

    def log_density(self, u: Array) -> Any:
        z, log_jacobian = self.forward(u)
        return log_jacobian - self.size * LOG_SQRT_2PI - 0.5 * np.sum(z * z, -1)

    def draw(self, count: int, rng: np.random.Generator) -> Any:
        z = rng.standard_normal((count, self.size))
        for layer in reversed(self.layers):
            z = layer.inverse(z)
        return z


class Whitening(NamedTuple):
    """Removes means and correlations. It is triangular: each coordinate is regressed on those before it."""

    mean: Any
    matrix: Any

    @classmethod
    def fit(cls, draws: Any) -> Self:
        """Correlations shrink by as much as best predicts one half of the draws from the other."""
        first, second = np.array_split(draws, 2)
        mean, sd, correlation = _moments(first)
        variances, axes = np.linalg.eigh(correlation)  # shrinking keeps the axes
        squares = np.mean(((second - mean) / sd @ axes) ** 2, 0)

        def loss(shrinkage: float) -> float:
            shrunk = (1 - shrinkage) * variances + shrinkage
            return float(np.sum(np.log(shrunk) + squares / shrunk)) if shrunk[0] > 1e-14 * len(sd) else np.inf

        shrinkage, (mean, sd, correlation) = min(_SHRINKAGES, key=loss), _moments(draws)
        correlation = (1 - shrinkage) * correlation + shrinkage * np.eye(len(sd))
        return cls(mean, np.tril(np.linalg.inv(np.linalg.cholesky(correlation))) / sd)

    def forward(self, u: Array) -> tuple[Array, Array]:
        return (u - self.mean) @ self.matrix.T, np.log(self.matrix.diagonal()).sum()

    def inverse(self, z: Any) -> Any:
        from scipy.linalg import solve_triangular

        return self.mean + solve_triangular(self.matrix, z.T, lower=True).T


def _moments(draws: Any) -> tuple[Any, Any, Any]:
    mean, sd = draws.mean(0), draws.std(0)
    z = (draws - mean) / sd
    return mean, sd, z.T @ z / len(z)


class ConditionalScale(NamedTuple):
    """Lets the first coordinates set the log scale of the rest, as sigma does that of mu."""

    offset: Any
    slopes: Any

    @classmethod
    def fit(cls, draws: Any, leading: int) -> Self:
        draws, shape = thinned(draws, _MOST_ROWS), (1 + leading, draws.shape[1] - leading)
        p = _maximum(lambda p: _log_likelihood(cls(p[0], p[1:]), draws), shape)
        return cls(p[0], p[1:])

    def forward(self, u: Array) -> tuple[Array, Array]:
        first, rest = u[..., : len(self.slopes)], u[..., len(self.slopes) :]
        log_scale = self.offset + first @ self.slopes
        return np.concatenate([first, rest * np.exp(-log_scale)], -1), -np.sum(log_scale, -1)

    def inverse(self, z: Any) -> Any:
        first, rest = np.split(z, [len(self.slopes)], -1)
        return np.concatenate([first, rest * np.exp(self.offset + first @ self.slopes)], -1)


class Pooling(NamedTuple):
    """Takes out the funnel of group effects: each is its population's normal times a normal likelihood.

    The population's mean and log scale are linear in the coordinates of its parents.
    """

    columns: slice
    parents: Any
    population: Any  # (mean or log scale, intercept and parents, effect)
    precision: Any
    information: Any  # the likelihood's precision times its centre

    @classmethod
    def fit(cls, draws: Any, columns: slice, parents: Any, mu: Any, sigma: Any) -> "Pooling":
        rows = slice(None, None, -(-mu.size // _MOST_ELEMENTS))
        design, x = np.column_stack([np.ones(len(draws)), draws[:, parents]]), draws[:, columns]
        population = np.linalg.pinv(design) @ np.stack([mu, np.log(sigma)])
        mean, sd = x.mean(0), x.std(0)

        def layer(p: Array) -> Pooling:
            precision = np.exp(p[0]) / sd**2
            return cls(columns, parents, population, precision, p[1] / sd + precision * mean)

        return layer(_maximum(lambda p: _log_likelihood(layer(p), draws[rows]), (2, len(sd))))

    def _conditional(self, u: Array) -> tuple[Array, Array]:
        mu, log_sigma = (weights[0] + u[..., self.parents] @ weights[1:] for weights in self.population)
        log_variance = -np.logaddexp(-2 * log_sigma, np.log(self.precision))
        return mu + np.exp(log_variance) * (self.information - self.precision * mu), 0.5 * log_variance

    def _with(self, u: Array, effects: Array) -> Array:
        return np.concatenate([u[..., : self.columns.start], effects, u[..., self.columns.stop :]], -1)

    def forward(self, u: Array) -> tuple[Array, Array]:
        centre, log_scale = self._conditional(u)
        return self._with(u, (u[..., self.columns] - centre) * np.exp(-log_scale)), -np.sum(log_scale, -1)

    def inverse(self, z: Any) -> Any:
        centre, log_scale = self._conditional(z)
        return self._with(z, centre + z[..., self.columns] * np.exp(log_scale))


class Marginals(NamedTuple):
    """Gives each coordinate its own skew and tails, by the sinh-arcsinh map of Jones and Pewsey."""

    location: Any
    scale: Any
    skew: Any
    tail: Any

    @classmethod
    def fit(cls, draws: Any) -> "Marginals":
        mean, sd = draws.mean(0), draws.std(0)
        bins, shares = _binned(draws)
        ridge = 2 / min(len(draws), _MOST_ROWS)  # near a normal, the scale and the tail trade off

        def layer(p: Array) -> Marginals:
            return cls(mean + sd * p[0], sd * np.exp(p[1]), p[2], np.exp(p[3]))

        return layer(
            _maximum(lambda p: _log_likelihood(layer(p), bins, shares) - ridge * np.sum(p * p), (4, len(sd)))
        )

    def forward(self, u: Array) -> tuple[Array, Array]:
        x = (u - self.location) / self.scale
        z = np.sinh(self.tail * np.arcsinh(x) - self.skew)
        return z, np.sum(0.5 * (np.log1p(z * z) - np.log1p(x * x)) + np.log(self.tail / self.scale), -1)

    def inverse(self, z: Any) -> Any:
        return self.location + self.scale * np.sinh((np.arcsinh(z) + self.skew) / self.tail)


def _binned(draws: Any) -> tuple[Any, Any]:
    """The means of runs of each column's sorted draws, and their shares. The runs are short in the tails."""
    edges = np.unique((len(draws) * np.sin(np.linspace(0, np.pi / 2, _BINS + 1)) ** 2).round().astype(int))
    counts = np.diff(edges)
    return np.add.reduceat(np.sort(draws, 0), edges[:-1]) / counts[:, None], counts / len(draws)


def _log_likelihood(layer: Layer, draws: Any, shares: Any = None) -> Any:
    """The mean log density of the draws, but for a constant, if the layer maps them to standard normals."""
    z, log_jacobian = layer.forward(draws)
    return np.sum((1 / len(draws) if shares is None else shares) * (log_jacobian - 0.5 * np.sum(z * z, -1)))


def _maximum(function: Callable[[Array], Array], shape: tuple[int, int]) -> Any:
    """The parameters of this shape at which a traced function is greatest."""
    free = variable(shape)
    value = as_node(function(_LARGEST * np.tanh(free / _LARGEST)))
    program = build([[variable()], [free]], [[value, as_node(0.0)]], value, [free])
    entry = Entry(program.address, program.data, program.scratch_words)
    objective, start = entry_objective(entry, free.size, True, np.ones(1)), np.zeros((1, free.size))
    found = maximise(objective, start, start + 1, _ITERATIONS, _TOLERANCE).points.reshape(shape)
    return _LARGEST * np.tanh(found / _LARGEST)
