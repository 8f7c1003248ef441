"""`approximate`: a quick approximation of a posterior, with a verdict."""

from typing import Any

from fermiac.errors import guided
from fermiac.inference.approximation.methods import checked_method
from fermiac.inference.approximation.running import CHAINS, approximated
from fermiac.inference.fit import Fit
from fermiac.inference.runs.options import checked_options
from fermiac.inference.runs.running import warn_of_problems


@guided
def approximate(
    target: Any,
    draws: int = 1000,
    method: str | None = None,
    init: Any = None,
    rng: Any = None,
    *,
    covariance: str | None = None,
    cores: int | None = None,
) -> Fit:
    """Approximate the posterior of a model, or a log-density function, and take 4 x `draws` draws from that.

    `method` is "laplace", "pathfinder" or "advi", whose `covariance` is "diagonal", "low-rank" or "full". The
    defaults follow the model's structure. A hierarchy's Gaussian effects are integrated out.

    The fit is `ok` only if importance weights against the true density bear it out and a search finds no
    second mode. Its draws are then corrected by those weights. Any other is returned with a `FitWarning`.
    """
    options = checked_options(draws, CHAINS, None, None, None, None, cores, None)
    options["approximation"] = checked_method(method, covariance)
    return Fit(warn_of_problems(approximated(target, options, init, rng)))
