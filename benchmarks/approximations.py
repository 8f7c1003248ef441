"""Quick approximations: the time from a fresh process to the draws, and their errors."""

import json
import signal
import sys
import time
import warnings

import numpy as np

from benchmarks import cases
from benchmarks.contestants import CHAINS, DRAWS, Fermiac, NumPyro, Nutpie
from benchmarks.launch import run_python

APPROXIMATED = ("wells", "diamonds", "garch", "schools", "radon")
#: Each method's libraries. ADVI has a diagonal covariance in all, and PyMC's own 10,000 steps in the peers.
METHODS = {"laplace": ("fermiac", "pymc", "numpyro"), "pathfinder": ("fermiac", "pymc")}
METHODS["advi"] = METHODS["laplace"]
COUNT, STEPS = CHAINS * DRAWS, 10_000


def approximations(options):
    """Each script runs twice, so that the disk caches are warm."""
    from benchmarks.scoring import reference

    for case in APPROXIMATED:
        if options.cases and case not in options.cases:
            continue
        expected = reference(case, options.data)
        for method, libraries in METHODS.items():
            for library in libraries if options.peers else libraries[:1]:
                for _ in range(1 + (library != "numpyro")):
                    start = time.time()
                    output, record = run_python(
                        "-m", "benchmarks.approximations", library, method, case, options.data
                    )
                if "answer" in record:
                    end, ok, moments = json.loads(output.splitlines()[-1])
                    record = {"answer": end - start, "ok": ok, **errors(moments, expected)}
                yield f"{case}, {method}", library, record


def errors(moments, expected):
    """The worst error of a mean in reference sds, and the worst relative error of an sd."""
    gaps = [
        (
            np.subtract(mean, expected[name]["mean"]) / expected[name]["sd"],
            np.divide(sd, expected[name]["sd"]) - 1,
        )
        for name, (mean, sd) in moments.items()
        if name in expected
    ]
    return dict(zip(("mean", "sd"), np.abs(np.hstack(gaps)).max(1).tolist(), strict=True))


def by_fermiac(method, case, data):
    import fermiac as fm

    options = {"covariance": "diagonal"} if method == "advi" else {}
    fit = fm.approximate(Fermiac("models", case, data).model(**data), method=method, rng=1, **options)
    return bool(fit.ok), {name: fit[name].reshape(COUNT, -1) for name in fit}


def by_pymc(method, case, data):
    import pymc as pm

    with pm.Model():
        Nutpie("models", case, data).model(**data)
        if method == "advi":
            fit = pm.fit(STEPS, random_seed=1, progressbar=False).sample(COUNT)
        else:
            import pymc_extras

            fit = pymc_extras.fit(method, random_seed=1, progressbar=False)
    return None, {
        name: x.to_numpy().reshape(x.shape[0] * x.shape[1], -1) for name, x in fit.posterior.items()
    }


def by_numpyro(method, case, data):
    import jax
    from numpyro import infer, optim

    model, key = NumPyro("models", case, data).model, jax.random.PRNGKey(1)
    guide = (infer.autoguide.AutoNormal if method == "advi" else infer.autoguide.AutoLaplaceApproximation)(
        model
    )
    fit = infer.SVI(model, guide, optim.Adam(0.01), infer.Trace_ELBO()).run(
        key, STEPS, progress_bar=False, **data
    )
    draws = guide.sample_posterior(key, fit.params, sample_shape=(COUNT,), **data)
    return None, {name: np.reshape(x, (COUNT, -1)) for name, x in draws.items()}


if __name__ == "__main__":
    signal.alarm(90)
    warnings.simplefilter("ignore")
    library, method, case, folder = sys.argv[1:]
    by = {"fermiac": by_fermiac, "pymc": by_pymc, "numpyro": by_numpyro}[library]
    ok, draws = by(method, case, cases.load(case, folder))
    moments = {name: [x.mean(0).tolist(), x.std(0).tolist()] for name, x in draws.items()}
    print(json.dumps([time.time(), ok, moments]))
