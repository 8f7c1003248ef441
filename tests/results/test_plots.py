import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support.chains import autoregressive

from fermiac.errors import ModelError
from fermiac.results import Draws, Replicates, plot
from fermiac.results.plots import KINDS


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def titles(figure):
    return list(dict.fromkeys(ax.get_title() for ax in figure.axes))


def awkward(chains, draws):
    x = normal(chains, draws, 5)
    x[0, 0, 0], x[:, :, 1], x[:, :, 2], x[:, :, 3] = np.inf, np.nan, 0.5, x[:, :, 3] * 1e200
    return Draws({"$x^$": x, "k": normal(chains, draws) > 0}, {"energy": normal(chains, draws + 1)})


@pytest.mark.parametrize("shape", [(1, 1), (3, 50)])
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_names_and_values_render(kind, shape):
    draws = awkward(*shape)
    checks = {name: Replicates(x[0, 0] * 1.0, None, x[0] * 1.0) for name, x in draws.values.items()}
    figure = plot(
        draws, kind, variables=["$x^$", "k"], simulated=checks if kind == "predictive" else draws.values
    )
    figure.savefig(io.BytesIO(), dpi=30)
    assert plt.get_fignums() == [figure.number]


def test_a_long_variable_hides_no_other_and_constants_are_left_out():
    values = {"c": np.ones((2, 20)), "t": normal(2, 20), "theta": normal(2, 20, 1000), "tau": normal(2, 20)}
    figure = plot(Draws(values, latents=("theta", "tau")))
    assert titles(figure) == [*(f"theta[{i}]" for i in range(10)), "tau", "t"]
    assert figure.get_suptitle().startswith("12 of 1,002")


def test_the_warmup_precedes_the_trace_and_stays_out_of_the_histogram():
    draws = Draws({"a": normal(1, 50), "x": normal(1, 50, 2)}, warmup={"x": normal(1, 20, 2) + 100})
    histogram, trace = plot(draws, variables="x[1]", warmup=True).axes
    steps, heights = trace.lines[0].get_data()
    np.testing.assert_array_equal(steps, np.arange(-20, 50))
    np.testing.assert_array_equal(heights, [*draws.warmup["x"][0, :, 1], *draws.values["x"][0, :, 1]])
    assert histogram.get_xlim()[1] < 10


def test_traces_share_their_axis_of_draws():
    figure = plot(Draws({"x": normal(1, 50), "a": normal(1, 50)}, warmup={"x": normal(1, 20)}), warmup=True)
    assert [ax.get_xlim() for ax in figure.axes[1::2]] == [(-20, 49)] * 2
    assert figure.axes[-1].get_xlabel() == "draw (warm-up shaded)"


def test_a_resized_trace_can_be_laid_out_again():
    figure = plot(Draws({"x": normal(2, 20, 2)}))
    figure.set_size_inches(4, 3)
    figure.tight_layout()
    assert all(ax.get_tightbbox().y0 >= 0 for ax in figure.axes)


def test_a_long_trace_keeps_its_excursions():
    x = normal(1, 200_000)
    x[0, 123_457] = 50
    heights = plot(Draws({"x": x})).axes[1].lines[0].get_ydata()
    assert (len(heights), max(heights)) == (1000, 50)


def test_forest_medians_and_labels():
    x = normal(2, 20, 500)
    (ax,) = plot(Draws({"x": x, "last": x[:, :, 0]}), "forest").axes
    np.testing.assert_allclose(ax.lines[0].get_xdata()[:500], np.median(x, axis=(0, 1)))
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert (labels[0], labels[-1]) == ("x[0]", "last")
    assert len(labels) <= 62


def test_pair_marks_every_divergence():
    x = normal(2, 5000, 2)
    diverging = x[:, :, 0] > 3
    marked = plot(Draws({"x": x}, {"diverging": diverging}), "pair").axes[1].lines[1]
    np.testing.assert_array_equal(marked.get_xydata(), x[diverging])


def test_ranks_are_flat_for_ties_and_lopsided_for_a_shift():
    values = {"tied": np.tile([0, 0, 0, 1], (2, 25)), "apart": normal(2, 100) + np.array([[0], [50]])}
    tied, apart = (ax.patches[0].get_data().values for ax in plot(Draws(values), "rank").axes)
    np.testing.assert_allclose(tied, 0.9)
    np.testing.assert_allclose(apart, [0.9] * 10 + [0] * 10, atol=1e-12)


def test_autocorrelation_and_bfmi_of_a_known_process():
    x = autoregressive(np.random.default_rng(1), 0.75, (1, 400_000))
    draws = Draws({"x": x}, {"energy": x})
    curve = plot(draws, "autocorr").axes[0].lines[1].get_ydata()
    np.testing.assert_allclose(curve, 0.75 ** np.arange(len(curve)), atol=0.015)
    assert titles(plot(draws, "energy")) == ["BFMI of the chains: 0.50 to 0.50"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "choose from trace"),
        ({"variables": "x[2]"}, r"no variable 'x\[2\]'.*choose from x"),
        ({"variables": []}, "nothing to plot"),
        ({"kind": "energy"}, "NUTS"),
        ({"kind": "pair", "warmup": True}, "cannot show the warm-up"),
    ],
)
def test_wrong_requests_leave_no_figure(options, message):
    with pytest.raises(ModelError, match=message):
        plot(Draws({"x": normal(2, 10, 2)}), **options)
    assert plt.get_fignums() == []


@pytest.mark.parametrize("font", [10, 16])
@pytest.mark.parametrize("kind", KINDS)
def test_no_panel_reaches_into_another_or_off_the_figure(kind, font):
    x = normal(10, 50, 4) * [3e4, 4e-4, 0.01, 1e-9] + [0, -2e-3, -1000, 0]
    draws = Draws({"WIDE_NAME": x}, {"energy": x[:, :, 0]})
    checks = {f"y{i}": Replicates(x[0, :, i], None, x[:, :, i]) for i in range(4)}
    with plt.rc_context({"font.size": font}):
        figure = plot(draws, kind, simulated=checks if kind == "predictive" else draws.values)
        boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
