"""From a model function and a data set to a fit, here or on a cluster."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fermiac.cli.dataset import Dataset, ModelMaker
from fermiac.cli.options import with_flags
from fermiac.cli.source import explain
from fermiac.cli.terminal import say
from fermiac.errors import ModelError
from fermiac.inference import Fit, Fits, approximate, sample, sample_many
from fermiac.inference.fit import behind
from fermiac.inference.runs.seeds import keys_of
from fermiac.models.definition import Model

_MOST_FAILURES = 5  # that are explained, which is about a screenful
_CONNECT_SECONDS = 10  # for a scheduler to answer


def fit_dataset(
    function: ModelMaker, source: Path | None, dataset: Dataset, scheduler: str | None, **options: Any
) -> Fit | Fits:
    """One fit, or one for each group. A group that fails is explained, and only stops the rest if all do.

    With a `method` among the options, even None, the fits are approximations.
    """

    def describe(error: BaseException, label: Any = None) -> str | None:
        message = explain(error, source)
        return message and dataset.located(with_flags(message), function, label)

    with _client(scheduler) as executor:
        one, many = (approximate, _approximate_many) if "method" in options else (sample, sample_many)
        options |= {} if "method" in options else {"executor": executor, "progress": sys.stderr.isatty()}
        if not dataset.groups:
            try:
                return one(dataset.model(function), **options)
            except Exception as error:
                if message := describe(error):
                    raise ModelError(message) from None
                raise
        fits = many({label: dataset.model(function, label) for label in dataset.groups}, **options)
    failures = [
        f"group {label}: {describe(_retraced(dataset.model(function, label), error), label) or repr(error)}"
        for label, error in list(fits.failed.items())[:_MOST_FAILURES]
    ]
    if failures and not fits:
        raise ModelError(f"every group failed. The first is {failures[0]}")
    for failure in failures:
        say(f"error in {failure}")
    return fits


def _approximate_many(models: Mapping[Any, Model], rng: int | None, **options: Any) -> Fits:
    """Each group's draws depend on the seed and on its label alone."""
    seed = int(np.random.default_rng(rng).integers(2**63))
    outcomes, failed = {}, dict[Any, BaseException]()
    for (label, model), key in zip(models.items(), keys_of(models), strict=True):
        try:
            outcomes[label] = behind(approximate(model, rng=np.random.default_rng([key, seed]), **options))
        except Exception as error:
            failed[label] = error
    return Fits(outcomes, failed)


def _retraced(model: Model, error: BaseException) -> BaseException:
    """An error from a worker comes without its frames, so the model is run again here to find the line."""
    try:
        model.trace  # noqa: B018
    except Exception as local:
        return local
    return error


def _client(address: str | None) -> Any:
    if address is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ModelError("--scheduler needs Dask: pip install distributed") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ModelError(
            f"no Dask scheduler answers at {address} ({error}): give the address that `dask scheduler` prints"
        ) from None
