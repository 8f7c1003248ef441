"""A row with a whole weight counts as that many copies of it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fermiac as fm
from fermiac.graph import evaluate
from fermiac.models.rewrites import reduced_term

RNG = np.random.default_rng(3)
N = 600
X, W = RNG.integers(1, 4, N) / 2, RNG.integers(0, 4, N)
REAL, COUNTS = RNG.gamma(3, size=N), RNG.poisson(1.0, N).clip(0, 4) * 1.0
FAMILIES = {
    "normal": (lambda eta, s, x: fm.Normal(eta, s), REAL),
    "known spread": (lambda eta, s, x: fm.Normal(eta, s * x), REAL),
    "spread by cell": (lambda eta, s, x: fm.Normal(eta, s**x), REAL),
    "lognormal": (lambda eta, s, x: fm.LogNormal(eta, s), REAL),
    "student": (lambda eta, s, x: fm.StudentT(4, eta, s), REAL),
    "poisson": (lambda eta, s, x: fm.Poisson(np.exp(eta)), COUNTS),
    "binomial": (lambda eta, s, x: fm.Binomial(4, logit=eta), COUNTS),
    "bernoulli": (lambda eta, s, x: fm.Bernoulli(logit=eta), COUNTS.clip(0, 1)),
    "inflated": (lambda eta, s, x: fm.ZeroInflated(fm.Poisson(np.exp(eta)), s / (1 + s)), COUNTS),
}


@fm.model
def line(x, y, upper=None, w=None, family="normal"):
    eta = fm.latent("a", fm.Normal(0, 1)) + fm.latent("b", fm.Normal(0, 1)) * x
    fm.observe("y", FAMILIES[family][0](eta, fm.latent("s", fm.HalfNormal(1)), x), y, upper, weights=w)


@pytest.mark.parametrize("damage", ["none", "gaps", "censoring"])
@pytest.mark.parametrize("family", FAMILIES)
def test_weights_equal_repeated_rows(family, damage):
    y = np.where((np.arange(N) % 7 == 0) & (damage != "none"), np.nan, FAMILIES[family][1])
    upper = np.where(np.arange(N) % 5 == 0, np.inf, y) if damage == "censoring" else None
    weighted = line(X, y, upper, W, family)
    repeated = line(*(v if v is None else np.repeat(v, W) for v in (X, y, upper)), family=family)
    point = {"a": 0.3, "b": -0.2, "s": 1.4}
    assert weighted.logp(**point) == pytest.approx(repeated.logp(**point), rel=1e-11)
    assert rewritten(weighted, point) == pytest.approx(rewritten(repeated, point), rel=1e-10)


def rewritten(model, point):
    given = {model.trace.sites[name].node: np.array(x) for name, x in point.items()}
    return sum(evaluate([reduced_term(term) for term in model.joint.terms], given))


def test_vectors_with_gaps_have_a_weight_each():
    @fm.model
    def pairs(y, w=None):
        mu = fm.latent("mu", fm.Normal(0, 1), shape=2)
        fm.observe("y", fm.MvNormal(mu, [[1, 0.6], [0.6, 2]]), y, weights=w)

    y, w = np.array([[1, 2], [np.nan, 1], [0, np.nan], [np.nan, np.nan], [3, 1]]), [2, 3, 0, 1, 1]
    assert pairs(y, w).logp(mu=[0.1, 0.4]) == pytest.approx(pairs(np.repeat(y, w, 0)).logp(mu=[0.1, 0.4]))


def test_copies_of_a_row_share_its_label():
    y, w = np.array([0.2, 1.5, 0.9]), np.array([3, 0.5, 0])

    @fm.model
    def labelled():
        fm.observe("y", fm.Normal(2.0 * fm.latent("z", fm.Bernoulli(0.3), shape=3), 1), y, weights=w)

    odds = 0.3 / 0.7 * (stats.norm.pdf(y, 2) / stats.norm.pdf(y)) ** w
    assert fm.sample(labelled(), rng=1)["z"].mean((0, 1)) == pytest.approx(odds / (1 + odds), abs=0.035)


def test_a_weighted_fit_is_scored_updated_saved_and_predicted(tmp_path):
    @fm.model
    def mean(y, w):
        fm.observe("y", fm.Normal(fm.latent("mu", fm.Normal(0, 1)), 1), y, weights=w)

    y, w = REAL[:40] / 2, RNG.uniform(0, 2, 40)
    fit = fm.sample(mean(y, w), rng=1)
    assert fit["mu"].mean() == pytest.approx(w @ y / (1 + w.sum()), abs=0.02)
    precision = 1 + w.sum() - w
    error = y - (w @ y - w * y) / precision
    exact = -0.5 * (w * np.log(2 * np.pi) + np.log1p(w / precision) + w * error**2 / (1 + w / precision))
    assert fit.loo().pointwise == pytest.approx(exact, abs=0.05)
    more = fit.update(y=[5.0], w=[30.0], rng=1)
    assert more["mu"].mean() == pytest.approx((w @ y + 150) / (31 + w.sum()), abs=0.02)
    assert fit.predict(y=np.full(3, np.nan))["y"].shape == (4, 1000, 3)
    fit.save(tmp_path / "fit.nc")
    assert fm.load(tmp_path / "fit.nc", model=mean(y, w)).ok
    with pytest.raises(fm.ModelError, match="other data for y"):
        fm.load(tmp_path / "fit.nc", model=mean(y, w[::-1]))
    with pytest.raises(fm.ModelError, match="same weights"):
        fm.compare({"a": fit, "b": fm.sample(mean(y, None), rng=1)})
    with pytest.raises(fm.ModelError, match="has weights"):
        fm.calibrate(mean(y, w))


@pytest.mark.parametrize(
    ("w", "message"),
    [([1, -1, 1], "-1 at index 1"), ([1, np.nan, 1], "nan at index 1"), ([1, 1], r"weights of shape \(2,\)")],
)
def test_bad_weights_are_refused(w, message):
    with pytest.raises(fm.ModelError, match=message):
        line(X[:3], REAL[:3], w=w).logp(a=0, b=0, s=1)


def test_weights_must_be_the_same_data_at_each_run_and_in_the_order_of_the_rows():
    @fm.model
    def made(weights):
        mu = fm.latent("mu", fm.Normal(0, 1))
        fm.observe("y", fm.Normal(mu, 1), pd.Series([1.0, 2, 3], list("abc")), weights=weights(mu))

    for weights, message in [
        (np.exp, "depend on a latent"),
        (lambda _: np.random.default_rng().random(3), "other numbers each time"),
        (lambda _: pd.Series([1.0, 2, 3], list("cba")), "order"),
    ]:
        with pytest.raises(fm.ModelError, match=message):
            made(weights).logp(mu=0)
