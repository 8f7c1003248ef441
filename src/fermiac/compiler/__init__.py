"""From a graph to fused vector loops in machine code."""

from fermiac.compiler.program import Program, build, compile_function

__all__ = ["Program", "build", "compile_function"]
