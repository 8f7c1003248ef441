"""NumPy's and SciPy's functions on traced arrays, written with the primitives."""
