"""Optimisation and approximations of a `Target`, for the samplers' warm-up and for users."""
