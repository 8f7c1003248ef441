"""Prior simulation and posterior prediction in each library, as calls that take a seed and give draws of y.

Prediction starts from the same made-up draws in all of them, so no fit is needed.
"""

import numpy as np

#: case: (draws, the shapes of its latents). A name that ends in ":size" has data of that size.
FORWARD = {
    "normal": (4000, {"mu": (), "sigma": ()}),
    "logistic:100": (4000, {"beta": (20,)}),
    "logistic:10000": (4000, {"beta": (20,)}),
    "logistic:1000000": (40, {"beta": (20,)}),
    "hierarchy:10000": (1000, {"mu": (), "tau": (), "alpha": (10_000,), "beta": (), "sigma": ()}),
}
#: Cases that are also predicted on other rows than the fitted ones, as many of them.
NEW_ROWS = "logistic:100", "logistic:10000"


def fermiac(model, data, count, draws):
    import fermiac as fm
    from fermiac.inference.runs.outcome import Origin, Outcome
    from fermiac.results import Draws

    bound = model(**data)
    fit = fm.Fit(Outcome(Draws({name: x[None] for name, x in draws.items()}), Origin(bound)))
    return {
        "simulate": lambda seed: fm.simulate(bound, count, rng=seed)["y"],
        "predict": lambda seed: fit.predict(rng=seed)["y"],
        "new rows": lambda seed: fit.predict(x=-data["x"], rng=seed)["y"],
    }


def pymc(model, data, count, draws):
    import arviz as az
    import pymc as pm

    with pm.Model() as bound:
        model(**data)
    trace = az.from_dict({"posterior": {name: x[None] for name, x in draws.items()}})
    options = {"model": bound, "return_inferencedata": False}

    def predict(seed, **new):
        pm.set_data(new, model=bound)
        return pm.sample_posterior_predictive(trace, random_seed=seed, progressbar=False, **options)["y"]

    return {
        "simulate": lambda seed: pm.sample_prior_predictive(count, random_seed=seed, **options)["y"],
        "predict": predict,
        "new rows": lambda seed: predict(seed, x=-data["x"]),
    }


def numpyro(model, data, count, draws):
    """Vectorised and compiled as a whole, which is faster on a second call than `Predictive` alone."""
    import jax
    from numpyro.infer import Predictive
    from numpyro.primitives import Messenger

    arrays = {name: jax.numpy.asarray(x) for name, x in data.items() if np.ndim(x) and name != "y"}
    numbers = {name: x for name, x in data.items() if not np.ndim(x)}

    class Rows(Messenger):
        def process_message(self, message):
            if message["name"] == "y":
                message["fn"] = message["fn"].expand(data["y"].shape)

    def unobserved(**arrays):
        with Rows():
            model(**arrays, **numbers, y=None)

    @jax.jit
    def run(key, draws, arrays):
        return Predictive(unobserved, draws, num_samples=count, parallel=True)(key, **arrays)

    given = jax.device_put(draws)
    return {
        "simulate": lambda seed: jax.device_get(run(jax.random.PRNGKey(seed), None, arrays))["y"],
        "predict": lambda seed: jax.device_get(run(jax.random.PRNGKey(seed), given, arrays))["y"],
        "new rows": lambda seed: jax.device_get(run(jax.random.PRNGKey(seed), given, {"x": -data["x"]}))["y"],
    }


def calls(contestant, case):
    """The contestant's call for each task, and how many values it must give."""
    count, shapes = FORWARD[case]
    rng = np.random.default_rng(0)
    draws = {name: rng.uniform(0.1, 0.3, (count, *shape)) for name, shape in shapes.items()}
    library = {"fermiac": fermiac, "pymc": pymc, "numpyro": numpyro}[contestant.library]
    tasks = library(contestant.model, contestant.data, count, draws)
    if case not in NEW_ROWS:
        del tasks["new rows"]
    return tasks, count * len(contestant.data["y"])
