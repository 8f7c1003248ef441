"""A plain description of a model with its data, by which a file knows its own."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.modeling import Model, Posterior
from fermiac.modeling.language.story import Role
from fermiac.results.packing import pack
from fermiac.target import Values

_ROUNDING = 1e-11  # between processors, in a log density


def fingerprint(model: Model, probes: Sequence[Values]) -> dict[str, Any]:
    """The variables, labels and data of a model, and its log density at the probes.

    The density speaks for all that cannot be inspected: priors, predictors and functions called as they are.
    """
    story, names = model.story, dict.fromkeys(site.name.partition("/")[0] for site in model.joint.unknowns)
    probes = [{name: probe[name] for name in names if name in probe} for probe in probes]
    return {
        "variables": {name: (site.role.value, site.shape) for name, site in story.sites.items()},
        "labels": {name: pack(list(labels.tolist())) for name, labels in story.coords.items()},
        "data": {site.name: _digest(site.value, site.upper) for site in story.with_role(Role.OBSERVED)},
        "probes": probes,
        "heights": [_height(model, probe) for probe in probes],
    }


@np.errstate(all="ignore")
def _digest(*arrays: Any) -> str:
    """In single precision, since data such as `np.log(y)` differ between processors in their last bit."""
    rounded = [np.where(np.isnan(x), np.nan, x + 0.0).astype("<f4") for x in arrays if x is not None]
    return hashlib.blake2b(b"".join(x.tobytes() for x in rounded), digest_size=16).hexdigest()


def _height(model: Model, probe: Values) -> float:
    try:
        return model.logp(**probe)
    except ModelError:
        return np.nan


@np.errstate(all="ignore")
def probes_before_sampling(posterior: Posterior) -> list[Values]:
    """Values at which a sampler might start: at and near any `init`, else from the prior and near 0."""
    rng, size = np.random.default_rng(0), posterior.size
    points = np.array(posterior.guess(4, rng))
    points[:2, :size] = rng.uniform(-0.5, 0.5, (2, size))
    for init in posterior.inits[:1]:
        values = {name: np.repeat(x[None], len(points), axis=0) for name, x in init.items()}
        points = posterior.unconstrain(values, points, posterior.settings)
        points[1:, :size] += rng.uniform(-0.1, 0.1, (len(points) - 1, size))
    probes = []
    for point in points:
        with contextlib.suppress(ModelError):
            probes.append(
                {k: x[0] for k, x in posterior.record(point[None], posterior.settings, rng).items()}
            )
    return probes


def difference(known: Mapping[str, Any], model: Model) -> str | None:
    """A phrase that says how a model differs from a fingerprint, if it does."""
    found = fingerprint(model, [])
    for part, phrase in [
        ("variables", "another model or other data, where the variable {} differs"),
        ("labels", "other data, where {} has other labels"),
        ("data", "other data for {}"),
    ]:
        if name := first_difference(known[part], found[part]):
            return phrase.format(name)
    heights = [_height(model, probe) for probe in known["probes"]]
    if not np.allclose(heights, known["heights"], _ROUNDING, _ROUNDING, equal_nan=True):
        return "another model or other data, whose log density differs"
    return None


def first_difference(a: Mapping[str, Any], b: Mapping[str, Any]) -> str | None:
    """The first key whose plain value is not the same in both."""
    return next((key for key in (*a, *b) if pack(a.get(key)) != pack(b.get(key))), None)
