"""Each rewrite against the graph before it, and by the number of rows that it leaves."""

import tracemalloc
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from support.compiled import compile_function
from threadpoolctl import threadpool_limits

import fermiac as fm
from fermiac.compiler import build
from fermiac.graph import evaluate, gradient, toposort, variable
from fermiac.graph.node import DATA
from fermiac.models import Posterior
from fermiac.models.joint.terms import log_term
from fermiac.models.rewrites import reduced_term, unique_rows
from fermiac.models.tracing.trace import Role, Site

N, G, H = 600, 12, 6
SHAPES = {"a": (), "s": (), "b": (3,), "u": (G,), "v": (H,), "w": (G, 3), "B": (3, 4), "z": (N,)}
t = SimpleNamespace(**{name: variable(shape) for name, shape in SHAPES.items()})
LATENTS = list(vars(t).values())


def sample_data(seed=0, n=N, **changes):
    """Groups g nest in r and cross h. X and x never repeat, and D and k do."""
    rng = np.random.default_rng(seed)
    g = changes.get("g", rng.integers(G, size=n))
    found = {
        "g": g,
        "r": g // 2,
        "h": rng.integers(H, size=n),
        "x": rng.normal(size=n),
        "X": rng.normal(size=(n, 3)),
        "k": rng.integers(1, 4, size=n).astype(float),
        "D": rng.integers(2, size=(n, 3)).astype(float),
        "y": rng.normal(size=n),
        "e": rng.uniform(0.5, 2, size=n),
        "bit": rng.integers(2, size=n).astype(float),
        "count": rng.integers(4, size=n).astype(float),
    }
    return SimpleNamespace(**found | changes)


def observed(d, y, upper=None):
    return Site("y", Role.OBSERVED, variable(y.shape), d, (), y, upper)


def factor(log_weight):
    return Site("f", Role.FACTOR, log_weight)


def normal(mu, y, sigma=t.s):
    return observed(fm.Normal(mu, sigma), y)


def point(seed=1, **changes):
    rng = np.random.default_rng(seed)
    return list(({name: rng.uniform(0.2, 0.9, shape) for name, shape in SHAPES.items()} | changes).values())


def compiled(term):
    return compile_function(LATENTS, [term, *gradient(term, LATENTS)])


def both(site, values):
    return [np.concatenate([x.ravel() for x in compiled(f(site))(*values)]) for f in (log_term, reduced_term)]


def assert_same(site, values=None, tolerance=1e-11):
    before, after = both(site, values or point())
    assert np.isfinite(before).all()
    np.testing.assert_allclose(after, before, rtol=tolerance, atol=tolerance * np.abs(before[1:]).max())


def longest(term):
    return max(max(node.shape, default=1) for node in toposort([term]))


def lookups(term, rows=1):
    return sum(node.op.name == "gather" and len(node) >= rows for node in toposort([term]))


def censored(d, y, limit):
    return observed(d, np.minimum(y, limit), np.where(y < limit, y, np.inf))


def with_gaps(d, y):
    seen = np.nonzero(np.arange(len(y)) % 7)
    return observed(d.map_parameters(lambda p, _: p[seen] if p.ndim else p), y[seen])


