"""The eight schools: how much does coaching raise test scores?

The data are the estimated effects and their standard errors from Rubin (1981), "Estimation in parallel
randomized experiments", Journal of Educational Statistics 6(4).
"""

from typing import Any

from fermiac.distributions import HalfCauchy, Normal
from fermiac.models import groups, latent, model, observe

DATA = {
    "school": list("ABCDEFGH"),
    "effect": [28, 8, -3, 7, -1, 1, 18, 12],
    "error": [15, 10, 16, 11, 9, 11, 10, 18],
}
INTRODUCTION = """\
Eight schools each measured the effect of coaching on test scores (data: Rubin 1981).
Their true effects theta vary around a mean mu with a spread tau.
"""


@model
def schools(school: Any, effect: Any, error: Any) -> None:
    school = groups("school", school)
    mu = latent("mu", Normal(0, 5))
    tau = latent("tau", HalfCauchy(5))
    theta = latent("theta", Normal(mu, tau), dims="school")
    observe("effect", Normal(theta[school], error), effect)
