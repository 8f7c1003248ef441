"""A model's variables, plates and arrows, as Mermaid text."""

from collections import defaultdict
from typing import Any

from fermiac.graph import Node, toposort
from fermiac.models.tracing.trace import ModelTrace, Role, Site

_OUTLINES = {Role.LATENT: '(["{}"])', Role.OBSERVED: '(["{}"]):::observed', Role.TRACKED: '["{}"]'}


def arrows(trace: ModelTrace) -> list[tuple[Site, Site]]:
    """Each site with those that it depends on directly. A tracked value hides what lies behind it."""
    found = []
    earlier: dict[Node, Site] = {}
    for site in trace.sites.values():
        found += [(earlier[node], site) for node in toposort(site.inputs, earlier) if node in earlier]
        if site.role in _OUTLINES:
            earlier.setdefault(site.node, site)
    return found


def plate(site: Site) -> str:
    """The axes over which a site repeats, by name where they have one."""
    shape = site.shape if site.d is None else site.batch_shape
    named = [f"{dim} ({n})" for dim, n in zip(site.dims, shape, strict=False)]
    return " x ".join([*named, *map(str, shape[len(named) :])])


def outline(trace: ModelTrace) -> list[dict[str, Any]]:
    """The diagram as plain data, for the report to draw and a file to keep. Parents go by position."""
    position = {site: i for i, site in enumerate(trace.sites.values())}
    parents = defaultdict(list)
    for parent, child in arrows(trace):
        parents[child].append(position[parent])
    return [
        {
            "name": site.name,
            "role": site.role.value,
            "distribution": "" if site.d is None else type(site.d).__name__,
            "plate": plate(site),
            "parents": parents[site],
        }
        for site in position
    ]


def mermaid(trace: ModelTrace) -> str:
    key = {site: f"v{i}" for i, site in enumerate(trace.sites.values())}
    plates = defaultdict(list)
    for site in key:
        label = _escape(site.name) + ("" if site.d is None else f" ~ {_escape(type(site.d).__name__)}")
        plates[plate(site)].append(key[site] + _OUTLINES.get(site.role, '{{{{"{}"}}}}').format(label))
    lines = plates.pop("", [])
    for i, (title, members) in enumerate(plates.items()):
        lines += [f'subgraph plate{i}["{_escape(title)}"]', *(f"    {member}" for member in members), "end"]
    lines += [f"{key[parent]} --> {key[child]}" for parent, child in arrows(trace)]
    return "\n    ".join(["flowchart TD", *lines, "classDef observed fill:#d0d0d0"]) + "\n"


def _escape(text: str) -> str:
    return "".join(c if c.isalnum() or c in " _.,()-" else f"#{ord(c)};" for c in text)
