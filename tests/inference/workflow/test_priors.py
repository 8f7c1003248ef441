import pickle

import numpy as np
import pytest
from scipy import integrate, stats
from support.workflow import (
    coin,
    grouped,
    grouped_data,
    line,
    line_data,
    line_evidence,
    line_fit,
    normal,
    whitened,
)

import fermiac as fm


def test_it_keeps_correlation_and_continues_the_evidence():
    (x, y), (more_x, more_y) = line_data(), line_data(10, seed=1)
    prior = pickle.loads(pickle.dumps(line_fit().as_prior()))
    fit = fm.sample(line(more_x, more_y).with_prior(prior), rng=1)
    joined = np.concatenate([x, more_x]), np.concatenate([y, more_y])
    z = whitened(fit, *joined).reshape(-1, 3)
    assert prior.error < 0.05
    np.testing.assert_allclose([z.mean(0), z.std(0) - 1], 0, atol=0.12)
    assert fit.evidence().log == pytest.approx(line_evidence(*joined) - line_evidence(x, y), abs=0.1)
    assert fit.update(x=1.0, y=2.0, rng=1).predict(x=[3.0, 4.0])["y"].shape == (4, 1000, 2)


def test_it_keeps_skew_and_bounds_and_measures_its_error():
    prior = fm.sample(coin(0, 10), rng=1).as_prior()
    model, exact = coin(None, 0).with_prior(prior), stats.beta(1, 11)
    grid = np.linspace(1e-6, 0.7, 300)
    density = np.exp([model.logp(p=p) for p in grid])
    distance = 0.5 * integrate.simpson(np.abs(density - exact.pdf(grid)), x=grid)
    assert distance < 0.04
    assert prior.error == pytest.approx(distance, abs=0.01)
    assert model.logp(p=-0.1) == -np.inf
    assert stats.kstest(fm.simulate(model, 20_000, rng=1)["p"], exact.cdf).statistic < 0.04


def test_it_keeps_a_spread_that_depends_on_a_scale():
    fit = fm.sample(normal(line_data(10)[1]), rng=1)
    drawn = fm.simulate(normal(None).with_prior(fit.as_prior()), 4000, rng=1)

    def link(draws):
        return stats.spearmanr(np.abs(draws["mu"] - draws["mu"].mean()).ravel(), draws["sigma"].ravel())[0]

    assert link(fit) > 0.15
    assert link(drawn) == pytest.approx(link(fit), abs=0.08)


def test_a_simplex_and_a_prior_factor_count_once():
    @fm.model
    def model(counts):
        p = fm.latent("p", fm.Dirichlet(np.ones(3)))
        fm.factor("tilt", 20 * np.log(p[0]), prior=True)
        fm.observe("counts", fm.Multinomial(np.sum(counts), p), counts)

    prior = fm.sample(model([5, 20, 10]), rng=1).as_prior()
    fit = fm.sample(model([1, 2, 9]).with_prior(prior), rng=2)
    np.testing.assert_allclose(fit["p"].mean((0, 1)), np.array([27, 23, 20]) / 70, atol=0.01)


def test_labels_carry_over_and_new_groups_follow_the_population():
    old = fm.sample(grouped(*grouped_data()), rng=1)
    model = grouped(["a", "h"], [5.0, 2.0]).with_prior(old.as_prior())
    fit, exact = fm.sample(model, rng=2), old.update(group=["a", "h"], y=[5.0, 2.0], rng=3)
    assert list(fit.coords["group"]) == list(exact.coords["group"])
    np.testing.assert_allclose(fit["alpha"].mean((0, 1)), exact["alpha"].mean((0, 1)), atol=0.06)
    drawn = fm.simulate(model, 4000, rng=1)
    assert np.std((drawn["alpha"][:, -1] - drawn["mu"]) / drawn["tau"]) == pytest.approx(1, abs=0.06)


def test_a_poor_copy_warns():
    @fm.model
    def banana():
        fm.latent("b", fm.Normal(fm.latent("a", fm.Normal(0, 1)) ** 2, 0.3))

    with pytest.warns(fm.FitWarning, match="poor copy"):
        assert fm.sample(banana(), rng=1).as_prior().error > 0.3


@pytest.mark.parametrize(
    ("latents", "message"),
    [
        (lambda: fm.latent("a", fm.Normal()), "covers b"),
        (lambda: [fm.latent(name, fm.HalfNormal(1)) for name in "ab"], "another support"),
        (lambda: [fm.latent(name, fm.Normal(), shape=2) for name in "ab"], r"shape \(2,\)"),
    ],
)
def test_another_model_is_refused(latents, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.sample(fm.model(latents)().with_prior(line_fit().as_prior()))


def test_it_keeps_the_funnel_of_a_hierarchy():
    group, y = grouped_data()
    noise = y - np.repeat(y.reshape(7, 5).mean(1), 5) + np.repeat(np.linspace(-0.3, 0.3, 7), 5)
    fit = fm.sample(grouped(group, noise), rng=1)
    prior = fit.as_prior()
    drawn = fm.simulate(grouped(group, None).with_prior(prior), 4000, rng=1)

    def spread_in_the_neck(draws):
        return (draws["alpha"] - draws["mu"][..., None])[draws["tau"] < 0.05].std()

    assert prior.error < 0.1
    again = fm.sample(grouped(group, None).with_prior(prior), rng=1)
    assert again.evidence().log == pytest.approx(0, abs=0.05)
    assert spread_in_the_neck(again) == pytest.approx(spread_in_the_neck(fit), rel=0.2)
    assert spread_in_the_neck(drawn) == pytest.approx(spread_in_the_neck(fit), rel=0.2)


@fm.model
def labelled(y):
    z = fm.latent("z", fm.Bernoulli(fm.latent("p", fm.Beta(2, 2))), shape=len(y))
    fm.observe("y", fm.Normal(3 * z, 1), y)


def test_the_labels_of_rows_are_summed_out_and_new_rows_get_their_own():
    y, p = np.random.default_rng(0).normal(np.tile([0, 0, 3], 20)), np.linspace(0, 1, 1001)[:, None]
    prior = fm.sample(labelled(y[:40]), rng=1).as_prior()
    fit = fm.sample(labelled(y[40:]).with_prior(prior), rng=1)
    weights = p * (1 - p) * np.prod((1 - p) * stats.norm.pdf(y) + p * stats.norm.pdf(y, 3), 1, keepdims=True)
    mean, square = (np.average(p**k, weights=weights) for k in (1, 2))
    assert list(prior.shapes) == ["p"] and prior.error < 0.05 and fit["z"].shape[2:] == (20,)
    np.testing.assert_allclose(
        [fit["p"].mean(), fit["p"].std()], [mean, (square - mean**2) ** 0.5], atol=0.006
    )
    assert fm.simulate(labelled(y[40:]).with_prior(prior), 5, rng=1)["y"].shape == (5, 20)


@pytest.mark.parametrize("linked", [False, True])
def test_a_shared_discrete_latent_is_not_dropped_in_silence(linked):
    @fm.model
    def model():
        k = fm.latent("k", fm.Bernoulli(0.5))
        fm.observe("y", fm.Normal(fm.latent("m", fm.Normal(k if linked else 0, 1)) + k, 1), [0.3, 0.9])

    fit = fm.sample(model(), rng=1)
    with pytest.raises(fm.ModelError, match="m to k") if linked else pytest.warns(match="said of k"):
        fit.as_prior()
