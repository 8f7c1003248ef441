"""Samplers that need no gradient. Each contestant gives `run(seed) -> (draws, seconds)`, burn-in included."""

import time
import warnings

import numpy as np

from benchmarks import cases
from benchmarks.contestants import CHAINS, CONTESTANTS, DRAWS
from benchmarks.functions import PROBLEMS

WALKERS = 32
#: Enough for the 50 autocorrelation times that emcee's documentation asks for.
STEPS = {"line": 2500, "gaussian": 7000, "banana": 6000, "predator_prey": 4500}
BURN_INS = 0.02, 0.05, 0.1, 0.2, 0.5
LONG = "emcee", "ensemble", "pymc"  # these make one long run, whatever the number of seeds


class Counted:
    """A function that counts its calls in this process."""

    def __init__(self, function):
        self.function, self.calls = function, 0

    def __call__(self, x):
        self.calls += 1
        return self.function(x)


def ess(draws):
    """The least bulk or tail ESS of (chain, draw, element)."""
    from arviz_stats.base import array_stats

    x = np.moveaxis(draws, -1, 0)
    return float(np.min([array_stats.ess(x), array_stats.ess(x, method="tail", prob=(0.05, 0.95))]))


def clocked(call, *arguments, **options):
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def on_function(name, case, seed, brief):
    """All take one core, so that calls can be counted and none gains from more."""
    problem = PROBLEMS[case]()
    function = Counted(problem.log_prob)
    if name == "emcee":
        import emcee

        start = problem.start + 1e-3 * np.random.default_rng(seed).normal(size=(WALKERS, len(problem.start)))
        sampler = emcee.EnsembleSampler(WALKERS, start.shape[1], function)
        sampler.random_state = np.random.RandomState(seed).get_state()
        _, seconds = clocked(sampler.run_mcmc, start, 20 if brief else STEPS[case])
        walks = sampler.get_chain().swapaxes(0, 1)
        best = max(ess(walks[:, int(share * walks.shape[1]) :]) for share in BURN_INS)
        return {"ess": best, "seconds": seconds, "calls": function.calls}
    import fermiac as fm

    options = {"sampler": fm.Ensemble(), "warmup": 0 if brief else None} if name == "ensemble" else {}
    target, draws = (
        problem.traceable if name == "traced" else function,
        20 if brief and name != "traced" else DRAWS,
    )
    fit, seconds = clocked(fm.sample, target, draws, init=problem.start, rng=seed, cores=1, **options)
    # ArviZ knows nothing of walkers, so the fit's own count stands where it is lower.
    least = min(ess(fit["x"]), fit.summary()[["ess_bulk", "ess_tail"]].to_numpy().min())
    return {"ess": float(least), "seconds": seconds, "calls": function.calls, "ok": fit.ok}


def on_model(name, case, seed, brief):
    """PyMC is timed by its own `sampling_time`, which leaves out compiling."""
    data, draws = cases.load(case, None), DRAWS
    if name == "pymc":
        import pymc as pm

        from benchmarks.models import pymc as models

        with pm.Model():
            getattr(models, case)(**data)
            quiet = {"progressbar": False, "compute_convergence_checks": False}
            fit = pm.sample(
                20 if brief else 10 * draws, chains=CHAINS, step=pm.Metropolis(), random_seed=seed, **quiet
            )
        values = [x.to_numpy() for x in fit.posterior.data_vars.values()]
        return {"ess": ess(np.stack(values, -1)), "seconds": float(fit.sample_stats.attrs["sampling_time"])}
    import fermiac as fm

    contestant = CONTESTANTS["fermiac"]("models", case, data)
    fit, seconds = clocked(contestant.sample, seed, draws, sampler=fm.Metropolis())
    return {"ess": ess(np.stack([fit[name] for name in fit], -1)), "seconds": seconds, "ok": fit.ok}


def measure(name, case, seeds):
    """A run for each seed, after a brief one that pays for imports and compiling."""
    run = on_function if case in PROBLEMS else on_model
    with warnings.catch_warnings(action="ignore"):
        run(name, case, 0, brief=True)
        for seed in range(1, (1 if name in LONG else seeds) + 1):
            yield {"seed": seed, **run(name, case, seed, brief=False)}
