"""The options of `sample`, checked."""

from collections.abc import Collection
from typing import Any, NotRequired, TypedDict

from fermiac.errors import ModelError
from fermiac.mcmc import Sampler
from fermiac.mcmc.options import whole
from fermiac.runtime.parallel import available_cores


class Options(TypedDict):
    """The arguments of `sample` that a fit keeps, and that `update` and `extend` repeat."""

    draws: int
    chains: int
    warmup: int | None
    thin: int | None
    ess: NotRequired[int | None]  # files of the first release lack it
    sampler: Sampler | None
    cores: int
    progress: bool | None
    keep: NotRequired[list[str] | None]  # the names of the variables to store, if not all
    approximation: NotRequired[dict[str, Any]]  # the method and covariance, for a fit by `approximate`
    init: NotRequired[Any]  # once it has been checked against the target


def checked_options(
    draws: Any, chains: Any, warmup: Any, thin: Any, ess: Any, sampler: Any, cores: Any, progress: bool | None
) -> Options:
    """Check those that do not depend on the target."""
    if not (sampler is None or isinstance(sampler, Sampler)):
        raise ModelError(f"sampler must be an object such as fm.NUTS() or fm.Metropolis(), not {sampler!r}")
    return {
        "draws": whole("draws", draws, 1),
        "chains": whole("chains", chains, 1),
        "warmup": None if warmup is None else whole("warmup", warmup, 0),
        "thin": None if thin is None else whole("thin", thin, 1, 10**9),
        "ess": None if ess is None else whole("ess", ess, 1),
        "sampler": sampler,
        "cores": available_cores() if cores is None else whole("cores", cores, 1),
        "progress": progress,
    }


def with_keep(options: Options, keep: Any) -> Options:
    """The options with the names in `keep`, which are checked against each model later."""
    if keep is None:
        return options
    names = [keep] if isinstance(keep, str) else list(keep) if isinstance(keep, Collection) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise ModelError(f'keep takes the names of one or more variables, as in ["mu"], not {keep!r:.60}')
    return options | {"keep": sorted(set(map(str, names)))}
