"""Simulation-based calibration: fit the model to its own simulations, and rank the truth among the draws."""

import math
import warnings
from typing import Any

import numpy as np

from fermiac.distributions.numerics import generator_of
from fermiac.errors import FitWarning
from fermiac.inference.fit import behind
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.sampling import sample
from fermiac.mcmc import Sampler
from fermiac.mcmc.options import whole
from fermiac.models import Model
from fermiac.models.definition import as_model
from fermiac.models.predictive import pointwise_likelihood
from fermiac.models.predictive.replicas import check_generative, replica
from fermiac.results import Calibration, Draws
from fermiac.results.calibration import RANKED
from fermiac.target import Values

_DRAWS = 5 * RANKED  # of each of two chains
_MOST_STRETCH = 20


def calibrate(
    model: Model, count: int = 200, *, sampler: Sampler | None = None, rng: Any = None
) -> Calibration:
    """Simulate `count` data sets from the prior, fit each, and test that the true values rank uniformly.

    It finds a density that disagrees with the draws of its distribution, and a sampler that is biased on the
    model. A right model fails once in 500 runs. Simulated values replace the data at the `observe` calls.
    """
    model, count, rng = as_model(model, "fm.calibrate"), whole("count", count, 1), generator_of(rng)
    check_generative(model)
    rows = []
    for _ in range(count):
        twin, truth = replica(model, rng)
        draws = _well_mixed(twin, sampler, rng).draws
        rows.append(_ranks(twin, truth, draws, rng))
    ranks = {name: np.array([[row[name] for row in rows]]) for name in rows[0]}
    return Calibration(Draws(ranks, latents=draws.latents, dims=draws.dims, coords=draws.coords))


def _well_mixed(model: Model, sampler: Sampler | None, rng: np.random.Generator) -> Outcome:
    """Autocorrelation would pass for a posterior that is too narrow, so a slow run is made again, longer."""

    def run(draws: int) -> Outcome:
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            fit = sample(model, draws, chains=2, sampler=sampler, rng=rng, progress=False)
        if not fit.complete:  # Ctrl-C is meant for the whole calibration
            raise KeyboardInterrupt
        return behind(fit)

    first = run(_DRAWS)
    least = np.fmin.reduce(first.diagnosis.statistics.ess_bulk, initial=np.inf)
    return first if least >= RANKED else run(min(math.ceil(2 * RANKED / least), _MOST_STRETCH) * _DRAWS)


def _ranks(model: Model, truth: Values, draws: Draws, rng: np.random.Generator) -> Values:
    """The log likelihood is ranked too: a posterior that ignores the data ranks every latent uniformly."""
    values = {
        name: np.concatenate([truth[name], x]) for name, x in draws.pooled(RANKED).items() if name in truth
    }
    ranked = {name: values[name] for name in draws.latents}
    for part in pointwise_likelihood.all_pointwise(model):
        ranked[f"log p({part.name})"] = part.at(values).sum(1)
    return {
        name: (x[1:] < x[0]).sum(0) + rng.integers((x[1:] == x[0]).sum(0) + 1) for name, x in ranked.items()
    }
