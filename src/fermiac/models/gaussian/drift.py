"""A first-order correction for how the mean and the spread of each element of v drift with the parameters.

The curvature of a likelihood that is not Gaussian, and what one level passes on to the next, are fitted at
one value of the parameters. What that misses is small for each element, but thousands of them would pin the
parameters down. The slope of the score of v in the parameters shows the drift.

An effect that the data bound on one side only, as in a group without successes, stretches as far as its
spread does. So an element of a short array passes through a sinh too, if it both stretches and is skewed.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fermiac.distributions.numerics import spans
from fermiac.graph import Array, Node, as_node, variable
from fermiac.target import Floats

_PAIRS = 10  # of opposite draws of v. The noise that they leave is a tenth of the drift
_DIFFERENCE = 0.01  # of a parameter, in its standard deviations
_FEW = 32  # effects, whose spread may be so vague that it needs the sinh
_TAIL = 3  # the rate of the sinh, over the lesser of the slope of the log stretch and the skewness
_STRAIGHT = 1e-4  # a rate that does nothing, and still keeps the digits


class Drift:
    """Moves and stretches the arrays of v, by amounts that level off far from the origin."""

    def __init__(self, arrays: Sequence[Node], count: int) -> None:
        """`arrays` are all of v in order. There are `count` parameters."""
        self._places = dict(zip(arrays, spans(x.size for x in arrays), strict=True))
        self._origin, self.size = variable((count,)), sum(x.size for x in arrays)
        self._slopes = {x: [variable((count, *x.shape)) for _ in range(2)] for x in arrays}
        self._tails = {x: variable(x.shape) for x in arrays if x.size <= _FEW}
        nodes = [self._origin, *(x for pair in self._slopes.values() for x in pair)]
        #: Settings under which it is the identity.
        self.neutral: dict[Node, Floats] = {x: np.zeros(x.shape) for x in nodes}
        #: The part of those under which it is affine.
        self.straight = {x: np.full(x.shape, _STRAIGHT) for x in self._tails.values()}
        self.neutral |= self.straight

    def forward(self, u: Node, plain: Node) -> tuple[Node, Array]:
        """v from one of the arrays and the parameters' plain coordinates, and the log Jacobian."""
        (shift, log_stretch), log_slope = self._at(u, plain), np.zeros(())
        if (rate := self._tails.get(u)) is not None:
            grown = np.exp(rate * u)
            u, log_slope = as_node((grown - 1 / grown) / (2 * rate)), np.log((grown + 1 / grown) / 2)
        return u * np.exp(log_stretch) + shift, as_node(np.sum(log_stretch + log_slope))

    def inverse(self, array: Node, v: Node, plain: Node) -> Array:
        """The array's value that gives this v."""
        shift, log_stretch = self._at(array, plain)
        u, rate = (v - shift) / np.exp(log_stretch), self._tails.get(array)
        return u if rate is None else np.arcsinh(rate * u) / rate

    def _at(self, array: Node, plain: Node) -> tuple[Array, Array]:
        """The shift and the log of the stretch, given the parameters' plain coordinates."""
        away = np.tanh(plain - self._origin).reshape(-1, *[1] * array.ndim)
        shift, log_stretch = (np.sum(away * slopes, axis=0) for slopes in self._slopes[array])
        return shift, log_stretch

    def fitted(
        self,
        density: Callable[[Floats, Floats], tuple[float, Floats]],
        origin: Floats,
        spreads: Floats,
        rng: np.random.Generator,
    ) -> dict[Node, Floats]:
        """The settings, from the density under neutral ones.

        The slope of v's score in a parameter is `shift + 2 * log_stretch * v`.
        """
        size, steps = self.size, _DIFFERENCE * spreads
        sums, settings = np.zeros((2, len(origin), size)), {self._origin: origin}
        for _ in range(_PAIRS if self._slopes else 0):
            signs = rng.choice([-1.0, 1.0], size)
            for v in signs, -signs:
                slopes = (
                    np.array([density(origin + step, v)[1] for step in np.diag(steps)])
                    - density(origin, v)[1]
                )
                slopes = slopes[:, len(origin) :]
                sums[0] += slopes
                sums[1] += slopes * (v / 2)
        sums /= 2 * _PAIRS * steps[:, None]
        for array, pair in self._slopes.items():
            settings |= {
                x: part.reshape(x.shape) for x, part in zip(pair, sums[..., self._places[array]], strict=True)
            }
        for array, rate in self._tails.items():
            stretch = np.abs(settings[self._slopes[array][1]]).max(0)
            skewness = self._skewness(array, lambda v: density(origin, v)[1][len(origin) :])
            settings[rate] = np.clip(_TAIL * np.fmin(stretch, skewness), _STRAIGHT, 1)
        return settings

    def _skewness(self, array: Node, score: Callable[[Floats], Floats]) -> Floats:
        """The size of the log density's third derivative along each element, by differences of the score."""
        axes, centre = np.eye(array.size, self.size, self._places[array].start), score(np.zeros(self.size))
        return np.abs([axis @ (score(axis) + score(-axis) - 2 * centre) for axis in axes]).reshape(
            array.shape
        )
