"""A first-order correction for how the mean and the spread of each element of v drift with the parameters.

The curvature of a likelihood that is not Gaussian, and what one level passes on to the next, are fitted at
one value of the parameters. What that misses is small for each element, but thousands of them would pin the
parameters down. The slope of the score of v in the parameters shows the drift.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fermiac.distributions.numerics import spans
from fermiac.graph import Array, Node, variable
from fermiac.target import Floats

_PAIRS = 10  # of opposite draws of v. The noise that they leave is a tenth of the drift
_DIFFERENCE = 0.01  # of a parameter, in its standard deviations


class Drift:
    """Moves and stretches the arrays of v, by amounts that level off far from the origin."""

    def __init__(self, arrays: Sequence[Node], count: int) -> None:
        """`arrays` are all of v in order. There are `count` parameters."""
        self._places = dict(zip(arrays, spans(x.size for x in arrays), strict=True))
        self._origin, self.size = variable((count,)), sum(x.size for x in arrays)
        self._slopes = {x: [variable((count, *x.shape)) for _ in range(2)] for x in arrays}
        nodes = [self._origin, *(x for pair in self._slopes.values() for x in pair)]
        #: Settings under which it is the identity.
        self.neutral: dict[Node, Floats] = {x: np.zeros(x.shape) for x in nodes}

    def at(self, array: Node, plain: Node) -> tuple[Array, Array]:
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
        return settings
