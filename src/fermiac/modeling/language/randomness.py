"""Finds random numbers that a model function draws itself. The tracer would take them for data."""

from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from fermiac.distributions import Markov
from fermiac.distributions.attributes import parameters
from fermiac.errors import ModelError
from fermiac.graph import Node, as_node, toposort
from fermiac.graph.node import is_constant
from fermiac.graph.recurrence import RECUR
from fermiac.modeling.language.story import Site, Story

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


def check_alike(first: Story, second: Story) -> None:
    """Refuse a model whose numbers differ between two runs on the same arguments."""
    for name, site in first.sites.items():
        a, b = _numbers(site), _numbers(second.sites[name]) if name in second.sites else []
        if len(a) != len(b) or not all(map(_close, a, b)):
            raise ModelError(
                f"{name} gets other numbers each time the model function runs, so one random draw would "
                "count as known. Put noise in a distribution, with fm.latent or fm.observe. For fixed random "
                "numbers, draw them outside the function and pass them in"
            )


def _numbers(site: Site) -> list[Any]:
    given = [site.node] if site.d is None else _parameters(site.d)
    return [*_constants(given), *(x for x in (site.value, site.upper) if x is not None)]


def _parameters(d: Any) -> list[Node]:
    step = parameters(d.template) if isinstance(d, Markov) else []
    return [as_node(p) for p, _ in (*parameters(d), *step)]


def _constants(nodes: list[Node]) -> Iterator[Any]:
    for node in toposort(nodes):
        if is_constant(node):
            yield node.param
        elif node.op is RECUR:
            yield from _constants(node.param.results)


def _close(a: Any, b: Any) -> bool:
    """A product of data may round differently at another address."""
    scale = np.max(np.abs(a, dtype=float), initial=0, where=np.isfinite(a))
    return np.shape(a) == np.shape(b) and np.allclose(a, b, 0, 1e-11 * scale, equal_nan=True)
