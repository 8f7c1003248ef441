"""`sample_many`: one fit for each of many data sets."""

import contextlib
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from fermiac.errors import FitWarning, ModelError
from fermiac.inference.fit import Fit
from fermiac.inference.fits import Fits
from fermiac.inference.progress import Progress
from fermiac.inference.sampling import sample
from fermiac.inference.seeds import keys_of
from fermiac.modeling.simulation import generator_of
from fermiac.native.cores import available_cores


def sample_many(
    models: Mapping[Any, Any] | Iterable[Any],
    draws: int = 1000,
    *,
    rng: Any = None,
    cores: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Fits:
    """Fit each of a list of models, or of a dict of them by label. The options are those of `sample`."""
    from concurrent.futures import ThreadPoolExecutor

    from fermiac.inference.chunks import Chunks
    from fermiac.inference.executors import Workers

    labelled: dict[Hashable, Any] = dict(models.items() if hasattr(models, "items") else enumerate(models))
    if not labelled:
        raise ModelError("fm.sample_many was given no models")
    seed = int.from_bytes(generator_of(rng).bytes(16))
    jobs = dict(zip(labelled, zip(labelled.values(), keys_of(labelled), strict=True), strict=True))
    outcomes: dict[Hashable, Any] = {}

    def work(job: Any) -> Fit:
        return sample(
            job[0], draws, rng=np.random.default_rng([seed, job[1]]), cores=1, progress=False, **options
        )

    def deliver(label: Hashable, outcome: Any) -> None:
        outcomes[label] = outcome
        bar.advance(1)

    with Progress(progress) as bar, warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore", FitWarning)
        bar.begin("Fitting", len(jobs))
        pool = executor or stack.enter_context(ThreadPoolExecutor(cores or available_cores()))
        Chunks(Workers(pool), work, deliver).run(jobs)
    fits = Fits(
        {label: outcomes[label] for label in labelled if isinstance(outcomes[label], Fit)},
        {label: outcomes[label] for label in labelled if not isinstance(outcomes[label], Fit)},
    )
    if not fits.ok:
        warnings.warn("\n".join(fits.problems), FitWarning, stacklevel=2)
    return fits
