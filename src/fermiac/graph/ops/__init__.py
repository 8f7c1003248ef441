"""The primitives: how each is evaluated, differentiated and batched."""
