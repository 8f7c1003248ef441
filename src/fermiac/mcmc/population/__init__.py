"""Samplers whose chains can hold many points: ensembles, SMC and tailored Metropolis."""
