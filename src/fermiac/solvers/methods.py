"""One step of each method for differential equations, as a graph. Autodiff gives their gradients."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.graph import Node, detach
from fermiac.solvers.equation import Equation
from fermiac.solvers.switches import next_switch

# fmt: off
# Tsitouras (2011), "Runge-Kutta pairs of order 5(4) satisfying only the first column simplifying assumption".
_TSIT_TIMES = (0.161, 0.327, 0.9, 0.9800255409045097, 1, 1)
_TSIT_STAGES = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774),
)
_TSIT_ERROR = (-0.001780011052225777, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
               0.5823571654525552, -0.45808210592918697, 1 / 66)

# RODAS, of Hairer and Wanner (1996), "Solving Ordinary Differential Equations II", section VI.4.
_GAMMA = 0.25
_RODAS_TIMES = (0, 0.386, 0.21, 0.63, 1, 1)
_RODAS_DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0, 0)
_RODAS_STAGES = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1),
)
_RODAS_COUPLINGS = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
# fmt: on

_INSIDE = (
    2.0**-48
)  # f is called this share of the time inside a step, on the right side of a switch at its end
_SAFETY = 0.9  # of the length that would just meet the tolerance
_FEW = 16  # states, up to which one inverse is quicker than a system for each stage
_TINY = 1e-300  # keeps 0 / 0 away from a state at rest


class Span(NamedTuple):
    """The time that a step covers."""

    start: Node
    end: Node

    @property
    def length(self) -> Node:
        return self.end - self.start

    def at(self, share: float) -> Any:
        margin = _INSIDE * detach(abs(self.start) + abs(self.end))
        if share in (0, 1):
            return self.end - margin if share else self.start + margin
        return self.start + share * self.length


class Step(NamedTuple):
    result: Node
    error: Node
    #: The power of the length in the error.
    order: int
    #: (scale of the states) -> an estimate of the largest eigenvalue of the Jacobian, squared.
    rate_squared: Callable[[Node], Any]


def _weighted(weights: Sequence[float], terms: Sequence[Node], start: Any = 0) -> Any:
    return sum((weight * term for weight, term in zip(weights, terms, strict=True)), start)


def explicit(equation: Equation, span: Span, y: Node) -> Step:
    """Its last two stages are at one time, so their difference shows the fastest rate."""
    states, rates = [y], [equation.at(span.at(0), y)]
    for share, weights in zip(_TSIT_TIMES, _TSIT_STAGES, strict=True):
        states.append(y + span.length * _weighted(weights, rates))
        rates.append(equation.at(span.at(share), states[-1]))

    def rate_squared(scale: Node) -> Any:
        rise, run = (np.sum(((x[-1] - x[-2]) / scale) ** 2) for x in (rates, states))
        return rise / (run + _TINY)

    return Step(states[-1], span.length * _weighted(_TSIT_ERROR, rates), 5, rate_squared)


def implicit(equation: Equation, span: Span, y: Node) -> Step:
    """A Rosenbrock method, which is L-stable and needs no iteration."""
    h, (drift, jacobian) = span.length, equation.slopes(span.at(0), y)
    matrix: Any = np.eye(y.size) - _GAMMA * h * jacobian
    inverse = np.linalg.inv(matrix) if y.size <= _FEW else None
    stages: list[Any] = []
    for share, pace, weights, couplings in zip(
        _RODAS_TIMES, _RODAS_DRIFTS, _RODAS_STAGES, _RODAS_COUPLINGS, strict=True
    ):
        state = _weighted(weights, stages, y)
        rate = equation.at(span.at(share), state) + (pace * h * drift if pace and equation.has_time else 0)
        right = _GAMMA * _weighted(couplings, stages, h * rate)
        stages.append(np.linalg.solve(matrix, right) if inverse is None else inverse @ right)
    # The trace of the Jacobian's square, without cancellation, does not depend on the units of the states.
    return Step(state + stages[-1], stages[-1], 4, lambda scale: abs(jacobian * jacobian.T).sum())


Method = Callable[[Equation, Span, Node], Step]


def span_of(equation: Equation, t: Node, length: Node, stop: Node) -> Span:
    """A step ends early at the stop, or where f switches."""
    end: Any = np.where(stop <= t + length, stop, t + length)
    if (switch := next_switch(equation, Span(t, end).at(0))) is not None:
        end = np.where(switch < end, switch, end)
    return Span(t, end)


def assessment(step: Step, span: Span, y: Node, rtol: Node, atol: Node) -> list[Any]:
    """The rows that the driver reads before the result."""
    scale = atol + rtol * np.maximum(abs(y), abs(step.result))
    error, motion = (np.mean((x / scale) ** 2) for x in (step.error, step.result - y))
    growth = _SAFETY * np.exp(-0.5 / step.order * np.log(error + _TINY))
    return [span.end, error, growth, span.length * np.sqrt(step.rate_squared(scale)), motion]
