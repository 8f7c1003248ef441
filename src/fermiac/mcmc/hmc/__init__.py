"""NUTS: its options and warm-up, its transition, the two kinds of trajectory and their integrator."""
