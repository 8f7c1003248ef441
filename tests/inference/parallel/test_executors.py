import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent import futures
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import fermiac as fm
from fermiac.compiler.program import machine_code


# No worker can import this module, so its code has to travel.
@fm.model
def line(x, y, before=lambda: None):
    before()
    a, b = fm.latent("a", fm.Normal(0, 10)), fm.latent("b", fm.Normal(0, 10))
    fm.observe("y", fm.StudentT(4, a + b * x, 1), y)


@fm.model
def schools(y, sigma):
    mu, tau = fm.latent("mu", fm.Normal(0, 5)), fm.latent("tau", fm.HalfNormal(5))
    fm.observe("y", fm.Normal(fm.latent("theta", fm.Normal(mu, tau), shape=len(y)), sigma), y)


@fm.model
def coin(heads):
    fm.observe("heads", fm.Binomial(100, fm.latent("p", fm.Uniform(0, 1))), heads)


def lines(count):
    rng = np.random.default_rng(0)
    return [line(x := rng.normal(size=20 + i % 5), x + rng.normal(size=len(x))) for i in range(count)]


def assert_same(fit, other):
    for a, b in (dict(fit), dict(other)), (fit.stats, other.stats), (fit.warmup, other.warmup):
        np.testing.assert_equal(dict(a), dict(b))
    assert repr(fit) == repr(other)


def assert_all_same(fits, others):
    assert list(fits) == list(others)
    for label in fits:
        assert_same(fits[label], others[label])


@pytest.fixture(scope="module")
def client(cluster):
    with pytest.importorskip("distributed").Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture(params=["client", "processes", "threads"])
def executor(request):
    return request.getfixturevalue(request.param)


def test_a_batch_has_the_draws_of_a_local_run(executor):
    batch = [*lines(30), coin(101)]
    with pytest.warns(fm.FitWarning, match="1 of 31"):
        local = fm.sample_many(batch, rng=1)
    with pytest.warns(fm.FitWarning, match="1 of 31") as caught:
        fits = fm.sample_many(batch, rng=1, executor=executor)
    assert len(caught) == 1
    assert_all_same(fits, local)
    assert type(fits.failed[30]) is fm.ModelError and str(fits.failed[30]) == str(local.failed[30])
    assert_same(fits[3].extend(100), local[3].extend(100))
    assert fits[3].predict(x=np.zeros(2), rng=1)["y"].shape == (4, 1000, 2)


def test_each_worker_compiles_once_and_work_travels_in_chunks(client):
    def compilations():
        from fermiac.compiler.program import machine_code

        return machine_code.cache_info().misses

    @fm.model
    def fresh(y):
        fm.observe("y", fm.Gumbel(fm.latent("mu", fm.Laplace(0, 10)), 1), y)

    here, before = machine_code.cache_info().misses, client.run(compilations)
    tasks, submit = [], client.submit
    with pytest.MonkeyPatch.context() as patch:
        # A chunk is sized in seconds, and must hold several jobs on a machine of any speed.
        patch.setattr("fermiac.inference.parallel.dispatch.REMOTE_CHUNK", 3600)
        patch.setattr(client, "submit", lambda *args, **options: tasks.append(1) or submit(*args, **options))
        fits = fm.sample_many([fresh(np.arange(20 + i % 7) / 9) for i in range(200)], rng=1, executor=client)
    assert len(fits) == 200 and len(tasks) < 100 and machine_code.cache_info().misses == here
    assert [count - before[worker] for worker, count in client.run(compilations).items()] == [1, 1]


@pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
@pytest.mark.parametrize(
    ("target", "options"),
    [
        (schools([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]), {}),
        (coin(57), {"sampler": fm.Metropolis(), "thin": 2}),
        (coin(57), {"sampler": fm.Metropolis(independent=fm.Uniform(0, 1)), "chains": 3}),
        (coin(57), {"sampler": fm.Ensemble()}),
        (coin(57), {"sampler": fm.SMC()}),
        (lambda x: -0.5 * float(x[0]) ** 2, {"init": np.zeros(1), "warmup": 100}),
    ],
    ids=["NUTS", "Metropolis", "independent", "Ensemble", "SMC", "function"],
)
def test_one_fit_has_the_draws_of_a_local_run(executor, target, options):
    fit = fm.sample(target, 100, rng=1, executor=executor, **options)
    assert_same(fit, fm.sample(target, 100, rng=1, **options))


def test_chains_run_on_the_workers_and_their_errors_come_back(processes):
    home = os.getpid()

    def density(x):
        if os.getpid() != home:
            raise ZeroDivisionError("away from home")
        return -0.5 * float(x[0]) ** 2

    with pytest.raises(ZeroDivisionError, match="away from home"):
        fm.sample(density, init=np.zeros(1), rng=1, executor=processes)


