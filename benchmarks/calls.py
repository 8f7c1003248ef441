"""Every public call on a small and a large input, beside SciPy, ArviZ or NumPy where they do the same job.

Each group takes a size and a scratch folder, and yields (name, Fermiac's call, the peer's call or None).
"""

import inspect
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import fermiac as fm

#: A call is repeated this often, or until that has taken enough seconds.
REPEATS, ENOUGH_SECONDS = 5, 0.05

SHARES, COV = np.array([0.2, 0.3, 0.5]), np.eye(3) + 0.4

#: family: (its arguments, SciPy's name and arguments, and what SciPy's `fit` holds if it has one).
AT_ZERO = {"floc": 0}
FAMILIES = {
    fm.Normal: ((1, 2), "norm", (1, 2), {}),
    fm.StudentT: ((5, 1, 2), "t", (5, 1, 2), {}),
    fm.Cauchy: ((1, 2), "cauchy", (1, 2), {}),
    fm.Laplace: ((1, 2), "laplace", (1, 2), {}),
    fm.Logistic: ((1, 2), "logistic", (1, 2), {}),
    fm.Gumbel: ((1, 2), "gumbel_r", (1, 2), {}),
    fm.SkewNormal: ((1, 2, 3), "skewnorm", (3, 1, 2), {}),
    fm.Exponential: ((2,), "expon", (0, 0.5), AT_ZERO),
    fm.Gamma: ((3, 2), "gamma", (3, 0, 0.5), AT_ZERO),
    fm.InverseGamma: ((3, 2), "invgamma", (3, 0, 2), AT_ZERO),
    fm.ChiSquared: ((5,), "chi2", (5,), AT_ZERO | {"fscale": 1}),
    fm.LogNormal: ((0, 0.7), "lognorm", (0.7,), AT_ZERO),
    fm.Weibull: ((1.5, 2), "weibull_min", (1.5, 0, 2), AT_ZERO),
    fm.Pareto: ((3, 2), "pareto", (3, 0, 2), AT_ZERO),
    fm.HalfNormal: ((2,), "halfnorm", (0, 2), AT_ZERO),
    fm.HalfCauchy: ((2,), "halfcauchy", (0, 2), AT_ZERO),
    fm.HalfStudentT: ((5, 2), None, (), {}),
    fm.Uniform: ((1, 3), "uniform", (1, 2), {}),
    fm.Beta: ((2, 5), "beta", (2, 5), AT_ZERO | {"fscale": 1}),
    fm.VonMises: ((0, 2), "vonmises", (2,), {"fscale": 1}),
    fm.Bernoulli: ((0.3,), "bernoulli", (0.3,), {}),
    fm.Binomial: ((40, 0.3), "binom", (40, 0.3), None),
    fm.BetaBinomial: ((40, 2, 5), "betabinom", (40, 2, 5), None),
    fm.Poisson: ((7,), "poisson", (7,), {}),
    fm.NegativeBinomial: ((6, 2), "nbinom", (2, 0.25), {}),
    fm.Geometric: ((0.3,), "geom", (0.3,), {}),
    fm.DiscreteUniform: ((1, 6), "randint", (1, 7), {}),
    fm.Categorical: ((SHARES,), None, (), {}),
    fm.OrderedLogistic: ((0.3, [-1, 0, 2]), None, (), None),
    fm.MvNormal: ((SHARES, COV), "multivariate_normal", (SHARES, COV), {}),
    fm.MvStudentT: ((5, SHARES, COV), "multivariate_t", (SHARES, COV, 5), None),
    fm.Dirichlet: ((9 * SHARES,), None, (), {}),
    fm.Multinomial: ((40, SHARES), "multinomial", (40, SHARES), None),
    fm.LKJCorr: ((3, 2), None, (), None),
    fm.LKJCholesky: ((3, 2), None, (), None),
    fm.Truncated: ((fm.Normal(0, 1), -1, 2), "truncnorm", (-1, 2), None),
    fm.Censored: ((fm.Normal(0, 1), -1, 2), None, (), None),
    fm.Mixture: ((SHARES, fm.Normal([-2, 0, 3], 1)), None, (), None),
    fm.ZeroInflated: ((fm.Poisson(7), 0.3), None, (), None),
    fm.Hurdle: ((fm.Gamma(3, 2), 0.3), None, (), None),
    fm.Ordered: ((fm.Normal(np.zeros(3), 1),), None, (), None),
    fm.HiddenMarkov: ((SHARES, COV / 2.2, fm.Normal(np.tile([-2, 0, 3], (5, 1)), 1)), None, (), None),
    fm.StateSpace: ((np.eye(3), COV, np.ones((5, 3)), 1, fm.Normal(0, 1)), None, (), None),
    fm.Markov: ((fm.Normal(0, 1), lambda carry, x: (carry, fm.Normal(0.8 * x, 1))), None, (), None),
}


