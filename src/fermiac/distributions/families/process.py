"""The distribution of a Gaussian process at some points, which `fm.gp` declares."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fermiac.distributions import attributes, domains
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import spans, traced, tracing
from fermiac.graph import Array, Operand, Shape, asarray
from fermiac.kernels import Kernel
from fermiac.runtime import blas

#: In logs. Draws whose lengths agree to this share one factor, at an error far below that of sampling.
_ROUNDING = 0.01


class GaussianProcess(Family):
    """The kernel's parameters are joined as the vector `theta`. Points that repeat share their value."""

    domains = {"theta": domains.NON_NEGATIVE._replace(ndim=1), "coordinates": domains.REAL_VECTOR}
    event_ndim = 1
    theta: Array

    def __init__(self, kernel: Kernel, points: Any, method: str | None, size: int | None) -> None:
        self._template, self.points, self.method, self.size = kernel, points, method, size
        pairs = kernel.parameters
        #: For each entry of `theta`, its role, and whether it depends on latents.
        self.roles = np.array([role for role, p in pairs for _ in range(p.size)])
        self.moving = np.array([traced(p) for _, p in pairs for _ in range(p.size)])
        self._bind(theta=np.concatenate([p.reshape(-1) for _, p in pairs]), coordinates=points.ravel())

    def _prepare(self) -> None:
        self.shape = (*self.shape, len(self.points))

    def kernel_at(self, theta: Array) -> Kernel:
        places = iter(spans(p.size for _, p in self._template.parameters))
        return self._template.mapped(lambda _, p: theta[next(places)].reshape(p.shape))

    @functools.cached_property
    def distinct(self) -> tuple[Any, Any, Any]:
        """The distinct points, the first row of each, and the point of each row."""
        points, firsts, which = np.unique(self.points + 0.0, True, True, axis=0)
        return points, firsts, which.ravel()

    def log_density(self, x: Array) -> Any:
        from fermiac.distributions.spatial import kriging  # SciPy is slow to import

        batch = np.broadcast_shapes(self.theta.shape[:-1], x.shape[:-1])
        theta, x = (np.broadcast_to(p, (*batch, p.shape[-1])) for p in (self.theta, x))
        points, firsts, _ = self.distinct
        each = [
            kriging.log_density(self.kernel_at(theta[i]), points, x[i][firsts]) for i in np.ndindex(batch)
        ]
        return asarray(each).reshape(batch)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        if tracing(rng):
            raise attributes.untraceable(self, "sample")
        theta = np.broadcast_to(self.theta, (*shape[:-1], len(self.roles))).reshape(-1, len(self.roles))
        points, _, which = self.distinct
        return self.given(theta, points[:0], np.empty((len(theta), 0)), points, rng)[:, which].reshape(shape)

    def given(self, theta: Any, known: Any, values: Any, new: Any, rng: np.random.Generator | None) -> Any:
        """Draws at distinct new points, for each row of `theta` and of the `values` at the known points.

        Without `rng` they are the conditional means.
        """
        from fermiac.distributions.spatial import kriging

        found, sds = (
            np.empty((len(theta), len(new))),
            np.sqrt(theta[:, self.roles == "scale"].sum(1))[:, None],
        )
        levels = kriging.Levels(known, new) if rng else None
        with blas.one_thread():
            for rows, kernel in self._shapes(theta):
                if rng and levels:
                    noise = sds[rows] * rng.standard_normal((len(rows), len(new)))
                    found[rows] = kriging.draws(kernel, known, values[rows], new, levels, noise)
                else:
                    found[rows] = kriging.means(kernel, known, values[rows], new)
        return found

    @np.errstate(all="ignore")
    def _shapes(self, theta: Any) -> Iterator[tuple[Any, Kernel]]:
        """The rows that have one kernel but for its size, and that kernel with scales that sum to 1."""
        unit, scales, lengths = np.array(theta), self.roles == "scale", self.roles == "length"
        unit[:, scales] = np.nan_to_num(unit[:, scales] / unit[:, scales].sum(1, keepdims=True), nan=1.0)
        keys = np.where(lengths, np.round(np.log(unit) / _ROUNDING), unit)
        which = np.unique(keys, return_inverse=True, axis=0)[1].ravel()
        for rows in np.split(np.argsort(which, kind="stable"), np.bincount(which).cumsum()[:-1]):
            yield rows, self.kernel_at(unit[rows].mean(0))

    def _moments(self) -> tuple[Operand, Operand]:
        return 0.0, np.sqrt(self.kernel_at(self.theta).between(self.points, self.points))

    def _arguments(self) -> list[str]:
        return [repr(self._template)]
