"""One run: its options and seed, its chains' course, and the outcome that it leaves."""
