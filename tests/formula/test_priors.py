import numpy as np
import pytest
from scipy import stats
from support.formulas import table

import fermiac as fm

DATA = table()


def in_other_units(data):
    return data.assign(x=2000 + 0.01 * data.x, t=1e6 * data.t - 5e8, y=1e4 + 300 * data.y)


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("x * f + I(x**2)", {}),
        ("0 + f + x", {}),
        ("x + (x | g)", {}),
        ("s(t) + s(x, by=f)", {}),
        ("x + t", {"priors": {"b": "horseshoe"}}),
        ("1", {"sigma": "~ x"}),
    ],
)
def test_the_prior_of_the_outcome_does_not_depend_on_the_units(right, options):
    a, b = (
        fm.simulate(fm.regression(f"y ~ {right}", data, **options), 8000, rng=seed)["y"][:, :5]
        for seed, data in enumerate([DATA, in_other_units(DATA)])
    )
    contrasts = np.column_stack([np.eye(5), np.diff(np.eye(5))])
    assert stats.ks_2samp(a @ contrasts, (b - 1e4) / 300 @ contrasts).pvalue.min() > 1e-4


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ x * f + t + (x | g)", "normal"), ("h ~ x + t", "ordinal")]
)
def test_other_units_change_no_conclusion(formula, family):
    data, g = table(200), np.resize(np.arange(20), 200)
    data = data.assign(g=g, y=data.y + np.sin(g) + np.cos(2 * g) * data.x)
    a, b = (fm.sample(fm.regression(formula, x, family), rng=1) for x in (data, in_other_units(data)))
    assert a.ok and b.ok
    unit = 300 if family == "normal" else 1
    for row, factor in ("b[x]", unit / 0.01), ("b[t]", unit / 1e6):
        one, other = a.summary().loc[row], b.summary().loc[row] / factor
        assert abs(one["mean"] - other["mean"]) < 5 * np.hypot(one.mcse_mean, other.mcse_mean)
        assert other.sd == pytest.approx(one.sd, rel=0.15)


def test_a_prior_for_b_leaves_the_intercept_to_the_mean_row():
    model = fm.regression("y ~ x + z", DATA, priors={"b": fm.Normal(5, 1), "b[z]": fm.Normal(-1, 0.1)})
    b = fm.simulate(model, 20_000, rng=0)["b"]
    draws = np.column_stack([b @ [1, DATA.x.mean(), DATA.z.mean()], b[:, 1:]])
    z = (draws - [DATA.y.mean(), 5, -1]) / [2.5 * DATA.y.std(ddof=0), 1, 0.1]
    np.testing.assert_allclose(z.mean(0), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(z.T), np.eye(3), atol=0.04)


def test_rows_may_have_priors_of_different_families():
    priors = {"b": fm.Laplace(0, 2), "b[z]": fm.Exponential(3), "sd_g[x]": fm.Gamma(2, 4)}
    model = fm.regression("y ~ x + z + (x || g)", DATA.assign(y=np.nan), priors=priors)
    b, sd = np.array([1.0, -2.0, 0.5]), np.array([0.7, 0.2])
    expected = [
        stats.norm(0, 2.5).logpdf(b @ [1, DATA.x.mean(), DATA.z.mean()]),
        stats.laplace(0, 2).logpdf(-2) + stats.expon(0, 1 / 3).logpdf(0.5),
        stats.expon.logpdf(0.7) + stats.gamma(2, 0, 1 / 4).logpdf(0.2) + stats.halfnorm(0, 2.5).logpdf(1),
        5 * stats.norm(0, sd).logpdf(0).sum(),
    ]
    assert model.logp(b=b, sd_g=sd, u_g=0, sigma=1) == pytest.approx(sum(expected))
    draws = fm.simulate(model, 4000, rng=0)["b"]
    assert stats.kstest(draws[:, 2], stats.expon(0, 1 / 3).cdf).pvalue > 1e-3
    assert stats.kstest(draws @ [1, DATA.x.mean(), DATA.z.mean()], stats.norm(0, 2.5).cdf).pvalue > 1e-3


def test_a_bounded_prior_binds_its_coefficient():
    fit = fm.sample(fm.regression("y ~ I(-x) + z", DATA, priors={"b[I(-x)]": fm.HalfNormal(1)}), rng=1)
    assert fit.ok and 0 < fit["b"][..., 1].min() < fit["b"][..., 1].mean() < 0.1
    assert fit.predict(data=DATA[:3])["y"].shape[-1] == 3


def test_a_prior_for_a_spread_is_cut_off_at_zero():
    priors = {"sigma": fm.Normal(0, 2), "sd_g": fm.Normal(0, 1), "cor_g": fm.LKJCorr(2, 3)}
    draws = fm.simulate(fm.regression("y ~ (x | g)", DATA, priors=priors), 4000, rng=0)
    assert stats.kstest(draws["sigma"], stats.halfnorm(0, 2).cdf).pvalue > 1e-3
    assert stats.kstest(draws["sd_g"].ravel(), stats.halfnorm().cdf).pvalue > 1e-3
    assert stats.kstest(draws["cor_g"][:, 0, 1], stats.beta(3, 3, -1, 2).cdf).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
def test_the_horseshoe_finds_a_few_effects_among_more_columns_than_rows():
    rng = np.random.default_rng(0)
    columns, truth = rng.normal(10, 1, (40, 50)), np.r_[3, -2, np.zeros(48)]
    data = {f"x{i}": x for i, x in enumerate(columns.T)} | {"y": rng.normal(columns @ truth, 0.5)}
    b = fm.sample(fm.regression("y ~ .", data, priors={"b": "horseshoe"}), 300, rng=1)["b"].mean((0, 1))
    np.testing.assert_allclose(b[1:], truth, atol=0.3)
    assert b[0] + columns.mean(0) @ b[1:] == pytest.approx(data["y"].mean(), abs=0.1)
