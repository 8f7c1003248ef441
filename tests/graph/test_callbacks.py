"""Python functions inside compiled code: their gradients, their failures, and their workers."""

import os
import re
import signal
import subprocess
import sys
import threading
import traceback

import numpy as np
import pytest
from support.moments import assert_moments

import fermiac as fm
from fermiac.graph import host_callback
from fermiac.graph.finite_differences import check_jacobians
from fermiac.runtime.parallel import policy

brief = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")


@fm.model
def shifted(f, grad=None):
    mu = fm.latent("mu", fm.Normal(0, 1), shape=2)
    fm.observe("y", fm.Normal(fm.external(f, mu, 2.0, shape=2, grad=grad), 1), [1.0, -1.0])


def scale(level, factor):
    return np.array([float(x) * factor for x in level])


@pytest.mark.parametrize(
    ("grad", "sampler"), [(None, "TailoredMetropolis"), (lambda x, k: (k * np.eye(2), x), "NUTS")]
)
def test_a_model_with_an_external_function(grad, sampler):
    fit = fm.sample(shifted(scale, grad), rng=1)
    assert_moments(fit["mu"], [0.4, -0.4], 0.2**0.5)
    assert f"Sampled by {sampler}" in str(fit) and "scale called as it is" in str(fit)


def test_a_wrong_jacobian_is_refused():
    with pytest.raises(fm.ModelError, match=r"grad disagrees with the function for level\[1\]"):
        fm.sample(shifted(scale, lambda x, k: (np.diag([k, 1.1 * k]), x)), rng=1)


@pytest.mark.parametrize("cast", [float, lambda x: x], ids=["called", "compiled"])
def test_a_wrong_gradient_is_refused_though_it_is_right_at_the_start(cast):
    with pytest.raises(fm.ModelError, match="grad disagrees with the function for mu"):
        fm.sample(fm.log_density(lambda mu: cast(-(mu**2)), grad=lambda mu: {"mu": -mu}), init={"mu": 0.0})


@pytest.mark.parametrize(
    ("f", "slope", "x"),
    [
        (np.log, lambda x: 1 / x, 1e-12),
        (np.abs, lambda x: 1.0, 0.0),
        (np.cos, lambda x: 0.0, 0.0),
        (lambda x: x**3, lambda x: 0.0, 0.0),
        (lambda x: 1e12 + x, lambda x: 1.0, 0.3),
        (lambda x: np.sin(1e3 * x), lambda x: 1e3 * np.cos(1e3 * x), 50.0),
        (lambda x: np.round(np.exp(x), 5), np.exp, 1.0),
        (lambda x: np.float32(x) ** 2, lambda x: 2 * x, 0.7),
        (np.exp, np.exp, 1e-30),
    ],
)
def test_a_right_gradient_passes_where_differences_are_poor(f, slope, x):
    assert check_jacobians(f, [np.array(x)], [slope(x)], ["x"]) is None


def test_an_exception_keeps_its_traceback_and_gains_its_point():
    def fragile(mu):
        if 2.5 < mu < 2.6:
            raise KeyError("solver")
        return -((mu - 2) ** 2)

    with pytest.raises(KeyError, match="solver") as caught:
        fm.sample(fragile, init={"mu": 0.0}, rng=1)
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    (note,) = caught.value.__notes__
    assert 2.5 < float(note.partition("mu=")[2]) < 2.6


def test_nan_is_rejected_and_reported_but_minus_infinity_is_only_rejected():
    def half(outside):
        return lambda mu: -(mu**2) / 2 if mu > 0 else outside

    with pytest.warns(fm.FitWarning, match="NaN"):
        fit = fm.sample(half(np.nan), init={"mu": 1.0}, rng=1)
    assert float(re.search(r"at mu=(\S+)\. ", fit.problems[0])[1]) <= 0
    np.testing.assert_array_equal(fit["mu"], fm.sample(half(-np.inf), init={"mu": 1.0}, rng=1)["mu"])
    assert_moments(fit["mu"], (2 / np.pi) ** 0.5, (1 - 2 / np.pi) ** 0.5)


