"""The record of a run, and summaries and plots as functions of it."""

from fermiac.results.draws import Draws

__all__ = ["Draws"]
