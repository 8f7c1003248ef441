"""A model means what its function means on plain numbers, or is refused with the line and the cause."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fermiac as fm

X = np.array([0.0, 1, 2, 4])
B = np.array([0.7, -1.3, 0.4, 2.0])
BASE = np.zeros(4)
FRAME = pd.DataFrame(np.arange(8.0).reshape(2, 4))
COLUMN = pd.Series([1.0, 5, 2, 3], index=[3, 1, 0, 2])


def tracked(formula):
    """The traced value of a formula at B."""
    model = fm.model(lambda: fm.track("t", formula(fm.latent("b", fm.Normal(0, 1), shape=4))))()
    return fm.simulate(model, 1, given={"b": B})["t"][0]


def through_a_helper(b):
    def add_slope(mu):
        mu += b[1] * X

    mu = np.zeros(4) + b[0]
    add_slope(mu)
    return mu


def through_a_view(b):
    doses = np.zeros((2, 4))
    for row in doses:
        row += b
    return doses


def through_another_name(b):
    mu = total = b * 1.0
    total += b
    return mu


def through_out(b):
    mu = np.ones(4)
    np.add(mu, b, out=mu)
    return mu


def list_in_a_step(b):
    cases = [10.0]

    def step(carry, rate):
        cases.append(rate * cases[-1])
        return carry, cases[-1]

    return fm.scan(step, 0.0, b)[1]


def late_counter_in_a_step(b):
    day = 0

    def step(level, x):
        nonlocal day
        day += 1
        return (level * 0.99 + x + 5 * (day == 900),) * 2

    return fm.scan(step, 0.0, b[0] * np.ones(1000))[1]


def list_in_a_markov_step(b):
    past = [0.0]

    def step(carry, previous):
        past.append(previous)
        return carry, fm.Normal(b[0] * previous + b[1] * past[-2], 1)

    return fm.observe("y", fm.Markov(fm.Normal(0, 1), step), X + 1)


def late_bound(b):
    return [fm.external(lambda a: float(a) * k, b[0]) for k in (1.0, 10.0)]  # noqa: B023


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (through_a_helper, "t gets other values.*in place"),
        (through_a_view, "t gets other values.*in place"),
        (through_another_name, "t gets other values.*in place"),
        (through_out, "t gets other values.*in place"),
        (list_in_a_step, "step of fm.scan.*state in Python"),
        (late_counter_in_a_step, "step of fm.scan.*state in Python"),
        (list_in_a_markov_step, "y gets other values.*state in Python"),
        (late_bound, "t gets other values.*closes over"),
        (lambda b: (FRAME * b).mean(), "t gets other values.*to_numpy"),
        (lambda b: (COLUMN * b[0]).std(), "t gets other values.*to_numpy"),
        (lambda b: (COLUMN * b[0])[0], "t gets other values.*to_numpy"),
        (lambda b: COLUMN * b[0] + COLUMN.sort_index(), "same labels in different orders"),
    ],
)
def test_another_meaning_is_refused(formula, cause):
    with pytest.raises(fm.ModelError, match=rf"(?s){cause}.*test_plain_meaning\.py, line \d+: \S"):
        tracked(formula)


def accumulated(b):
    mu = np.zeros(4)
    mu += b
    mu *= b[0]
    return mu


def counted_steps(b):
    calls = []
    return fm.scan(
        lambda level, x: calls.append(x) or (level * b[0] + x, level), 0.0, np.cos(np.arange(400))
    )[1]


def state_on_data_alone(b):
    seen = []
    return b * fm.scan(lambda carry, x: (carry, len(seen) * x + (seen.append(x) or 0)), 0, X)[1]


def chaos(b):
    rate = 3.9 + 0.01 * special.expit(b[0])
    return fm.scan(lambda x, _: (rate * x * (1 - x), x), 0.3, np.arange(5000))[1][:5]


@pytest.mark.parametrize(
    "formula",
    [
        accumulated,
        counted_steps,
        state_on_data_alone,
        chaos,
        lambda b: np.sum(np.log(1 - special.expit(abs(b[2]) * np.linspace(0, 1, 200)))),
        lambda b: fm.scan(lambda c, x: ((c[1] + x[0], c[0] * x[1]), c[0]), (b[0], 1.0), (b, X), reverse=True)[
            1
        ],
        lambda b: fm.scan(lambda c, x: (fm.scan(lambda d, _: (d * x + 1, None), c, X)[0],) * 2, 0.0, b)[1],
        lambda b: (b > 0) @ np.ones(4, bool),
        lambda b: np.mean(COLUMN * b),
    ],
)
def test_the_plain_meaning_is_given(formula):
    np.testing.assert_allclose(tracked(formula), np.asarray(formula(B), float), rtol=1e-9)


def test_plain_code_that_loses_digits_is_not_taken_for_another_meaning():
    x = np.linspace(0, 300, 2000)
    expected = -np.logaddexp(0, B[0] * x).sum()
    assert tracked(lambda b: np.log(1 - special.expit(b[0] * x)).sum()) == pytest.approx(expected)


def widened(b):
    mu = np.zeros(1, int)
    mu += b
    return mu


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda b: (COLUMN * b)[:, None], (COLUMN.to_numpy() * B)[:, None]),
        (lambda b: COLUMN * b + pd.Series(X, list("wxyz")), COLUMN.to_numpy() * B + X),
        (lambda b: (COLUMN * b)[1:] - (COLUMN * b)[:-1], np.diff(COLUMN.to_numpy() * B)),
        (widened, B),
    ],
)
def test_where_plain_code_has_no_answer_columns_go_by_position(formula, expected):
    np.testing.assert_allclose(tracked(formula), expected)


class Holder:
    base = np.zeros(4)


@pytest.mark.parametrize("source", [lambda: BASE, lambda: Holder.base])
def test_the_check_leaves_the_users_arrays_alone(source):
    def formula(b):
        mu = source()
        mu += b
        return mu

    np.testing.assert_array_equal(tracked(formula), B)
    assert not source().any()


def test_a_global_column_cannot_take_a_latent_in_place():
    def formula(b):
        mu = COLUMN.copy()
        mu += b
        return mu

    with pytest.raises(fm.ModelError, match=r"mu = mu \+ a"):
        tracked(formula)


def test_statements_that_differ_from_run_to_run_are_refused():
    names = (f"a{i}" for i in range(100))
    with pytest.raises(fm.ModelError, match="same statements at each run"):
        fm.sample(fm.model(lambda: fm.latent(next(names), fm.Normal(0, 1)))())


def test_an_own_density_is_checked_too():
    class Aliased(fm.Distribution):
        def __init__(self, mu):
            self.mu = mu

        def logpdf(self, x):
            total = view = np.zeros(4)
            view += -((x - self.mu) ** 2)
            return total

    with pytest.raises(fm.ModelError, match="y gets other values"):
        fm.sample(fm.model(lambda: fm.observe("y", Aliased(fm.latent("mu", fm.Normal(0, 1))), X))())


def summed(log_weight, x, y):
    return fm.model(lambda x, y: fm.factor("f", log_weight(fm.latent("b", fm.Normal(0, 1)), x, y)))(x, y)


@pytest.mark.parametrize(
    "log_weight",
    [
        lambda b, x, y: fm.Normal(b * x, 1).logpdf(y[:, None]),
        lambda b, x, y: 0.5 * fm.Normal(b * x[:, None], 1).logpdf(y).sum() - b**2,
        lambda b, x, y: np.where(y > 1, fm.Exponential(np.exp(b * x)).logsf(y[:, None]), 0).sum(0),
        lambda b, x, y: fm.Normal(b * x[:, None] + x, 1).logpdf(y),
    ],
)
def test_a_column_against_a_row_is_refused_before_any_work(log_weight):
    x = np.linspace(0, 2, 200_000)
    with pytest.raises(fm.ModelError, match=r"f sums a log density in which a column meets a row.*ravel"):
        fm.sample(summed(log_weight, x, x))


@pytest.mark.parametrize(
    ("log_weight", "reduce"),
    [
        (
            lambda b, x, y: fm.math.logsumexp(fm.Normal(b * x, 1).logpdf(y[:, None]), 1),
            lambda t: special.logsumexp(t, 1),
        ),
        (lambda b, x, y: np.eye(4) * fm.Normal(b * x, 1).logpdf(y[:, None]), np.diag),
        (lambda b, x, y: fm.Normal(b * x, 1).logpdf(np.broadcast_to(y[:, None], (4, 4))), np.ravel),
    ],
)
def test_an_outer_product_that_is_meant_works(log_weight, reduce):
    expected = reduce(stats.norm(0.5 * X).logpdf(B[:, None])).sum() + stats.norm.logpdf(0.5)
    assert summed(log_weight, X, B).logp(b=0.5) == pytest.approx(expected)


#: Lines of a random program. `u`, `v` and `w` are arrays or columns, and `b` is the latent.
LINES = [
    *[
        "{0} = {1}",
        "{0} = {1} * 1.0",
        "{0} = {1}[::-1]",
        "{0} = {1}[:]",
        "{0} = np.ones(4)",
        "{0} = {1} * b[0]",
    ],
    *["{0} += b", "{0} *= b[1]", "{0} -= {1}", "{0} += 1.5", "shift({0}, b)", "{0} = {1} + {2} * b"],
    *["{0} = column * 1", "{0} = {1} + column.sort_index()", "{0} = {1} * b + other", "{0} = {1} * {1}[0]"],
    *["{0} = {1} / (1 + {2}.std())", "{0} = (frame * b).mean() + {1}", "{0} = np.cumsum({1})"],
    "for k in range(2): {0} = {0} * k + {1}",
    "{0} = fm.scan(lambda c, x: (0.5 * c + x, c), b[0], {1})[1]",
    "past = [1.0]; {0} = fm.scan(lambda c, x: (c, past.append(past[-1] * x) or past[-1]), 0.0, {1} * b)[1]",
    "{0} = {1} + sum([fm.external(lambda a: a * k, b[2]) for k in (1, 2)])",
    "{0} = {1} + sum([f() for f in [lambda k=k: b[k] for k in range(3)]])",
]


def shift(array, amount):
    array += amount


def random_program(rng):
    lines = [rng.choice(LINES).format(*rng.choice(list("uvw"), 3)) for _ in range(rng.integers(2, 6))]
    body = ["u, v, w = np.arange(4.0), b * 2, np.full(4, 3.0)", *lines, "return [u, v, w]"]
    source = "def program(b, column, other, frame):\n    " + "\n    ".join(body)
    exec(source, names := {"np": np, "fm": fm, "shift": shift})
    return source, names["program"]


def test_random_programs_mean_the_same_or_are_refused():
    rng, outcomes = np.random.default_rng(0), []
    tables = COLUMN, pd.Series(X, COLUMN.index), FRAME
    for _ in range(400):
        source, program = random_program(rng)

        def function(*tables, program=program):
            for i, value in enumerate(program(fm.latent("b", fm.Normal(0, 1), shape=4), *tables)):
                fm.track(f"t{i}", value)

        plain = program(B.copy(), *(x.copy() for x in tables))
        try:
            traced = fm.simulate(fm.model(function)(*tables), 1, given={"b": B})
        except fm.ModelError:
            outcomes.append("refused")
            continue
        outcomes.append("equal")
        for i, value in enumerate(plain):
            np.testing.assert_allclose(traced[f"t{i}"][0], np.asarray(value), 1e-9, 1e-12, err_msg=source)
    assert outcomes.count("equal") > 200 and outcomes.count("refused") > 40
