"""Differential equations and roots, as primitives that compile and have gradients."""

from fermiac.solvers.functions import Problem
from fermiac.solvers.initial_value import InitialValueProblem
from fermiac.solvers.roots import RootProblem

__all__ = ["InitialValueProblem", "Problem", "RootProblem"]
