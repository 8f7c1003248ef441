import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.workflow import SD, grouped, grouped_fit, line, line_data

import fermiac as fm


def test_the_simulated_groups():
    fit = grouped_fit()
    tree = fit.to_arviz(predictive=True, prior=True)
    assert list(tree["posterior_predictive"]) == list(tree["prior_predictive"]) == ["y"]
    assert (tree["posterior_predictive"]["y"].values - fit["mean"]).std() == pytest.approx(SD, rel=0.02)
    assert tree["prior"]["mu"].shape == (1, 1000) and tree["prior"]["mu"].std() == pytest.approx(5, rel=0.1)
    log_prior = stats.norm.logpdf(fit["alpha[c]"], fit["mu"], fit["tau"])
    assert tree["log_prior"]["alpha"].sel(group="c").values == pytest.approx(log_prior)
    assert all(set(group.dims) == set(group.coords) for group in tree.children.values())


@pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
def test_rows_keep_their_labels_in_every_group():
    x, y = line_data(4)
    indexed = line(x, pd.Series([*y[:3], np.nan], list("wxyz")))
    for model, labels in (indexed, list("wxy")), (grouped(list("dbca"), y), list("dbca")):
        tree = fm.sample(model, 200, rng=1).to_arviz(predictive=True, prior=True)
        for group in "observed_data", "posterior_predictive", "prior_predictive", "log_likelihood":
            assert tree[group]["y"]["y_dim_0"].values.tolist() == labels


def test_an_improper_prior_is_left_out():
    @fm.model
    def model():
        fm.observe("y", fm.Normal(fm.latent("m", fm.Flat()), fm.latent("s", fm.HalfNormal())), line_data()[1])

    with pytest.warns(fm.FitWarning, match="m has an improper prior"):
        tree = fm.sample(model(), rng=1).to_arviz(prior=True)
    assert list(tree["prior"]) == ["s"] and "prior_predictive" not in tree
