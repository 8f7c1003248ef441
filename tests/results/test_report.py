import base64
import itertools
import re
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support.browser import evaluate

import fermiac as fm
from fermiac.models.tracing.diagram import outline
from fermiac.results.report.diagram import lay_out

LABELS = ["<img src=x onerror=f()>", "$\\frac$ {{ 7*7 }}", "東京\x1b[2J"]
SEEN = """{
  headings: [...page.querySelectorAll("h2")].map(x => x.innerText),
  rows: [...page.querySelectorAll("#summary tbody tr")].map(row => [...row.cells].map(x => x.textContent)),
  verdict: page.querySelector("#verdict").innerText,
  images: [...page.images].map(x => x.naturalWidth > 300 && x.src.startsWith("data:")),
  boxes: [...page.querySelectorAll("#model g")].map(g => g.querySelector("text:not(.small)").textContent),
  spilt: [...page.querySelectorAll("#model g")].filter(g => [...g.querySelectorAll("text")].some(
      text => text.getBBox().width > g.querySelector("rect").getBBox().width)).length,
  arrows: page.querySelectorAll("#model .arrow").length,
  outside: page.querySelectorAll("script, link, iframe, [href], [onerror]").length,
  sideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
}"""


@fm.model
def grouped(group, y):
    group = fm.groups("<g>", group)
    mu = fm.latent("<script>mu", fm.Normal(0, 5))
    alpha = fm.latent("alpha", fm.Normal(mu, 1), dims="<g>")
    fm.observe("y", fm.Normal(alpha[group], 1), y)


def data(labels):
    return np.repeat(labels, 3), np.random.default_rng(0).normal(size=3 * len(labels))


def test_a_report_in_the_browser(tmp_path):
    group, y = data(LABELS)
    y[4] = np.nan
    fit = fm.sample(grouped(group, y), rng=1)
    before = plt.get_fignums()
    fit.report(tmp_path / "report.html")
    assert plt.get_fignums() == before
    seen = evaluate(tmp_path / "report.html", SEEN, width=400)
    order = "No problems found.; Summary; Model; Prior and posterior; Traces; Predictive check"
    assert "; ".join(seen["headings"]) == order
    names = [f"alpha[{label}]".replace("\x1b", r"\x1b") for label in sorted(LABELS)]
    assert [row[0] for row in seen["rows"]] == ["<script>mu", *names, "y[4]"]
    assert float(seen["rows"][0][1]) == pytest.approx(fit["<script>mu"].mean(), abs=0.001)
    assert seen["images"] == [True] * 3
    assert (seen["boxes"], seen["arrows"]) == (["<script>mu", "alpha", "y"], 2)
    assert not (seen["outside"] or seen["spilt"] or seen["sideways"])
    traces = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)', read(tmp_path / "report.html"))[1]
    assert set(names) <= set(ElementTree.fromstring(base64.b64decode(traces)).itertext())


def test_a_batch_in_the_browser(tmp_path):
    group, y = data(["a", "b"])
    models = {"one": grouped(group, y), "two": grouped(group, y + 1), LABELS[0]: grouped(group, y[1:])}
    with pytest.warns(fm.FitWarning):
        fits = fm.sample_many(models, rng=1)
    fits.report(tmp_path / "batch.html")
    seen = evaluate(tmp_path / "batch.html", SEEN)
    assert seen["headings"][:3] == ["Do not trust 1 of 3 fits yet.", "Overview", "Model"]
    assert LABELS[0] in seen["verdict"] and "has shape (5,)" in seen["verdict"]
    assert [row[:2] for row in seen["rows"]] == [["<script>mu", "2"], ["alpha[a]", "2"], ["alpha[b]", "2"]]
    assert seen["images"] == [True] * 2 and not seen["outside"]


def read(path):
    return path.read_text("utf-8")


