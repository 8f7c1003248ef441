"""A picture of a distribution."""

from typing import Any

import numpy as np

from fermiac.distributions import fallbacks
from fermiac.errors import ModelError

_MOST_CURVES = 12
_POINTS = 400


def plot_density(d: Any, ax: Any) -> Any:
    """Draw one curve, or one set of stems if discrete, for each element of the batch."""
    name = type(d).__name__
    if d.event_ndim or not d.proper:
        raise ModelError(f"{name} is not a proper distribution of single numbers, so it has no curve to plot")
    shape = np.shape(d.logpdf(np.ones(())))
    if np.prod(shape) > _MOST_CURVES:
        raise ModelError(f"{name} has shape {shape}: plot at most {_MOST_CURVES} distributions at once")
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
    for _, element in fallbacks.elements(d, shape):
        x = _grid(element)
        y = element.pdf(x)
        label = name if repr(element).startswith("<") else repr(element)
        (line,) = ax.plot(x, y, "o" if d.discrete else "-", markersize=4, label=label)
        if d.discrete:
            ax.vlines(x, 0, y, color=line.get_color(), alpha=0.5)
            ax.xaxis.get_major_locator().set_params(integer=True)
        else:
            ax.fill_between(x, y, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set(xlabel="value", ylabel="probability" if d.discrete else "density")
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    for text in ax.legend(frameon=False).get_texts():
        text.set_parse_math(False)
    return ax


def _grid(d: Any) -> Any:
    """Points that cover the bulk, cut short in heavy tails and carried to an end of the support nearby."""
    first, low, high, last = d.ppf(np.array([0.0005, 0.1, 0.9, 0.9995]))
    reach = 1.5 * (high - low) + 3 * d.discrete
    first, last = max(first, low - reach), min(last, high + reach)
    lower, upper = fallbacks.bounds(d.support)
    margin = 0.1 * (last - first)
    first, last = (lower if first - margin <= lower else first), (upper if last + margin >= upper else last)
    x = np.linspace(first, last, _POINTS)
    return np.unique(np.round(x)) if d.discrete else x[np.isfinite(d.pdf(x))]