# Each with the length of the longest axis that may remain.
GAUSSIAN = {
    "scalar mean": (1, lambda d: normal(t.a, d.y)),
    "known mean": (1, lambda d: normal(d.x, d.y)),
    "line": (3, lambda d: normal(t.b[0] + t.b[1] * d.x, d.y)),
    "matrix": (4, lambda d: normal(t.a + d.X @ t.b, d.y)),
    "transposed": (3, lambda d: normal(t.b @ d.X.T, d.y)),
    "one column": (3, lambda d: normal(d.X[:, :1] @ t.b[:1], d.y)),
    "row sums": (3, lambda d: normal((d.X * t.b).sum(1), d.y)),
    "offset": (3, lambda d: normal(3 * d.e - (d.X @ t.b) / t.a, d.y)),
    "curved coefficients": (3, lambda d: normal(np.exp(t.a) * (d.x - t.b[0] ** 2) / d.e, d.y)),
    "known scale": (1, lambda d: normal(t.a, d.y, 2.5)),
    "known scales": (1, lambda d: normal(t.a * d.x, d.y, d.e)),
    "weights": (3, lambda d: normal(d.X @ t.b, d.y, t.s / np.sqrt(d.e))),
    "log-normal": (3, lambda d: observed(fm.LogNormal(d.X @ t.b, t.s), d.e)),
    "intercepts": (G, lambda d: normal(np.exp(t.u)[d.g] + d.X @ t.b, d.y)),
    "slopes": (G, lambda d: normal(t.w[d.g, 0] + (t.a + t.w[d.g, 1]) * d.x + d.X @ t.b, d.y)),
    "sliced slopes": (G, lambda d: normal(t.w[d.g][:, 2] * d.x, d.y)),
    "slope matrix": (G, lambda d: normal((t.w[d.g] * d.X).sum(-1), d.y)),
    "nested": (G, lambda d: normal(t.u[d.g] + t.v[d.r] + t.a * d.x, d.y)),
    "crossed": (G * H, lambda d: normal(t.u[d.g] * t.v[d.h] + t.a * d.x, d.y)),
    "group scales": (G, lambda d: normal(t.a + d.X @ t.b, d.y, t.u[d.g] * d.e)),
    "all by group": (G, lambda d: normal(t.w[d.g, 0] + d.X @ t.b, d.y, t.u[d.g])),
    "curve in a few doses": (8, lambda d: normal(np.exp(t.a * d.k) + t.b[0] * d.x, d.y)),
    "two regimes": (8, lambda d: normal(np.where(d.bit == 1, t.a, t.b[0]) * d.x, d.y)),
    "missing outcomes": (G, lambda d: with_gaps(fm.Normal(t.u[d.g] + d.X @ t.b, t.s), d.y)),
    "table": (G, lambda d: normal(t.u[:, None], d.y.reshape(G, -1))),
    "table by column": (H, lambda d: normal(t.a, d.y.reshape(-1, H), t.v)),
    "column vector": (3, lambda d: normal(d.X @ t.b[:, None], d.y[:, None])),
    "factor": (G, lambda d: factor(fm.Normal(t.u[d.g] + t.a * d.x, t.s).logpdf(d.y).sum())),
    "log-normal factor": (2, lambda d: factor(fm.LogNormal(t.a, t.s).logpdf(d.e))),
    "least squares": (4, lambda d: factor(-np.sum((d.y - d.X @ t.b) ** 2) / t.s)),
    "censored": (5, lambda d: censored(fm.Normal(t.a, t.s), d.y, 0.5)),
}

MERGED = {
    "coin": (1, lambda d: observed(fm.Bernoulli(t.a), d.bit)),
    "logistic": (8 * H, lambda d: observed(fm.Bernoulli(logit=d.D @ t.b - t.v[d.h]), d.bit)),
    "chances": (G, lambda d: observed(fm.Bernoulli(t.u[d.g]), d.bit)),
    "binomial": (G, lambda d: observed(fm.Binomial(d.count + d.k - 1, logit=t.u[d.g]), d.count)),
    "binomial chance": (1, lambda d: observed(fm.Binomial(5, t.a), d.count)),
    "poisson": (3 * G, lambda d: observed(fm.Poisson(t.u[d.g] * d.k), d.count)),
    "log rate": (8, lambda d: observed(fm.Poisson(log_rate=d.D @ t.b), d.count)),
    "table": (G, lambda d: observed(fm.Poisson(t.u[:, None]), d.count.reshape(G, -1))),
    "overdispersed": (4 * G, lambda d: observed(fm.NegativeBinomial(t.u[d.g], t.s), d.count)),
    "student": (32, lambda d: observed(fm.StudentT(4, d.D @ t.b, t.s * 2), d.count)),
    "categories": (32, lambda d: observed(fm.Categorical(logit=d.D @ t.B), d.count)),
    "mixture": (
        4 * G,
        lambda d: observed(fm.Mixture(t.b / t.b.sum(), fm.Normal(t.w[d.g], t.s)), d.count),
    ),
    "censored": (2 * G, lambda d: censored(fm.Exponential(t.u[d.g]), d.k, 2.5)),
    "missing outcomes": (8, lambda d: with_gaps(fm.Bernoulli(logit=d.D @ t.b), d.bit)),
    "factor": (12, lambda d: factor(np.sin(t.a * d.k + d.count).sum() * np.max(t.s * d.k))),
    "all rows equal": (5, lambda d: observed(fm.Gamma(t.a, t.s), np.full(len(d.y), 3.0))),
}

