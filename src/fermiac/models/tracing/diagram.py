"""A model's variables, plates and arrows, as Mermaid text."""

from collections import defaultdict
from typing import Any

from fermiac.graph import Node, toposort
from fermiac.models.tracing.trace import ModelTrace, Role, Site

_OUTLINES = {Role.LATENT: '(["{}"])', Role.OBSERVED: '(["{}"]):::observed', Role.TRACKED: '["{}"]'}


def plate(site: Site) -> str:
    """The axes over which a site repeats, by name where they have one."""
    shape = site.shape if site.d is None else site.batch_shape
    named = [f"{dim} ({n})" for dim, n in zip(site.dims, shape, strict=False)]
    return " x ".join([*named, *map(str, shape[len(named) :])])


def outline(trace: ModelTrace) -> list[dict[str, Any]]:
    """The diagram as plain data. Parents go by position, and a tracked value hides what lies behind it."""
    found, earlier = [], dict[Node, int]()
    for position, site in enumerate(trace.sites.values()):
        parents = [earlier[node] for node in toposort(site.inputs, earlier) if node in earlier]
        kind = "" if site.d is None else type(site.d).__name__
        about = {"name": site.name, "role": site.role.value, "distribution": kind, "plate": plate(site)}
        found.append({**about, "parents": parents})
        if site.role in _OUTLINES:
            earlier.setdefault(site.node, position)
    return found


def mermaid(trace: ModelTrace) -> str:
    plates = defaultdict(list)
    for i, site in enumerate(trace.sites.values()):
        label = _escape(site.name) + ("" if site.d is None else f" ~ {_escape(type(site.d).__name__)}")
        plates[plate(site)].append(f"v{i}" + _OUTLINES.get(site.role, '{{{{"{}"}}}}').format(label))
    lines = plates.pop("", [])
    for i, (title, members) in enumerate(plates.items()):
        lines += [f'subgraph plate{i}["{_escape(title)}"]', *(f"    {member}" for member in members), "end"]
    lines += [f"v{parent} --> v{i}" for i, site in enumerate(outline(trace)) for parent in site["parents"]]
    return "\n    ".join(["flowchart TD", *lines, "classDef observed fill:#d0d0d0"]) + "\n"


def _escape(text: str) -> str:
    return "".join(c if c.isalnum() or c in " _.,()-" else f"#{ord(c)};" for c in text)
