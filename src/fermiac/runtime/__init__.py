"""Machine code for this processor, from LLVM IR or from Numba; its cache; BLAS; threads and processes."""

from fermiac.runtime.kernels import Jitted, call, jit, kernel

__all__ = ["Jitted", "call", "jit", "kernel"]
