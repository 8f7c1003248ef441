"""NUTS: its options and warm-up, its transitions and their dynamics."""
