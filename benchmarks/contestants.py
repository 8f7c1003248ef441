"""Each library behind one interface, with its own defaults. Each imports its library when it is made.

compiled      all that is done once for a model, whatever the seed
sample(seed)  the call that is timed
read(fit)     its draws and counts, as an `Outcome`
gradient()    `repeat(count)`, which takes that many gradients without returning to Python
"""

import ctypes
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib import import_module
from typing import NamedTuple

import numpy as np

from benchmarks.science import TOPIC_OF
from benchmarks.timing import c_loop

CHAINS, DRAWS = 4, 1000


class Outcome(NamedTuple):
    draws: dict  # name: (chain, draw, ...)
    divergences: int
    gradients: int | None  # leapfrog steps, those of warm-up too
    ok: bool | None = None  # the library's own verdict, if it gives one


def point(size):
    """Where gradients are timed: near the origin of the unbounded space."""
    return np.random.default_rng(0).uniform(-0.5, 0.5, size)


class Contestant:
    library: str  # the name of its file of models
    imports = ()  # beyond those of its models; they are no part of its compile time
    compiles_in_sample = False

    def __init__(self, package, case, data):
        if package == "models" and case in TOPIC_OF:
            package = f"science.{TOPIC_OF[case]}"
        self.model = getattr(import_module(f"benchmarks.{package}.{self.library}"), case.partition(":")[0])
        self.data = data
        for module in self.imports:
            import_module(module)


class Fermiac(Contestant):
    library = "fermiac"
    compiles_in_sample = True

    @cached_property
    def compiled(self):
        from fermiac.models import posterior_of

        target = posterior_of(self.model(**self.data), None)
        return target, target.entry(True)

    def sample(self, seed, draws=DRAWS, **options):
        import fermiac as fm

        with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
            return fm.sample(
                self.model(**self.data), draws, chains=CHAINS, rng=seed, progress=False, **options
            )

    def read(self, fit):
        steps = fit.stats["n_steps"].sum() + fit.warmup_stats["n_steps"].sum()
        draws = {name: fit[name] for name in fit.warmup}
        return Outcome(draws, int(fit.stats["diverging"].sum()), int(steps), bool(fit.ok))

    def gradient(self):
        target, entry = self.compiled
        if target.discrete:
            raise RuntimeError("a discrete latent was not summed out, so the gradient is not the peers'")
        scratch, value, gradient = np.zeros(entry.scratch), np.zeros(2), np.zeros(target.size)
        repeat = c_loop(
            entry.address, entry.data, scratch, target.settings, point(target.size), value, gradient
        )
        repeat(1)
        if not np.isfinite([*value, gradient.sum()]).all():
            raise RuntimeError("the log density or its gradient is not finite")
        return repeat


class Nutpie(Contestant):
    library = "pymc"
    imports = ("nutpie", "numba")
    adaptation = "diag"

    @cached_property
    def compiled(self):
        import nutpie
        import pymc as pm

        with pm.Model() as model:
            self.model(**self.data)
        compiled = nutpie.compile_pymc_model(model)
        compiled.initial_point_func(0)  # Numba compiles it at its first call
        return compiled

    def sample(self, seed):
        import nutpie

        options = {"adaptation": self.adaptation, "progress_bar": False}
        return nutpie.sample(self.compiled, draws=DRAWS, chains=CHAINS, seed=seed, **options)

    def read(self, fit):
        steps = fit.sample_stats["n_steps"].sum() + fit.warmup_sample_stats["n_steps"].sum()
        draws = {name: values.to_numpy() for name, values in fit.posterior.data_vars.items()}
        return Outcome(draws, int(fit.sample_stats["diverging"].sum()), int(steps))

    def gradient(self):
        size, address = int(self.compiled.n_dim), self.compiled.compiled_logp_func.address
        return c_loop(address, size, point(size), np.zeros(size), np.zeros(1), self.compiled.user_data)


