"""Discontinuities, or edges: places beside the draws where the density jumps, or drops to 0.

The trapezoid rule on the gradient predicts the rise of a smooth log density along a short line. An edge is
where its error stays as the line shrinks.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from fermiac.mcmc.run import Run
from fermiac.target import Floats, Ints, Rounding

_LINES, _WORDS = 64, 2**18  # searched in one window, and the most coordinates in all of them
_PIECES, _ROUNDS = 8, 8  # each round keeps one piece of a line
_JUMP = 0.05  # in log density
_NUDGE = 1e-5  # in standard deviations: short for a smooth density, and long beside the last piece
_MOST = 1000  # coordinates, whose steps then cost as much as the longest trajectory


def across_edges(run: Run, draws: Floats, free: Ints) -> list[int]:
    """Those of the `free` coordinates that cross an edge within twice the reach of (chain, draw, ...)."""
    draws = np.concatenate(draws)
    gaps = np.zeros_like(draws)
    gaps[:, free] = draws[:, free] - draws[:, free].mean(axis=0)
    every = -(-len(draws) // min(_LINES, max(_WORDS // draws.shape[1], 4)))
    found: list[int] = []
    for point in _on_edges(run, draws[::every], gaps[::every]):
        nudge = _NUDGE * gaps.std(axis=0) * run.rng.uniform(1, 2, len(point))
        new = list(itertools.islice(_crossing(run, point, nudge, np.setdiff1d(free, found)), _MOST + 1))
        # An improper posterior ends where the floats do. It must go on diverging there, to be reported.
        if len(found) + len(new) > _MOST or (new and is_rounding(run, point)):
            return []
        found += new
    return found


def is_rounding(run: Run, point: Floats) -> bool:
    """Whether the density may end near this point only because the floats do."""
    return isinstance(run.target, Rounding) and run.target.runs_out_of_digits(point, run.settings)


def _errors(run: Run, lines: Floats) -> tuple[Floats, Floats, Floats]:
    """For points (line, point, ...): the rule's error on each piece, its steeper rise, and their heights."""
    heights, gradients = run.evaluate(np.concatenate(lines)[None], True)
    heights, gradients = heights.reshape(lines.shape[:2]), gradients.reshape(*lines.shape[:2], -1)
    step = (lines[:, 1:2] - lines[:, :1])[..., : run.target.size]
    rises = np.where(np.isfinite(heights), np.vecdot(gradients, step), 0.0)
    errors = np.abs(np.diff(heights) - (rises[:, 1:] + rises[:, :-1]) / 2)
    return np.where(np.isnan(errors), 0.0, errors), np.maximum(abs(rises[:, 1:]), abs(rises[:, :-1])), heights


def _on_edges(run: Run, starts: Floats, spans: Floats) -> Floats:
    """For each line that crosses an edge, a point within a hair of it, on its upper side."""
    for _ in range(_ROUNDS):
        spans = spans / _PIECES
        lines = starts[:, None] + np.arange(_PIECES + 1)[:, None] * spans[:, None]
        errors, rises, heights = _errors(run, lines)
        (rows,) = np.nonzero(errors.max(axis=1) > _JUMP)
        worst = errors.argmax(axis=1)[rows]
        starts, spans = lines[rows, worst], spans[rows]
        if not len(rows):
            break
    upper = lines[rows, worst + (heights[rows, worst + 1] > heights[rows, worst])]
    # Where the density fades to 0, as log(x) does, its gradient turns a trajectory back in time.
    # And rounding noise, unlike an edge, is in the other pieces too.
    sheer: Floats = upper[(rises[rows, worst] < _JUMP) & (np.sort(errors[rows])[:, -2] < _JUMP / 100)]
    return sheer


def _crossing(run: Run, point: Floats, nudge: Floats, suspects: Ints) -> Iterator[int]:
    """The suspects whose nudge crosses the edge at `point`, found by halving the set."""
    move = np.zeros_like(point)
    move[suspects] = nudge[suspects]
    if _errors(run, np.array([[point - move, point + move]]))[0].item() > _JUMP:
        if len(suspects) == 1:
            yield int(suspects[0])
        else:
            for half in np.array_split(suspects, 2):
                yield from _crossing(run, point, nudge, half)
