"""Checks of the numbers that configure a run."""

import numbers

from fermiac.errors import ModelError


def whole(name: str, value: object, least: int, most: float = float("inf")) -> int:
    """`value` as an int within the bounds."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    bounds = f"of at least {least}" if most == float("inf") else f"from {least} to {most}"
    raise ModelError(f"{name} must be a whole number {bounds}, not {value!r}")


def between(name: str, value: object, lower: float, upper: float) -> float:
    """`value` as a float strictly between the bounds."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and lower < float(value) < upper:
        return float(value)
    raise ModelError(f"{name} must be a number above {lower:g} and below {upper:g}, not {value!r}")