def test_nan_from_a_compiled_function_is_reported_but_a_bad_parameter_is_only_rejected():
    options = {"init": {"x": 1.0}, "sampler": fm.Metropolis(), "rng": 1}
    with pytest.warns(fm.FitWarning, match="NaN came from the log density, for example at x=-"):
        assert "was compiled" in str(fm.sample(lambda x: np.log(x) - x, **options))
    assert "NaN" not in str(fm.sample(lambda x: fm.Exponential(x).logpdf(1.0), **options))


def test_a_signal_on_the_way_into_a_call_is_raised_and_not_printed():
    """The timer gets its turn while machine code runs, so Python sees the signal as a call begins."""

    def endless(x):
        if next(calls) == 1000:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
        return float(-x @ x)

    for _ in range(5):
        calls = iter(range(10**9))
        with pytest.raises(KeyboardInterrupt):
            fm.sample(endless, warmup=10**6, init=np.zeros(1))


def test_a_call_that_never_enters_its_try_stops_the_run(monkeypatch):
    monkeypatch.setattr(host_callback.Callback, "_serve", lambda *arguments: None)
    with pytest.raises(KeyboardInterrupt):
        fm.sample(shifted(scale))


def test_ctrl_c_returns_the_draws_so_far():
    calls = iter(range(10**9))

    def interrupted(x):
        if next(calls) == 400_000:
            signal.raise_signal(signal.SIGINT)
        return float(-x @ x)

    with pytest.warns(fm.FitWarning):
        assert 0 < fm.sample(interrupted, 10**6, init=np.zeros(1), rng=1)["x"].shape[1] < 10**6


@pytest.fixture
def hurried(monkeypatch, awaited_processes):
    """Every function counts as slow from its second call."""
    monkeypatch.setattr(policy, "ROUND_TRIP_SECONDS", 0.0)
    monkeypatch.setattr(policy.CallTimes, "favour", lambda self, workers: self._total > 0)


def run(f, cores):
    return fm.sample(f, 20, warmup=40, thin=1, init=np.ones(2), rng=1, cores=cores)


@brief
def test_workers_take_the_calls_and_change_no_draw(hurried):
    here = []
    f = lambda x: here.append(1) or float(-x @ x)  # noqa: E731
    shared, made_here = run(f, 2), len(here)
    np.testing.assert_array_equal(shared["x"], run(f, 1)["x"])
    assert made_here < 20 < 200 < len(here)


@brief
def test_calls_come_back_when_workers_no_longer_pay(hurried, monkeypatch):
    here, asked = [], iter(range(10**9))
    monkeypatch.setattr(policy.CallTimes, "favour", lambda self, workers: 2 < next(asked) < 50)
    f = lambda x: here.append(1) or float(-x @ x)  # noqa: E731
    shared, made_here = run(f, 2), len(here)
    np.testing.assert_array_equal(shared["x"], run(f, 1)["x"])
    assert 0 < (len(here) - made_here) - made_here < 50


@brief
def test_a_function_that_cannot_travel_or_differs_there_stays_here(hurried):
    lock, home = threading.Lock(), os.getpid()
    expected = run(lambda x: float(-x @ x), 1)["x"]
    for f in lambda x: lock.locked() + float(-x @ x), lambda x: (os.getpid() != home) + float(-x @ x):
        fit = run(f, 2)
        np.testing.assert_array_equal(fit["x"], expected)
        assert "on one core" in str(fit)


def test_an_exception_in_a_worker_has_its_frames_and_its_point(hurried):
    def fragile(x):
        return 1 / int(abs(x[0] - 0.3) > 0.05) - float(x @ x)

    with pytest.raises(ZeroDivisionError) as caught:
        fm.sample(fragile, init=np.ones(2), rng=1, cores=2)
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile" and "x=[0." in caught.value.__notes__[0]


SCRIPT = """
import os, time, numpy as np, fermiac as fm
print("top", flush=True)
def slow(x):
    open(f"{os.getpid()}.pid", "w").close()
    time.sleep(0.004)
    return float(-x @ x)
draws = 100
while len([name for name in os.listdir() if name.endswith(".pid")]) < 3:
    fm.sample(slow, draws := 2 * draws, warmup=0, init=np.ones(1), cores=2)
"""


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout) == (0, "top\n"), done.stderr
