"""Exact rewrites that look at the data and leave a term of the log density with fewer rows to loop over."""

from fermiac.models.rewrites.passes import reduced_term

__all__ = ["reduced_term"]
