"""Wrong input is refused before any sampling, with the variable and the cause."""

import math

import numpy as np
import pandas as pd
import pytest

import fermiac as fm

X = np.arange(4.0)


def mu(shape=None):
    return fm.latent("mu", fm.Normal(0, 1), shape=shape)


def assign():
    out = np.zeros(2)
    out[0] = mu()


def step(carry, x):
    return carry + mu(), carry


MISTAKES = [
    (lambda: fm.Normal(0, sd=1), r"'sd'.*Normal\(mu=, sigma=\)"),
    (lambda: fm.latent("a", fm.Normal(), size=3), r"latent\(name, d, shape=, dims=\)"),
    (lambda: fm.observe(fm.Normal(), X), r"observe\(name, d, value, upper=, weights=\)"),
    (lambda: fm.sample(np.sum, seed=1), "'seed'.*rng="),
    (lambda: X * fm.Normal(), "Normal is a distribution.*fm.latent"),
    (lambda: fm.Normal() + 1, "Normal is a distribution.*fm.latent"),
    (lambda: fm.factor("f", fm.Normal()), "f needs numbers.*logpdf"),
    (lambda: fm.Normal().sample(rng="a"), "rng must be"),
    (lambda: mu() ^ 2, r"a\*\*2"),
    (lambda: f"{mu():.2f}", "fm.track"),
    (lambda: fm.Markov(fm.Normal(), lambda previous: previous), r"step\(carry, previous\)"),
    (
        lambda: fm.observe(
            "y", fm.HiddenMarkov([1, 0], np.eye(2), fm.Poisson(np.exp(mu()) * np.arange(2))), [[0, 0], [0, 2]]
        ),
        r"y is -inf .it holds \[0 2\] at index 1",
    ),
    (lambda: fm.observe("y", fm.LogNormal(mu(), 1), [np.nan, 1, 0]), "y is -inf .it holds 0 at index 2"),
    (lambda: fm.observe("y", fm.LogNormal(mu(), 1), [1, 0]), "y is -inf .it holds 0 at index 1"),
    (lambda: fm.observe("y", fm.Normal(mu(4), 1), np.zeros(5)), r"y has shape \(5,\).*\(4,\)"),
    (lambda: fm.observe("y", fm.Normal(mu(4), 1), X[:, None]), r"y has shape \(4, 1\).*ravel"),
    (lambda: fm.observe("y", fm.Normal(mu((4, 1)), 1), X), r"y has shape \(4,\).*\(4, 1\)"),
    (lambda: fm.observe("y", fm.Normal(mu(4), 1), 1.0), r"y has shape \(\)"),
    (lambda: mu(3) * X, r"\(3,\) and \(4,\)(.|\n)*mu"),
    (lambda: fm.latent("a", fm.Normal(X, 1), shape=3), r"a has the shape \(3,\)"),
    (lambda: fm.observe("y", fm.Exponential(np.exp(mu())), [1, -2]), "y holds -2 at index 1, outside"),
    (lambda: fm.observe("y", fm.Binomial(10, np.exp(mu())), 11), "y holds 11, outside"),
    (lambda: fm.observe("y", fm.Normal(mu(), 1), [np.inf]), "y holds inf"),
    (lambda: fm.observe("y", fm.Poisson(np.exp(mu())), [1, 2.5]), "y holds 2.5 at index 1.*whole"),
    (lambda: fm.observe("y", fm.Dirichlet(np.exp(mu(2))), [0.5, 0.6]), "y is outside the support"),
    (lambda: fm.observe("y", fm.Normal(mu(), 1), ["a"]), "y: expected real numbers"),
    (lambda: fm.observe("y", fm.Normal(0, 1), mu()), "y depends on a latent"),
    (lambda: fm.observe("y", fm.Normal(mu() * [1, np.nan], 1), [1, 2]), "y depends on .* NaN at index 1"),
    (lambda: fm.observe("y", fm.Normal(mu(), 1), [1, 2], upper=[1, 1]), "upper of y is 1"),
    (lambda: mu(3)[[0, 3]], "index 3 is out of range(.|\n)*mu"),
    (lambda: mu(3)[X], "integers"),
    (lambda: mu() + mu(), "'mu' is used twice"),
    (lambda: 1 if mu() > 0 else 0, "`if`.*np.where(.|\n)*involves mu"),
    (lambda: math.exp(mu()), "np.exp(.|\n)*involves mu"),
    (lambda: np.array([mu(), 1]), "np.stack"),
    (lambda: np.eye(2).dot(mu(2)), "X @ beta"),
    (lambda: pd.DataFrame(np.eye(2)).dot(mu(2)), "to_numpy"),
    (lambda: X[fm.latent("z", fm.Bernoulli(0.5))], "fm.math.take"),
    (assign, r"out\[i\]"),
    (lambda: fm.scan(step, 0.0, X), "mu is declared inside a step"),
    (lambda: fm.latent("a/b", fm.Flat()), "may not contain"),
    (lambda: fm.latent("draw", fm.Flat()), "'draw' is not allowed"),
    (lambda: fm.latent(fm.Flat(), "a"), "name in quotes"),
    (lambda: fm.latent("a", 3.0), "a needs a distribution"),
    (lambda: fm.latent("a", fm.Flat(), shape=2.5), "shape of a"),
    (lambda: fm.latent("a", fm.Flat(), dims="g"), "unknown dimension 'g'"),
    (lambda: fm.latent("scale", fm.Normal(0, -1)), 'sigma must be positive(.|\n)*"scale"'),
    (lambda: (fm.groups("mu", [1]), mu()), "both a variable and a dimension"),
    (lambda: fm.groups("g", ["a", None]), "g has no label at index 1"),
    (lambda: fm.groups("g", [1.0, np.nan]), "g has no label at index 1"),
    (lambda: fm.groups("g", ["a", "b"], ["a"]), "'b', which is not among its levels"),
    (lambda: (fm.groups("g", [1]), fm.latent("a", fm.Flat(), dims="g"), fm.groups("g", [2])), "new labels"),
    (lambda: (fm.groups("g", [1]), fm.track("t", mu(2), dims="g")), r"t has shape \(2,\)"),
    (lambda: fm.fixed("m", mu()), "m depends on a latent"),
    (lambda: fm.observe("y", fm.Normal(0, 1), 1.0), "nothing to sample"),
    (
        lambda: fm.observe("y", fm.Normal(0, -np.exp(mu())), 1.0),
        "log likelihood of y.*sigma must be positive",
    ),
    (lambda: fm.observe("y", fm.Uniform(0, fm.latent("u", fm.Beta(1, 1))), 2.0), "of y is -inf"),
    (lambda: fm.factor("f", np.log(-np.exp(mu()))), "no finite start.*the term f is nan"),
]