LOOK_ALIKES = {
    "curved in data": lambda d: normal(np.exp(t.a * d.x), d.y),
    "squared difference": lambda d: normal((d.x - t.a) ** 2, d.y),
    "latent per row": lambda d: normal(t.z + t.a * d.x, d.y),
    "group per row": lambda d: normal(t.z[np.arange(N)[::-1]], d.y),
    "scale that varies": lambda d: normal(t.a, d.y, t.s + d.e),
    "latent scales": lambda d: normal(t.a, d.y, t.z),
    "rows that mix": lambda d: normal(np.cumsum(t.a * d.k), d.count),
    "shifted rows": lambda d: normal(np.exp(t.a * d.x)[1:], d.y[1:]),
    "heavy tails": lambda d: observed(fm.StudentT(4, d.X @ t.b, t.s), d.y),
    "distinct rows": lambda d: observed(fm.Bernoulli(logit=d.X @ t.b), d.bit),
    "latent chances": lambda d: observed(fm.Bernoulli(t.z), d.bit),
    "few repeats": lambda d: observed(fm.Bernoulli(logit=t.a * np.where(d.g, d.x, 0)), d.bit),
    "root of squares": lambda d: factor(np.sqrt((d.y - t.a) ** 2 + 1)),
    "weighted by latents": lambda d: factor(t.z * (d.y - t.a) ** 2),
    "more columns than rows": lambda d: normal(np.sin(np.outer(d.x[:100], d.y)) @ t.z, d.y[:100]),
}


@pytest.mark.parametrize(
    ("most", "make"),
    [
        pytest.param(*case, id=f"{kind}: {name}")
        for kind, cases in {"gaussian": GAUSSIAN, "merged": MERGED}.items()
        for name, case in cases.items()
    ],
)
def test_a_rewrite_fires_and_changes_nothing(most, make):
    site = make(sample_data())
    assert longest(reduced_term(site)) <= most
    assert_same(site)


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_keeps_its_graph(name):
    site = LOOK_ALIKES[name](sample_data())
    before, after = ([(x.op, x.shape) for x in toposort([f(site)])] for f in (log_term, reduced_term))
    assert after == before


def test_nested_effects_are_looked_up_once_and_crossed_ones_are_not():
    d = sample_data()
    site = observed(fm.StudentT(4, t.v[d.r] + t.a * d.x + t.u[d.g] + t.v[d.h], t.s), d.y)
    assert (lookups(log_term(site), N), lookups(reduced_term(site), N)) == (3, 2)
    assert_same(site)


def awkward_data(name):
    d = sample_data()
    return sample_data(
        **{
            "collinear": {"X": np.stack([d.x, 2 * d.x, d.x + 1], 1)},
            "constant columns": {"X": np.ones((N, 3)) * [0, 1, 7], "x": np.zeros(N)},
            "constant in groups": {"x": np.sqrt(d.g), "X": np.cos(d.g[:, None] + np.arange(3))},
            "empty groups": {"g": np.where(d.g % 3, d.g, 1)},
            "groups of one row": {"g": np.minimum(np.arange(N), G - 1)},
            "constant outcome": {"y": np.full(N, 4.0)},
            "tiny in one group": {"x": np.where(d.g == 2, 1e-160, 1) * d.x},
        }[name]
    )


