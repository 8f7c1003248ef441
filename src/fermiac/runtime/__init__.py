"""Machine code for this processor: assembled from LLVM IR, or compiled ahead of time by Numba."""

from fermiac.runtime.kernels import Jitted, call, jit, kernel

__all__ = ["Jitted", "call", "jit", "kernel"]
