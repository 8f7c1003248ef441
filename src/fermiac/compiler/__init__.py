"""From a graph to fused vector loops in machine code."""

from fermiac.compiler import lowerings
from fermiac.compiler.program import Program, build

__all__ = ["Program", "build", "lowerings"]
