"""`to_arviz`, and the plots that need the model."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from support.workflow import SD, grouped_data, grouped_fit, line, line_data, line_fit

import fermiac as fm
from fermiac.models.predictive.prior_predictive import prior_draws


def test_the_tree_has_labels_statistics_data_and_log_likelihood():
    fit, y = grouped_fit(), grouped_data()[1]
    tree = fit.to_arviz(warmup=True)
    assert tree["posterior"]["alpha"].dims == ("chain", "draw", "group")
    np.testing.assert_array_equal(tree["posterior"]["alpha"].sel(group="c"), fit["alpha"][..., 1])
    np.testing.assert_array_equal(tree["sample_stats"]["diverging"], fit.stats["diverging"], strict=True)
    np.testing.assert_array_equal(tree["warmup_posterior"]["tau"], fit.warmup["tau"])
    np.testing.assert_array_equal(tree["observed_data"]["y"], y)
    np.testing.assert_allclose(tree["log_likelihood"]["y"], stats.norm.logpdf(y, fit["mean"], SD))
    assert tree["log_likelihood"]["y"].dims[2:] == tree["observed_data"]["y"].dims
    ess = array_stats.ess(tree["posterior"]["tau"].values)
    assert ess == pytest.approx(fit.summary().loc["tau", "ess_bulk"])
    assert "log_likelihood" not in fit.to_arviz(log_likelihood=False).children


def test_missing_rows_have_no_log_likelihood():
    x, y = line_data(6)
    y[[1, 4]] = np.nan
    fit = fm.sample(line(x, y), rng=1)
    points = fit.to_arviz()["log_likelihood"]["y"]
    assert points["y_dim_0"].values.tolist() == [0, 2, 3, 5]
    np.testing.assert_allclose(points, stats.norm.logpdf(y, fit["mu"], SD)[..., [0, 2, 3, 5]])


def test_priors_without_draws_are_left_out():
    @fm.model
    def model():
        flat, parent, free = (
            fm.latent(n, d) for n, d in [("flat", fm.Flat()), ("parent", fm.Normal()), ("free", fm.Normal())]
        )
        fm.latent("child", fm.Normal(flat, 1))
        fm.factor("tilt", fm.latent("tilted", fm.Normal(parent, 1)), prior=True)
        fm.track("double", 2 * free)

    assert list(prior_draws(model(), 5, np.random.default_rng(1))) == ["free", "double"]


def test_prior_plot():
    figure = line_fit().plot("prior", variables=["a", "b"])
    figure.canvas.draw()
    posterior, prior = (patch.get_data().edges for patch in figure.axes[1].patches)
    assert [ax.get_title() for ax in figure.axes] == ["a", "b"]
    assert prior[0] < posterior[0] < line_fit()["b"].mean() < posterior[-1] < prior[-1]


def test_predictive_plot():
    figure = line_fit().plot("predictive")
    figure.canvas.draw()
    (ax,) = figure.axes
    edges = ax.patches[0].get_data().edges
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.histogram(line_data()[1], edges, density=True)[0])
    with pytest.raises(fm.ModelError, match="choose from y"):
        line_fit().plot("predictive", variables="a")


def test_the_predictive_plot_counts_rows_by_their_weights():
    data = {"y": [0, 1, 2] * 2, "n": [30, 5, 10, 30, 15, 10]}
    fit = fm.sample(fm.regression("y ~ 1", data, family="poisson", weights="n"), rng=1)
    (observed,) = (x for x in fit.plot("predictive").axes[0].lines if x.get_label() == "observed")
    np.testing.assert_allclose(observed.get_ydata()[:3], [0.6, 0.2, 0.2])


def test_the_effect_plot_marks_censored_outcomes_at_their_bounds():
    data = {"x": np.arange(6.0), "y": [1, 2, 2, 4, 5, 5], "end": [1, 2, 2, 4, np.inf, 7]}
    fit = fm.sample(fm.regression("y ~ x", data, upper="end"), rng=1)
    marks = {x.get_marker(): sorted(x.get_ydata()) for x in fit.plot("effect", "x").axes[0].lines}
    assert (marks["o"], marks["^"], marks["v"]) == ([1, 2, 2, 4], [5, 5], [7])
