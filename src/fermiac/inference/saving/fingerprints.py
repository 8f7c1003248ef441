"""A plain description of a model with its data, by which a file knows its own."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.io.packing import pack, unpack
from fermiac.models import Model
from fermiac.models.tracing.trace import ModelTrace, Role
from fermiac.results import Draws
from fermiac.target import Values

_ROUNDING = 1e-11  # between processors, in a log density


def fingerprint(model: Model, probes: Sequence[Values]) -> dict[str, Any]:
    """The variables, labels and data of a model, and its log density at the probes.

    The density speaks for all that cannot be inspected: priors, predictors and functions called as they are.
    """
    trace = model.trace
    names = dict.fromkeys(site.variable_name for site in (model.joint.unknowns if probes else ()))
    probes = [{name: probe[name] for name in names if name in probe} for probe in probes]
    return {
        "variables": {name: (site.role.value, site.shape) for name, site in trace.sites.items()},
        "labels": _labels(trace),
        "data": _data(trace),
        "probes": probes,
        "heights": [_height(model, probe) for probe in probes],
    }


def digest(trace: ModelTrace) -> int:
    """A number for the labels and the observed data alone."""
    return zlib.crc32(ascii((_labels(trace), _data(trace))).encode())


def _labels(trace: ModelTrace) -> dict[str, bytes]:
    return {name: pack(list(labels.tolist())) for name, labels in trace.coords.items()}


def _data(trace: ModelTrace) -> dict[str, str]:
    return {site.name: _digest(*site.data) for site in trace.with_role(Role.OBSERVED)}


@np.errstate(all="ignore")
def _digest(*arrays: Any) -> str:
    """In single precision, since data such as `np.log(y)` differ between processors in their last bit."""
    rounded = [np.where(np.isnan(x), np.nan, x + 0.0).astype("<f4") for x in arrays]
    return hashlib.blake2b(b"".join(x.tobytes() for x in rounded), digest_size=16).hexdigest()


def _height(model: Model, probe: Values) -> float:
    try:
        return model.logp(**probe)
    except ModelError:
        return np.nan


def probes_of(draws: Draws) -> list[Values]:
    """The first and the last draw. Of a latent that was not stored, only the last is known."""
    last = {name: x["last"] for name, x in draws.unstored.items()}
    return [{name: x[end, end] for name, x in draws.values.items()} | last for end in (0, -1)]


def difference(known: Mapping[str, Any], model: Model) -> str | None:
    """A phrase that says how a model differs from a fingerprint, if it does."""
    found = fingerprint(model, [])
    for name, labels in known["labels"].items():  # NumPy's text equals Python's, but is packed otherwise
        if name in found["labels"] and unpack(labels) == unpack(found["labels"][name]):
            found["labels"][name] = labels
    for part, phrase in [
        ("variables", "another model or other data, where the variable {} differs"),
        ("labels", "other data, where {} has other labels"),
        ("data", "other data for {}"),
    ]:
        if name := first_difference(known[part], found[part]):
            return phrase.format(name)
    return other_heights(known["heights"], [_height(model, probe) for probe in known["probes"]])


def other_heights(known: Any, found: Any) -> str | None:
    """The same for values of the log density."""
    same = np.allclose(found, known, _ROUNDING, _ROUNDING, equal_nan=True)
    return None if same else "another model or other data, whose log density differs"


def first_difference(a: Mapping[str, Any], b: Mapping[str, Any]) -> str | None:
    """The first key whose plain value is not the same in both."""
    return next((key for key in (*a, *b) if pack(a.get(key)) != pack(b.get(key))), None)
