"""Carrying a fit to other data: joining arguments, and checking that the latents keep their meaning."""
