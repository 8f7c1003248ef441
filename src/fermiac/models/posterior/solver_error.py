"""Whether the tolerance of `fm.ode` was fine enough for the draws that it gave."""

from collections.abc import Mapping

import numpy as np

from fermiac.graph import Node, substitute, variables
from fermiac.models.batch import Batch
from fermiac.solvers.controls import TIGHTER, tightened

#: The draws that are solved again.
CHECKED_DRAWS = 40
# Reweighting the draws moves a mean by at most the sd of the log weights, in posterior sds. This much is
# twice the Monte Carlo error of the least ESS that passes.
_NOTICEABLE = 0.1
_DIGITS = 1e-3  # of its largest element, by which a value that hardly varies may move
_ADVICE = "Lower rtol= and atol=, the latter to well below the smallest state that matters."


@np.errstate(all="ignore")
def tolerance_problems(log_density: Node, recorded: Mapping[str, Node], batch: Batch) -> list[str]:
    """What would move, at the draws of a batch, if every equation were solved more exactly."""
    known = {*batch.known, *batch.shared}
    solved = {name: x for name, x in recorded.items() if tightened([x]) and known.issuperset(variables([x]))}
    nodes = [log_density, *solved.values()]
    before, after = batch(nodes), batch(substitute(nodes, tightened(nodes)))
    opening = f"With fm.ode's tolerances {TIGHTER} times tighter,"
    if not (spread := np.std(after[0] - before[0])) <= _NOTICEABLE:
        change = f"moves unevenly, by {spread:.2g}" if np.isfinite(spread) else "is not finite at some draws"
        return [
            f"{opening} the log density {change}, so the posterior depends on the solver's error. {_ADVICE}"
        ]
    moved = [name for name, old, new in zip(solved, before[1:], after[1:], strict=True) if _moves(old, new)]
    return [f"{opening} the draws of {', '.join(moved)} move. {_ADVICE}"] if moved else []


def _moves(old: np.ndarray, new: np.ndarray) -> bool:
    old, new = old.astype(float), new.astype(float)
    allowed = _NOTICEABLE * old.std(0) + _DIGITS * abs(old).max(initial=0, where=np.isfinite(old))
    return bool((abs(new - old).mean(0) > allowed).any())
