"""Discrete latents, against enumeration of the model's own `logp` and against closed forms."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from support.compiled import compile_function

import fermiac as fm
from fermiac.graph import evaluate, gradient, toposort
from fermiac.models import posterior_of
from fermiac.models.joint.terms import log_joint, scored
from fermiac.models.marginalisation.leave_one_out import summed_pointwise

Y = np.array([-1.2, 0.3, 2.1, 1.4, -0.4])
COUNTS = np.array([4, 0, 5, 1, 0, 2])
SEEN = np.array([[0, 1, 0], [0, 0, 0], [1, 1, 0], [0, 0, 0], [0, 0, 1]])
T = np.arange(6)
CASES = {}


def case(**values):
    """Register a model, with the values that each of its discrete latents can take."""

    def register(function):
        CASES[function.__name__] = fm.model(function), values
        return function

    return register


def real(name, shape=None):
    return fm.latent(name, fm.Normal(0, 1), shape=shape)


def chance(name):
    return special.expit(real(name))


def switches(n):
    return fm.latent("z", fm.Bernoulli(chance("p")), shape=n)


@case(z=range(3))
def indexed():
    z = fm.latent("z", fm.Categorical(fm.math.softmax(real("w", 3))), shape=5)
    fm.observe("y", fm.Normal(real("mu", 3)[z], np.exp(real("s", 3))[z]), Y)


@case(z=range(6))
def many_classes():
    z = fm.latent("z", fm.Categorical(logit=real("w", 6)), shape=2)
    fm.observe("y", fm.Normal(fm.math.take(T, z) * real("b"), 1), Y[:2])


@case(z=range(2))
def two_outcomes():
    z = switches(5)
    fm.observe("y", fm.Normal(np.where(z, real("a"), real("b")), 1), Y)
    fm.observe("k", fm.Poisson(log_rate=z * real("effect")), COUNTS[:5])


@case(z=range(2))
def occupancy():
    fm.observe("y", fm.Bernoulli(switches(5)[:, None] * chance("q")), SEEN)


@case(z=range(2))
def visits_first():
    fm.observe("y", fm.Bernoulli(switches(5) * chance("q")), SEEN.T)


@case(z=range(2))
def raters():
    item, rater = np.array([0, 0, 1, 3, 3, 1, 0]), np.array([0, 1, 0, 1, 0, 1, 1])
    confusion = fm.math.softmax(real("c", (2, 2, 2)))
    fm.observe("y", fm.Categorical(confusion[rater, switches(4)[item]]), [0, 1, 1, 0, 0, 1, 1])


@case(z=range(2))
def grid():
    z = switches((2, 3))
    fm.observe("y", fm.Poisson(np.exp(real("a", 2))[z.T]), COUNTS.reshape(3, 2))


@case(z=range(2))
def vectors():
    z = switches(3)
    cov = np.exp(real("s", 2))[:, None, None] * (np.eye(6) + 0.3)
    fm.observe("y", fm.MvNormal(real("mu", (2, 6))[z], cov[z]), np.outer(Y[:3], T) / 4)


@case(z=range(2))
def regressions():
    x = np.stack([np.ones(5), T[:5]], 1)
    fm.observe("y", fm.Normal(np.sum(x * real("b", (2, 2))[switches(5)], 1), 1), Y)


@case(z=range(3))
def invalid_for_one_label():
    z = fm.latent("z", fm.Binomial(2, chance("p")), shape=5)
    fm.observe("y", fm.Normal(0, np.sqrt(np.exp(real("s")) * (z - 0.5))), Y)


@case(z=range(3))
def index_out_of_range():
    z = fm.latent("z", fm.BetaBinomial(2, np.exp(real("a")), 1.5), shape=5)
    fm.observe("y", fm.Normal(real("mu", 2)[z], 1), Y)


@case(z=range(4))
def bounds_by_row():
    z = fm.latent("z", fm.Binomial([1, 3, 2], chance("p")))
    fm.observe("y", fm.Binomial(z, chance("q")), [0, 2, 1])


@case(z=range(2))
def censored_rows():
    d = fm.Normal(real("mu", 2)[switches(5)], 1)
    fm.observe("y", d, Y, upper=[-1.2, np.inf, 2.5, 1.4, np.inf])


@case(z=range(2))
def rows_with_gaps():
    fm.observe("y", fm.Normal(real("mu", 2)[switches(5)], 1), np.where(Y > 2, np.nan, Y))


@case(z=range(2))
def some_rows():
    z = switches(3)
    fm.observe("y", fm.Normal(np.concatenate([z * real("a"), real("b", 2)]), 1), Y)


@case(z=range(2))
def one_label_apart():
    z = switches(5)
    fm.observe("y", fm.Normal(z * real("a"), 1), Y)
    fm.observe("k", fm.Poisson(1 + z[3]), COUNTS)


@case(z=range(2), v=range(2))
def labels_on_different_rows():
    z, v = switches(2), fm.latent("v", fm.Bernoulli(0.3), shape=3)
    fm.observe("y", fm.Normal(np.concatenate([z, v]) * real("a"), 1), Y)
    fm.observe("k", fm.Poisson(1 + np.where(T[:3] < 1, v, z[1])), COUNTS[:3])


@case(z=range(2))
def one_hot():
    z = switches(5)
    fm.observe("y", fm.Normal((z[:, None] == np.arange(2)) @ real("mu", 2), 1), Y)


@case(z=range(2))
def partly_missing_vectors():
    y = np.where(SEEN[:3], np.nan, Y[:3])
    fm.observe("y", fm.MvNormal(real("mu", (2, 3))[switches(3)], np.eye(3) + 0.5), y)


@case(z=range(2))
def summed_factor():
    fm.factor("f", np.sum(-((Y - switches(5) * real("a")) ** 2)) + real("b"))


def years(count, sites):
    states = [fm.latent("z0", fm.Bernoulli(chance("start")), shape=sites)]
    for t, move in enumerate([special.expit(real("move", 2))] * (count - 1)):
        states.append(fm.latent(f"z{t + 1}", fm.Bernoulli(move[states[-1]])))
    return states


@case(z0=range(2), z1=range(2), z2=range(2))
def dynamic_occupancy():
    fm.observe("y", fm.Bernoulli(np.stack(years(3, 2), 1) * chance("q")), SEEN[:2])


@pytest.mark.parametrize("join", [lambda z: np.stack(z, 1)[:, 1:], lambda z: np.stack(z).T[:, 1:]])
def test_stacked_latents_are_summed_out_one_at_a_time(join):
    @fm.model
    def survey(seen):
        fm.observe("y", fm.Bernoulli(join(years(21, 50)) * chance("q")), seen)

    model = survey(np.eye(50, 20))
    assert not any(site.d.discrete for site in model.marginal.unknowns)
    assert largest_array(model) <= 50 * 2 * 2


@case(z=range(2), v=range(3))
def two_labels_per_row():
    z = switches(3)
    v = fm.latent("v", fm.OrderedLogistic(z * real("a"), [-1, 1]))
    fm.observe("y", fm.Normal(real("mu", (2, 3))[z, v], 1), Y[:3])


@case(z=range(2), v=range(2))
def rows_inside_groups():
    group = np.array([1, 0, 1, 1])
    v = fm.latent("v", fm.Bernoulli(logit=real("a", 2)[switches(2)[group]]))
    fm.observe("y", fm.Normal(v * real("b"), 1), Y[:4])


@case(z=range(2))
def predictors():
    x = np.cos(np.outer(T[:5], [1, 2, 3]))
    fm.observe("y", fm.Normal(x @ (switches(3) * real("b", 3)), 1), Y)


@case(z=range(2))
def neighbours():
    z = switches(6)
    fm.observe("y", fm.Normal(real("a") * (z[1:] + z[:-1]), 1), Y)


@case(z=range(2))
def continuous_child():
    z = switches(5)
    x = fm.latent("x", fm.Normal(0, np.where(z, 2, 0.5)))
    fm.observe("y", fm.Normal(x + z, 1), Y)


def change(rate):
    def function():
        k = fm.latent("k", fm.DiscreteUniform(-1, 7))
        fm.observe("y", fm.Poisson(rate(k, np.exp(real("r", 2)))), COUNTS)

    return function


SHUFFLED = np.array([3, 0.5, 3, 9, 2, -4])
RATES = {
    "before": lambda k, r: np.where(k > T, r[0], r[1]),
    "until": lambda k, r: np.where(k >= T, r[0], r[1]),
    "after": lambda k, r: np.where(k < SHUFFLED, r[0], r[1]),
    "since": lambda k, r: r[(k + 1 <= SHUFFLED).astype(int)],
    "both_sides": lambda k, r: (k > T) * r[0] + (k <= T) * r[1],
    "impossible_after": lambda k, r: np.where(k > T % 5, r[0], 0),
    "invalid_before": lambda k, r: np.where(k > T, np.sqrt(r[0] * (3.5 - T)), r[1]),
    "window": lambda k, r: np.where((k <= T) & (k + 2 > T), r[0], r[1]),
    "falling": lambda k, r: np.where(5 - k > T, r[0], r[1]),
    "hinge": lambda k, r: r[0] + np.where(k < T, T - k, 0) * r[1],
    "running": lambda k, r: r[0] + np.cumsum(k < T) * r[1],
}
CASES |= {name: (fm.model(change(rate)), {"k": range(-1, 8)}) for name, rate in RATES.items()}


@case(a=range(5), b=range(7))
def two_changes():
    a = fm.latent("a", fm.DiscreteUniform(0, 4))
    b = fm.latent("b", fm.DiscreteUniform(a + 1, 6))
    r = real("r", 3)
    fm.observe("y", fm.Poisson(log_rate=np.where(a > T, r[0], np.where(b > T, r[1], r[2]))), COUNTS)


@case(n=range(2, 9), m=range(9))
def count_inside_count():
    n = fm.latent("n", fm.Truncated(fm.Poisson(np.exp(real("a"))), 2, 8))
    fm.observe("y", fm.Binomial(fm.latent("m", fm.Binomial(n, chance("p"))), 0.5), [1, 3])


@case(k=range(5), z=range(2))
def labels_inside_change():
    k = fm.latent("k", fm.DiscreteUniform(0, 4))
    fm.observe("y", fm.Normal(np.where(T[:4] < k, real("a"), 0) + switches(4), 1), Y[:4])


class Loaded(fm.Distribution):
    support, discrete = (1, 3), True

    def __init__(self, tilt):
        self.tilt = tilt

    def logpdf(self, x):
        return self.tilt * x - np.log(sum(np.exp(self.tilt * k) for k in (1, 2, 3)))


@case(z=range(1, 4))
def own_distribution():
    fm.observe("y", fm.Normal(fm.latent("z", Loaded(real("a")), shape=4), 1), Y[:4])


def enumerated(model, values, point):
    """Every assignment of the discrete latents, and its log density."""
    shapes = {name: model.trace.sites[name].shape for name in values}
    arrays = [
        [np.reshape(x, shape) for x in itertools.product(values[name], repeat=int(np.prod(shape)))]
        for name, shape in shapes.items()
    ]
    states = [dict(zip(shapes, state, strict=True)) for state in itertools.product(*arrays)]
    return states, np.nan_to_num(
        [model.logp(**point, **state) for state in states], nan=-np.inf, neginf=-np.inf
    )


def some_point(model):
    rng = np.random.default_rng(1)
    return {site.name: 0.7 * rng.normal(size=site.shape) for site in model.marginal.unknowns}


def marginal_density(model):
    """The compiled value and gradient of what the sampler sees."""
    sites = model.marginal.unknowns
    density = log_joint(model.marginal)
    nodes = [site.node for site in sites]
    return compile_function(nodes, [density, *gradient(density, nodes)])


@pytest.mark.parametrize("name", CASES)
def test_sum_and_gradient_match_enumeration(name):
    function, values = CASES[name]
    model = function()
    point = some_point(model)
    assert not set(point) & set(values)
    states, logp = enumerated(model, values, point)
    value, *slopes = marginal_density(model)(*point.values())
    assert value == pytest.approx(special.logsumexp(logp), rel=1e-12)
    weights = special.softmax(logp)
    each = [(w, model.grad(**point, **state)) for w, state in zip(weights, states, strict=True) if w > 0]
    for key, slope in zip(point, slopes, strict=True):
        np.testing.assert_allclose(slope, sum(w * g[key] for w, g in each), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_draws_match_enumeration(name):
    function, values = CASES[name]
    model, count = function(), 20_000
    point, posterior = some_point(model), posterior_of(model, None)
    states, logp = enumerated(model, values, point)
    given = {key: np.broadcast_to(x, (count, *x.shape)) for key, x in point.items()}
    points = posterior.unconstrain(given, np.zeros((count, posterior.size)), posterior.settings)
    draws = posterior.record(points, posterior.settings, np.random.default_rng(2))
    assert all(draws[key].dtype == np.int64 for key in values)
    rows = np.hstack([draws[key].reshape(count, -1) for key in values])
    tally = dict(zip(*(x.tolist() for x in _distinct(rows)), strict=True))
    observed = np.array([tally.get(_code(np.hstack([x.ravel() for x in s.values()])), 0) for s in states])
    expected = count * special.softmax(logp)
    assert observed[expected > 0].sum() == count
    common = expected > 10
    cells = [np.append(x[common], x[~common].sum() + 1e-9) for x in (observed, expected)]
    assert stats.chisquare(*cells).pvalue > 1e-4


def _code(rows):
    return (rows + 1) @ 11 ** np.arange(rows.shape[-1])


def _distinct(rows):
    return np.unique(_code(rows), return_counts=True)


def largest_array(model):
    return max(node.size for node in toposort([log_joint(model.marginal)]))


@fm.model
def change_point(y):
    k = fm.latent("k", fm.DiscreteUniform(0, len(y)))
    rates = fm.latent("rates", fm.Exponential(1), shape=2)
    fm.observe("y", fm.Poisson(fm.track("rate", np.where(np.arange(len(y)) < k, *rates))), y)


def test_change_point_is_linear_in_the_rows():
    assert largest_array(change_point(np.ones(5000))) <= 5002


def test_change_point_posterior():
    y = np.random.default_rng(0).poisson(np.repeat([3.0, 1.5], 20))
    k, before = np.arange(41), np.append(0, np.cumsum(y))
    sides = [(before, k), (y.sum() - before, 40 - k)]
    exact = special.softmax(sum(special.gammaln(s + 1) - (s + 1) * np.log(n + 1) for s, n in sides))
    fit = fm.sample(change_point(y), rng=1, init={"k": 3})
    assert np.abs(np.bincount(fit["k"].ravel(), minlength=41) / 4000 - exact).max() < 0.03
    first = np.where(fit["k"] > 0, fit["rates"][..., 0], fit["rates"][..., 1])
    np.testing.assert_array_equal(fit["rate"][..., 0], first)
    assert "Summed out, then drawn exactly: k." in str(fit)
    assert fit.warmup["k"].dtype == np.int64


def test_labels_cost_no_work_per_row_for_what_depends_on_the_class_alone():
    @fm.model
    def labels(y):
        z = fm.latent("z", fm.Categorical(fm.latent("p", fm.Dirichlet(np.ones(3)))), shape=len(y))
        fm.observe("y", fm.Normal(real("mu", 3)[z], fm.latent("s", fm.HalfNormal(1), shape=3)[z]), y)

    nodes = toposort([log_joint(labels(np.arange(100.0)).marginal)])
    assert sorted(
        node.op.name for node in nodes if node.size >= 100 and node.op.name in ("log", "exp", "gather")
    ) == ["exp", "log"]


def test_sum_of_two_bernoullis():
    @fm.model
    def coins():
        fm.track("total", fm.latent("a", fm.Bernoulli(0.5)) + fm.latent("b", fm.Bernoulli(0.5)))

    fit = fm.sample(coins(), rng=1)
    assert fit.ok
    assert list(fit) == ["a", "b", "total"]
    assert stats.chisquare(np.bincount(fit["total"].ravel()), [1000, 2000, 1000]).pvalue > 1e-3


def test_unknown_counts_take_metropolis_steps():
    @fm.model
    def thinned(y):
        fm.observe("y", fm.Binomial(fm.latent("n", fm.Poisson(20), shape=len(y)), 0.6), y)

    y = np.array([0, 12, 45, 30, 9])  # far above most draws of the prior
    fit = fm.sample(thinned(y), sampler=fm.Metropolis(), rng=1)
    assert "Metropolis steps: n." in str(fit)
    unseen = fit["n"] - y  # Poisson(8)
    assert np.all(np.abs(unseen.mean((0, 1)) - 8) < 5 * fit.summary()["mcse_mean"])
    np.testing.assert_allclose(unseen.var((0, 1)), 8, rtol=0.25)


def test_unknown_count_below_a_summed_label():
    @fm.model
    def nested():
        z = fm.latent("z", fm.Bernoulli(0.3))
        fm.observe("y", fm.Binomial(fm.latent("n", fm.Poisson(np.where(z, 9, 4))), 0.5), 4)

    fit = fm.sample(nested(), rng=1)
    odds = np.array([0.7, 0.3]) * stats.poisson.pmf(4, [2, 4.5])
    assert abs(fit["z"].mean() - odds[1] / odds.sum()) < 5 * fit.summary().loc["z", "mcse_mean"]


def test_prior_of_a_continuous_child_stays_in_the_prior():
    model = fm.model(continuous_child)()
    point = some_point(model)
    prior, _ = model.marginal.terms[-2:]
    given = {site.node: point[site.name] for site in model.marginal.unknowns}
    p = special.expit(point["p"])
    exact = np.log(p * stats.norm.pdf(point["x"], 0, 2) + (1 - p) * stats.norm.pdf(point["x"], 0, 0.5)).sum()
    assert evaluate([prior.node], given)[0] == pytest.approx(exact)


def coupled_rows():
    fm.observe("y", fm.Normal(np.cumsum(switches(12)), 1), np.arange(12))


def centred_rows():
    z = switches(12)
    fm.observe("y", fm.Normal(z - z.mean(), 1), np.zeros(12))


def label_as_index_of_labels():
    z = switches(12)
    fm.observe("y", fm.Normal(z[z], 1), np.zeros(12))


def bounds_a_latent():
    fm.latent("x", fm.Uniform(0, 1 + switches(2)))


def loop_of_switches():
    total = sum(fm.latent(f"z{i}" if i else "z", fm.Bernoulli(0.5)) * real(f"b{i}") for i in range(24))
    fm.observe("y", fm.Normal(total, 1), Y)


@pytest.mark.parametrize(
    "function", [coupled_rows, centred_rows, label_as_index_of_labels, bounds_a_latent, loop_of_switches]
)
def test_what_cannot_be_summed_is_left_alone(function):
    model = fm.model(function)()
    assert model.marginal.unknowns == model.joint.unknowns
    assert "Metropolis steps: z" in model.marginal.notes[-1]


@pytest.mark.parametrize("name", ["indexed", "two_outcomes", "occupancy", "raters", "bounds_by_row"])
def test_pointwise_likelihood_leaves_one_point_out(name):
    function, values = CASES[name]
    model = function()
    point, site = some_point(model), model.joint.terms[0]
    given = {model.trace.sites[key].node: x for key, x in point.items()}
    each, z = scored(site, site.value), model.trace.sites["z"].node
    (found,) = evaluate([summed_pointwise(model.joint, site, each)], given)
    states, logp = enumerated(model, values, point)
    checked = site.d.logpdf(site.value)
    own = np.array([evaluate([checked], given | {z: state["z"]})[0].ravel() for state in states])
    others = [s for s in model.joint.terms if s is not site]
    rest = log_joint(type(model.joint)(model.joint.unknowns, others))
    base = np.array([evaluate([rest], given | {z: state["z"]})[0] for state in states])
    without = [special.logsumexp(base + np.delete(own, i, 1).sum(1)) for i in range(own.shape[1])]
    np.testing.assert_allclose(found.ravel(), special.logsumexp(logp) - np.array(without), atol=1e-12)
