"""Figures as images inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from fermiac.errors import ModelError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 4500  # a panel with more is stored as pixels, which is slower but bounds its size
# Text stays text, so that the browser finds a font for every script, and the same fit gives the same file.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "fermiac", "savefig.bbox": None, "text.usetex": False}


class Section(NamedTuple):
    """A figure with a caption or, without an image, the reason that it is left out."""

    title: str
    text: str
    image: str = ""


def section(title: str, caption: str, draw: "Callable[[], Figure]") -> Section:
    """Draw a figure without showing it or leaving it open."""
    import matplotlib.pyplot as plt

    with plt.ioff(), plt.rc_context(_SVG), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        try:
            figure = draw()
        except ModelError as error:
            return Section(title, f"Left out: {error}")
        try:
            if shown := figure.get_suptitle().partition(";")[0]:  # the rest is advice for Python
                caption = f"{caption} Shown: {shown}."
                figure.suptitle("")
            return Section(title, caption, _image(figure))
        finally:
            plt.close(figure)


def _image(figure: "Figure") -> str:
    for ax in figure.axes:
        paths = [line.get_path() for line in ax.lines] + [patch.get_path() for patch in ax.patches]
        paths += [path for collection in ax.collections for path in collection.get_paths()]
        if sum(map(len, paths)) > _MOST_POINTS:
            for artist in (*ax.lines, *ax.patches, *ax.collections):
                artist.set_rasterized(True)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=110, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
