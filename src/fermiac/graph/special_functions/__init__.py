"""Special functions on numbers, for the interpreter and for compiled code."""
