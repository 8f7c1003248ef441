"""From a model or a function to a checked fit."""

from fermiac.inference.approximating import approximate
from fermiac.inference.batch import sample_many
from fermiac.inference.calibration import calibrate
from fermiac.inference.comparison import compare
from fermiac.inference.fit import Fit
from fermiac.inference.fits import Fits
from fermiac.inference.loading import load
from fermiac.inference.sampling import sample
from fermiac.inference.simulation import simulate

__all__ = ["Fit", "Fits", "approximate", "calibrate", "compare", "load", "sample", "sample_many", "simulate"]
