"""Counts of the solves that fail in compiled code, and what to tell the user about them."""

from typing import Any

import numpy as np

from fermiac.compiler.ir import REAL
from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine
from fermiac.compiler.storage import Memory
from fermiac.graph import Node
from fermiac.graph.node import make
from fermiac.graph.op import Op
from fermiac.graph.ops.views import expand
from fermiac.solvers.driver import BROKE_DOWN, NO_ROOT, SOLVED, TOO_LONG

KINDS = SOLVED

#: For each kind of failure: what happened, and the way out.
ADVICE = {
    TOO_LONG: (
        "fm.ode took more than max_steps steps",
        "Raise max_steps= if the solution is long or fast, and smooth any switch that depends on the state",
    ),
    BROKE_DOWN: (
        "fm.ode could not go on",
        "Look for a state that grows without bound, for NaN from f, as in the root of a state just below 0, "
        "and for a time or a jump before t0",
    ),
    NO_ROOT: (
        "fm.root found no root",
        "Check that there is one, and give a nearer start, or bounds= around it",
    ),
}
REPORTS = {
    kind: f"{what} at some points after warm-up. Those were rejected, so the draws may miss part of the "
    f"posterior. {advice}. Priors can rule such points out."
    for kind, (what, advice) in ADVICE.items()
}


def reports(scratch: Any) -> list[str]:
    """A sentence for each kind of failure that these rows of scratch memory have counted. It resets them."""
    counts, scratch[:, :KINDS] = scratch[:, :KINDS].sum(0), 0
    return [report for kind, report in REPORTS.items() if counts[kind]]


def counted(failed: Node) -> Node:
    """0. In compiled code, it adds the roots that were not found to their count."""
    return make(COUNT, [failed.sum()], None, (), "int")


def _lower(emitter: Emitter, node: Node) -> Memory:
    code, zero = emitter.code, Memory.dense(emitter.code, ())
    address = code.offset(code.counters, NO_ROOT)
    code.effect(
        f"store {code.effect(f'load double, {address}', REAL) + emitter.value(node.args[0], ())}, {address}"
    )
    zero.store((), code.constant(0))
    return zero


COUNT = Op("count", lambda node, failed: np.zeros(()), batch=lambda node, size, x: expand(counted(x), size))
LOWERINGS[COUNT] = Routine(_lower)
