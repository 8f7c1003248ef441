"""Gaussian structure: standardises a block of latents that is nearly Gaussian given a few parameters."""
