"""A picture of a distribution."""

import textwrap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.distributions import attributes
from fermiac.errors import ModelError

_MOST_CURVES = 12  # about as many as colours can tell apart
_POINTS = 400  # about one to a pixel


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
    for _, element in attributes.elements(d, shape):
        label = name if repr(element).startswith("<") else repr(element if shape else d)
        _draw(ax, element, textwrap.fill(label, 60))
    ax.set(xlabel="value", ylabel="probability" if d.discrete else "density")
    if d.discrete:
        ax.locator_params(axis="x", integer=True)
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    legend = ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax


def _draw(ax: Any, d: Any, label: str) -> None:
    x = _grid(d)
    atoms = x if d.discrete else _atoms(d)
    curve = x[~np.isin(x, atoms)]
    if d.discrete:
        (line,) = ax.plot(x, d.pdf(x), "o", markersize=4, label=label)
    else:
        (line,) = ax.plot(curve, d.pdf(curve), label=label)
        ax.fill_between(*line.get_data(), color=line.get_color(), alpha=0.15, linewidth=0)
        ax.scatter(atoms, d.pdf(atoms), s=16, color=line.get_color())
    ax.vlines(atoms, 0, d.pdf(atoms), color=line.get_color(), alpha=0.5)


def _atoms(d: Any) -> NDArray[Any]:
    """The point masses of a continuous distribution: the values that several quantiles share."""
    if not d.has_atoms:
        return np.empty(0)
    values, counts = np.unique(d.ppf(np.linspace(0.0005, 0.9995, 1000)), return_counts=True)
    return values[counts > 1]


def _grid(d: Any) -> NDArray[Any]:
    """Points that cover the bulk, cut short in heavy tails and carried to an end of the support nearby."""
    first, low, high, last = d.ppf(np.array([0.0005, 0.03, 0.97, 0.9995]))
    reach = 0.5 * (high - low) + 3 * d.discrete
    first, last = max(first, low - reach), min(last, high + reach)
    lower, upper = attributes.bounds(d.support)
    margin = 0.1 * (last - first)
    first, last = (lower if first - margin <= lower else first), (upper if last + margin >= upper else last)
    x = np.linspace(first, last, _POINTS)
    return np.unique(np.round(x)) if d.discrete else x[np.isfinite(d.pdf(x))]
