"""Maximum likelihood estimates of a family's parameters from a sample: `Family.fit`."""
