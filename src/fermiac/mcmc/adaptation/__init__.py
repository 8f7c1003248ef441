"""What the samplers' warm-ups share: starts, windows, the metric and the lag."""