def bound(owner, method, *arguments, **options):
    return partial(getattr(owner, method), *arguments, **options) if hasattr(owner, method) else None


def distributions(size, folder):
    rng = np.random.default_rng(0)
    for family, (ours, name, theirs, held) in FAMILIES.items():
        d, kind = family(*ours), name and getattr(stats, name)
        peer, length = kind and kind(*theirs), {"length": 5} if -1 in d.shape else {}
        x, q = d.sample(size, rng, **length), rng.random(size)
        calls = {
            "__init__": (partial(family, *ours), kind and partial(kind, *theirs)),
            "logpdf": (partial(d.logpdf, x), bound(peer, "logpmf" if d.discrete else "logpdf", x)),
            "sample": (
                partial(d.sample, size, rng, **length),
                bound(peer, "rvs", size=size, random_state=rng),
            ),
        }
        if not d.event_ndim:
            calls |= {m: (bound(d, m, at), bound(peer, m, at)) for m, at in [("cdf", x), ("ppf", q)]}
        if held is not None:
            calls["fit"] = partial(family.fit, x), bound(kind, "fit", x, **held)
        yield from ((f"{family.__name__}.{method}", *pair) for method, pair in calls.items())


@fm.model
def shops(shop, price, sales):
    shop = fm.groups("shop", shop)
    mu, slope = fm.latent("mu", fm.Normal(0, 5)), fm.latent("slope", fm.Normal(0, 2))
    tau, sigma = fm.latent("tau", fm.HalfNormal(2)), fm.latent("sigma", fm.HalfNormal(2))
    level = fm.latent("level", fm.Normal(mu, tau), dims="shop")
    fm.observe("sales", fm.Normal(level[shop] + slope * price, sigma), sales)


