"""The record of a primitive operation: its rules, and the traits that passes ask about."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import Any, Literal

Shape = tuple[int, ...]
#: Reals and ints are both held as float64; "int" only says that the value may be used as an index.
Kind = Literal["real", "int", "bool", "index"]
#: For each argument, its own axis, or None for an argument that is the same all along the result's.
Axes = list[int | None]


class Cost(Enum):
    """The work for one element."""

    FREE = auto()  # it only changes where elements are read
    CHEAP = auto()  # quicker to compute again than to store
    ORDINARY = auto()
    SLOW = auto()  # tens of instructions, such as exp


def always(_: Any) -> bool:
    return True


def never(_: Any) -> bool:
    return False


def at_most_one(flags: Sequence[bool]) -> bool:
    return sum(flags) <= 1


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """A primitive. Its shape rule is the function that builds its nodes. Every default is the safe one."""

    #: For messages only.
    name: str
    #: (node, *argument values) -> its value, by NumPy.
    evaluate: Callable[..., Any] | None = None
    #: (node, cotangent, position) -> that argument's cotangent. With no rule the op is locally constant.
    derivative: Callable[..., Any] | None = None
    #: (node, size, *arguments) -> the node with a leading axis. Arguments that have one are of higher rank.
    batch: Callable[..., Any] | None = None
    _: KW_ONLY

    # Structure
    #: node -> the shape and kind of each of several outputs, which `outputs_of` then gives as nodes.
    #: Such an op evaluates and batches to a list, and has a `pullback`.
    outputs: Callable[[Any], Sequence[tuple[Shape, Kind]]] | None = None
    #: Its `param` is a `Body`, a graph of its own that it runs repeatedly.
    has_body: bool = False
    #: node -> whether it runs from its last row, for a result in which each row feeds the next.
    runs_backwards: Callable[[Any], bool] | None = None
    #: It calls a user's Python function, which is its `param`.
    calls_python: bool = False
    #: node -> what machine code depends on in its `param`, apart from the graph of a body.
    signature: Callable[[Any], Hashable] = lambda node: None if node.op.has_body else node.param
    #: node -> whether it is computed while tracing, if all its arguments are data.
    folds: Callable[[Any], bool] = always
    cost: Cost = Cost.ORDINARY

    # How the elements of the result depend on those of the arguments
    elementwise: bool = False
    #: Each is an element of the first argument.
    selects: bool = False
    #: (whether each argument moves) -> whether the result is affine in those, while the rest stay fixed.
    affine: Callable[[Sequence[bool]], bool] = never
    #: (node, axis) -> where that axis comes from, or None if the op mixes the positions along it.
    axes: Callable[[Any, int], Axes | None] = lambda node, axis: None
    #: (node, arguments, shape) -> the same operation on arguments that are shorter along such an axis.
    rebuild: Callable[..., Any] | None = None

    # Differentiation
    #: (node, cotangents, wanted positions, guards) -> those arguments' cotangents, in place of `derivative`.
    #: It gets a cotangent for each of several outputs, and otherwise the terms of the one.
    pullback: Callable[..., Sequence[Any]] | None = None
    #: node -> whether it leaves elements unused, whose cotangent of 0 must survive a NaN further back.
    masks: Callable[[Any], bool] = never
    #: As `derivative`, but 0 where the cotangent is 0, even if an argument is NaN.
    masked_derivative: Callable[..., Any] | None = None
    #: Its value is known to be finite wherever it is differentiated, so guards need not reach behind it.
    finite: bool = False
    #: Its slope can be infinite where its value is finite, as that of sqrt is at 0.
    steep: bool = False
    #: It has kinks or steps, so that it may be constant in some places and not in others.
    piecewise: bool = False
    #: The arguments at whose 0 the result can be infinite.
    poles: tuple[int, ...] = ()
    #: (whether each argument is 0 only by chance) -> whether the result is.
    nonzero: Callable[[Sequence[bool]], bool] = never

    # Elementwise ops only
    #: The kind of the result, or a function of the arguments that gives it.
    kind: Kind | Callable[[Any], Kind] = "real"
    #: arguments -> the same in the kinds that it takes. Without this rule, booleans become numbers.
    convert: Callable[[Any], Any] | None = None
    #: The op that NumPy takes this one for if all arguments are boolean.
    on_booleans: "Op | None" = None
    #: (*arguments) -> an equal but simpler node, or None.
    simplify: Callable[..., Any] | None = None

    @property
    def differentiable(self) -> bool:
        return bool(self.derivative or self.pullback)

    def __repr__(self) -> str:
        return f"<op {self.name}>"
