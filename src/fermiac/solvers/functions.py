"""A user's function of a few arrays, traced once, and its Jacobians."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError, TraceError
from fermiac.graph import Array, Node, as_node, evaluate, holds_node, substitute, variable, variables, vmap
from fermiac.graph.autodiff import Guards, pull_back
from fermiac.graph.control_flow import run_step
from fermiac.graph.ops.elementwise import as_number
from fermiac.graph.ops.external import differentiable, opaque
from fermiac.graph.ops.linalg import SHORT
from fermiac.graph.ops.structure import stack
from fermiac.graph.singularities import Singularities
from fermiac.graph.tracer_errors import OBJECT_ARRAYS, REFUSALS

_DIFFERENCE, _LEAST_SIZE = 2.0**-26, 1e-3  # the root of the rounding error, as a share of a number or of this


class Traced(NamedTuple):
    """A function as a graph of its `inputs`. It may hold other variables, which it closed over."""

    inputs: list[Node]
    result: Node

    def __call__(self, *values: Node) -> Node:
        return substitute([self.result], dict(zip(self.inputs, values, strict=True)))[0]


class Problem(ABC):
    """A call of a solver, with its arguments checked."""

    name: str
    #: How f is called.
    form: str
    f: Callable[..., Any]
    #: The arrays that were given, as nodes.
    inputs: list[Node]
    #: A point at which f can be tried: a value for each of its arguments that is traced.
    point: list[Node]
    #: Its other arguments.
    args: Sequence[Any]
    #: Known once the problem has been solved.
    traced: Traced

    @abstractmethod
    def solve(self) -> Array:
        """A node if any latent takes part, and otherwise the numbers."""

    def on_plain_numbers(self) -> Any:
        """f at the point, called as it is."""
        values = zip(evaluate(self.point, {}), self.point, strict=True)
        with np.errstate(all="ignore"):
            return self._call(*(np.array(x, int if node.kind == "int" else None)[()] for x, node in values))

    def _call(self, *values: Any) -> Any:
        return run_step(self.f, *values, *self.args)

    def trace(self) -> Node:
        """Trace f. Where no latent takes part, one that cannot be traced is called back."""
        self._check_signature()
        inputs = [variable(x.shape, x.kind) for x in self.point]
        try:
            result = self._traced_call(inputs)
        except Exception as error:
            if variables(self.inputs) or holds_node(self.args) or (plain := self._plain_result()) is None:
                raise error from None
            names = [f"argument {i + 1}" for i in range(len(inputs))]
            result = as_node(opaque(self._call, inputs, np.shape(plain), None, names))
        self.traced = Traced(inputs, result)
        return result

    def _check_signature(self) -> None:
        if not callable(self.f):
            raise ModelError(f"{self.name} takes a function first, not {self.f!r:.60}: pass f uncalled")
        try:
            with suppress(ValueError):  # some built-in functions have no signature
                inspect.signature(self.f).bind(*self.point, *self.args)
        except TypeError as error:
            raise ModelError(
                f"{self.name} calls {self.form}, which does not fit f ({error}): "
                "give args= a value for each further parameter"
            ) from None

    def _traced_call(self, inputs: list[Node]) -> Node:
        """SciPy's users end f with `np.array([a, b])`, so a second try lets NumPy hold nodes as objects."""
        refusals = REFUSALS.get([])
        before = len(refusals)
        try:
            return self._as_result(self._call(*inputs))
        except TraceError:
            token = OBJECT_ARRAYS.set(True)
            try:
                with suppress(Exception):
                    result = self._as_result(self._call(*inputs))
                    del refusals[before : before + 1]  # that of the first try
                    return result
            finally:
                OBJECT_ARRAYS.reset(token)
            raise

    def _as_result(self, value: Any) -> Node:
        if value is None:
            raise ModelError(f"the function given to {self.name} returned None: end it with `return`")
        return as_number(as_node(value))

    def _plain_result(self) -> Any:
        """None if f fails on plain numbers too, or closes over latents."""
        with suppress(Exception):
            if not variables([result := self._as_result(self.on_plain_numbers())]):
                return result
        return None


def arguments(name: str, args: Any) -> tuple[Any, ...]:
    if not isinstance(args, tuple | list):
        raise ModelError(f"args of {name} must be a tuple of f's further arguments: write args=(a,) for one")
    return tuple(args)


def real(value: Any) -> Node:
    """A node that stands for real numbers, even if these are whole."""
    node = as_number(as_node(value))
    return node if node.kind == "real" else node * np.float64(1)


def nudged(x: Node) -> Any:
    """A point near x at which no two elements agree, and none is 0, except by chance."""
    return x * 1.03 + 0.01 * (2 + np.cos(np.arange(x.size)).reshape(x.shape))


def difference_step(x: Node) -> Node:
    return _DIFFERENCE * (abs(x) + _LEAST_SIZE)  # type: ignore[no-any-return]


def jacobian(result: Node, x: Node, known: Singularities) -> Node:
    """The derivatives of a vector by a variable, with a row for each element of the vector."""
    if not differentiable([result], [x]):
        steps, units = difference_step(x).reshape(-1), np.eye(x.size).reshape(-1, *x.shape)
        (moved,) = vmap([result], {x: x + units * difference_step(x)}, x.size)
        return ((moved - result).T / steps).reshape(len(result), *x.shape)
    if len(result) <= SHORT:  # with a row that is known while tracing, the entries that are 0 drop out
        return stack(
            [pull_back([(result, as_node(row))], [x], Guards(known))[0] for row in np.eye(len(result))]
        )
    seed = variable(result.shape)
    rows = pull_back([(result, seed)], [x], Guards(known))
    return vmap(rows, {seed: as_node(np.eye(len(result)))}, len(result))[0]
