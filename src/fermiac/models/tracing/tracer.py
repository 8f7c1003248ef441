"""The handler that traces a model: each latent becomes a variable of a graph."""

import copy
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fermiac.distributions import Distribution, StateSpace
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, Shape, as_node, holds_node, toposort, variable
from fermiac.graph.node import DATA
from fermiac.graph.ops.elementwise import WHERE
from fermiac.graph.ops.views import broadcasts
from fermiac.models.tracing import loops, observations, outer_products
from fermiac.models.tracing.foreign import data_arrays, is_xarray
from fermiac.models.tracing.handlers import Handler
from fermiac.models.tracing.labels import encode, row_labels
from fermiac.models.tracing.positional import own_axes
from fermiac.models.tracing.snapshots import same
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.solvers import Problem


class Tracer(Handler):
    """Builds a `ModelTrace`. `coords` and `fixed` may hold the values of an earlier fit, which then stay."""

    #: Whether the observed data count. They do not where outcomes are only drawn.
    scores_data = True

    def __init__(self, coords: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
        self.trace = ModelTrace(dict(coords), dict(fixed))
        self._names: set[str] = set()  # of the variables, and of the states that they store
        self._checked: set[Node] = set()  # nodes whose data hold no NaN
        self._declared: set[str] = set()  # the names in `fixed` that this run has reached
        self._outer_products: dict[Node, str] = {}
        self._listed: dict[str, bool] = {}
        self._dim_orders: dict[Any, Any] = {}
        self._lent_codes: list[tuple[str, Any]] = []
        # What the plain run needs besides the trace.
        self.loops: list[loops.TracedLoop | None] = []
        self.solves: list[tuple[Problem, Array]] = []
        self.codes: list[tuple[Any, Any]] = []
        self.pandas_axes: list[Any] = []
        self.rebound: dict[int, Any] = {}

    def latent(self, name: str, d: Distribution, shape: Any, dims: Any) -> Array:
        named = self._dims(name, dims)
        asked = (*(len(self.trace.coords[dim]) for dim in named), *_shape(name, shape))
        if asked and -1 in d.shape:
            d = observations.suited(name, d, asked + d.shape[len(d.batch_shape) + 1 :])
            asked = asked if -1 in d.shape else asked[:-1]
        node = variable(self.latent_shape(name, d, asked), "int" if d.discrete else "real")
        self.add(Site(name, Role.LATENT, node, d, named))
        return node

    def latent_shape(self, name: str, d: Distribution, asked: Shape) -> Shape:
        """The shape that was asked for, if any, and then the axes of one value of the distribution."""
        batch = d.batch_shape
        event = d.shape[len(batch) :]
        if -1 in event:  # the last length given is its own
            if not asked:
                raise ModelError(f"{name} has a {type(d).__name__} of no set length: give it shape= or dims=")
            asked, event = asked[:-1], (asked[-1], *event[1:])
        if asked and not broadcasts(batch, asked) and self.needs_prior(name, asked + event):
            raise ModelError(
                f"{name} has the shape {asked + event}, but its {type(d).__name__} has the shape {d.shape}: "
                "make the parameters broadcast to it"
            )
        return (asked or batch) + event

    def needs_prior(self, name: str, shape: Shape) -> bool:
        """Whether the prior of a latent of this shape will be used."""
        return True

    def observe(self, name: str, d: Distribution, value: Any, upper: Any, weights: Any) -> Any:
        if value is not None and d.event_ndim:
            d = observations.suited(name, d, observations.frozen(name, value).shape)
        value, upper, shape = self.read(name, d, value, upper)
        weights = observations.read_weights(name, d, value, weights, self.scores_data)
        node = variable(shape, "int" if d.discrete else "real")
        site = Site(name, Role.OBSERVED, node, d, (), value, upper, weights=weights)
        self.add(site)
        return observations.filled(site, lambda: site.node)

    def read(self, name: str, d: Distribution, value: Any, upper: Any) -> tuple[Any, Any, Shape]:
        """The value, the upper end and the shape of an observed variable."""
        return observations.read(name, d, value, upper)

    def record(self, name: str, role: Role, value: Any, dims: Any) -> Any:
        if isinstance(value, Distribution):
            raise ModelError(
                f"{name} needs numbers, not {value!r}: pass d.logpdf(x), or a value from fm.latent"
            )
        node, named = as_node(value), self._dims(name, dims)
        lengths = tuple(len(self.trace.coords[dim]) for dim in named)
        if node.shape[: len(named)] != lengths:
            raise ModelError(
                f"{name} has shape {node.shape}, but its dims {named} have the lengths {lengths}"
            )
        if role is not Role.TRACKED:
            outer_products.refuse_in_sum(name, node, self._outer_products)
        self.add(Site(name, role, node, dims=named))
        return node if holds_node(value) else value

    def groups(self, name: str, labels: Any, levels: Any) -> Any:
        trace = self.trace
        if name in self._names:
            raise ModelError(f"{name!r} names both a variable and a dimension: rename one")
        codes, extended = encode(name, labels, levels, trace.coords.get(name))
        sized = [site.name for site in trace.sites.values() if name in site.dims]
        if sized and len(extended) > len(trace.coords[name]):
            raise ModelError(
                f"new labels join {name} after {sized[0]} took its length from it: "
                "call fm.groups on every column first, or pass levels="
            )
        listed = name not in trace.coords and levels is None and codes.shape == extended.shape[:1]
        self._listed[name] = listed and len(set(codes)) == len(codes) and bool((np.diff(codes) < 0).any())
        trace.coords[name] = extended
        self.codes.append((labels, codes))
        self.pandas_axes += row_labels(labels)
        self._lent_codes.append((name, codes.copy()))
        return self._lent_codes[-1][1]

    def listed_unsorted(self) -> list[str]:
        """The dimensions in use whose labels came as one list, which `fm.groups` put in another order."""
        used = {dim for site in self.trace.sites.values() for dim in site.dims}
        found = [dim for dim, unsorted in self._listed.items() if unsorted and dim in used]
        # A column with the labels in their new order is matched to them.
        return [
            d
            for d in found
            if not any(same(axis.to_numpy(), self.trace.coords[d]) for axis in self.pandas_axes)
        ]

    def on_lookup(self, index: Any, key: Any) -> None:
        for name in (name for name, codes in self._lent_codes if codes is key):
            count = len(self.trace.coords[name])
            if list(index[:count]) != list(range(count)) != list(self.trace.coords[name]):
                raise ModelError(
                    f"the codes of {name} are positions, but pandas looks them up as labels of the column's "
                    "index: use column.to_numpy()[codes], or column.loc[labels]"
                )

    def fixed(self, name: str, value: Any) -> Any:
        if holds_node(value):
            raise ModelError(
                f"{name} depends on a latent, but fm.fixed is for statistics of the data: use fm.track"
            )
        if name in self._declared:
            raise ModelError(f"the name {name!r} is used twice in fm.fixed: give each value its own")
        self._declared.add(name)
        return copy.deepcopy(self.trace.fixed.setdefault(name, copy.deepcopy(value)))

    def scan(self, step: Callable[..., Any], carry: Any, xs: Any, reverse: bool) -> tuple[Any, Any]:
        results, loop = loops.scan(step, carry, xs, reverse)
        self.loops.append(loop)
        return results

    def solve(self, problem: Problem) -> Array:
        self.solves.append((problem, result := problem.solve()))
        return result

    def on_conversion(self, value: Any, array: Any) -> Any:
        self.pandas_axes += [x for x in own_axes(value) if x is not None]
        if is_xarray(value):
            dims = self._dim_orders.setdefault((frozenset(value.dims), value.shape), value.dims)
            if dims != value.dims:
                raise ModelError(
                    f"two arrays have the dimensions {dims} and {value.dims}, but where an xarray meets a "
                    "latent or a statement it goes by position: transpose one, or use .to_numpy()"
                )
        return array

    def on_rebinding(self, array: Any) -> None:
        self.rebound[id(array)] = array

    def on_density(self, d: Any, x: Any, result: Any) -> None:
        if isinstance(result, Node) and (slip := outer_products.describe(d, x, result)):
            self._outer_products[result] = slip

    def add(self, site: Site) -> None:
        stored = [site.d.states] if isinstance(site.d, StateSpace) and site.d.states else []
        for name in site.name, *stored:
            if name in self._names:
                raise ModelError(
                    f"the name {name!r} is used twice: give each variable its own, or use shape= for many"
                )
            if name in self.trace.coords:
                raise ModelError(f"{name!r} names both a variable and a dimension: rename one")
            self._names.add(name)
        if site.role is not Role.LATENT or self.needs_prior(site.name, site.shape):
            self.refuse_nan(site)
        self.trace.sites[site.name] = site

    def refuse_nan(self, site: Site) -> None:
        fresh = [node for node in toposort(site.inputs, self._checked) if node not in self._checked]
        self._checked.update(fresh)
        for node in site.inputs + _operands(fresh):
            if node.op is DATA and node.kind == "real" and np.isnan(node.param.min(initial=0)):
                raise ModelError(
                    f"{site.name} depends on data that hold NaN{observations.place(np.isnan(node.param))}: "
                    "only an observation may be missing, so drop those rows, or give the predictor a "
                    "distribution with fm.observe"
                )

    def _dims(self, name: str, dims: Any) -> tuple[str, ...]:
        named = () if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)
        for dim in named:
            if dim not in self._listed:
                self._declare_from_xarray(dim)
            if dim not in self.trace.coords:
                raise ModelError(
                    f"{name} has the unknown dimension {dim!r}: declare it first with fm.groups, "
                    "and give dims= its name in quotes"
                )
        return named

    def _declare_from_xarray(self, dim: str) -> None:
        """Take a dimension from the arguments that have it. Their elements then go by position."""
        arrays = [x for x in data_arrays(self.arguments) if dim in x.dims]
        for array in [x for x in arrays if dim in x.coords] or arrays:
            if dim in self.trace.sites:
                raise ModelError(f"{dim!r} names both a variable and a dimension: rename one")
            labels = array[dim].to_numpy()
            unique = len(set(labels.tolist())) == len(labels)
            codes, known = encode(dim, labels, labels if unique else None, self.trace.coords.get(dim))
            if not np.array_equal(codes, np.arange(len(known))):
                raise ModelError(
                    f"the labels of {dim} repeat, or differ between arguments or from the fitted ones, so "
                    f'it cannot go by position: first take codes = fm.groups("{dim}", array["{dim}"]), '
                    "and index the latent by those"
                )
            self.trace.coords[dim], self._listed[dim] = known, False


def _operands(users: list[Node]) -> list[Node]:
    """What these nodes compute with. `where` may pass over a NaN, which is how a gap is filled by hand."""
    found: list[Node] = []
    for user in users:
        if user.op.has_body:
            inside = {*user.param.carries, *user.param.results, *_operands(toposort(user.param.results))}
            found += [arg for arg, own in zip(user.args, user.param.inputs, strict=True) if own in inside]
        elif user.op is not WHERE:
            found += user.args
    return found


def _shape(name: str, shape: Any) -> Shape:
    try:
        lengths = () if shape is None else tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    except TypeError:
        lengths = (-1,)
    if min(lengths, default=0) < 0:
        raise ModelError(
            f"the shape of {name} must be a whole number or a tuple of them, not {shape!r}: "
            "dims= takes the name of a dimension"
        )
    return lengths
