"""The statement that declares a Gaussian process."""

import numpy as np

from fermiac.distributions.families.process import GaussianProcess
from fermiac.errors import ModelError, guided
from fermiac.graph import Array, ArrayLike, Node
from fermiac.kernels import Kernel, as_points
from fermiac.models.tracing.statements import latent

METHODS = "exact", "basis", "neighbours"


@guided
def gp(
    name: str, kernel: Kernel, x: ArrayLike, method: str | None = None, *, size: int | None = None
) -> Array:
    """Declare a Gaussian process with mean 0, and return its values at `x`: numbers, or a row for each point.

    `method` is "exact", "basis" (Hilbert space) or "neighbours" (Vecchia). The default picks by the size, the
    kernel and the likelihood. An approximation is refined until it suits the posterior, unless `size` fixes
    its number of functions or knots. `fit.predict` draws the process at new points given its fitted values.
    """
    if not isinstance(kernel, Kernel):
        raise ModelError(
            f"{name} needs a kernel, as in amplitude**2 * fm.kernels.Matern(1.5, length), not {kernel!r:.60}"
        )
    if method is not None and method not in METHODS:
        raise ModelError(f"the method of {name} must be None or one of {METHODS}, not {method!r:.60}")
    if size is not None and (not isinstance(size, int | np.integer) or size < 2 or method == "exact"):
        raise ModelError(
            f"the size of {name} is for an approximation, and must be 2 or more, not {size!r:.60}"
        )
    if isinstance(points := as_points(x), Node):
        raise ModelError(
            f"the points of {name} depend on a latent, but must be data: put a latent scale in the kernel's "
            "length, or write fm.MvNormal(0, kernel(x) + 1e-8 * np.eye(len(x)))"
        )
    if not points.size:
        raise ModelError(f"{name} has no points: pass at least one")
    for row in np.flatnonzero(~np.isfinite(points).all(1)):
        raise ModelError(f"the points of {name} must be finite, but row {row} is not: drop that row")
    kernel.check_columns(points.shape[1])
    return latent(name, GaussianProcess(kernel, np.array(points), method, size))
