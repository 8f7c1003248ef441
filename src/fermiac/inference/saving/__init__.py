"""Saved fits and checkpoints, and the fingerprints by which they know their model."""
