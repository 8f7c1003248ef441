"""Small models with Gaussian structure, in the ways that people write them."""

import numpy as np

import fermiac as fm

RNG = np.random.default_rng(0)
ROWS, PUPILS, SCHOOLS, TOWNS, RATERS = 260, 48, 36, 5, 34
# The last pupil has no rows, and the one before has a single row.
PUPIL = np.r_[RNG.integers(PUPILS - 2, size=ROWS - 1), PUPILS - 2]
SCHOOL_OF, TOWN_OF = np.arange(PUPILS) % SCHOOLS, np.arange(SCHOOLS) % TOWNS
SCHOOL, RATER = SCHOOL_OF[PUPIL], RNG.integers(RATERS, size=ROWS)
X = RNG.normal(size=(ROWS, 2))
ETA = X @ [0.5, -0.3] + RNG.normal(0, 0.8, PUPILS)[PUPIL] + RNG.normal(0, 0.5, RATERS)[RATER]
OUTCOMES = {
    "normal": RNG.normal(ETA, 0.7),
    "outliers": RNG.normal(ETA, 0.7) + 30 * (np.arange(ROWS) % 90 == 0),
    "bernoulli": (RNG.logistic(size=ROWS) < ETA) | (PUPIL == 0),  # the first pupil never fails
    "rare": RNG.logistic(size=ROWS) < ETA - 3.5,
    "poisson": RNG.poisson(np.exp(ETA)),
}


def observe(family, eta, y=None):
    y = OUTCOMES[family] if y is None else y
    if family in ("normal", "outliers"):
        sigma = fm.latent("sigma", fm.LogNormal(0, 0.5))
        fm.observe("y", fm.Normal(eta, sigma) if family == "normal" else fm.StudentT(4, eta, sigma), y)
    else:
        fm.observe("y", fm.Poisson(log_rate=eta) if family == "poisson" else fm.Bernoulli(logit=eta), y)


def fixed_part():
    return fm.latent("a", fm.Normal(0, 1)) + X @ fm.latent("b", fm.Normal(0, 0.5), shape=2)


def spread(name, shape=()):
    return fm.latent(f"sd_{name}", fm.HalfNormal(0.7), shape=shape)


def effects(name, count, mean=0):
    return fm.latent(name, fm.Normal(mean, spread(name)), shape=count)


@fm.model
def nested(family="normal", y=None):
    """Each level is centred on the one above."""
    school = effects("school", SCHOOLS, effects("town", TOWNS)[TOWN_OF])
    observe(family, fixed_part() + effects("pupil", PUPILS, school[SCHOOL_OF])[PUPIL], y)


@fm.model
def crossed(family="normal", y=None):
    """The schools have no effect of their own, so their spread is near 0."""
    pupil = spread("pupil") * fm.latent("pupil", fm.Normal(0, 1), shape=PUPILS)[PUPIL]
    observe(
        family, fixed_part() + pupil + effects("rater", RATERS)[RATER] + effects("school", SCHOOLS)[SCHOOL], y
    )


@fm.model
def slopes(centred):
    root = spread("pupil", 2)[:, None] * fm.latent("correlation", fm.LKJCholesky(2, 2))
    if centred:
        u = fm.latent("pupil", fm.MvNormal(np.zeros(2), chol=root), shape=PUPILS)
    else:
        u = (root @ fm.latent("pupil", fm.Normal(0, 1), shape=(2, PUPILS))).T
    observe("normal", fixed_part() + u[PUPIL, 0] + u[PUPIL, 1] * X[:, 0])


@fm.model
def walk():
    """A second-order random walk as a factor with a precision."""
    x, tau = fm.latent("x", fm.Flat(), shape=PUPILS), fm.latent("tau", fm.Gamma(2, 1))
    fm.factor("smooth", (PUPILS - 2) / 2 * np.log(tau) - 0.5 * tau * np.sum(np.diff(x, 2) ** 2), prior=True)
    observe("normal", x[PUPIL])


@fm.model
def bounded_walk():
    """Its lower bound cuts into the posterior."""
    x = fm.latent("x", fm.Uniform(-0.6, 3), shape=PUPILS)
    fm.factor("steps", fm.Normal(x[:-1], spread("step")).logpdf(x[1:]).sum(), prior=True)
    observe("normal", x[PUPIL // 4 * 4])


@fm.model
def constrained_walks():
    """Each sums to nearly 0 beside a flat intercept, and their spreads are in order."""
    eta, spreads = fm.latent("a", fm.Flat()), fm.latent("sd", fm.Ordered(fm.HalfNormal(0.7)), shape=2)
    for i, place in enumerate([PUPIL, RATER]):
        x = fm.latent(f"x{i}", fm.Flat(), shape=50)
        fm.factor(f"steps{i}", fm.Normal(0, spreads[i]).logpdf(np.diff(x)).sum(), prior=True)
        fm.factor(f"sum{i}", fm.Normal(0.1, 0.05).logpdf(x.sum()), prior=True)
        eta = eta + x[place]
    observe("normal", eta)


@fm.model
def summed_walk():
    steps = spread("step") * fm.latent("z", fm.Normal(0, 1), shape=PUPILS)
    observe("poisson", fixed_part() + np.cumsum(steps)[PUPIL])


@fm.model
def autoregression():
    """Its carry holds the earlier lags."""
    weights, sd = fm.latent("weights", fm.Normal(0, 0.3), shape=3), spread("step")

    def step(past, x):
        past = np.append(x, past)
        return past[:-1], fm.Normal(weights @ past, sd)

    observe("normal", fm.latent("x", fm.Markov(fm.Normal(0, 1), step, np.zeros(2)), shape=PUPILS)[PUPIL])


@fm.model
def trend():
    sd = spread("step", 2)
    series = fm.Markov(fm.Normal(np.zeros(2), 3), lambda _, x: ((), fm.Normal(np.stack([x.sum(), x[1]]), sd)))
    observe("normal", fm.latent("x", series, shape=PUPILS)[PUPIL, 0])


@fm.model
def field(size):
    """On a path, a pair and a lone area."""
    adjacency = 1.0 * (abs(np.subtract.outer(*[np.arange(size)] * 2)) == 1)
    for cut in 1, 3:
        adjacency[cut - 1, cut] = adjacency[cut, cut - 1] = 0
    observe("poisson", fixed_part() + fm.latent("area", fm.ICAR(adjacency, spread("area")))[PUPIL % size])


@fm.model
def spline():
    basis = np.exp(-(np.subtract.outer(X[:, 0], np.linspace(-3, 3, 32)) ** 2))
    observe("normal", fixed_part() + basis @ (spread("curve") * fm.latent("z", fm.Normal(0, 1), shape=32)))


@fm.model
def no_coefficients():
    observe("poisson", effects("pupil", PUPILS)[PUPIL])


MODELS = {
    "nested": nested,
    "nested counts": lambda: nested("poisson"),
    "crossed": crossed,
    "crossed logistic": lambda: crossed("bernoulli"),
    "rare outcomes": lambda: crossed("rare"),
    "outliers": lambda: crossed("outliers"),
    "centred slopes": lambda: slopes(True),
    "non-centred slopes": lambda: slopes(False),
    "walk": walk,
    "bounded walk": bounded_walk,
    "constrained walks": constrained_walks,
    "summed walk": summed_walk,
    "autoregression": autoregression,
    "trend": trend,
    "spline": spline,
    "no coefficients": no_coefficients,
}
