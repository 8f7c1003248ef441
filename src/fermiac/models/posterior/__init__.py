"""A model or a plain function as a sampler's target, and what else is done with its compiled density."""
