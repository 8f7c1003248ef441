"""`sample_many`: one fit for each of many data sets."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from fermiac.errors import ModelError, guided, warn
from fermiac.inference.fits import Fits
from fermiac.inference.runs import limits
from fermiac.inference.runs.options import checked_options, with_keep
from fermiac.inference.runs.outcome import Outcome
from fermiac.mcmc import Sampler
from fermiac.models import Model
from fermiac.models.definition import ModelFunction, as_model

_HINTS = {
    "failed": "fits.failed has the errors.",
    "flagged": "fits.flagged lists the fits in doubt.",
    "unfinished": "fits.unfinished lists what is left. With checkpoint=, the same call goes on from here.",
}


@guided
def sample_many(
    models: Mapping[Any, Any] | Iterable[Any],
    draws: int = 1000,
    *,
    chains: int = 4,
    warmup: int | None = None,
    thin: int | None = None,
    ess: int | None = None,
    keep: str | Sequence[str] | None = None,
    sampler: Sampler | None = None,
    init: Any = None,
    rng: Any = None,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: Any = None,
    progress: bool | None = None,
) -> Fits:
    """Fit each of a list of models, or of a dict of them by label. The options are those of `sample`.

    A data set's draws depend on `rng` and its label alone. One that fails lands in `fits.failed` and the rest
    finish, with one `FitWarning` for the batch. Ctrl-C returns those that have finished.

    An `executor`, a `concurrent.futures.Executor` or a Dask client, gets the data sets in chunks, and each
    fit takes one core there. With a `checkpoint` path, every fit is logged as it
    comes in, and the same call fits only those that are missing.
    """
    from fermiac.inference.parallel.dispatch import fit_all

    options = with_keep(checked_options(draws, chains, warmup, thin, ess, sampler, cores, progress), keep)
    targets = _labelled(models)
    limits.check_batch(len(targets), options["chains"], options["draws"])
    return _collected(targets, fit_all(targets, options, init, rng, executor, checkpoint))


def _labelled(models: Any) -> dict[Hashable, Any]:
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise ModelError(f"fm.sample_many needs a list or a dict of models, not {models!r:.60}")
    pairs = list(models.items() if hasattr(models, "items") else enumerate(models))
    if not pairs:
        raise ModelError("fm.sample_many was given no models: pass one for each data set")
    if len(targets := dict(pairs)) < len(pairs):
        raise ModelError("two data sets have the same label: give each its own")
    for label, target in pairs:
        if isinstance(target, ModelFunction) or not (isinstance(target, Model) or callable(target)):
            as_model(target, f"fm.sample_many, for data set {label!r},")
    return targets


def _collected(labels: Iterable[Hashable], outcomes: Mapping[Hashable, Any]) -> Fits:
    ordered = {label: outcomes.get(label) for label in labels}
    fits = Fits(
        {label: x for label, x in ordered.items() if isinstance(x, Outcome)},
        {label: x for label, x in ordered.items() if isinstance(x, Exception)},
        [label for label, x in ordered.items() if x is None],
    )
    if problems := fits.problems:
        warn("\n".join([*problems, *(hint for name, hint in _HINTS.items() if getattr(fits, name))]))
    return fits