def test_a_thousand_variables_stay_under_5_mb(tmp_path):
    fm.sample(grouped(*data(np.arange(1000))), rng=1).report(tmp_path / "large.html")
    assert (tmp_path / "large.html").stat().st_size < 5e6
    assert len(re.findall(r"<th>alpha\[\d+\]</th>", read(tmp_path / "large.html"))) == 1000


def test_a_doubtful_fit_leads_with_its_problems_and_shows_the_slowest_traces(tmp_path):
    with pytest.warns(fm.FitWarning):
        fit = fm.sample(lambda x: -0.5 * x @ x, 20, init=np.zeros(30), rng=1)
    fit.report(tmp_path / "plain.html")
    page = read(tmp_path / "plain.html")
    assert page.index("Do not trust this fit yet") < page.index("<table>")
    assert page.count("Left out: this fit is of a plain function") == 2
    (traces,) = re.findall(r'base64,([^"]+)', page)
    slowest = fit.summary()[["ess_bulk", "ess_tail"]].min(axis=1).idxmin()
    assert slowest in ElementTree.fromstring(base64.b64decode(traces)).itertext()


def test_a_path_that_cannot_be_written_is_refused(tmp_path):
    fit = fm.sample(grouped(*data(["a"])), rng=1)
    with pytest.raises(fm.ModelError, match="no folder"):
        fit.report(tmp_path / "absent" / "report.html")


def test_tables_list_only_the_gaps():
    group, y = data(list("abcdefghijklmnopqrst"))
    y[[2, 31, 50]] = np.nan
    fit = fm.sample(grouped(group, y), rng=1)
    for table in str(fit), fit._repr_html_():
        assert re.findall(r"\by\[(\d+)\]", table) == ["2", "31", "50"]
        assert "alpha[k]" in table and "nan" not in table
    summary = fit.summary()
    assert list(summary.index[-4:]) == ["alpha[t]", "y[2]", "y[31]", "y[50]"]
    np.testing.assert_allclose(summary["mean"][-3:], fit["y"].mean((0, 1))[[2, 31, 50]])


def test_tables_of_a_batch_list_only_the_gaps():
    group, y = data(list("abcdefghijklmnopqrst"))
    fits = fm.sample_many(
        {i: grouped(group, np.where(np.arange(len(y)) == i, np.nan, y)) for i in (7, 2)}, rng=1
    )
    assert re.findall(r"\by\[(\d+)\]", str(fits)) == ["7", "2"]
    for i, fit in fits.items():
        assert fits.summary().loc[i].equals(fit.summary()) and fit.summary().index[-1] == f"y[{i}]"


def test_statements_from_a_loop_share_a_box():
    @fm.model
    def walk():
        x = 0.0
        for t in range(200):
            x = fm.latent(f"x{t}", fm.Normal(x, 1))
        fm.observe("y", fm.Normal(x, 1), 0.5)

    picture = lay_out(outline(walk().trace))
    assert [(box.name, box.plate) for box in picture.boxes] == [("x#", "200"), ("y", "")]
    assert len(picture.arrows) == 1


@pytest.mark.parametrize(("size", "left_out"), [(1, 0), (15, 0), (100, 40)])
def test_boxes_never_overlap_and_arrows_point_down(size, left_out):
    rng = np.random.default_rng(size)
    names = ["".join(letters) * (1 + i % 4) for i, letters in enumerate(itertools.product("abcde", repeat=3))]
    sites = [
        {"name": name, "role": "latent", "distribution": "Normal", "plate": ""}
        | {"parents": rng.permutation(i)[:2].tolist()}
        for i, name in enumerate(names[:size])
    ]
    picture = lay_out(sites)
    assert picture.left_out == left_out
    for a, b in itertools.combinations(picture.boxes, 2):
        assert a.y != b.y or abs(a.x - b.x) > (a.width + b.width) / 2
        assert a not in b.parents or a.y < b.y
    assert all(box.width / 2 < box.x < picture.width - box.width / 2 for box in picture.boxes)