def test_nan_on_a_worker_reaches_the_verdict(processes):
    def density(x):
        return np.nan if float(x[0]) > 1.5 else -0.5 * float(x[0]) ** 2

    with pytest.warns(fm.FitWarning, match="NaN came from"):
        fm.sample(density, 300, init=np.zeros(1), rng=1, executor=processes)


def test_what_cannot_travel_fails_alone(processes):
    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def odd():
        raise Odd(1, 2)

    batch, lock = lines(40), threading.Lock()
    batch[20], batch[21] = line(0, 0, lambda: lock), line(0, 0, odd)
    with pytest.warns(fm.FitWarning, match="2 of 40"):
        fits = fm.sample_many(batch, rng=1, executor=processes)
    assert "cannot be sent" in str(fits.failed[20]) and "Odd: 1 and 2" in str(fits.failed[21])
    assert "in odd" in fits.failed[21].__notes__[-1]
    with pytest.raises(fm.ModelError, match="cannot be sent"):
        fm.sample(batch[20], executor=processes)


def deadly(marker):
    """A data set that kills the first worker to take it."""

    def die():
        if multiprocessing.parent_process() and not marker.exists():
            marker.touch()
            os._exit(9)

    return line(np.arange(20) / 10, np.arange(20) / 10, die)


def test_a_killed_dask_worker_loses_nothing(client, tmp_path):
    batch = [*lines(30), deadly(tmp_path / "killed"), *lines(30)]
    fits = fm.sample_many(batch, rng=1, executor=client, checkpoint=tmp_path / "log")
    assert (tmp_path / "killed").exists() and len(fits) == 61
    assert_all_same(fits, fm.sample_many(batch, rng=1))
    with ThreadPoolExecutor() as closed:
        pass
    assert_all_same(fm.sample_many(batch, executor=closed, checkpoint=tmp_path / "log"), fits)


def test_a_broken_pool_keeps_what_finished_and_the_checkpoint_does_the_rest(tmp_path):
    batch = [*lines(20), deadly(tmp_path / "killed"), *lines(5)]
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.warns(fm.FitWarning, match="failed"),
    ):
        fits = fm.sample_many(batch, rng=1, executor=pool, checkpoint=tmp_path / "log")
    assert 0 in fits and isinstance(fits.failed[20], BrokenExecutor)
    assert_all_same(fm.sample_many(batch, rng=1, checkpoint=tmp_path / "log"), fm.sample_many(batch, rng=1))


def test_a_model_in_main_reaches_a_process_pool():
    code = """
        from concurrent.futures import ProcessPoolExecutor
        import numpy as np
        import fermiac as fm

        with ProcessPoolExecutor(1) as pool:
            pool.submit(int).result()  # the worker exists before the model does

            class Peak(fm.Distribution):
                support = (-np.inf, np.inf)

                def logpdf(self, x):
                    return -0.5 * x**2

            @fm.model
            def shift(y):
                fm.observe("y", fm.Normal(fm.latent("mu", Peak()), 1), y)

            there = fm.sample_many([shift(2.0)], rng=1, executor=pool)
        assert there.ok and np.array_equal(there[0]["mu"], fm.sample_many([shift(2.0)], rng=1)[0]["mu"])
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_error_that_numpy_wrapped_comes_back_from_a_cluster(cluster):
    @fm.model
    def filled():
        np.zeros(3)[0] = fm.latent("a", fm.Normal(0, 1))

    with pytest.importorskip("distributed").Client(cluster) as client, pytest.warns(fm.FitWarning):
        fits = fm.sample_many([filled()], executor=client)
    error = fits.failed[0]
    assert isinstance(error, fm.ModelError) and "np.stack" in str(error)
    with pytest.raises(fm.ModelError) as caught:
        filled().logp(a=0.0)
    assert caught.value.__context__.__cause__ is not caught.value


@pytest.mark.parametrize("batch", [True, False])
def test_ctrl_c_never_strikes_while_futures_are_locked(batch, monkeypatch):
    wait, survived = futures.wait, []

    def struck(*arguments):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        survived.append(True)
        return wait(*arguments)

    monkeypatch.setattr(futures, "wait", struck)
    with ThreadPoolExecutor(1) as executor:
        if batch:
            with pytest.warns(fm.FitWarning, match="unfinished"):
                fm.sample_many([coin(57)] * 50, executor=executor, rng=1)
        else:
            with pytest.raises(KeyboardInterrupt):
                fm.sample(coin(57), executor=executor, rng=1)
    assert survived and signal.getsignal(signal.SIGINT) is signal.default_int_handler
