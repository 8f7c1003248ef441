import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support.resumable import CALLS, assert_same, quietly, sampled, write_at_once
from support.workflow import coin, line, line_data

import fermiac as fm
from fermiac.inference.runs import recording, running
from fermiac.inference.runs.progress import Progress
from fermiac.io import log
from fermiac.mcmc import run, scheduler

EACH = pytest.mark.parametrize("name", CALLS)
CHECKS = 4 * 16  # calls of the density, with which a resumed run tests some of the rounds that it replays


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.log"


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setattr(scheduler, "ROUND_SECONDS", 1e-9)


@pytest.fixture
def at_once(monkeypatch):
    write_at_once(monkeypatch.setattr)


@pytest.fixture
def runs(monkeypatch):
    """Every run that reaches the end of its warm-up."""
    seen, keep = [], run.Run.keep
    monkeypatch.setattr(run.Run, "keep", lambda self, *rest: seen.append(self) or keep(self, *rest))
    return seen


def started(name, path, size):
    """A process whose checkpoint has reached this size."""
    command = [sys.executable, "-m", "support.resumable", name, path]
    process = subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=subprocess.PIPE)
    while not (path.exists() and path.stat().st_size >= size):
        assert process.poll() is None
        time.sleep(0.001)
    return process


def interrupt(monkeypatch, stage, after):
    advance = Progress.advance

    def counted(bar, draws):
        advance(bar, draws)
        if bar._description.startswith(stage) and bar._done > after:
            monkeypatch.setattr(Progress, "advance", advance)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "advance", counted)


@EACH
def test_a_run_that_is_killed_at_random_moments_ends_with_the_same_draws(name, path, short_rounds, at_once):
    sampled(name, checkpoint=(whole := path.with_name("whole")))
    for share in np.sort(np.random.default_rng(list(name.encode())).uniform(0, 0.95, 2)):
        with started(name, path, share * whole.stat().st_size) as process:
            process.kill()
    assert_same(sampled(name, checkpoint=path, rng=None), sampled(name))


@EACH
def test_a_checkpoint_that_is_cut_or_damaged_anywhere_resumes_without_repeating_work(
    name, path, runs, monkeypatch, at_once
):
    unbroken = sampled(name)
    with monkeypatch.context() as patch:
        patch.setattr(scheduler, "ROUND_SECONDS", 1e-4)
        assert_same(sampled(name, checkpoint=path), unbroken)
    content = path.read_bytes()
    for end in np.sort(np.random.default_rng(0).integers(8000, len(content), 4)):
        path.write_bytes(content[:end] + (b"\xff" * 9 + content[end + 9 :]) * (end % 2))
        assert_same(sampled(name, checkpoint=path, cores=1), unbroken)
    assert runs[-1].scheduler.calls < runs[0].scheduler.calls
    assert_same(sampled(name, checkpoint=path), unbroken)
    assert runs[-1].scheduler.calls <= CHECKS


@EACH
def test_records_that_wait_to_be_written_do_not_change(name, path, runs):
    unbroken = sampled(name, checkpoint=path)
    assert_same(sampled(name, checkpoint=path), unbroken)
    assert runs[-1].scheduler.calls <= CHECKS


@pytest.mark.parametrize(
    "rng", [lambda: None, lambda: 2**127 + 1, lambda: np.random.Generator(np.random.MT19937(3))]
)
def test_without_a_seed_the_checkpoints_is_taken(rng, path, at_once):
    first = sampled("independent", rng=rng(), checkpoint=path)
    path.write_bytes(path.read_bytes()[:-5000])
    for again in None, rng():
        assert_same(second := sampled("independent", rng=again, checkpoint=path), first)
        np.testing.assert_equal(second.seed, first.seed)


@fm.model
def other_prior(x, y):
    a, b = fm.latent("a", fm.Normal(0, 3.01)), fm.latent("b", fm.Normal(0, 3))
    fm.observe("y", fm.Normal(fm.track("mu", a + b * x), 0.5), y)


