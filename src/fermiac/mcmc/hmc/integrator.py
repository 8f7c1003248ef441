"""Hamiltonian dynamics in the metric's coordinates, by a leapfrog that is exact for a standard normal.

A rotation of phase space by an angle h is three shears: a kick of tan(h / 2), a drift of sin(h) and the kick
again. With the true force in the kicks this is reversible and keeps volume on any target, like the textbook's
h / 2 and h, but its energy error comes only from the part of the target that is not Gaussian.
"""

import math
from typing import NamedTuple

from fermiac.density import Density, copy, dot, evaluate
from fermiac.mcmc.adaptation.mass_matrix import Metric, stretch_into
from fermiac.runtime import jit
from fermiac.target import Floats, Ints

#: The states that a transition holds at once. A tree's ends and its next state take turns in the first three.
LEFT, RIGHT, NEXT, CURRENT, CANDIDATE, GHOST, MIDWAY = range(7)
STATE_COUNT = 7
_TOLERANCE = 2.0  # the energy error above which a step is halved
#: Halving stops at these, or a step that has collapsed would make every long trajectory 100 times dearer.
_SMALLEST_KICK, _MOST_STEPS = 2e-4, 16384
_AT_WALL = 6  # halvings, after which a path that ends with no sign of instability has met a wall


class Phase(NamedTuple):
    """One chain's states, a row each."""

    points: Floats
    momenta: Floats
    gradients: Floats
    forces: Floats  # the gradients in the metric's coordinates
    lp: Floats
    energy: Floats


class System(NamedTuple):
    """All that one chain's dynamics depend on."""

    density: Density
    chain: int
    metric: Metric
    phase: Phase
    textbook: bool  # whether the drift is the plain leapfrog's: twice the kick
    halvings: int  # how often a step may be halved
    singles: Ints  # the coordinates that stay still: whole numbers, and those that cross an edge


@jit
def copy_state(phase: Phase, source: int, out: int) -> None:
    """Copy a state, all but its momentum."""
    for i in range(phase.points.shape[1]):
        phase.points[out, i] = phase.points[source, i]
    for i in range(phase.forces.shape[1]):
        phase.gradients[out, i], phase.forces[out, i] = phase.gradients[source, i], phase.forces[source, i]
    phase.lp[out], phase.energy[out] = phase.lp[source], phase.energy[source]


@jit(inline=True)
def locate(system: System, state: int) -> None:
    """Evaluate the log density and the force at a state's point."""
    phase, scale = system.phase, system.metric.scale
    gradient, force = phase.gradients[state], phase.forces[state]
    phase.lp[state] = evaluate(system.density, system.chain, phase.points[state], gradient)
    for i in range(len(force)):
        force[i] = scale[i] * gradient[i]
    stretch_into(system.metric, force, force)


@jit(inline=True, fastmath=True)
def _leapfrog(system: System, source: int, out: int, kick: float, drift: float) -> None:
    phase, scale = system.phase, system.metric.scale
    momentum, force, point, start = (
        phase.momenta[out],
        phase.forces[out],
        phase.points[out],
        phase.points[source],
    )
    for i in range(len(momentum)):
        momentum[i] = force[i] = phase.momenta[source, i] + kick * phase.forces[source, i]
    stretch_into(system.metric, momentum, force)  # the velocity, until the new force takes its place
    for i in range(len(momentum)):
        point[i] = start[i] + drift * scale[i] * force[i]
    for i in range(len(momentum), len(point)):
        point[i] = start[i]
    locate(system, out)
    twice_kinetic = 0.0
    for i in range(len(momentum)):
        momentum[i] += kick * force[i]
        twice_kinetic += momentum[i] * momentum[i]
    phase.energy[out] = 0.5 * twice_kinetic - phase.lp[out]


@jit(inline=True)
def integrate(system: System, source: int, out: int, kick: float, count: int) -> float:
    """Take `count` steps of the angle 2 atan(kick), and return the energy.

    If the path breaks off, the state's energy is infinite. The result is then NaN if it was sound so far.
    """
    drift, energy = 2.0 * kick / (1.0 if system.textbook else 1.0 + kick * kick), system.phase.energy
    start = energy[source]
    for remaining in range(count, 0, -1):
        state = out if remaining % 2 else MIDWAY
        _leapfrog(system, source, state, kick, drift)
        if not energy[state] < math.inf:
            sound, energy[out] = abs(energy[source] - start) <= _TOLERANCE, math.inf
            return math.nan if sound else math.inf
        source = state
    return float(energy[out])


@jit
def _halved(system: System, source: int, out: int, kick: float, count: int, most: int) -> int:
    """Integrate with the fewest halvings of the step that keep the energy; `most + 1` if none do."""
    for halvings in range(most + 1):
        energy = integrate(system, source, out, kick, count << halvings)
        if abs(energy - system.phase.energy[source]) <= _TOLERANCE or (
            halvings >= _AT_WALL and math.isnan(energy)
        ):
            return halvings
        kick /= 1.0 + math.sqrt(1.0 + kick * kick)
    return most + 1


@jit(inline=True)
def stride(system: System, source: int, out: int, kick: float, count: int) -> tuple[int, bool]:
    """Advance by `count` steps, halved where the energy error is large, as in WALNUTS (arXiv 2506.18746).

    Returns the number of halvings, and whether the way back would choose as many. Only then may the new state
    be used: that keeps the map its own inverse under a flip of momentum, and so the sampler exact.
    """
    most = system.halvings
    while most and (abs(kick) < _SMALLEST_KICK * (1 << most) or count << most > _MOST_STEPS):
        most -= 1
    halvings = min(_halved(system, source, out, kick, count, most), most)
    if halvings == 0 or system.phase.energy[out] == math.inf:
        return halvings, True
    return halvings, _halved(system, out, GHOST, -kick, count, halvings - 1) == halvings


@jit(inline=True)
def set_energy(phase: Phase, state: int) -> float:
    """Work out the energy of a state whose momentum is new."""
    phase.energy[state] = 0.5 * dot(phase.momenta[state], phase.momenta[state]) - phase.lp[state]
    return float(phase.energy[state])


@jit
def branch(phase: Phase, source: int, out: int) -> None:
    """Copy a state with its momentum."""
    copy_state(phase, source, out)
    copy(phase.momenta[source], phase.momenta[out])