AWKWARD = "collinear, constant columns, constant in groups, empty groups, groups of one row, constant outcome"


@pytest.mark.parametrize("data", [*AWKWARD.split(", "), "tiny in one group"])
@pytest.mark.parametrize("name", ["matrix", "slopes", "slope matrix", "all by group"])
def test_awkward_data_give_the_same_answer_from_the_same_machine_code(name, data):
    most, make = GAUSSIAN[name]
    site = make(awkward_data(data))
    assert longest(reduced_term(site)) <= most
    assert_same(site)
    other = sample_data(5, n=900)
    if data == "empty groups":  # cells are then fewer than groups, which takes other loops
        other = sample_data(5, n=900, g=np.where(other.g % 3, other.g, 1))
    assert machine_code(site) == machine_code(make(other))


def machine_code(site):
    term = reduced_term(site)
    return build([LATENTS], [[term]], term, LATENTS).address


@pytest.mark.parametrize("name", ["coin", "chances", "logistic", "poisson", "overdispersed"])
def test_merged_rows_share_machine_code_whatever_the_counts(name):
    make = MERGED[name][1]
    rare = sample_data(3, n=900, bit=np.eye(900)[0], count=np.eye(900)[0])
    assert machine_code(make(rare)) == machine_code(make(sample_data()))


@pytest.mark.parametrize("grouped", [False, True])
def test_a_predictor_far_from_zero_keeps_its_digits(grouped):
    """Against exact arithmetic. Normal equations would leave no digit of the residuals here."""
    d = sample_data(n=5000)
    x, y = 1e9 + d.x, 0.5 * d.x + d.y
    site = normal((t.u[d.g] if grouped else t.u[0]) + t.a * x, y)
    value, by_a, by_s, _, by_u, *_ = compiled(reduced_term(site))(*point(a=0.5, s=1.0, u=np.full(G, -5e8)))
    residuals = [Fraction(b) + 500_000_000 - Fraction(a) / 2 for a, b in zip(x, y, strict=True)]
    squares = float(sum(r * r for r in residuals))
    rounding = np.spacing(1e9) * len(x)  # of the mean in each row, had they all the same sign
    assert value == pytest.approx(-squares / 2 - len(x) * np.log(2 * np.pi) / 2, abs=rounding)
    assert by_s == pytest.approx(squares - len(x), abs=rounding)
    assert by_u.sum() == pytest.approx(float(sum(residuals)), abs=4 * rounding)
    slope = sum(r * Fraction(a) for r, a in zip(residuals, x, strict=True))
    assert by_a == pytest.approx(float(slope), abs=4e9 * rounding)


def test_a_perfect_fit_has_no_residual():
    d, values = sample_data(), point(s=1e-6)
    mu = t.u[d.g] + d.X @ t.b
    (y,) = evaluate([mu], dict(zip(LATENTS, values, strict=True)))
    before, after = both(normal(mu, y), values)
    assert after[0] == pytest.approx(before[0], rel=1e-13)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (GAUSSIAN["scalar mean"][1], {"s": -1.0}),
        (GAUSSIAN["weights"][1], {"s": 0.0}),
        (GAUSSIAN["factor"][1], {"s": -1.0}),
        (GAUSSIAN["matrix"][1], {"a": np.inf}),
        (GAUSSIAN["group scales"][1], {"u": np.linspace(-0.1, 1, G)}),
        (lambda d: normal(t.a, d.y, t.s * d.x), {}),
        (MERGED["coin"][1], {"a": 1.5}),
        (MERGED["chances"][1], {"u": np.linspace(0, 1, G)}),
        (lambda d: observed(fm.Bernoulli(t.a), np.ones(N)), {"a": 1.5}),
        (lambda d: observed(fm.Poisson(t.a), np.zeros(N)), {"a": -1.0}),
        (lambda d: observed(fm.Uniform(0, t.a * d.k), d.k), {}),
        (MERGED["overdispersed"][1], {"u": np.linspace(-0.1, 1, G)}),
    ],
)
def test_an_invalid_point_is_still_rejected(make, change):
    for result in both(make(sample_data()), point(**change)):
        assert not result[0] > -np.inf


