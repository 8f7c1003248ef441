"""Discrete latents, summed out of the density where its graph allows and drawn afterwards."""
