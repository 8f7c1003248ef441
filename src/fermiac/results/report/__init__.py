"""A fit or a batch as one HTML file that needs no network and runs no script."""

from fermiac.results.report.diagram import Outline
from fermiac.results.report.pages import write_batch, write_fit

__all__ = ["Outline", "write_batch", "write_fit"]
