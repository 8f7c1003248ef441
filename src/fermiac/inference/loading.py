"""`load`: a fit or a batch from its file."""

from typing import Any

from fermiac.inference.fit import Fit
from fermiac.inference.fits import Fits
from fermiac.inference.saving import storage
from fermiac.io import netcdf


def load(path: Any, *, model: Any = None) -> Any:
    """The `Fit` or `Fits` that `save` wrote. Loading runs no code.

    To predict, update or extend, pass the `model` with its data, or the log-density function; for a batch,
    the list or dict of models. Any but the one that was sampled is refused.
    """
    record, arrays = netcdf.read(path)
    if "fit" in record:
        return Fit(storage.restore(record["fit"], arrays, model))
    return Fits(*storage.restore_many(record, arrays, model))
