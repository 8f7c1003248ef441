import collections
import datetime
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import fermiac as fm
from fermiac.compiler.program import machine_code
from fermiac.inference.runs.seeds import keys_of


@fm.model
def coin(heads, flips=100):
    fm.observe("heads", fm.Binomial(flips, fm.latent("p", fm.Uniform(0, 1))), heads)


@fm.model
def grouped(group, y):
    group = fm.groups("group", group)
    fm.observe("y", fm.Normal(fm.latent("mu", fm.Normal(0, 10), dims="group")[group], 1), y)


@fm.model
def unidentified():
    fm.observe("y", fm.Normal(fm.latent("p", fm.Flat()) + fm.latent("q", fm.Flat()), 1), 0.0)


def test_500_coins_match_their_exact_posteriors():
    heads = np.random.default_rng(0).binomial(100, 0.511, 500)
    fits = fm.sample_many([coin(h) for h in heads], rng=1)
    exact, table = stats.beta(1 + heads, 101 - heads), fits.summary()
    squares = (np.stack([fit["p"] for fit in fits.values()]) - exact.mean()[:, None, None]) ** 2
    sd_errors = array_stats.mcse(squares, method="mean") / (2 * exact.std())
    scores = (fits.means("p").to_numpy() - exact.mean()) / table["mcse_mean"].to_numpy()
    assert np.abs(scores).max() < 5 and 0.8 < scores.std() < 1.2
    assert np.abs((table["sd"].to_numpy() - exact.std()) / sd_errors).max() < 5
    assert fits.ok and list(fits) == list(range(500)) and fits[17]["p"].shape == (4, 1000)
    assert table.index.names == ["label", "variable"]
    assert table.loc[(17, "p"), "mean"] == pytest.approx(fits[17]["p"].mean())


def test_draws_depend_on_the_seed_and_the_label_alone():
    def draws(labels, **options):
        return {k: fit["p"] for k, fit in fm.sample_many(dict.fromkeys(labels, coin(57)), **options).items()}

    whole, part = draws(["a", 1, "1", (1, "a")], rng=1), draws([(1, "a"), "new", 1], rng=1, cores=1)
    assert np.array_equal(whole[1], part[1]) and np.array_equal(whole[1, "a"], part[1, "a"])
    assert np.array_equal(fm.sample_many([coin(3), coin(57)], rng=1)[1]["p"], whole[1])
    assert len({x.tobytes() for x in [*whole.values(), draws([1], rng=2)[1], draws([1])[1]]}) == 6


def test_equal_labels_have_one_stream_and_others_their_own():
    day = datetime.datetime(2020, 1, 2)
    alike = [
        [1, 1.0, np.int32(1), True],
        ["a", np.str_("a")],
        [0.5, np.float32(0.5)],
        [day, pd.Timestamp(day), np.datetime64(day, "ns"), day.date()],
        [datetime.timedelta(1), pd.Timedelta(days=1), np.timedelta64(1, "D")],
        [(1, "a"), (np.int64(1), np.str_("a"))],
    ]
    assert all(len({keys_of([label])[0] for label in labels}) == 1 for labels in alike)
    others = [
        None,
        "None",
        b"a",
        2**70,
        2**70 + 1,
        np.inf,
        np.nan,
        float("nan"),
        object(),
        object(),
        "\ud800",
    ]
    assert len(set(keys_of([*(labels[0] for labels in alike), *others]))) == len(alike) + len(others)
    assert len({keys_of([label])[0] for label in [None, "None", 2**70, 2**70 + 1, 1, "1", (1,)]}) == 7


def test_streams_are_the_same_in_every_process():
    labels = "['a', frozenset('abcdef'), object(), None, ('b', 2.5)]"
    code = f"from fermiac.inference.runs.seeds import keys_of; print(keys_of({labels}))"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == str(keys_of(eval(labels)))


def test_failures_and_doubts_stay_with_their_data_sets_and_give_one_warning():
    models = {"good": coin(57), "bad": coin(101), "vague": unidentified(), "worse": coin(-1), "fine": coin(3)}
    with pytest.warns(
        fm.FitWarning, match=r"(?s)2 of 5 data sets \(bad, worse\) failed.*\(vague\)"
    ) as caught:
        fits = fm.sample_many(models, warmup=100, sampler=fm.NUTS(max_depth=5), rng=1)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert list(fits) == ["good", "vague", "fine"] and fits.flagged == ["vague"] and not fits.ok
    assert list(fits.failed) == ["bad", "worse"] and isinstance(fits.failed["bad"], fm.ModelError)
    assert "bad" not in fits and fits["good"].ok and "Do not trust these fits" in repr(fits)
    with pytest.raises(KeyError, match=r"bad.* failed: heads holds 101"):
        fits["bad"]


