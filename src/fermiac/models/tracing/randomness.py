"""Finds random numbers that a model function draws itself. The tracer would take them for data."""

from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from fermiac.distributions import Markov
from fermiac.distributions.attributes import parameters
from fermiac.errors import ModelError
from fermiac.graph import Node, as_node
from fermiac.graph.node import is_constant
from fermiac.graph.ops.recurrence import RECUR
from fermiac.models.tracing.trace import ModelTrace, Site

_OTHER_DRAWS = {"sample", "rvs", "rand", "randn", "randint", "gauss"}  # Fermiac's, SciPy's and older names


def may_draw(function: Any) -> bool:
    """Whether a function, or one of its module that it uses, names a way to draw random numbers."""
    draws = _OTHER_DRAWS.union(name for name in vars(np.random.Generator) if name[0] != "_")
    functions = [function] if isinstance(function, FunctionType) else []
    for f in functions:  # which grows
        names = set(_names(f.__code__))
        if not names.isdisjoint(draws):
            return True
        used = [f.__globals__.get(name) for name in names]
        for cell in f.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                used.append(cell.cell_contents)
        own = {x for x in used if isinstance(x, FunctionType) and x.__module__ == f.__module__}
        functions += own.difference(functions)
    return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def check_alike(first: ModelTrace, second: ModelTrace) -> None:
    """Refuse a model whose numbers differ between two runs on the same arguments."""
    seen = set[tuple[Node, Node]]()
    for name, site in first.sites.items():
        if name not in second.sites or not _alike(_given(site), _given(second.sites[name]), seen):
            raise ModelError(
                f"{name} gets other numbers each time the model function runs, so one random draw would "
                "count as known. Put noise in a distribution, with fm.latent or fm.observe. For fixed random "
                "numbers, draw them outside the function and pass them in"
            )


def _given(site: Site) -> list[Node]:
    if site.d is None:
        return [site.node]
    step = parameters(site.d.template) if isinstance(site.d, Markov) else []
    arrays = [*(p for p, _ in (*parameters(site.d), *step)), site.value, site.upper]
    return [as_node(x) for x in arrays if x is not None]


def _alike(first: list[Node], second: list[Node], seen: set[tuple[Node, Node]]) -> bool:
    """Walks two graphs in step. What earlier statements share with this one has been `seen`."""
    groups = [(first, second)]
    for left, right in groups:  # which grows
        if len(left) != len(right):
            return False
        for a, b in {*zip(left, right, strict=True)} - seen:
            if (is_constant(a) or is_constant(b)) and not _close(a, b):
                return False
            seen.add((a, b))
            groups.append((_sources(a), _sources(b)))
    return True


def _sources(node: Node) -> list[Node]:
    return [*node.args, *(node.param.results if node.op is RECUR else ())]


def _close(first: Node, second: Node) -> bool:
    """Whether both are constants of one value. A product of data may round differently at another address."""
    if not (is_constant(first) and is_constant(second)) or first.shape != second.shape:
        return False
    a, b = first.param, second.param
    if a is b:  # an argument, which both runs share
        return True
    scale = np.max(np.abs(a, dtype=float), initial=0, where=np.isfinite(a))
    return np.allclose(a, b, 0, 1e-11 * scale, equal_nan=True)
