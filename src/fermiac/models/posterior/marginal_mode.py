"""The marginal mode of a hierarchy, whose joint density has no peak."""

from collections.abc import Collection
from typing import TYPE_CHECKING, cast

import numpy as np

from fermiac.approx.lbfgs import maximise
from fermiac.approx.objective import function_objective, objective_of
from fermiac.models.posterior.sources import standardised_posterior
from fermiac.models.posterior.target import Posterior
from fermiac.target import Floats, Values

if TYPE_CHECKING:
    from fermiac.models.posterior.standardised import StandardisedPosterior

_PAIRS, _TRAJECTORIES = 4, 3  # of opposite draws of the block, and of the dynamics that correct each
_ITERATIONS, _TOLERANCE = 200, 1e-9
_DIFFERENCE = 1e-4  # in standard deviations


def marginal_mode(
    plain: Posterior, rising: Collection[str], rng: np.random.Generator
) -> tuple[Values, list[str]] | None:
    """The values and the parameters' names, if the density is `rising` along those of a Gaussian block."""
    found = standardised_posterior(plain.model, marginal=True)
    if not found.standardised:
        return None
    posterior = cast("StandardisedPosterior", found)
    if not set(names := posterior.parameters[0]) & set(rising):
        return None
    parameters = _parameters_at_mode(posterior, rng)
    posterior.straighten()
    start, free = np.zeros((1, posterior.size)), np.arange(posterior.size) >= len(parameters)
    start[0, ~free] = parameters
    point = maximise(objective_of(posterior, True), start, free.astype(float), _ITERATIONS, _TOLERANCE).points
    return posterior.constrain(point, posterior.settings), names


def _parameters_at_mode(posterior: "StandardisedPosterior", rng: np.random.Generator) -> Floats:
    """In standard coordinates, the density at a typical draw of the block is the marginal one."""
    from fermiac.models.gaussian.mode import equilibrated  # which imports scipy.sparse

    objective, count = objective_of(posterior, True), posterior.parameters[1]
    steps = _DIFFERENCE * np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])

    def density(parameters: Floats, block: Floats) -> tuple[float, Floats]:
        (value,), (slopes,) = objective.with_gradients(np.concatenate([parameters, block]))
        return value, slopes

    noise = rng.standard_normal((_PAIRS, 1 + _TRAJECTORIES, posterior.size - count))
    blocks = [equilibrated(density, np.zeros(count), x) for x in (*noise, *-noise)]

    def marginal(parameters: Floats) -> tuple[float, Floats]:
        values, slopes = objective.with_gradients(np.array([np.r_[parameters, x] for x in blocks]))
        here, *around = posterior.parameter_log_jacobian(parameters + steps)
        change = np.subtract(*np.reshape(around, (2, count))) / (2 * _DIFFERENCE)
        return values.mean() - here, slopes[:, :count].mean(0) - change

    found = maximise(function_objective(marginal, count), steps[:1], np.ones(count), _ITERATIONS, _TOLERANCE)
    return np.asarray(found.points[0])
