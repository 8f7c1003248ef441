"""The habits of other libraries meet a message that gives the way here."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import fermiac as fm

Y = np.array([0.5, 1.5, 1.0])


def mu():
    return fm.latent("mu", fm.Normal(0, 1))


@fm.model
def line(x, y):
    fm.observe("y", fm.Normal(mu() * x, 1), y)


def run(body):
    return fm.sample(fm.model(body)(), rng=1)


@pytest.fixture(scope="module")
def fit():
    return fm.sample(line(Y, Y), rng=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.Model(), "not a `with` block"),
        (lambda: fm.model(), "not a `with` block"),
        (lambda: fm.Normal("mu", 0, 1), r"fm.latent\('mu', fm.Normal"),
        (lambda: fm.HalfNormal("s", sigma=1), r"fm.latent\('s', fm.HalfNormal"),
        (lambda: fm.Normal(0, 1, 3), r"too many positional arguments: call it as Normal\(mu=, sigma=\)$"),
        (lambda: fm.Normal(0, 1, shape=3), "For shape=, use fm.latent"),
        (lambda: fm.Normal(0, 1, observed=Y), "For observed=, use fm.observe"),
        (lambda: fm.latent("a", fm.Normal(), shape=2, lower=0), r"\)\n  For lower=, use fm.Truncated"),
        (lambda: fm.sample("mu", fm.Normal()), r"fm.latent\('mu', d\)"),
        (lambda: fm.sample("y", fm.Normal(), obs=Y), "For obs=, use fm.observe"),
        (lambda: fm.sample(line(Y, Y), tune=9, target_accept=0.9), r"warmup=\n.*sampler=fm.NUTS"),
        (lambda: fm.sample_many([line(Y, Y)], random_seed=1), "use rng="),
        (lambda: fm.sample(np.dot, init=Y, args=(Y,)), "functools.partial"),
        (lambda: fm.sample(lambda v, y: v @ y, init=Y), "functools.partial"),
        (lambda: fm.sample(lambda v: -(v[0] ** 2), init=np.ones((8, 2))), "rows are walkers"),
        (lambda: line(pd.DataFrame({"x": Y, "y": Y})), "each column on its own"),
        (lambda: run(lambda: fm.latent("a", fm.Normal(), shape="group")), "dims= takes the name"),
        (lambda: run(lambda: fm.observe("y", fm.Bernoulli(mu() * np.array([-1, 1])), [1, 1])), "logit="),
        (lambda: run(lambda: np.random.default_rng(1).normal(mu())), "test_errors.py, line"),
    ],
)
def test_a_foreign_call(call, message):
    with pytest.raises(fm.ModelError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fm.Deterministic, "use fm.track"),
        (lambda fit: fm.TruncatedNormal, "use fm.Truncated"),
        (lambda fit: fm.nothing, "no attribute 'nothing'$"),
        (lambda fit: fm.math.exp, "use np.exp"),
        (lambda fit: fm.math.sigmoid, "scipy.special.expit"),
        (lambda fit: line(Y, Y).sample(), r"fm.sample\(model\)"),
        (lambda fit: run(lambda: mu().exp()), r"np.exp\(x\)"),
        (lambda fit: fit.posterior, r'fit\["name"\]'),
        (lambda fit: fit.mu, r"fit\['mu'\]"),
    ],
)
def test_a_foreign_name(fit, call, message):
    with pytest.raises(AttributeError, match=message):
        call(fit)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit["y"], r"fit.predict\(\) gives outcomes"),
        (lambda fit: fit[["mu"]], "it has 'mu'"),
        (lambda fit: fit.plot("mu"), "variables="),
        (lambda fit: fit.plot(variables=0), "no variable '0'"),
        (lambda fit: fit.plot(figsize=(3, 3)), "set_size_inches"),
        (lambda fit: fit.summary(var_names=["mu"]), r"summary\(variables\)"),
        (lambda fit: fm.simulate(fit), "not a fit.*fit.predict"),
    ],
)
def test_a_wrong_use_of_a_fit(fit, call, message):
    with pytest.raises((fm.ModelError, KeyError), match=message):
        call(fit)


def test_a_fit_never_replaces_a_table(fit, tmp_path):
    (path := tmp_path / "data.csv").write_text("y\n1\n")
    for write in fit.save, fit.report:
        with pytest.raises(fm.ModelError, match="to_csv"):
            write(path)
    assert path.read_text() == "y\n1\n"


def test_a_fit_can_be_copied_and_pickled(fit):
    for twin in copy.copy(fit), pickle.loads(pickle.dumps(fit)):
        assert np.array_equal(twin["mu"], fit["mu"])


def test_a_fit_says_when_it_saw_no_data(fit):
    forgetful = run(lambda: fm.Normal(mu(), 1).logpdf(Y).sum())
    for prior in forgetful, fm.sample(line([], []), rng=1), fm.sample(line(Y, None), rng=1):
        assert "draws from the prior" in str(prior)
    for posterior in fit, run(lambda: fm.factor("f", -(mu() ** 2))):
        assert "from the prior" not in str(posterior)