@pytest.mark.parametrize(("body", "message"), MISTAKES)
def test_mistakes_in_a_model(body, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.sample(fm.model(body)(), rng=1)


@fm.model
def positive(y=1.0):
    fm.observe("y", fm.Normal(0, fm.latent("sigma", fm.Exponential(1))), y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (mu, "only inside a function that is decorated"),
        (lambda: positive(1, 2), "cannot take these arguments"),
        (lambda: fm.sample(positive), "positive has no data yet"),
        (lambda: fm.sample(3), "needs a model or a log-density function"),
        (lambda: fm.sample(positive(), init=[1.0]), "init must be a dict"),
        (lambda: fm.sample(positive(), init={"s": 1}), "'s' is not an unknown.*sigma"),
        (lambda: fm.sample(positive(), init={"sigma": -1}), "sigma is not strictly inside"),
        (lambda: positive().logp(), "no value was given for sigma"),
        (lambda: positive().logp(sigma=[1, 2]), r"sigma has shape \(\)"),
        (lambda: positive().grad(sigma=np.nan), "sigma was given NaN"),
    ],
)
def test_mistakes_around_a_model(call, message):
    with pytest.raises(fm.ModelError, match=message):
        call()


def test_a_users_own_exception_passes_unchanged():
    with pytest.raises(ValueError, match="invalid literal") as caught:
        fm.sample(fm.model(lambda: int("x"))())
    assert type(caught.value) is ValueError


def test_a_model_function_asks_for_its_data():
    with pytest.raises(AttributeError, match=r"mu\(shape=None\).logp"):
        fm.model(mu).logp(mu=0)


def test_a_warning_points_at_the_users_line():
    with pytest.warns(fm.FitWarning) as caught:
        fm.sample(fm.model(mu)(), 2, rng=1)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_step_may_index_by_its_row_and_pass_over_a_nan_but_not_compute_with_one():
    @fm.model
    def learner(arm, reward, fill):
        rate = fm.latent("rate", fm.Uniform(0, 1))

        def step(values, row):
            arm, reward = row
            seen = np.where(np.isnan(reward), values[arm], reward) if fill else reward
            return np.where(np.arange(2) == arm, values + rate * (seen - values[arm]), values), None

        fm.factor("total", fm.scan(step, np.zeros(2), (arm, reward))[0])

    arm, reward = [0, 1, 0], [1, 2, np.nan]
    assert learner(arm, reward, True).logp(rate=0.5) == pytest.approx(1.5)
    with pytest.raises(fm.ModelError, match="NaN at index 2"):
        learner(arm, reward, False).logp(rate=0.5)