def test_a_certain_outcome_is_not_rejected():
    d = sample_data()
    for site in (
        observed(fm.Bernoulli(t.u[d.g] * (d.g > 0)), d.bit * (d.g > 0)),
        observed(fm.Bernoulli(logit=np.where(d.g > 0, t.u[d.g], np.inf)), np.where(d.g > 0, d.bit, 1)),
        observed(fm.Poisson(t.u[d.g] * (d.g > 0)), d.count * (d.g > 0)),
    ):
        before, after = both(site, point())
        assert after[0] == pytest.approx(before[0], rel=1e-12)


def test_an_empty_group_may_hold_anything():
    d = awkward_data("empty groups")
    site = normal(np.log(t.u)[d.g], d.y, t.u[d.g])
    assert_same(site, point(u=np.where(np.arange(G) % 3, 0.7, -1)))


def test_data_that_overflow_are_left_alone():
    d = sample_data()
    assert longest(reduced_term(normal(t.a / np.where(d.g, d.x, 0), d.y))) == N


def test_rows_with_equal_hashes_are_not_taken_for_equal(monkeypatch):
    monkeypatch.setattr(unique_rows, "_hashes", lambda columns: np.zeros(len(columns[0]), np.uint64))
    site = MERGED["logistic"][1](sample_data())
    assert longest(reduced_term(site)) == N
    assert_same(site)


def test_rows_that_differ_in_sign_or_order_have_their_own_cells():
    signs = 1.0 - 2 * (np.arange(1024)[:, None] >> np.arange(10) & 1)
    found = unique_rows.equal_rows([np.tile(signs, (3, 1))], 3072, 3072)
    assert found.totals().tolist() == [3] * 1024


def test_distinct_rows_are_judged_without_a_copy():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 10))
    tracemalloc.start()
    try:
        assert unique_rows.equal_rows([x], len(x), len(x)) is None
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 5
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("width", [24, 200])
def test_the_statistics_do_not_depend_on_threads(width):
    rng = np.random.default_rng(0)
    site = normal(rng.normal(size=(5000, width)) @ t.z[:width], rng.normal(size=5000))

    def statistics(threads):
        with threadpool_limits(threads):
            return [x.param.tobytes() for x in toposort([reduced_term(site)]) if x.op is DATA]

    assert statistics(1) == statistics(4)


def test_a_posterior_loops_over_groups_and_its_model_keeps_every_row():
    @fm.model
    def hierarchy(g, x, y):
        alpha = fm.latent("alpha", fm.Normal(0, 1), shape=G)
        beta = fm.latent("beta", fm.Normal(0, 1))
        fm.observe("y", fm.Normal(alpha[g] + beta * x, 1), y)

    d = sample_data()
    posterior = Posterior(hierarchy(d.g, d.x, np.where(d.h, d.y, np.nan)))
    assert [longest(term) for term in posterior.terms.values()] == [G]
    assert [site.shape for site in posterior.joint.terms] == [(np.count_nonzero(d.h),)]


@pytest.mark.parametrize("family", [fm.ZeroInflated, fm.Hurdle])
@pytest.mark.parametrize("least", [0, 1])
def test_zeros_are_scored_apart(family, least):
    d = sample_data()
    site = observed(family(fm.Poisson(log_rate=d.X @ t.b + t.u[d.g]), t.z), d.count + least)
    assert_same(site)
    sums = [node for node in toposort([reduced_term(site)]) if node.op.name == "logaddexp"]
    assert all(node.size == np.sum(site.value == 0) for node in sums)
