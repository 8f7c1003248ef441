"""R-hat, effective sample sizes, Monte Carlo errors and the verdict, on plain arrays."""

from fermiac.diagnostics.columns import Columns, printable
from fermiac.diagnostics.statistics import Statistics, summarize
from fermiac.diagnostics.verdict import find_problems

__all__ = ["Columns", "Statistics", "find_problems", "printable", "summarize"]
