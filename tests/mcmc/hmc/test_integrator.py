import numpy as np
import pytest
from support import targets

from fermiac.mcmc import Run
from fermiac.mcmc.adaptation.mass_matrix import Metric, diagonal
from fermiac.mcmc.hmc import integrator
from fermiac.mcmc.hmc.integrator import CURRENT, LEFT, NEXT, STATE_COUNT, Phase, System

TILTED = Metric(np.array([0.7, 1.3]), np.array([[0.6, 0.8]]), np.array([-0.4]))


def system_at(target, metric, point, momentum, textbook=False):
    phase = Phase(*np.zeros((4, STATE_COUNT, 2)), *np.zeros((2, STATE_COUNT)))
    system = System(
        Run(target, 1, np.random.default_rng(0), 1).density(True), 0, metric, phase, textbook, 6, np.arange(0)
    )
    phase.points[CURRENT], phase.momenta[CURRENT] = point, momentum
    integrator.locate(system, CURRENT)
    integrator.set_energy(phase, CURRENT)
    return system


def energy_error(system, angle, count):
    return (
        integrator.integrate(system, CURRENT, NEXT, np.tan(angle / 2), count) - system.phase.energy[CURRENT]
    )


def test_a_quarter_turn_of_a_gaussian_is_exact_wherever_its_mean_is():
    target = targets.normals([50.0, -3.0], [2.0, 0.1])
    system = system_at(target, diagonal(np.array([2.0, 0.1])), [53.0, -3.2], [0.5, -1.0])
    assert energy_error(system, np.pi / 2, 1) == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(system.phase.points[NEXT], [51.0, -3.1])
    np.testing.assert_allclose(system.phase.momenta[NEXT], [-1.5, 2.0])


def test_the_textbook_step_is_the_plain_leapfrog():
    x, p, h = np.array([0.3, -1.0]), np.array([1.0, 0.4]), 0.7
    system = system_at(targets.normals([0.0, 0.0], [1.0, 1.0]), diagonal(np.ones(2)), x, p, textbook=True)
    integrator.integrate(system, CURRENT, NEXT, h / 2, 1)
    np.testing.assert_allclose(system.phase.points[NEXT], after := x + h * (p - h / 2 * x))
    np.testing.assert_allclose(system.phase.momenta[NEXT], p - h / 2 * (x + after))


def test_the_energy_error_is_of_second_order():
    target = targets.log_gammas(1, 3)
    system = system_at(target, TILTED, [0.3, 1.5], [1.0, -0.4])
    assert energy_error(system, 0.02, 50) / energy_error(system, 0.01, 100) == pytest.approx(4, rel=0.01)


def test_steps_keep_volume():
    target = targets.log_gammas(1, 3)

    def flow(z):
        system = system_at(target, TILTED, z[:2], z[2:])
        energy_error(system, 0.7, 3)
        return np.r_[system.phase.points[NEXT], system.phase.momenta[NEXT]]

    z = np.array([0.3, 1.5, 1.0, -0.4])
    jacobian = [(flow(z + h) - flow(z - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    assert np.linalg.det(jacobian) == pytest.approx(1, rel=1e-6)


def test_a_stride_leads_back_exactly_when_it_says_so():
    target, rng, seen = targets.funnel(), np.random.default_rng(0), set()
    for v in rng.uniform(-6, 2, 300):
        system = system_at(target, TILTED, [v, rng.normal(0, np.exp(v / 2))], rng.normal(size=2))
        halvings, reversible = integrator.stride(system, CURRENT, NEXT, 0.5, 2)
        integrator.stride(system, NEXT, LEFT, -0.5, 2)
        assert np.allclose(system.phase.points[LEFT], system.phase.points[CURRENT], atol=1e-7) == reversible
        seen.add((halvings > 0, reversible))
    assert seen == {(False, True), (True, True), (True, False)}
