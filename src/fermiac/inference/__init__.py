"""From a model or a function to a checked fit."""

from fermiac.inference.fit import Fit
from fermiac.inference.sampling import sample

__all__ = ["Fit", "sample"]
