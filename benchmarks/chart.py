"""The headline figures as a picture: `python -m benchmarks.chart RESULTS PICTURE`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import tables

TICKS = 0.1, 1, 10, 100


def against_r(results):
    """R's time for a point estimate over Fermiac's for the posterior, and whether R was stopped."""
    return {
        case: (r.get("seconds", r.get("timeout")) / records["fermiac"]["first"], "timeout" in r)
        for case, records in results.items()
        if (r := records.get("R"))
    }


def against_peers(results):
    return {
        case: (tables.lead(records), tables.stopped(records[tables.best_peer(records)]))
        for case, records in results.items()
    }


def draw(axes, title, leads):
    names = sorted(leads, key=leads.get)
    for row, (lead, is_bound) in enumerate(map(leads.get, names)):
        axes.barh(row, lead - 1, left=1, color="C0" if lead > 1 else "C1")
        axes.annotate(f" {'≥' * is_bound}{lead:.3g}", (max(lead, 1), row), va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(title=title, xscale="log", xlim=(0.08, 900))
    axes.set_xticks(TICKS, [f"{x}x" for x in TICKS])
    axes.set_yticks(range(len(names)), names)
    axes.spines[["top", "right"]].set_visible(False)


def main(results, picture):
    suites, figure = tables.by_suite(tables.latest_records(Path(results))), Figure((11, 3.8), layout="tight")
    panels = {
        "Mixed models:\nR's time over Fermiac's": against_r(suites["large"]),
        "Small posteriors:\nESS/s over the best peer's": against_peers(suites["race"]),
        "Scientific models:\nESS/s over the best peer's": against_peers(suites["science"]),
    }
    for axes, panel in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        draw(axes, *panel)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
