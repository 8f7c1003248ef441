"""Many data sets in one process, and on a cluster. Each case takes a contestant and a number of data sets.

Times cover all from the data to the draws, once the model is compiled, and are the least of a few repeats.
"""

import time
import warnings

import numpy as np

from benchmarks.contestants import CHAINS, DRAWS
from benchmarks.timing import peak_memory

FLIPS = 100
REPEATS, ENOUGH_SECONDS = 3, 10


def least_seconds(call):
    times = []
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def fit_all(model, data, draws=DRAWS, **options):
    import fermiac as fm

    with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
        fits = fm.sample_many(
            [model(*x) for x in data], draws, chains=CHAINS, rng=1, progress=False, **options
        )
    for error in fits.failed.values():
        raise error
    return fits


def fermiac_coins():
    from benchmarks.models.fermiac import coin

    return lambda heads: [fit["p"] for fit in fit_all(coin, [(FLIPS, h) for h in heads]).values()]


def nutpie_coins():
    import nutpie
    import pymc as pm

    from benchmarks.models.pymc import coin

    with pm.Model() as model:
        coin(FLIPS, pm.Data("heads", FLIPS // 2))
    compiled, options = nutpie.compile_pymc_model(model), {"draws": DRAWS, "chains": CHAINS}

    def fit(heads, seed):
        trace = nutpie.sample(compiled.with_data(heads=heads), seed=seed, progress_bar=False, **options)
        return trace.posterior["p"].to_numpy()

    return lambda heads: [fit(h, seed) for seed, h in enumerate(heads, 1)]


def stanli_coins():
    import stanli

    from benchmarks.models.stan import coin, program

    mir = stanli.stan_to_mir(program(coin, {"flips": FLIPS, "y": 0})[0])

    def fit(heads, seed):
        model = stanli.Model(mir=mir, data={"flips": FLIPS, "y": heads})
        return model.sample(chains=CHAINS, samples=DRAWS, seed=seed, refresh=0).draws("p")

    return lambda heads: [fit(h, seed) for seed, h in enumerate(heads, 1)]


def tosses(count):
    return np.random.default_rng(0).binomial(FLIPS, 0.511, count).tolist()


def coins(name, count):
    """`sample_many` against a loop, with the error of the means in exact posterior sds."""
    fit, heads = (
        {"fermiac": fermiac_coins, "nutpie": nutpie_coins, "stanli": stanli_coins}[name](),
        tosses(count),
    )
    fit(heads[:2])
    means, exact = np.empty(count), (np.array(heads) + 1) / (FLIPS + 2)
    seconds = least_seconds(lambda: np.copyto(means, [draws.mean() for draws in fit(heads)]))
    errors = (means - exact) / np.sqrt(exact * (1 - exact) / (FLIPS + 3))
    return {"seconds": seconds, "worst": float(np.abs(errors).max())}


def regression(logistic):
    import fermiac as fm

    @fm.model
    def line(x, y):
        mean = fm.latent("a", fm.Normal(0, 10)) + fm.latent("b", fm.Normal(0, 10)) * x
        d = fm.Bernoulli(logit=mean) if logistic else fm.Normal(mean, fm.latent("sigma", fm.HalfNormal(2)))
        fm.observe("y", d, y)

    return line


def rows(lengths, logistic):
    rng = np.random.default_rng(0)
    pairs = [(x := rng.normal(size=n), x + rng.logistic(size=n)) for n in lengths]
    return [(x, y > 0 if logistic else y) for x, y in pairs]


def lengths(name, count):
    """Logistic regressions, whose rows no rewrite can merge. Every length is new, so there is one pass."""
    model, unequal = regression(logistic=True), 50 + np.arange(count)
    fit_all(model, rows([40, 40], logistic=True))
    result = {}
    for key, sizes in {"equal": [int(unequal.mean())] * count, "unequal": unequal}.items():
        data, start = rows(sizes, logistic=True), time.perf_counter()
        fit_all(model, data)
        result[key] = time.perf_counter() - start
    return result


def memory(name, count):
    """The growth of the peak, beside the bytes of the draws and of the sampler's statistics."""
    from benchmarks.models.fermiac import coin

    fit_all(coin, [(FLIPS, 50)] * 4)
    before, start = peak_memory(), time.perf_counter()
    fits = fit_all(coin, [(FLIPS, h) for h in tosses(count)])
    seconds, growth = time.perf_counter() - start, peak_memory() - before
    held = sum(x.nbytes for fit in fits.values() for x in (fit["p"], *fit.stats.values()))
    return {"seconds": seconds, "growth": growth, "held": held, "flagged": len(fits.flagged)}


def regressions(name, count):
    """One and two single-threaded Dask workers, and the round trip of a task that does nothing."""
    from distributed import Client, LocalCluster

    from fermiac.inference.parallel.executors import Workers

    model, data, result = regression(logistic=False), rows([100] * count, logistic=False), {}
    fit_all(model, data[:2])
    result["local"] = least_seconds(lambda: fit_all(model, data, cores=1))
    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    for size, key in enumerate(["one", "two"], 1):
        with LocalCluster(n_workers=size, **local) as cluster, Client(cluster) as client:
            fit_all(model, data[:40], executor=client)
            result[key] = least_seconds(lambda client=client: fit_all(model, data, executor=client))
            workers = Workers(client)
            result["task"] = (
                least_seconds(lambda w=workers: [w.result(w.submit(int)) for _ in range(20)]) / 20
            )
            start = time.process_time()  # the scheduler runs in this process too
            fit_all(model, data, executor=client)
            result["client"] = (time.process_time() - start) / count
    return result


CASES = {case.__name__: case for case in (coins, lengths, memory, regressions)}


def measure(name, case):
    kind, _, count = case.partition(":")
    return CASES[kind](name, int(count))
