"""Checks on observed data, before any sampling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.distributions import Distribution
from fermiac.distributions.attributes import known_bounds
from fermiac.distributions.numerics import last_axes
from fermiac.errors import ModelError
from fermiac.graph import Node, Shape, asarray, holds_node
from fermiac.graph.conversion import is_frozen
from fermiac.graph.ops.views import broadcasts
from fermiac.models.tracing.trace import Site


def read(name: str, d: Distribution, value: Any, upper: Any) -> tuple[Any, Any, Shape]:
    """The value, the upper end and the shape of data that are to be fitted, with NaN for what is missing."""
    if value is None:
        if -1 in d.shape:
            raise ModelError(f"{name} is a series of no set length: pass np.full(n, np.nan) in place of None")
        return np.full(d.shape, np.nan), None, d.shape
    value = frozen(name, value)
    _check_shape(name, d, value.shape)
    if upper is not None:
        return value, _check_upper(name, d, value, frozen(f"upper of {name}", upper)), value.shape
    _check_support(name, d, value, np.isnan(value))
    return value, None, value.shape


def read_weights(name: str, d: Distribution, value: Any, weights: Any, checked: bool) -> Any:
    """A weight for each outcome, which is 1 where the outcome is missing. Predictions need no valid ones."""
    if weights is None:
        return None
    if holds_node(weights):
        raise ModelError(f"the weights of {name} depend on a latent, but must be data: use fm.factor")
    weights, absent = frozen(f"weights of {name}", weights), np.isnan(value).all(last_axes(d.event_ndim))
    if not broadcasts(weights.shape, absent.shape):
        if not checked or absent.all():
            return None
        raise ModelError(
            f"{name} has outcomes of shape {absent.shape} but weights of shape {weights.shape}: "
            "give one weight for each outcome, where a vector or a series is one outcome"
        )
    weights = np.where(absent, 1.0, weights)
    if checked and (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ModelError(
            f"the weights of {name} hold {weights[wrong][0]:g}{place(wrong)}: "
            "each must be finite, and 0 or more"
        )
    return weights


def filled(site: Site, unknown: Callable[[], Any]) -> Any:
    """What `fm.observe` returns: the data, with the `unknown` values in their gaps."""
    missing, whole = np.isnan(site.value), site.d.discrete and site.upper is None
    known = np.where(missing, 0, site.value).astype(np.int64) if whole else site.value
    return np.where(missing, unknown(), known) if missing.any() else known[()]


def place(wrong: Any) -> str:
    """Where the first true element is, as a phrase."""
    index = ", ".join(str(i) for i in np.argwhere(wrong)[0]) if wrong.ndim else ""
    count = int(wrong.sum())
    return (f" at index {index}" if index else "") + (f" (and {count - 1:,} more)" if count > 1 else "")


def frozen(name: str, value: Any) -> Any:
    """Data as an array that nobody can change."""
    try:
        array = asarray(value)
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
    if isinstance(array, Node):
        raise ModelError(
            f"{name} depends on a latent, but fm.observe takes data: move the latent into the distribution, "
            "or use fm.factor(name, d.logpdf(value)) and add the Jacobian yourself"
        )
    if not is_frozen(array):
        array = array.copy()
        array.flags.writeable = False
    return array


def suited(name: str, d: Distribution, shape: Shape) -> Distribution:
    """The distribution for a variable of this shape."""
    try:
        return type(d).for_shape(d, shape)
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None


def fits(d: Distribution, shape: Shape) -> bool:
    """Whether the distribution broadcasts to data of this shape."""
    split, own = len(shape) - d.event_ndim, len(d.shape) - d.event_ndim
    event = split >= 0 and all(n in (m, -1) for n, m in zip(d.shape[own:], shape[split:], strict=True))
    return event and broadcasts(d.shape[:own], shape[:split])


def _check_shape(name: str, d: Distribution, shape: Shape) -> None:
    if not fits(d, shape):
        advice = (
            "give one observation per element. Index a group's latent by its codes, as in a[group], "
            "and use X @ beta for a matrix"
        )
        if [n for n in shape if n != 1] == [n for n in d.shape if n != 1]:
            advice = "drop the axis of length 1 with .ravel()"
        elif -1 in d.shape:
            advice = (
                "-1 is the axis of time, and those before it are for separate series. "
                "A transition that changes with time needs an entry for each step, or for each but the first"
            )
        raise ModelError(f"{name} has shape {shape} but {type(d).__name__} has shape {d.shape}: {advice}")


def _check_support(name: str, d: Distribution, value: Any, skip: Any) -> None:
    """Refuse what no value of the latents could produce."""
    lower, upper = known_bounds(d.support)
    kind = type(d).__name__
    if d.discrete and (wrong := ~skip & (np.floor(value) != value)).any():
        raise ModelError(
            f"{name} holds {value[wrong][0]:g}{place(wrong)}, but {kind} counts in whole numbers: "
            "pass counts, or choose a continuous distribution"
        )
    least, greatest = value.min(initial=np.inf), value.max(initial=-np.inf)
    within = np.all(lower < least) and np.all(greatest < upper)
    if not within and (wrong := ~skip & ((value < lower) | (value > upper) | np.isinf(value))).any():
        ends = [np.broadcast_to(end, value.shape)[wrong][0] for end in (lower, upper)]
        raise ModelError(
            f"{name} holds {value[wrong][0]:g}{place(wrong)}, outside the support of {kind}, "
            f"from {ends[0]:g} to {ends[1]:g}: check the data, or choose a distribution that allows it"
        )
    if not d.event_ndim or isinstance(inside := d.contains(value), Node):
        return
    if (wrong := ~(inside | skip.any(last_axes(d.event_ndim)))).any():
        raise ModelError(f"{name} is outside the support of {kind}{place(wrong)}: check the data")


def _check_upper(name: str, d: Distribution, value: Any, upper: Any) -> Any:
    if d.event_ndim:
        raise ModelError(f"{name} cannot take upper=, since {type(d).__name__} has no cdf")
    if not broadcasts(upper.shape, value.shape):
        raise ModelError(f"{name} has shape {value.shape} but its upper has shape {upper.shape}")
    upper = np.broadcast_to(upper, value.shape)
    if (wrong := ~np.isnan(value) & ~(upper >= value)).any():
        raise ModelError(
            f"upper of {name} is {upper[wrong][0]:g} where the value is {value[wrong][0]:g}{place(wrong)}: "
            "it must equal the value for an exact outcome, and be larger, or inf, for a censored one"
        )
    _check_support(name, d, value, upper != value)
    return upper
