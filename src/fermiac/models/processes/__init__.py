"""Gaussian processes as a sampler sees them: in few coordinates, or summed out."""

#: The end of the name of the unknown that stands for a process which is not summed out.
WEIGHTS = "/weights"
