"""A posterior as the prior of another model."""
