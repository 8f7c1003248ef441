from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special

import fermiac as fm

ROWS = 30_000


def bernoulli(eta):
    return fm.Bernoulli(logit=eta)


def poisson(eta):
    return fm.Poisson(log_rate=eta)


@fm.model
def regression(X, y, family=bernoulli, shrunk=False, group=None):
    scale = fm.latent("scale", fm.HalfNormal(1)) if shrunk else 2.0
    eta = fm.latent("a", fm.Normal(0, 5)) + X @ fm.latent("b", fm.Normal(0, scale), shape=X.shape[1])
    if group is not None:
        eta = eta + 0.01 * fm.latent("u", fm.Normal(0, 1), shape=3)[group]
    fm.observe("y", family(eta), y)


def simulated(rows=ROWS, intercept=0.0, family=bernoulli, columns=lambda X, rng: X, width=2):
    rng = np.random.default_rng(0)
    X = columns(rng.normal(size=(rows, width)), rng)
    return X, family(intercept + X @ np.linspace(-0.5, 0.4, width)).sample(rng=rng).astype(float), family


def with_outliers():
    X, y, _ = simulated()
    X[:3], y[:3] = [[300, 0], [0, -500], [80, 80]], [1, 1, 0]
    return regression(X, y)


def with_a_separated_level():
    X, y, _ = simulated()
    X[:, 1], y[:6] = np.arange(ROWS) < 6, 1
    return regression(X, y)


def with_levels():
    X, y, _ = simulated()
    return regression(X, y, group=np.arange(len(y)) % 3)


CASES = {
    "rare outcomes": lambda: regression(*simulated(intercept=-4.5)),
    "heavy-tailed columns": lambda: regression(*simulated(columns=lambda X, rng: rng.standard_t(1, X.shape))),
    "outlying rows": with_outliers,
    "a separated level": with_a_separated_level,
    "levels that are collinear with the intercept": with_levels,
    "counts": lambda: regression(*simulated(intercept=3, family=poisson)),
    "a learnt prior": lambda: regression(*simulated(width=4), True),
}


@pytest.mark.parametrize("name", CASES)
def test_the_default_subsamples_and_agrees_with_nuts_on_all_rows(name):
    model = CASES[name]()
    fit, full = fm.sample(model, rng=1), fm.sample(model, 400, sampler=fm.NUTS(), rng=2)
    assert "n_rows" in fit.stats and "n_rows" not in full.stats and "Subsampled exactly" in str(fit)
    ours, theirs = (x.summary().filter(regex="^[^y]", axis=0) for x in (fit, full))
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * np.hypot(ours["mcse_mean"], theirs["mcse_mean"])).all()
    assert (abs(np.log(ours["sd"] / theirs["sd"])) < 0.15).all()


def test_more_rows_cost_a_draw_no_more():
    few, many = (fm.sample(regression(*simulated(n, width=8)), rng=1).stats for n in (ROWS, 10 * ROWS))
    assert many["n_rows"].mean() < few["n_rows"].mean() < 30
    assert many["n_steps"].mean() < 1.5 * few["n_steps"].mean()


@fm.model
def at_odds_with_its_prior(X, y, family):
    fm.observe("y", family(X @ fm.latent("b", fm.Normal(3, 0.003), shape=2)), y)


@fm.model
def with_two_modes(X, y, family):
    fm.observe("y", family(X @ (fm.latent("b", fm.Normal(0.1, 1), shape=2) ** [1, 2])), y)


@pytest.mark.parametrize(
    "model",
    [
        lambda: regression(*simulated(3000)),
        lambda: regression(*simulated(columns=lambda X, rng: np.sign(X))),
        lambda: regression(*simulated(intercept=-9)),
        lambda: regression(*simulated(family=lambda eta: fm.Bernoulli(0.1 + 0.8 * special.expit(eta)))),
        lambda: at_odds_with_its_prior(*simulated()),
        lambda: with_two_modes(*simulated()),
    ],
    ids=[
        "few rows",
        "few distinct rows",
        "a handful of events",
        "no known bound",
        "far from the maximum",
        "two modes",
    ],
)
@pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
def test_nuts_stays_where_subsampling_would_not_pay(model):
    assert "ubsampled" not in str(fm.sample(model(), 10, chains=2, rng=1))


def test_draws_are_the_same_extended_saved_resumed_and_on_any_cores(tmp_path):
    model = regression(*simulated())
    whole = fm.sample(model, 700, rng=1)
    fm.sample(model, 500, rng=1, cores=1).save(tmp_path / "fit.nc")
    with ThreadPoolExecutor(2) as pool:
        fits = [
            fm.load(tmp_path / "fit.nc", model=model).extend(200),
            *(fm.sample(model, 700, rng=1, checkpoint=tmp_path / "run") for _ in range(2)),
            fm.sample(model, 700, rng=1, executor=pool),
        ]
    first, again = (fm.sample_many([model], 700, rng=1, checkpoint=tmp_path / "batch")[0] for _ in range(2))
    assert_array_equal(again.stats["n_rows"], first.stats["n_rows"])
    for fit in fits:
        assert fit.ok and "SubsampledNUTS" in str(fit)
        assert_array_equal(fit["b"], whole["b"])
        assert_array_equal(fit.stats["n_rows"], whole.stats["n_rows"])
