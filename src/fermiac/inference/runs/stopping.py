"""When sampling is done: once its draws mix well enough, and are as many effective ones as were asked for."""

import math
from typing import NamedTuple

import numpy as np

from fermiac.diagnostics import Statistics, summarize
from fermiac.diagnostics.statistics import FEWEST_DRAWS, GOOD_R_HAT
from fermiac.diagnostics.verdict import ESS_PER_CHAIN
from fermiac.errors import ModelError
from fermiac.inference.runs.limits import check_size
from fermiac.inference.runs.outcome import Outcome
from fermiac.models import Posterior
from fermiac.results import Draws
from fermiac.results.diagnosis import checked_columns
from fermiac.target import Floats

_FULL_RUN = 1000  # draws per chain. Whoever asks for fewer wants a quick look, and gets no more thinning
_HOPELESS = 1000  # draws for each effective one: the mark of chains that stay apart or drift
_LUCK = 2.0  # the factor by which one long stay in a tail may understate the ESS of a longer run
_SPARE, _MOST_GROWTH = 1.1, 4.0  # on the draws that an ESS predicts, which is noisy while it is small


class Length(NamedTuple):
    """How long a run is."""

    draws: int  # per chain
    thin: int


def next_length(posterior: Posterior, outcome: Outcome, most_thin: int, alarmed: bool) -> Length | str | None:
    """The length to go on to, None if the run is done, or a problem if its ESS is out of reach.

    A run is `alarmed` if the sampler has found a problem that no further draws would take away.
    """
    draws, diagnosis, origin = outcome.draws, outcome.diagnosis, outcome.origin
    (chains, count), statistics = draws.shape, diagnosis.checked
    thin, goal = origin.ending["thin"], origin.options.get("ess")
    if not diagnosis.problems and goal is None:
        return None
    if goal is not None:  # which the summary must bear out
        statistics = Statistics(*np.array(statistics))
        for column, exact in zip(statistics, diagnosis.statistics, strict=True):
            column[: len(exact)] = exact
    ess = np.where(statistics.sd > 0, np.fmin(statistics.ess_bulk, statistics.ess_tail), np.inf)
    ess[np.isnan(ess)] = np.inf
    full_and_flagged = count >= _FULL_RUN and diagnosis.problems
    if full_and_flagged and not alarmed and _only_slow(draws, statistics, ess, most_thin / thin):
        return Length(count, 2 * thin)
    if goal is None:
        return None
    columns = checked_columns(draws)
    latents = columns.of(draws.latents)
    if count < FEWEST_DRAWS:  # there is no ESS yet
        return Length(FEWEST_DRAWS, thin)
    if (least := ess[latents].min(initial=np.inf)) >= goal:
        return None
    name = columns.name(latents[ess[latents].argmin()])
    shortfall = f"The run stopped short of ess={goal}, with {least:.0f} for {name}"
    if alarmed or chains * count > _HOPELESS * least:
        return f"{shortfall}: more draws would not cure its other problems."
    longer = math.ceil(count * min(_SPARE * goal / least, _MOST_GROWTH))
    try:
        check_size(posterior, chains, longer, keep=origin.options.get("keep"))
    except ModelError as error:
        return f"{shortfall}: {error}."
    return Length(longer, thin)


def _only_slow(draws: Draws, statistics: Statistics, ess: Floats, room: float) -> bool:
    """Whether up to `room` times as many steps may cure all the problems of a run."""
    chains, least = draws.shape[0], ess.min(initial=np.inf)
    needed = ESS_PER_CHAIN * chains
    if room < 2 or np.any(draws.stats.get("diverging", False)):
        return False
    if least >= needed:
        return bool(np.any(statistics.r_hat > GOOD_R_HAT))
    drifting = least < 2 * chains  # such a chain counts as one or two draws
    if drifting or needed > _LUCK * room * least:
        return False
    worst = checked_columns(draws).take(np.array([ess.argmin()]))
    if not np.ptp(worst):  # it was not stored
        return True
    in_other_modes = min(summarize(chain[None]).ess_bulk.item() for chain in worst) > ESS_PER_CHAIN > least
    return not in_other_modes
