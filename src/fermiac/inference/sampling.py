"""`sample`: check the options, run the chains, and judge the result."""

import os
import warnings
from typing import Any

import numpy as np

from fermiac.errors import FitWarning, ModelError
from fermiac.inference.fit import Fit
from fermiac.inference.origin import Origin
from fermiac.inference.progress import Progress
from fermiac.inference.recording import draws_of
from fermiac.modeling import Model, Posterior, posterior_of
from fermiac.modeling.simulation import generator_of
from fermiac.native.cores import available_cores
from fermiac.results import diagnose
from fermiac.samplers import NUTS, Metropolis, Run, Sampler
from fermiac.samplers.options import whole
from fermiac.samplers.state import STAT_COUNT
from fermiac.samplers.threads import serial_blas


def sample(
    target: Any,
    draws: int = 1000,
    *,
    chains: int = 4,
    warmup: int | None = None,
    thin: int | None = None,
    sampler: Sampler | None = None,
    init: Any = None,
    rng: Any = None,
    cores: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Draw from the posterior of a model, or from a log-density function.

    Each chain takes `warmup` steps, then keeps `draws` draws that are `thin` steps apart. The default is
    NUTS where there is a gradient and tuned Metropolis elsewhere, and it chooses the warm-up and the lag.
    Chain 0 starts at `init` and the others around it; a list gives one start per chain. The draws depend on
    `rng` but not on `cores`. The progress bar shows on long runs, unless `progress` says otherwise.

    A fit with problems is returned with a `FitWarning`. Draws that would take more than half of the machine's
    memory are refused.
    """
    draws, chains = whole("draws", draws, 1), whole("chains", chains, 1)
    warmup = None if warmup is None else whole("warmup", warmup, 0)
    thin = None if thin is None else whole("thin", thin, 1, 10**9)
    cores = available_cores() if cores is None else whole("cores", cores, 1)
    if not (sampler is None or isinstance(sampler, Sampler)):
        raise ModelError(f"sampler must be an object such as fm.NUTS() or fm.Metropolis(), not {sampler!r}")
    generator = generator_of(rng)
    posterior = posterior_of(target, init)
    options: dict[str, Any] = {
        "draws": draws,
        "chains": chains,
        "warmup": warmup,
        "thin": thin,
        "sampler": sampler,
    }
    options |= {"init": posterior.inits, "cores": cores, "progress": progress}
    origin = Origin(target, options) if isinstance(target, Model) else Origin(plain=True)
    _check_size(posterior, chains, draws + (warmup or 0))
    sampler = sampler or (NUTS() if posterior.has_gradient and posterior.size else Metropolis())

    run = Run(posterior, chains, generator, cores)
    run.density(posterior.has_gradient and isinstance(sampler, NUTS))  # compiling may bring in SciPy's BLAS
    with Progress(progress) as bar, serial_blas(posterior.size), np.errstate(all="ignore"):
        run.on_round = bar.advance
        transition = sampler.warm_up(run, posterior.inits, warmup)
        thin = thin or transition.thin
        bar.begin("Sampling", draws)
        trace = run.advance(transition, draws, thin)
        record = draws_of(posterior, run, transition, trace, _describe(sampler, run, thin))
    fit = Fit(record, diagnose(record, cores), origin)
    if not fit.ok:
        warnings.warn("\n".join(["This fit should not be trusted:", *fit.problems]), FitWarning, stacklevel=2)
    return fit


def _check_size(posterior: Posterior, chains: int, length: int) -> None:
    if len(posterior.inits) not in (0, 1, chains):
        raise ModelError(
            f"init has {len(posterior.inits)} starts for {chains} chains: give one, or one per chain"
        )
    width = posterior.size + posterior.discrete
    if not width:
        raise ModelError("there is nothing to sample: declare an unknown with fm.latent")
    needed, limit = 16 * chains * length * (width + STAT_COUNT), _memory() / 2  # as points, and as variables
    if needed > limit:
        raise ModelError(
            f"{chains} chains of {length:,} draws and warm-up steps need {needed / 1e9:,.1f} GB, "
            f"and the limit is {limit / 1e9:,.1f} GB, half of this machine's memory: "
            "ask for fewer draws, with a larger thin="
        )


def _memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):  # Windows does not say
        return 16e9


def _describe(sampler: Sampler, run: Run, thin: int) -> str:
    steps = sum(window.points.shape[1] for window, _ in run.burn_in)
    lag = f", keeping one step in {thin}" if thin > 1 else ""
    return f"Sampled by {type(sampler).__name__} after {steps} warm-up steps{lag}."
