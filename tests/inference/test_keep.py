import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fermiac as fm
from fermiac.inference.runs import selection
from fermiac.mcmc import Run

RNG = np.random.default_rng(0)
GROUP = np.arange(200) % 20
Y = RNG.normal(RNG.normal(size=20)[GROUP])


@fm.model
def effects(y, group=GROUP, width=1.0):
    mu, tau = fm.latent("mu", fm.Normal(0, 5)), fm.latent("tau", fm.HalfNormal(2))
    u = fm.latent("u", fm.Normal(0, tau), shape=20)
    fm.track("wide", tau > 1)
    fm.track("fitted", mu + u[group])
    fm.observe("y", fm.Normal(mu + u[group], width), y)


@pytest.fixture(scope="module")
def fit():
    return fm.sample(effects(Y), keep=["wide", "tau", "mu"], rng=1)


def test_the_stored_draws_are_those_of_a_full_fit(fit):
    full = fm.sample(effects(Y), rng=1)
    assert fit.ok and list(fit) == list(fit.warmup) == ["mu", "tau", "wide"] and "not stored: u." in str(fit)
    for name in fit:
        assert_allclose(fit[name], full[name], rtol=1e-12, strict=True)
        assert_allclose(fit.warmup[name], full.warmup[name], rtol=1e-12, strict=True)
    assert_array_equal(fit.stats["lp"], full.stats["lp"])
    assert_allclose(fit.summary(), full.summary().loc[list(fit)])


def test_the_verdict_covers_what_is_not_stored():
    @fm.model
    def model():
        fm.latent("a", fm.Normal(0, 1))
        fm.latent("slow", fm.Normal(0, [1, 0.01]))

    proposals = fm.Metropolis(independent={"a": fm.Normal(0, 1), "slow": fm.Normal(0, 1)})
    with pytest.warns(fm.FitWarning, match=r"\(ESS\) is low for .*slow\[1\] \(\d+\)"):
        fm.sample(model(), keep="a", sampler=proposals, thin=1, rng=1)


def test_a_goal_of_ess_covers_what_is_not_stored():
    @fm.model
    def model():
        fm.track("one", 1.0 + 0 * fm.latent("x", fm.Normal(0, 1)))

    assert fm.sample(model(), keep="one", ess=12_000, rng=1)["one"].size > 8000


@pytest.mark.parametrize(
    "call",
    [
        *(fm.Fit.predict, fm.Fit.expected, fm.Fit.loo, fm.Fit.kfold, fm.Fit.evidence, fm.Fit.as_prior),
        lambda fit: fit.plot("predictive"),
        lambda fit: fit.predict(draws=10),
        lambda fit: fit.expected(draws=10),
        lambda fit: fit.summary("u"),
        lambda fit: fm.simulate(effects(Y), given=fit),
        lambda fit: fm.simulate(effects(Y), 10, given=fit),
    ],
)
def test_what_needs_a_latent_that_was_left_out_says_so(fit, call):
    with pytest.raises(fm.ModelError, match="keep= left out u"):
        call(fit)


def test_what_can_do_without_it_does(fit, tmp_path):
    with pytest.raises(KeyError, match="keep= left out u"):
        fit["u[3]"]
    with pytest.warns(fm.FitWarning, match="log likelihood is left out, as keep="):
        assert list(fit.to_arviz().posterior.data_vars) == list(fit)
    fit.report(tmp_path / "fit.html")
    assert "keep= left out u" in (tmp_path / "fit.html").read_text()
    assert list(fit.update(y=Y[:20], group=GROUP[:20], rng=1)) == list(fit)
    assert fm.sample(effects(Y), keep=["mu", "tau", "u"], rng=1).loo().pointwise.shape == Y.shape


@pytest.mark.parametrize("keep", [[], ["mu", "y"], "sigma", 3, [["mu"]]])
def test_names_are_checked(keep):
    with pytest.raises(fm.ModelError, match=r"keep (takes|names).*mu"):
        fm.sample(effects(Y), keep=keep)


