"""The steps of an equation as machine code, for one system or for several side by side."""

import functools
from collections.abc import Sequence

from fermiac.compiler import Program, build
from fermiac.graph import Node, variable, vmap
from fermiac.graph.autodiff import Guards, pull_back
from fermiac.graph.ops.views import move_axes
from fermiac.solvers import methods
from fermiac.solvers.equation import Equation

#: States beyond which the dense Jacobian of the implicit method takes too much time and memory.
MOST_IMPLICIT = 1000
_LANES, _WORTH_LANES = 16, 5  # two vectors, whose work overlaps; and the systems from which that pays


def lanes_for(equation: Equation, systems: int) -> int:
    """Vectors run along the longest axis of an array, so the lanes must be that."""
    longest = max(n for x in (equation.y, *equation.parameters) for n in (1, *x.shape))
    return _LANES if systems >= _WORTH_LANES and longest < _LANES else 1


def _methods(equation: Equation) -> list[methods.Method]:
    return [methods.explicit, methods.implicit if equation.y.size <= MOST_IMPLICIT else methods.explicit]


@functools.lru_cache(64)
def steps(equation: Equation, lanes: int) -> list[Program]:
    """For each method: `step(given, parameters, tolerances, tried)`, with the rows that the driver names."""
    t, y, length, stop = equation.t, equation.y, variable(), variable()
    span, tolerances = methods.span_of(equation, t, length, stop), [variable(), variable(y.shape)]
    inputs, programs = [[t, length, stop, y], equation.parameters], []
    for method in _methods(equation):
        step = method(equation, span, y)
        tried = [*methods.assessment(step, span, y, *tolerances), step.result]
        programs.append(_in_lanes(inputs, [tolerances], [tried], lanes))
    return programs


@functools.lru_cache(64)
def pullbacks(equation: Equation, lanes: int) -> list[Program]:
    """For each method: `pullback(given, parameters, seed, by_start, by_parameters)`."""
    t, y, length, stop = equation.t, equation.y, variable(), variable()
    span, seed = methods.span_of(equation, t, length, stop), [variable(), variable(y.shape)]
    inputs, programs = [[t, length, stop, y], equation.parameters, seed], []
    for method in _methods(equation):
        seeds = zip([span.end, method(equation, span, y).result], seed, strict=True)
        found = pull_back(seeds, [t, y, stop, *equation.parameters], Guards(equation.singularities()))
        programs.append(_in_lanes(inputs, [], [found[:3], found[3:]], lanes))
    return programs


Groups = Sequence[Sequence[Node]]


def _in_lanes(inputs: Groups, shared: Groups, outputs: Groups, lanes: int) -> Program:
    """A program in which all but the `shared` inputs have a last axis of lanes."""
    if lanes == 1:
        return build([*inputs, *shared], outputs)
    wide = {x: variable((*x.shape, lanes), x.kind) for group in inputs for x in group}
    batches = {x: move_axes(each, [x.ndim], 0) for x, each in wide.items()}
    results = [[move_axes(x, [0], x.ndim) for x in vmap(group, batches, lanes)] for group in outputs]
    return build([*([wide[x] for x in group] for group in inputs), *shared], results)
