"""The record of a run, and summaries and plots as functions of it."""

from fermiac.io.netcdf import Group
from fermiac.results.calibration import Calibration
from fermiac.results.datatree import groups_of, to_datatree
from fermiac.results.diagnosis import Diagnosis, diagnose
from fermiac.results.draws import Draws, Replicates
from fermiac.results.evidence import Evidence
from fermiac.results.loo import Loo
from fermiac.results.plots import plot
from fermiac.results.tables import summary, summary_of

__all__ = [
    "Calibration",
    "Diagnosis",
    "Draws",
    "Evidence",
    "Group",
    "Loo",
    "Replicates",
    "diagnose",
    "groups_of",
    "plot",
    "summary",
    "summary_of",
    "to_datatree",
]
