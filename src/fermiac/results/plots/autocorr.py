"""The autocorrelation of each chain, by lag."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import fft

from fermiac.diagnostics.columns import Floats
from fermiac.results.plots import canvas
from fermiac.results.plots.selection import Elements

_FEWEST_LAGS = 20  # enough to see that a chain has no memory


def draw(selection: Elements) -> Figure:
    """A panel for each element, up to twice the lag at which the mean autocorrelation dies out."""
    return canvas.panels(selection, _panel, "lag", "autocorrelation")


def _panel(ax: Axes, values: Floats) -> None:
    length = values.shape[1]
    size = fft.next_fast_len(2 * length, real=True)
    with np.errstate(all="ignore"):
        centred = values - values.mean(axis=1, keepdims=True)
        unit = (centred / np.abs(centred).max(axis=1, keepdims=True)).astype(np.float32)
        power = np.abs(fft.rfft(unit, size)) ** 2
        covariance = fft.irfft(power, size)[:, :length]
        correlation = covariance / covariance[:, :1]
    lags = max(_FEWEST_LAGS, 2 * int(np.argmax(np.nan_to_num(correlation).mean(axis=0) < 0.05)))
    ax.axhline(0, color="0.7", linewidth=0.7)
    for chain, curve in enumerate(correlation):
        ax.plot(curve[: lags + 1], color=canvas.colour(chain), linewidth=1)
    ax.margins(x=0)
    ax.locator_params(axis="x", integer=True)