X, Y = line_data()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": coin(5, 10)}, "another model"),
        ({"target": other_prior(X, Y)}, "log density differs"),
        ({"target": line(X + 1e-6, Y)}, "log density differs"),
        ({"target": line(X[::-1], Y[::-1])}, "other data for y"),
        ({"draws": 101}, "draws=100"),
        ({"chains": 3}, "chains=4"),
        ({"warmup": 50}, "another warmup"),
        ({"thin": 2}, "another thin"),
        ({"sampler": fm.NUTS(target_accept=0.9)}, "another sampler"),
        ({"init": {"a": 1.0}}, "another init"),
        ({"rng": 2}, "another seed"),
    ],
)
def test_the_checkpoint_of_another_run_is_refused_and_left_untouched(changes, message, path):
    call = {"target": line(X, Y), "draws": 100, "sampler": fm.NUTS(), "rng": 1, "checkpoint": path}
    quietly(fm.sample, **call)
    path.write_bytes(content := path.read_bytes()[:-7])
    with pytest.raises(fm.ModelError, match=message):
        fm.sample(**call | changes)
    assert path.read_bytes() == content


def test_the_data_of_a_function_and_the_parameters_of_a_proposal_count(path):
    def call(centre, scale):
        sampler = fm.Metropolis(independent=fm.Normal(0, scale))
        options = {"init": {"x": 0.0}, "sampler": sampler, "warmup": 0, "checkpoint": path}
        return quietly(fm.sample, lambda x: -abs(float(x) - centre), 20, **options)

    call(0.0, 2.0)
    with pytest.raises(fm.ModelError, match="log density differs"):
        call(0.1, 2.0)
    with pytest.raises(fm.ModelError, match="another sampler"):
        call(0.0, 3.0)


def test_models_that_are_impossible_near_0_and_in_most_of_the_prior_are_told_apart(path):
    model = fm.model(lambda k: fm.observe("y", fm.Uniform(0, fm.latent("top", fm.Pareto(k, 1))), [900, 500]))
    quietly(fm.sample, model(1), rng=1, checkpoint=path)
    with pytest.raises(fm.ModelError, match="log density differs"):
        fm.sample(model(2), rng=1, checkpoint=path)


def test_functions_that_differ_only_far_from_their_start_are_told_apart(path):
    def call(slope):
        def density(x):
            return -abs(float(x) - 50) * (slope if x > 40 else 1)

        return quietly(fm.sample, density, 50, init={"x": 0.0}, sampler=fm.Metropolis(), checkpoint=path)

    call(1.0)
    content = path.read_bytes()
    with pytest.raises(fm.ModelError, match="log density differs"):
        call(0.9)
    assert path.read_bytes() == content


def test_a_resumed_run_still_reports_what_the_function_did(path):
    def density(x):
        return np.nan if float(x) > 1 else -(x**2)

    for _ in range(2):
        with pytest.warns(fm.FitWarning, match="NaN came from"):
            fm.sample(density, 200, init={"x": 0.0}, chains=2, rng=1, checkpoint=path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: b"x,y\n1,2\n", "not a Fermiac checkpoint"),
        (lambda content: content[:60], "truncated"),
        (lambda content: content[:5], "truncated"),
        (lambda content: content.replace(b"checkpoint 2", b"checkpoint 3", 1), "newer"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_named_and_left(change, message, path):
    sampled("untuned", checkpoint=path)
    path.write_bytes(content := change(path.read_bytes()))
    with pytest.raises(fm.ModelError, match=message):
        sampled("untuned", checkpoint=path)
    assert path.read_bytes() == content


def test_wrong_paths(path):
    for wrong, message in [(path.parent, "folder"), (path / "run", "no folder"), (True, "path of a file")]:
        with pytest.raises(fm.ModelError, match=message):
            sampled("untuned", checkpoint=wrong)
    path.touch()
    assert_same(sampled("untuned", checkpoint=str(path)), sampled("untuned"))


def test_a_checkpoint_that_is_held_is_refused(path):
    with log.held(path, "header"):
        content = path.read_bytes()
        command = [sys.executable, "-m", "support.resumable", "untuned", path]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[2], input="", capture_output=True, text=True
        )
        with pytest.raises(fm.ModelError, match="in use"):
            sampled("untuned", checkpoint=path)
    assert "in use by a running process" in done.stderr
    assert path.read_bytes() == content


