"""Where the boxes and arrows of a model's diagram go: in layers, ordered by barycentres."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fermiac.results.tables import width

#: A model's statements in order, as plain data: name, role, distribution, plate, and parents by position.
Outline = Sequence[Mapping[str, Any]]

_CROWDED, _MOST_BOXES = 24, 60
_LETTER, _GAP, _LAYER, _MARGIN = 8.5, 36, 124, 24  # pixels; a letter is as wide as 14px monospace
_HALF_HEIGHT, _BELOW_PLATE = 23, 48


@dataclass(eq=False)
class Box:
    """A statement or, without a name, the place where a long arrow passes through a layer."""

    name: str = ""
    role: str = ""
    distribution: str = ""
    plate: str = ""
    parents: list["Box"] = field(default_factory=list)
    layer: int = 0
    x: float = 0

    @property
    def y(self) -> float:
        return _MARGIN + _HALF_HEIGHT + _LAYER * self.layer

    @property
    def width(self) -> float:
        texts = self.name, self.distribution, self.plate
        return 28 + _LETTER * max(map(width, texts)) if self.name else 0


class Picture(NamedTuple):
    """Boxes, the SVG path of each arrow, and the number of statements that had no room."""

    boxes: list[Box]
    arrows: list[str]
    width: float
    height: float
    left_out: int


def lay_out(outline: Outline) -> Picture:
    """Place the boxes and arrows, with each statement as close as possible above those that depend on it."""
    every = _boxes(outline)
    boxes = every if len(every) <= _MOST_BOXES else every[: _MOST_BOXES // 2] + every[-_MOST_BOXES // 2 :]
    edges = [(parent, box) for box in boxes for parent in box.parents if parent in boxes]
    for parent, box in edges:
        box.layer = max(box.layer, parent.layer + 1)
    for box in reversed(boxes):
        box.layer = min((child.layer - 1 for parent, child in edges if parent is box), default=box.layer)
    bends: dict[tuple[Box, int], Box] = {}  # arrows from one box travel together
    routes = [
        [a, *(bends.setdefault((a, k), Box(layer=k)) for k in range(a.layer + 1, b.layer)), b]
        for a, b in edges
    ]
    placed = [*boxes, *bends.values()]
    _place(placed, routes)
    right = max((box.x + box.width / 2 for box in placed), default=0)
    bottom = max((box.y for box in boxes), default=0) + _BELOW_PLATE
    return Picture(boxes, list(map(_path, routes)), right + _MARGIN, bottom + 8, len(every) - len(boxes))


def _boxes(outline: Outline) -> list[Box]:
    """A box for each statement. In a crowded diagram, names that differ only in digits share one."""
    from fermiac.results.plots.selection import shortened

    families = defaultdict(list)
    for i, site in enumerate(outline):
        stem = re.sub(r"\d+", "#", site["name"]) if len(outline) > _CROWDED else site["name"]
        families[stem, site["role"], site["distribution"], site["plate"]].append(i)
    box_of: dict[int, Box] = {}
    for (stem, role, distribution, plate), members in families.items():
        if len(members) > 1:
            plate = " x ".join(filter(None, [f"{len(members):,}", plate]))
        name = stem if len(members) > 1 else outline[members[0]]["name"]
        box = Box(shortened(name), role, shortened(distribution), shortened(plate))
        # Only earlier boxes count, since merging can close a cycle.
        parents = (box_of.get(parent) for i in members for parent in outline[i]["parents"])
        box.parents = [parent for parent in dict.fromkeys(parents) if parent is not None]
        box_of |= dict.fromkeys(members, box)
    return list(dict.fromkeys(box_of.values()))


def _place(boxes: list[Box], routes: list[list[Box]]) -> None:
    """Sweep down and up, moving each box towards the mean of its neighbours in the layer just placed."""
    above, below, layers = defaultdict(list), defaultdict(list), defaultdict(list)
    for upper, lower in (pair for route in routes for pair in itertools.pairwise(route)):
        above[lower].append(upper)
        below[upper].append(lower)
    for box in boxes:
        layers[box.layer].append(box)
    for neighbours in (above, below) * 3:
        for k in sorted(layers, reverse=neighbours is below):
            wanted = {box: float(np.mean([b.x for b in neighbours[box] or [box]])) for box in layers[k]}
            _spread(wanted)
    left = min((box.x - box.width / 2 for box in boxes), default=0)
    for box in boxes:
        box.x += _MARGIN - left


def _spread(wanted: dict[Box, float]) -> None:
    """Push boxes apart until none overlap, and keep their mean where it was."""
    edge = -float("inf")
    for box in sorted(wanted, key=wanted.__getitem__):
        box.x = max(wanted[box], edge + box.width / 2)
        edge = box.x + box.width / 2 + _GAP
    shift = sum(x - box.x for box, x in wanted.items()) / len(wanted)
    for box in wanted:
        box.x += shift


def _path(route: list[Box]) -> str:
    """The SVG path of an arrow: straight down through each layer, and curved between layers."""
    steps = [f"M{route[0].x:.0f},{route[0].y + (_BELOW_PLATE if route[0].plate else _HALF_HEIGHT):.0f}"]
    for a, b in itertools.pairwise(route):
        start, end = a.y + (_BELOW_PLATE if a.plate or not a.name else _HALF_HEIGHT), b.y - _HALF_HEIGHT - 10
        middle = (start + end) / 2
        x = b.x + max(-b.width / 4, min(b.width / 4, (a.x - b.x) / 5))  # arrowheads fan out along the top
        steps.append(f"V{start:.0f}C{a.x:.0f},{middle:.0f} {x:.0f},{middle:.0f} {x:.0f},{end:.0f}")
    return f"{''.join(steps)}v9"