class LowRankNutpie(Nutpie):
    adaptation = "low_rank"


class NumPyro(Contestant):
    """`MCMC.run` traces and compiles again at every call, so its parallel chains are compiled ahead here."""

    library = "numpyro"
    warmup = 1000

    def chain(self, key):
        import jax
        from numpyro.infer import NUTS

        kernel = NUTS(self.model)

        def step(state, _):
            state = kernel.sample(state, (), self.data)
            return state, (state.z, state.diverging, state.num_steps)

        start = kernel.init(key, self.warmup, model_kwargs=self.data)
        _, (points, diverging, steps) = jax.lax.scan(step, start, length=self.warmup + DRAWS)
        kept = {name: values[self.warmup :] for name, values in points.items()}
        draws = jax.vmap(kernel.postprocess_fn((), self.data))(kept)
        return draws, diverging[self.warmup :].sum(), steps.sum()

    def keys(self, seed):
        import jax

        return jax.random.split(jax.random.PRNGKey(seed), CHAINS)

    @cached_property
    def compiled(self):
        import jax

        if "diffrax" not in sys.modules:
            return jax.pmap(self.chain).lower(self.keys(0)).compile()
        chain = jax.jit(self.chain).lower(self.keys(0)[0]).compile()  # Diffrax fails under pmap

        def in_threads(keys):
            with ThreadPoolExecutor(CHAINS) as pool:
                chains = pool.map(lambda key: jax.device_get(chain(key)), keys)
            return jax.tree.map(lambda *x: np.stack(x), *chains)

        return in_threads

    def sample(self, seed):
        import jax

        return jax.device_get(self.compiled(self.keys(seed)))

    def read(self, fit):
        draws, divergences, steps = fit
        return Outcome(draws, int(divergences.sum()), int(steps.sum()))

    def gradient(self):
        import jax
        from numpyro.infer.util import initialize_model

        def traced(count, start):
            info = initialize_model(jax.random.PRNGKey(0), self.model, model_kwargs=self.data)
            flat, unravel = jax.flatten_util.ravel_pytree(info.param_info.z)

            def step(_, carry):
                value, gradient = jax.value_and_grad(lambda x: info.potential_fn(unravel(x)))(carry[0])
                return carry[0] + 1e-30 * gradient, carry[1] + value  # or XLA lifts it out of the loop

            return jax.lax.fori_loop(0, count, step, (start + point(flat.size), 0.0))

        loop = jax.jit(traced)
        return lambda count: jax.block_until_ready(loop(count, 0.0))


class Stanli(Contestant):
    library = "stan"
    imports = ("stanli",)
    counted = None  # the first fit's seed and leapfrog steps

    @cached_property
    def compiled(self):
        import stanli

        from benchmarks.models.stan import program

        source, data = program(self.model, self.data)
        return stanli.Model(stan_code=source, data=data)

    def sample(self, seed):
        # Keeping warm-up is not the default and takes time, so only the first fit does, to count its steps.
        keep = not self.counted
        fit = self.compiled.sample(chains=CHAINS, samples=DRAWS, seed=seed, refresh=0, save_warmup=keep)
        if keep:
            self.counted = {seed: int(fit["n_leapfrog__"].sum())}
        return fit

    def read(self, fit):
        draws = {name: fit.draws(name)[:, -DRAWS:] for name in fit.variables}
        return Outcome(draws, int(fit.divergences.sum()), self.counted.get(fit.seed))

    def gradient(self):
        import stanli

        size, address = self.compiled.n_unconstrained, ctypes.cast(stanli._lib.stanli_grad, ctypes.c_void_p)
        return c_loop(address, self.compiled._m, point(size), np.zeros(1), np.zeros(size))


CONTESTANTS = {
    "fermiac": Fermiac,
    "nutpie": Nutpie,
    "low-rank": LowRankNutpie,
    "stanli": Stanli,
    "numpyro": NumPyro,
}
PEERS = tuple(CONTESTANTS)[1:]
