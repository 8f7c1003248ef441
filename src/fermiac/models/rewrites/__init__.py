"""Exact rewrites of the likelihood, such as sufficient statistics, that leave fewer rows to loop over."""

from fermiac.models.rewrites.passes import reduced_term

__all__ = ["reduced_term"]