def test_a_batch_in_which_all_fail_still_prints():
    with pytest.warns(fm.FitWarning, match="1 of 1"):
        fits = fm.sample_many([coin(101)])
    assert fits.summary().empty and "Fitted 0 of 1" in repr(fits)
    for use in fits.means, fits.plot:
        with pytest.raises(fm.ModelError, match=r"fits\.failed"):
            use("p")


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "no models"),
        (coin(57), {}, "a list or a dict"),
        (coin, {}, "a list or a dict"),
        ([coin(57), 3], {}, "data set 1"),
        ([coin], {}, "no data yet"),
        ([coin(57)], {"draws": 0}, "draws"),
        ([coin(57)], {"sampler": "nuts"}, "sampler"),
        ([coin(57)], {"executor": "threads"}, "executor"),
        ([coin(57)] * 1000, {"draws": 10**7}, "GB"),
    ],
)
def test_a_wrong_call_is_refused_as_a_whole(models, options, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.sample_many(models, **options)


def test_data_sets_may_differ_in_their_groups():
    fits = fm.sample_many({"x": grouped(["a", "b"], [1, 5]), "y": grouped(["c", "b", "b"], [0, 2, 2])}, rng=1)
    means = fits.means("mu")
    assert list(means) == ["mu[a]", "mu[b]", "mu[c]"] and means.isna().sum().tolist() == [1, 0, 1]
    assert fits.means("mu[b]").to_numpy() == pytest.approx([5 / 1.01, 4 / 2.01], abs=0.1)
    assert list(fits.summary().loc["y"].index) == ["mu[b]", "mu[c]"]
    with pytest.raises(fm.ModelError, match="no variable 'nu': choose from mu"):
        fits.means("nu")


def test_a_fit_of_a_batch_is_a_whole_fit():
    fit = fm.sample_many((coin(h) for h in [57, 3]), 2000, chains=2, rng=1)[0]
    assert fit.predict(rng=1)["heads"].shape == (2, 2000) and fit.warmup["p"].size
    assert fit.update(heads=43, rng=1)["p"].mean() == pytest.approx(0.5, abs=0.005)


def test_lengths_share_their_machine_code():
    @fm.model
    def robust(y):
        fm.observe("y", fm.StudentT(4, fm.latent("mu", fm.Normal(0, 10)), 1), y)

    rng, before = np.random.default_rng(0), machine_code.cache_info().misses
    assert fm.sample_many([robust(rng.normal(size=n)) for n in range(40, 80)], rng=1).ok
    assert machine_code.cache_info().misses - before <= 1


def test_memory_is_that_of_the_draws():
    models = [coin(h % 100) for h in range(100)]
    fm.sample_many(models[:5], rng=1)
    tracemalloc.start()
    fits = fm.sample_many(models, rng=1)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.5 * sum(x.nbytes for fit in fits.values() for x in (fit["p"], *fit.stats.values()))


def test_python_code_is_never_run_by_two_threads_at_once():
    inside = collections.Counter()

    def density(x):
        inside["now"] += 1
        inside["most"] = max(inside["most"], inside["now"])
        time.sleep(0)
        inside["now"] -= 1
        return -0.5 * float(x[0]) ** 2

    with pytest.warns(fm.FitWarning):
        fits = fm.sample_many([density] * 4, 20, warmup=20, thin=1, init=np.zeros(1), cores=4, rng=1)
    assert len(fits) == 4 and inside["most"] == 1


@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_returns_what_finished(cores):
    @fm.model
    def endless():
        def wait(x):
            if next(calls) == 30:  # more than the checks of both models make, so one is being sampled
                threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
            time.sleep(0.01)
            return x

        fm.observe("y", fm.Normal(fm.external(wait, fm.latent("p", fm.Normal(0, 1))), 1), 0.0)

    calls = itertools.count()
    models = [*map(coin, range(40, 46)), endless(), endless()]
    whole = fm.sample_many(models[:6], rng=1)
    with pytest.warns(fm.FitWarning, match="incomplete"):
        fits = fm.sample_many(models, rng=1, cores=cores)
    assert {6, 7} <= set(fits.unfinished) and sorted([*fits, *fits.unfinished]) == list(range(8))
    assert len(fits) >= (6 if cores == 1 else 4) and not fits.ok and not fits.failed
    assert all(np.array_equal(fit["p"], whole[label]["p"]) for label, fit in fits.items())


def test_the_progress_bar_counts_data_sets(capsys):
    fm.sample_many([coin(50)] * 3, rng=1, progress=True)
    assert "3/3" in capsys.readouterr().err
    fm.sample_many([coin(50)] * 3, rng=1)
    assert capsys.readouterr() == ("", "")


def test_labels_stay_text():
    label = "<b>$\\x$\x1b[2J"
    with pytest.warns(fm.FitWarning):
        fits = fm.sample_many({label: coin(57), label * 2: coin(101), (1, 2): coin(3), None: coin(9)}, rng=1)
    assert "\x1b" not in repr(fits) and "<b>" not in fits._repr_html_() and "&lt;b&gt;" in fits._repr_html_()
    assert list(fits.means("p").index) == [label, (1, 2), None]
    figure = fits.plot("p", kind="forest")
    figure.canvas.draw()
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()][:2] == ["(1, 2)", "None"]
    plt.close(figure)


def test_the_histogram_counts_the_means():
    fits = fm.sample_many([coin(h) for h in [10, 10, 10, 90]], rng=1)
    figure = fits.plot("p")
    heights = [bar.get_height() for bar in figure.axes[0].patches]
    assert (heights[0], heights[-1], sum(heights)) == (3, 1, 4)
    plt.close(figure)
    with pytest.raises(fm.ModelError, match="histogram, forest"):
        fits.plot("p", kind="trace")
