"""Regression by formula: a layer that writes an ordinary model."""

from fermiac.formula.definition import regression

__all__ = ["regression"]
