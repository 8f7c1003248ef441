"""The machine code of the built-in primitives. Importing a module enters its own in `LOWERINGS`."""

from fermiac.compiler.lowerings import (
    callbacks,
    elementwise,
    iteration,
    kernels,
    lapack,
    matmul,
    recurrence,
    structure,
)

__all__ = [
    "callbacks",
    "elementwise",
    "iteration",
    "kernels",
    "lapack",
    "matmul",
    "recurrence",
    "structure",
]
