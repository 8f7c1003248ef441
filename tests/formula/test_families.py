"""Each family's likelihood is SciPy's, at the mean that its link gives."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support.formulas import table

import fermiac as fm
from fermiac.formula.families import FAMILIES

DATA = table(40).assign(n=12, se=np.linspace(0.5, 2, 40))
B = np.array([0.3, 0.1])
ETA = B[0] + B[1] * DATA.z.to_numpy()
INVERSE = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": np.reciprocal,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
SCIPY = {
    "normal": ({"sigma": 1.5}, lambda mu: stats.norm(mu, 1.5)),
    "student_t": ({"sigma": 1.5, "nu": 4}, lambda mu: stats.t(4, mu, 1.5)),
    "lognormal": ({"sigma": 0.5}, lambda mu: stats.lognorm(0.5, scale=np.exp(mu))),
    "gamma": ({"alpha": 3}, lambda mu: stats.gamma(3, scale=mu / 3)),
    "weibull": ({"alpha": 2}, lambda mu: stats.weibull_min(2, scale=mu / special.gamma(1.5))),
    "beta": ({"phi": 20}, lambda mu: stats.beta(20 * mu, 20 * (1 - mu))),
    "bernoulli": ({}, stats.bernoulli),
    "binomial": ({}, lambda mu: stats.binom(12, mu)),
    "poisson": ({}, stats.poisson),
    "negative_binomial": ({"phi": 3}, lambda mu: stats.nbinom(3, 3 / (3 + mu))),
}


def log_likelihood(formula, data, point, **options):
    """The model's log density, less that of the same priors without any outcome."""
    model = fm.regression(formula, data, **options)
    return model.logp(**point) - model.function(data.drop(columns="y")).logp(**point)


def log_density(d, y):
    return d.logpmf(y) if hasattr(d.dist, "pmf") else d.logpdf(y)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        (name, link)
        for name, x in FAMILIES.items()
        for link in x.links
        if name not in ("categorical", "ordinal")
    ],
)
def test_the_likelihood_is_scipys(family, link):
    base = family.removeprefix("zero_inflated_").removeprefix("hurdle_")
    point, make = SCIPY[base]
    d = make(INVERSE[link](ETA))
    y = d.rvs(random_state=0)
    expected = log_density(d, y)
    if family != base:
        y[:8], point = 0, point | {"p_zero": 0.2}
        zero = d.pmf(0) if hasattr(d.dist, "pmf") else 0
        hurdle = family.startswith("hurdle")
        rest = np.log(0.8) + expected - hurdle * np.log1p(-zero)
        expected = np.where(y == 0, np.log(0.2 + 0.8 * zero * (not hurdle)), rest)
    options = {"family": family, "link": link, "trials": "n" if base == "binomial" else None}
    found = log_likelihood("y ~ z", DATA.assign(y=y), point | {"b": B}, **options)
    assert found == pytest.approx(expected.sum())


@pytest.mark.parametrize("link", FAMILIES["ordinal"].links)
def test_an_ordinal_outcome_counts_the_cuts_below_it(link):
    codes, cuts = np.resize([0, 1, 2, 3], 40), np.array([-0.5, 0.2, 1.0])
    data = DATA.assign(y=pd.Categorical.from_codes(codes, ["never", "rarely", "often", "always"]))
    below = np.pad(
        INVERSE[link](cuts - 0.3 * DATA.z.to_numpy()[:, None]), [(0, 0), (1, 1)], constant_values=(0, 1)
    )
    found = log_likelihood("y ~ z", data, {"b": [0.3], "cuts": cuts}, family="ordinal", link=link)
    assert found == pytest.approx(np.log(np.diff(below)[range(40), codes]).sum())


def test_a_categorical_outcome_has_a_predictor_for_each_label_but_the_first():
    b, u = np.array([[0.1, 0.2], [-0.3, 0.4]]), np.array([[0.5, -0.5], [1.0, 2.0]])
    point = {"b": b, "u_h_low": u[0], "u_h_mid": u[1], "sd_h_low": 1, "sd_h_mid": 1}
    logits = np.vstack([np.zeros(40), b[:, :1] + b[:, 1:] * DATA.z.to_numpy() + u[:, DATA.h - 1]])
    expected = special.log_softmax(logits, 0)[np.resize([1, 2, 0], 40), range(40)].sum()
    found = log_likelihood("y ~ z + (1 | h)", DATA.assign(y=DATA.f), point, family="categorical")
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (1, 2)])
def test_the_later_of_two_labels_counts_as_one(labels):
    data = DATA.assign(y=np.where(DATA.x > 3, labels[1], labels[0]))
    found = log_likelihood("y ~ z", data, {"b": B}, family="bernoulli")
    assert found == pytest.approx(stats.bernoulli(special.expit(ETA)).logpmf(DATA.x > 3).sum())
    said = f"{labels[1]!r} counts as 1" in str(fm.regression("y ~ z", data, "bernoulli"))
    assert said == (labels[1] is not True)


@pytest.mark.parametrize(
    ("options", "point", "expected"),
    [
        ({"se": "se"}, {}, stats.norm(ETA, DATA.se).logpdf(DATA.y)),
        ({"se": DATA.se.to_list()}, {}, stats.norm(ETA, DATA.se).logpdf(DATA.y)),
        ({"se": "se", "sigma": "~ 1"}, {"b_sigma": 0}, stats.norm(ETA, np.hypot(DATA.se, 1)).logpdf(DATA.y)),
        ({"weights": "h"}, {"sigma": 1}, DATA.h * stats.norm(ETA).logpdf(DATA.y)),
        ({"sigma": "~ z"}, {"b_sigma": B}, stats.norm(ETA, np.exp(ETA)).logpdf(DATA.y)),
        (
            {"upper": np.where(DATA.h == 1, DATA.y, np.inf)},
            {"sigma": 1},
            np.where(DATA.h == 1, stats.norm(ETA).logpdf(DATA.y), stats.norm(ETA).logsf(DATA.y)),
        ),
    ],
)
def test_columns_about_the_outcome_and_formulas_for_other_parameters(options, point, expected):
    assert log_likelihood("y ~ z", DATA, point | {"b": B}, **options) == pytest.approx(expected.sum())


def test_the_posterior_of_a_linear_model_is_the_exact_one():
    columns = np.column_stack([np.ones(40), DATA.x, DATA.z])
    priors = {"b": fm.Normal(0, 0.2), "b[Intercept]": fm.Normal(1, 3)}
    fit = fm.sample(fm.regression("y ~ x + z", DATA, priors=priors, se="se"), rng=1).summary()
    precision = np.array([3, 0.2, 0.2]) ** -2.0
    cov = np.linalg.inv(columns.T / DATA.se.to_numpy() ** 2 @ columns + np.diag(precision))
    mean = cov @ (columns.T @ (DATA.y / DATA.se**2) + precision * [1, 0, 0])
    assert (abs(fit["mean"] - mean) < 5 * fit["mcse_mean"]).all()
    np.testing.assert_allclose(fit["sd"], np.sqrt(np.diag(cov)), rtol=0.08)
