"""Approximations of a posterior: their fit, their importance weights and their verdict."""
