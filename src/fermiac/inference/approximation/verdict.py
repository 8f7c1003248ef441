"""What the weights and the draws say about an approximation."""

from collections.abc import Iterator

import numpy as np

from fermiac.inference.approximation.weighting import ENOUGH, GOOD_K, USUAL, Weighing
from fermiac.models import Posterior
from fermiac.results import Draws
from fermiac.results.diagnosis import columns_of
from fermiac.target import Ints

ADVICE = "The spreads may be too small, and the means off: use fm.sample."
_MANY = 100  # coordinates, among which small errors add up until joint weights fail
_LONGEST = 256  # elements of a variable whose spreads are checked one by one
_SPREAD_ERROR = 0.04  # relative, five times which a standard deviation is hardly ever off


def description(name: str, weighing: Weighing) -> str:
    """The line of the printed fit."""
    k, worth = (
        f"Pareto k {weighing.pareto_k:.2f}",
        f"{weighing.effective:,.0f} of {weighing.weighed:,} draws count",
    )
    if weighing.level:
        return f"An approximation by {name}. Its importance weights are even ({k})."
    done = "corrected by" if weighing.corrected else "too poor for a correction by"
    return f"An approximation by {name}, {done} importance weights ({k}; {worth})."


def weight_problems(posterior: Posterior, weighing: Weighing) -> Iterator[str]:
    if weighing.trusted:
        return
    if weighing.pareto_k >= GOOD_K:
        cause = f"their Pareto k is {weighing.pareto_k:.2f}, above {GOOD_K}"
    else:
        cause = f"{weighing.weighed:,} draws are worth {weighing.effective:,.0f}, where {ENOUGH:,} are needed"
    scope = (
        f" Among {posterior.size:,} unknowns small errors add up, so joint weights fail even where each mean "
        "and spread is close. Checked: the joint weights, and a search for other modes. Not checked: how far "
        "any one mean or spread is off."
    ) * (posterior.size > _MANY)
    yield f"The importance weights do not bear this approximation out: {cause}.{scope} {ADVICE}"


def spread_problems(draws: Draws, picks: Ints) -> Iterator[str]:
    """A problem if a few far draws decide a latent's spread, which the weights alone do not show."""
    short = {
        k: x for k in draws.latents if (x := draws.values[k]).dtype == float and x[0, 0].size <= _LONGEST
    }
    (_, firsts, repeats), errors = np.unique(picks, return_index=True, return_counts=True), []
    for x in short.values():
        x, weights = x.reshape(len(picks), -1)[firsts], repeats / len(picks)
        squares = (x - weights @ x) ** 2
        errors.append(np.sqrt(weights**2 @ (squares / (weights @ squares) - 1) ** 2) / 2)
    error = np.nan_to_num(np.concatenate([[], *errors]))
    if error.size and error.max() > _SPREAD_ERROR * np.sqrt(max(USUAL / len(picks), 1)):
        name = columns_of(draws, short).name(int(error.argmax()))
        yield f"A few far draws decide the spread of {name}, whose tail may be heavier still. {ADVICE}"
