"""Chooses exact subsampling for a tall regression, where a pilot run counts that it is cheaper than NUTS."""

import numpy as np

from fermiac.errors import ModelError
from fermiac.inference.runs.options import Options
from fermiac.mcmc import NUTS, Run, SubsampledNUTS, warm_up
from fermiac.mcmc.hmc.subsampling import BURN_IN, ROWS_READ
from fermiac.mcmc.state import ACCEPTANCE_RATE, N_STEPS
from fermiac.models import Posterior
from fermiac.models.posterior.expanded import ExpandedPosterior, expanded_posterior, rows_of
from fermiac.runtime.blas import one_thread_for

_READ = 30  # rows of a gradient that take as long as one row that is read out of order
_GAIN = 4  # the least, since the count is rough and NUTS loses no moves to a correction
_KEPT = 0.8  # the least share of NUTS's acceptance rate that the correction must leave


def cheapest(full: Posterior, options: Options) -> Posterior:
    """The posterior to sample. The pilot has a seed of its own, so the choice does not depend on `rng`."""
    if options["sampler"] or options["warmup"] == 0:
        return full
    if not (posterior := expanded_posterior(full, options["cores"])):
        return full
    rows = max(rows_of(full).values())
    with one_thread_for(posterior.size), np.errstate(all="ignore"):
        read = _pilot(
            posterior, rows, Run(posterior, options["chains"], np.random.default_rng(0), options["cores"])
        )
    if read is None:
        return full
    exact = f", beside {posterior.exact_rows:,} that are always read" if posterior.exact_rows else ""
    note = f"Subsampled exactly: a step reads about {read:,} of the {rows:,} rows of {posterior.name}{exact}."
    posterior.notes = (note, *posterior.notes)
    return posterior


def _pilot(posterior: ExpandedPosterior, rows: int, run: Run) -> int | None:
    """Tune NUTS on the expansion and try the correction. Returns the rows read for a step, if it pays.

    Whatever warm-up finds to report, such as an edge or a second mode, is left to NUTS on all rows.
    """
    try:
        plain = warm_up(run, NUTS(), posterior.inits, None)
    except ModelError:
        return None
    multimodal = run.modes.modes or run.modes.regions
    trouble = run.hopeless or run.alarms or run.notes or run.chains.ridges.size or multimodal
    if trouble or not (saved := run.saved(plain)):
        return None
    posterior.pilot = {**saved}
    before = run.advance(plain, BURN_IN).stats
    transition = SubsampledNUTS().restore(run, saved["transition"])
    gradients = before[N_STEPS].mean()
    budget = (rows * gradients / _GAIN - posterior.exact_rows * (gradients + 1)) / _READ
    for steps in (2, BURN_IN):  # a few first, since each may read all rows
        after = run.advance(transition, steps).stats
        if after[ROWS_READ].mean() > budget:
            return None
    kept = after[ACCEPTANCE_RATE].mean() >= _KEPT * before[ACCEPTANCE_RATE].mean()
    return max(round(float(after[ROWS_READ].mean())), 1) if kept else None


def subsampled_again(full: Posterior, options: Options) -> tuple[Posterior, Options]:
    """The posterior on which a subsampled run goes on, and options that suit it."""
    posterior = cheapest(full, options | {"sampler": None})
    return posterior, options if posterior is not full else options | {"sampler": NUTS()}
