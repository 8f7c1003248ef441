"""A run's options as plain data, and back."""

from collections.abc import Mapping
from typing import Any

from fermiac import distributions, mcmc
from fermiac.errors import ModelError


def described(value: Any) -> Any:
    """Settings as plain data, with each sampler or distribution as its class's name and its attributes."""
    if isinstance(value, Mapping):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(described, value))
    if isinstance(value, mcmc.Sampler) or hasattr(value, "logpdf"):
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
    found = [getattr(home, name) for home in (mcmc, distributions) if name in home.__all__]
    return found[0] if found and isinstance(found[0], type) else None