@pytest.mark.parametrize("room", [5000, 1_000_001])
def test_a_full_disk_ends_the_log_and_not_the_run(room, path):
    resource = pytest.importorskip("resource")
    unbroken, limits = sampled("untuned", 50_000), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.warns(UserWarning, match="without its checkpoint"):
            fit = sampled("untuned", 50_000, checkpoint=path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same(fit, unbroken)
    assert_same(sampled("untuned", 50_000, checkpoint=path), unbroken)


@EACH
def test_ctrl_c_returns_the_draws_so_far(name, path, monkeypatch, short_rounds):
    unbroken, (target, options) = sampled(name), CALLS[name]()
    interrupt(monkeypatch, "Sampling", 70)
    with pytest.warns(fm.FitWarning, match="incomplete.* 70 of 200 draws") as caught:
        fit = fm.sample(target, 200, rng=1, checkpoint=path, **options)
    assert caught[0].filename == __file__
    assert not fit.ok and not fit.complete and "incomplete" in fit.problems[0]
    np.testing.assert_array_equal(fit.stats["lp"], unbroken.stats["lp"][:, :70])
    assert_same(sampled(name, checkpoint=path), unbroken)
    fit.save(saved := path.with_name("fit.nc"))
    loaded = fm.load(saved, model=target)
    assert not loaded.ok and not loaded.complete
    if name != "SMC":
        assert_same(finished := quietly(loaded.extend, 130), unbroken)
        assert finished.complete


@fm.model
def many_effects(y):
    effect = fm.latent("effect", fm.Normal(0, fm.latent("tau", fm.HalfNormal(1))), shape=len(y))
    fm.observe("y", fm.Normal(effect, 0.5), y)


def test_a_wide_models_checkpoint_is_about_as_large_as_its_draws(path, monkeypatch, runs):
    model = many_effects(np.random.default_rng(0).normal(size=3000))

    def call(**options):
        return quietly(fm.sample, model, 100, warmup=200, rng=1, **options)

    unbroken = call()
    interrupt(monkeypatch, "Warming up: step size", 0)
    with pytest.raises(KeyboardInterrupt):
        call(checkpoint=path)
    assert path.stat().st_size < 1.5 * unbroken.warmup["effect"].nbytes
    assert_same(call(checkpoint=path), unbroken)
    assert runs[1].scheduler.calls < 0.7 * runs[0].scheduler.calls
    assert path.stat().st_size < 1.2 * unbroken["effect"].nbytes
    path.write_bytes(path.read_bytes()[:-5000])
    assert_same(call(checkpoint=path), unbroken)


def test_a_single_draw_can_be_shown(monkeypatch, short_rounds):
    interrupt(monkeypatch, "Sampling", 1)
    assert "after 1 of 200" in repr(sampled("NUTS"))


def test_ctrl_c_in_warm_up_raises_and_the_checkpoint_keeps_the_work(path, monkeypatch, runs):
    interrupt(monkeypatch, "Warming up", 15)
    with pytest.raises(KeyboardInterrupt, match="same call resumes"):
        sampled("NUTS", checkpoint=path)
    assert_same(sampled("NUTS", checkpoint=path), sampled("NUTS"))
    assert runs[0].scheduler.calls < runs[1].scheduler.calls


@pytest.mark.parametrize("step", [(running, "diagnose"), (recording, "_kept")], ids=["checks", "recording"])
def test_ctrl_c_after_the_last_draw_keeps_all_draws(step, monkeypatch):
    monkeypatch.setattr(*step, lambda *_: monkeypatch.undo() or signal.raise_signal(signal.SIGINT))
    with pytest.warns(fm.FitWarning, match="stopped its checks"):
        fit = fm.sample(coin(57, 100), rng=1)
    assert fit.complete and fit.ok and fit["p"].shape == (4, 1000)


def test_ctrl_c_during_the_last_write_keeps_all_draws(path, monkeypatch):
    class Interrupted(log.ThreadPoolExecutor):
        def shutdown(self):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(log, "ThreadPoolExecutor", Interrupted)
    assert_same(sampled("NUTS", checkpoint=path), sampled("NUTS"))


def test_ctrl_c_stops_a_calibration(monkeypatch):
    interrupt(monkeypatch, "Sampling", 1)
    with pytest.raises(KeyboardInterrupt):
        fm.calibrate(
            fm.model(lambda: fm.observe("y", fm.Normal(fm.latent("mu", fm.Normal()), 1), 0.0))(), rng=1
        )