def sales(rows):
    """A table with 20 rows for each shop."""
    rng, shop = np.random.default_rng(0), np.arange(rows) % (rows // 20)
    price, noise, level = rng.normal(size=(3, rows))
    return pd.DataFrame(
        {"shop": [f"s{i}" for i in shop], "price": price, "sales": level[shop] - price + noise}
    )


def models(size, folder):
    table = sales(size)
    model = shops(**table)
    point = {"mu": 0.1, "slope": -1.0, "tau": 1.0, "sigma": 1.0, "level": np.zeros(size // 20)}
    yield "bind", lambda: shops(**table).diagram(), None
    yield "logp", partial(model.logp, **point), None
    yield "grad", partial(model.grad, **point), None
    yield "simulate", partial(fm.simulate, model, 20, rng=1), None


def find_map(table):
    """The peak of `shops` by PyMC."""
    import pymc as pm

    shop, labels = pd.factorize(table["shop"])
    with pm.Model():
        mu, slope = pm.Normal("mu", 0, 5), pm.Normal("slope", 0, 2)
        tau, sigma = pm.HalfNormal("tau", 2), pm.HalfNormal("sigma", 2)
        level = pm.Normal("level", mu, tau, shape=len(labels))
        pm.Normal("sales", level[shop] + slope * table["price"].to_numpy(), sigma, observed=table["sales"])
        return pm.find_MAP(progressbar=False)


def rendered(path, plot, *arguments, **options):
    plot(*arguments, **options).savefig(path.with_suffix(".png"), dpi=72)
    plt.close("all")


def fits(size, folder):
    table, path = sales(size), folder / "fit.nc"
    model = shops(**table)
    fit = fm.sample(model, rng=1, progress=False)
    tree, bare = fit.to_arviz(), fit.to_arviz(log_likelihood=False)
    yield "sample", lambda: fm.sample(shops(**table), rng=1, progress=False), None
    yield "optimize", partial(fm.optimize, model), partial(find_map, table)
    yield "predict", partial(fit.predict, rng=1), None
    yield "predict, new rows", partial(fit.predict, **table[1:], rng=1), None
    yield "update", partial(fit.update, **table[:20], rng=1), None
    yield "print", partial(str, fit), None
    for method in ("extend", "evidence", "as_prior", "to_arviz"):
        yield method, getattr(fit, method), None
    yield "loo", fit.loo, partial(az.loo, tree)
    yield "save", partial(fit.save, path), partial(bare.to_netcdf, folder / "tree.nc")
    yield "load", partial(fm.load, path), lambda: az.from_netcdf(folder / "tree.nc").load()
    yield "load and summary", lambda: fm.load(path).summary(), partial(az.summary, tree)
    yield "report", partial(fit.report, folder / "report.html"), None
    yield from plots(model, fit, tree, path)


def plots(model, fit, tree, path):
    """Fermiac simulates within its call, and ArviZ is handed the simulations."""
    prior = {name: x[None] for name, x in fm.simulate(model, 4000, rng=1).items()}
    replicates = {"sales": fit.predict(rng=1)["sales"]}
    tree = tree.assign(az.from_dict({"prior": prior, "posterior_predictive": replicates}).children)
    peers = {
        "trace": az.plot_trace_dist,
        "rank": az.plot_rank,
        "autocorr": az.plot_autocorr,
        "forest": az.plot_forest,
        "pair": az.plot_pair,
        "prior": az.plot_prior_posterior,
    }
    for kind, peer in peers.items():
        ours = partial(rendered, path, fit.plot, kind, variables=["mu", "tau"])
        yield f"plot {kind}", ours, partial(rendered, path, peer, tree, var_names=["mu", "tau"])
    for kind, peer in ("energy", az.plot_energy), ("predictive", az.plot_ppc_dist):
        yield f"plot {kind}", partial(rendered, path, fit.plot, kind), partial(rendered, path, peer, tree)


def python(*words):
    process = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    if process.returncode not in (0, 3):
        raise RuntimeError(process.stderr)


def commands(size, folder):
    source, data, saved = (folder / name for name in ("model.py", "data.csv", "fit.nc"))
    source.write_text(f"import fermiac as fm\n{inspect.getsource(shops.__wrapped__)}")
    sales(size).to_csv(data, index=False)
    fermiac = partial(partial, python, "-m", "fermiac")
    yield (
        "import fermiac",
        partial(python, "-c", "import fermiac"),
        partial(python, "-c", "import scipy.stats"),
    )
    yield "fermiac --version", fermiac("--version"), None
    yield "fermiac fit", fermiac("fit", source, data, "--seed", 1, "-o", saved), None
    yield "fermiac summary", fermiac("summary", saved), None
    yield "fermiac report", fermiac("report", saved), None


#: group: (its calls, the small and the large size, the most seconds for a peer's call).
GROUPS = {
    "distributions": (distributions, (50, 20_000), 0.5),
    "models": (models, (100, 1_000_000), 0),
    "fits": (fits, (100, 2000), 3),
    "commands": (commands, (100, 2000), 3),
}


def stop(*_):
    raise TimeoutError


def seconds(call, limit):
    """A call that is stopped at the limit counts as taking that long."""
    start = time.perf_counter()
    with suppress(TimeoutError):
        try:
            signal.setitimer(signal.ITIMER_REAL, limit, limit)  # a finaliser may swallow the first alarm
            call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return time.perf_counter() - start


def least_seconds(call, cold, limit=0):
    """The first call at a size may compile, so there are two at least. A `cold` one is never stopped."""
    limit = 0 if cold else limit
    times = [seconds(call, limit) for _ in range(2)]
    while len(times) < REPEATS and sum(times[1:]) < ENOUGH_SECONDS:
        times.append(seconds(call, limit))
    return min(times)


def measure(group):
    """For each call, the seconds of Fermiac and of the peer at each size."""
    calls, sizes, limit = GROUPS[group]
    signal.signal(signal.SIGALRM, stop)
    found = {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for size in sizes:
            for name, ours, peer in calls(size, Path(folder)):
                cold = name not in found
                pair = least_seconds(ours, cold), least_seconds(peer, cold, limit) if peer else np.nan
                found.setdefault(name, []).append(pair)
    return {"sizes": sizes, "calls": found}
