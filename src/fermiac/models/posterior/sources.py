"""From whatever `fm.sample` was given to a posterior."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.distributions.families.process import GaussianProcess
from fermiac.errors import ModelError
from fermiac.graph import asarray
from fermiac.graph.host_callback import Callback
from fermiac.models.definition import Model, ModelFunction, as_model, checked_values
from fermiac.models.gaussian.block import Inexact, Unsuitable, block_of
from fermiac.models.posterior.log_density_function import LogDensity, log_density, model_of
from fermiac.models.posterior.target import Posterior
from fermiac.models.tracing.trace import Role
from fermiac.runtime.blas import one_thread
from fermiac.target import Values


def posterior_of(target: Any, init: Any, caller: str = "fm.sample", standardise: bool = False) -> Posterior:
    """The posterior of a model or a log-density function."""
    return (standardised_posterior if standardise else Posterior)(*source_of(target, init, caller))


def source_of(target: Any, init: Any, caller: str) -> tuple[Model, list[Values], list[str], Callback | None]:
    """The arguments of its `Posterior`, with `init` checked and made a list of dicts."""
    listed = isinstance(init, list | tuple) and bool(init) and all(isinstance(x, Mapping) for x in init)
    inits = [] if init is None else list(init) if listed else [init]
    notes, original = [], None
    if isinstance(target, Model | ModelFunction):
        model = resolved(as_model(target, caller))
        if inits and not isinstance(inits[0], Mapping):
            raise ModelError(f'init must be a dict by name, such as {{"mu": 0.0}}, not {init!r:.60}')
    elif not callable(target):
        raise ModelError(f"{caller} needs a model or a log-density function, not {target!r:.60}")
    elif not inits:
        raise ModelError(
            'a plain function needs a start: pass init={"mu": 0.0} for named arguments, or an array for one '
            "array. A function that calls fm.latent needs @fm.model"
        )
    else:
        by_name = isinstance(inits[0], Mapping)
        inits = inits if by_name else [{"x": init}]
        start = {name: np.array(asarray(value)) for name, value in inits[0].items()}
        model, note, original = model_of(
            target if isinstance(target, LogDensity) else log_density(target), start, by_name
        )
        notes.append(note)
    names = [site.name for site in model.trace.with_role(Role.LATENT)]
    inits = [checked_values(model.trace, values, names) for values in inits]
    return model, inits, notes, original


def resolved(model: Model) -> Model:
    """The model, once the approximations of any Gaussian processes in it are settled."""
    if not model.approximations and any(isinstance(x.d, GaussianProcess) for x in model.trace.sites.values()):
        from fermiac.models.posterior.processes import Approximations  # SciPy is slow to import

        with one_thread(), np.errstate(all="ignore"):
            model.approximations = found = Approximations(model, standardised_posterior)
        model.marginal = found.marginal
    return model


def standardised_posterior(model: Model, *args: Any, marginal: bool = False) -> Posterior:
    """The posterior in the coordinates of its Gaussian structure, if it has any that pays under NUTS.

    With `marginal` they must show the marginal density of the parameters, which is worth it at any size.
    """
    with contextlib.suppress(Unsuitable, np.linalg.LinAlgError), np.errstate(all="ignore"):
        block, options = block_of(model.marginal, marginal), {"freeze": not marginal}
        from fermiac.models.posterior import standardised  # scipy.sparse is slow to import

        while True:
            try:
                with one_thread():
                    return standardised.StandardisedPosterior(block, model, *args, **options)
            except Inexact as error:
                options[error.args[0]] = False
    return Posterior(model, *args)