def test_it_is_saved_extended_and_resumed(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(fm.ModelError, match="log density differs"):
        fm.load(tmp_path / "fit.nc", model=effects(Y, width=1.1))
    longer = fm.load(tmp_path / "fit.nc", model=effects(Y)).extend(300)
    assert longer.ok and longer._draws.unstored["u"]["moments"][-1][0] == 4 * 1300
    for _ in range(2):
        whole = fm.sample(effects(Y), 1300, keep=list(fit), rng=1, checkpoint=tmp_path / "run")
        assert_array_equal(longer["tau"], whole["tau"])


def test_missing_values_and_labels_may_be_stored_or_only_checked():
    @fm.model
    def model(y):
        label = fm.latent("label", fm.Bernoulli(0.5), shape=len(y))
        fm.observe("y", fm.Normal(fm.latent("mu", fm.Normal(0, 1)) + label, 1), y)

    bound = model(np.append(Y[:9], np.nan))
    some, others = (fm.sample(bound, keep=keep, rng=1) for keep in ("mu", ["label", "y"]))
    assert some.ok and "not stored: label, missing y." in str(some)
    assert others.ok and others["label"].dtype == int and list(others.summary().index)[-1] == "y[9]"


def test_ctrl_c_leaves_the_chunks_that_were_finished(fit, monkeypatch):
    keep, calls = Run.keep, iter(range(1))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return keep(*arguments)

    with monkeypatch.context() as patch, pytest.warns(fm.FitWarning, match="incomplete"):
        patch.setattr(Run, "keep", interrupted)
        stopped = fm.sample(effects(Y), keep=list(fit), rng=1)
    assert_array_equal(stopped.extend(1000 - stopped["mu"].shape[1])["mu"], fit["mu"])


def test_memory_does_not_hold_the_draws_that_were_left_out(monkeypatch):
    @fm.model
    def model():
        fm.track("first", fm.latent("x", fm.Normal(0, 1), shape=1000)[0])

    monkeypatch.setattr(selection, "_CHUNK", 1 << 19)
    fm.sample(model(), 400, keep="first", rng=1)  # which compiles
    tracemalloc.start()
    fm.sample(model(), 3000, keep="first", rng=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 3000 * 1000 * 8 / 3


def test_a_batch_keeps_resumes_and_extends(tmp_path):
    models = [effects(Y), effects(np.where(GROUP == 3, np.nan, Y))]
    first, again = (fm.sample_many(models, keep="tau", rng=1, checkpoint=tmp_path / "log") for _ in range(2))
    for label in range(2):
        assert again[label].ok and list(again[label].summary().index) == ["tau"]
        assert_array_equal(again[label].extend(10)["tau"], first[label].extend(10)["tau"])
        with pytest.raises(fm.ModelError, match="keep= left out mu, u"):
            again[label].predict()
    with pytest.warns(fm.FitWarning):
        assert "choose from mu, tau" in str(fm.sample_many(models, keep="t").failed[0])


def test_each_walkers_memory_counts_in_what_is_not_stored():
    @fm.model
    def model():
        fm.track("first", fm.latent("x", fm.StudentT(1.5, 0, 1), shape=25)[0])

    options = {"sampler": fm.Ensemble(walkers=90), "thin": 1, "rng": 1}
    with warnings.catch_warnings(action="ignore"):
        fits = [fm.sample(model(), keep=keep, **options) for keep in (None, "first")]
    ranks, moments = (np.median(fit._outcome.diagnosis.checked.ess_bulk) for fit in fits)
    assert 0.5 < moments / ranks < 1.3 and ranks < 2000


def test_a_chain_that_never_moves_is_seen_in_what_is_not_stored():
    @fm.model
    def model():
        fm.track("twice", 2 * fm.latent("x", fm.Normal(0, 1)))

    with pytest.warns(fm.FitWarning, match="stuck: no move of x"):
        fm.sample(model(), keep="twice", chains=1, sampler=fm.Metropolis(1e12, tune=False), thin=1, rng=1)
