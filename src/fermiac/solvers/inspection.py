"""Looks into the solves of a graph: why they failed, and whether they mean the same on other data."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fermiac.graph import Node, as_node, substitute, toposort
from fermiac.graph.node import DATA
from fermiac.graph.ops.outputs import outputs_of
from fermiac.graph.ops.structure import join
from fermiac.graph.ops.views import broadcast_to
from fermiac.solvers.driver import NO_ROOT
from fermiac.solvers.failures import ADVICE, COUNT
from fermiac.solvers.primitives import SOLVE, Inputs


def _solves(outputs: Iterable[Node]) -> list[Node]:
    return [node for node in toposort(outputs) if node.op is SOLVE]


def failure_behind(outputs: Sequence[Node], values_of: Callable[[list[Node]], list[Any]]) -> str:
    """Words to add to an error about these outputs, if a solve behind them has failed."""
    endings = values_of([outputs_of(solve)[1][..., 0] for solve in _solves(outputs)])
    kinds = {int(kind) for ending in endings for kind in np.unique(ending)}
    if any(map(np.any, values_of([node.args[0] for node in toposort(outputs) if node.op is COUNT]))):
        kinds.add(NO_ROOT)
    return "".join(f". There, {what}. {advice}" for kind, (what, advice) in ADVICE.items() if kind in kinds)


def _data_of(solve: Node) -> list[Node]:
    return [node for node in toposort([solve.param.equation.rate]) if node.op is DATA]


def data_inside(outputs: Iterable[Node]) -> list[Node]:
    """The data that equations hold, which are no arguments of their solves."""
    return [node for solve in _solves(outputs) for node in _data_of(solve)]


def _codes(firsts: Node, listed: Node) -> Any:
    """The system of each row."""
    codes = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts.param).astype(int))
    return codes[np.argsort(listed.param[: len(codes)])]


def jumps_of(outputs: Iterable[Node]) -> list[Node]:
    """A table for each solve, with the time, the amounts and the system of each jump."""
    tables = []
    for given in (Inputs(*solve.args) for solve in _solves(outputs)):
        codes = _codes(given.jump_firsts, given.jumps_listed)[:, None]
        rows = given.jumps[..., : len(codes), :]
        tables.append(join([rows, broadcast_to(as_node(codes), (*rows.shape[:-1], 1))], -1))
    return tables


def without_jumps(outputs: Sequence[Node]) -> list[Node]:
    """The outputs with a stand-in for each solution, in (0, 1), that follows all its inputs but the jumps."""
    stand_ins: dict[Node, Node] = {}
    for solve in _solves(outputs):
        given, values = Inputs(*substitute(solve.args, stand_ins)), outputs_of(solve)[0]
        by_system = (
            _mixed(given.starts)
            + _mixed(given.parameters)
            + sum(_mixed(x.param.ravel()) for x in _data_of(solve))
        )
        by_row = by_system[..., _codes(given.time_firsts, given.times_listed), None] + given.times
        stand_ins[values] = 0.5 + 0.4 * np.sin(by_row + np.arange(values.shape[-1]))
    return substitute(outputs, stand_ins)


def _mixed(x: Any) -> Any:
    """A number for each row that changes with any of its elements."""
    return np.sum(np.sin(np.where(abs(x) < np.inf, x, 0) + np.arange(x.shape[-1])), -1)
