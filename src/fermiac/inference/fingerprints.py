"""Plain descriptions of a model with its data and of a run's settings, by which a file knows its own."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac import distributions, samplers
from fermiac.errors import ModelError
from fermiac.modeling import Model, Posterior
from fermiac.modeling.story import Role
from fermiac.results.packing import pack
from fermiac.target import Values

_ROUNDING = 1e-11  # between processors, in a log density
_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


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


def described(value: Any) -> Any:
    """Settings as plain data, with each sampler or distribution as its class's name and its attributes."""
    if isinstance(value, Mapping):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(described, value))
    if isinstance(value, samplers.Sampler) or hasattr(value, "logpdf"):
        name = type(value).__name__
        name = name if _built_in(name) is type(value) else f"your {name}"
        return {"/": name, **described(getattr(value, "__dict__", {}))}  # no variable's name has a slash
    nameless = callable(value) or repr(value).endswith(f"{id(value):x}>")  # an address is new in each process
    return type(value).__name__ if nameless else value


def rebuilt(value: Any) -> Any:
    """The inverse of `described`, for Fermiac's own classes. Others stay as they are described."""
    if isinstance(value, list | tuple):
        return type(value)(map(rebuilt, value))
    if not isinstance(value, dict):
        return value
    parts = {key: rebuilt(item) for key, item in value.items() if key != "/"}
    if "/" not in value:
        return parts
    if not (kind := _built_in(value["/"])):
        return value
    instance: Any = object.__new__(kind)
    vars(instance).update(parts)
    return instance


def usable(sampler: Any) -> Any:
    """A sampler that may have come from a file, checked to have come back whole."""

    def check(value: Any) -> None:
        if isinstance(value, dict) and "/" in value:
            raise ModelError(f"the sampler of this fit uses {value['/']}, which no file holds: sample anew")
        parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for part in value if isinstance(value, list | tuple) else parts.values():
            check(part)

    check(sampler)
    return sampler


def _built_in(name: str) -> Any:
    found = [getattr(home, name) for home in (samplers, distributions) if name in home.__all__]
    return found[0] if found and isinstance(found[0], type) else None


def seed_of(rng: Any, generator: np.random.Generator) -> Any:
    """What repeats a run that was given `rng`: a seed, or else the state of its unused generator."""
    sequence: Any = generator.bit_generator.seed_seq
    if rng is None or isinstance(rng, int | np.integer):
        return int(sequence.entropy)
    return generator.bit_generator.state


def generator_at(seed: Any) -> np.random.Generator:
    """The generator for a seed or a state."""
    if not isinstance(seed, Mapping):
        return np.random.default_rng(seed)
    if (name := seed["bit_generator"]) not in _GENERATORS:
        raise ModelError(f"a run with the generator {name} cannot go on: use one of {', '.join(_GENERATORS)}")
    generator = np.random.Generator(getattr(np.random, name)(0))
    generator.bit_generator.state = seed
    return generator
