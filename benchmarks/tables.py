"""The results as Markdown. Every ratio is the peer's cost over Fermiac's, so one under 1 is a loss."""

import json
import math
from collections import defaultdict
from statistics import geometric_mean, median

from benchmarks.cases import CASES, SPEED_SET
from benchmarks.contestants import CHAINS, CONTESTANTS, DRAWS, PEERS
from benchmarks.forward import NEW_ROWS
from benchmarks.suites import speed

PYMC = ("nutpie", "low-rank")
FORMULAS = ("fermiac", "by hand", "bambi")
NAN = math.nan


def number(value):
    if math.isnan(value):
        return "-"
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(value):
    return "-" if math.isnan(value) else f"{number(value)}x" + (" **loss**" if value < 1 else "")


def least(values):
    return min((value for value in values if not math.isnan(value)), default=NAN)


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def figure(records, name, key):
    """A measurement. A process that was stopped before its first draws counts as answering then."""
    record = records.get(name, {})
    return record.get(key, record.get("timeout", NAN) if key == "answer" else NAN)


def stopped(record):
    return "timeout" in record and len(record.get("runs", [])) < record.get("seeds", 0)


def finishers(records):
    return {name: record for name, record in records.items() if not stopped(record)}


def speeds(records):
    """ESS per second. A stopped run counts as its limit, with the highest ESS of any run on the case."""
    finished = [run["ess"] for record in records.values() for run in record.get("runs", [])]
    credit, result = max(finished, default=CHAINS * DRAWS), {}
    for name, record in records.items():
        runs = record.get("runs", [])
        if stopped(record):
            runs = runs + [{"ess": credit, "seconds": record["limit"]}] * (record["seeds"] - len(runs))
        if runs:
            result[name] = speed(runs)
    return result


def best_peer(records):
    found = speeds(records)
    return max((peer for peer in PEERS if peer in found), key=found.get, default=None)


def lead(records):
    found = speeds(records)
    return found.get("fermiac", NAN) / (found.get(best_peer(records)) or NAN)


def speed_table(results):
    rows = []
    for case, records in results.items():
        found = speeds(records)
        cells = [number(found.get(n, NAN)) + "†" * stopped(records.get(n, {})) for n in CONTESTANTS]
        gain, outright = lead(records), lead(finishers(records))
        gains = ratio(gain) + f" ({ratio(outright)})" * (outright > gain)
        rows.append([case + "\\*" * (case in SPEED_SET), gains, *cells])
    text = table("Sampling speed, ESS per second", ["case", "against the best peer", *CONTESTANTS], rows)
    leads = [x for case in SPEED_SET if case in results and (x := lead(results[case])) > 0]
    if leads:
        text += f"\n\n\\* The speed set. Geometric mean over {len(leads)} of its {len(SPEED_SET)} cases: "
        text += f"**{number(geometric_mean(leads))}x**; lowest {number(min(leads))}x."
    if "†" in text:
        text += (
            "\n\n† Stopped, and scored in its favour. A ratio in brackets is to the best peer that finished."
        )
    return text


def large_table(results):
    """Times are those of the first fit in a process, so they include tracing the model."""
    rows, shares, leads, unfinished = [], [], [], []
    for case, records in results.items():
        ours, r, peer = records.get("fermiac", {}), records.get("R", {}), best_peer(records)
        if stopped(ours) or "runs" not in ours:
            unfinished.append(case)
            rows.append([case, f"over {number(ours['limit'])}" if stopped(ours) else "failed", *"-" * 6])
            continue
        seconds, theirs = ours["first"], r.get("seconds", r.get("timeout", NAN))
        share = seconds / theirs
        shares.append(1.0 if share > 1 > seconds else share)
        leads.append(lead(records))
        cells = [number(seconds), number(least(run["ess"] for run in ours["runs"])), verdict(ours)]
        cells += [number(theirs) + "†" * ("timeout" in r), number(share) + " **loss**" * (share > 1)]
        rows.append([case, *cells, (peer or "-") + "†" * stopped(records.get(peer, {})), ratio(leads[-1])])
    header = ["case", "s", "least ESS", "runs", "R, s", "time over R's", "best peer", "ESS/s over the peer's"]
    lines = [table("The large set", header, rows)]
    for label, values, worst in (("Time over R's", shares, max), ("ESS/s over the best peer's", leads, min)):
        if values := [x for x in values if x > 0]:
            mean, extreme = number(geometric_mean(values)), number(worst(values))
            lines.append(f"{label}: geometric mean of {len(values)} cases **{mean}**; worst {extreme}.")
    if unfinished:
        lines.append(f"The means leave out what Fermiac did not finish: **{', '.join(unfinished)}**.")
    if rows:
        lines.append("In the mean, a loss to R in under a second counts as level.")
        lines[-1] += " † Stopped, and scored in its favour." * ("†" in lines[0])
    return "\n\n".join(lines)


def scale_table(results):
    rows = []
    for case, records in results.items():
        rows.append([f"{int(size):,}" for size in case.split(":")[1:]])
        for name in "fermiac", "keep":
            flag = " **flagged**" * (records.get(name, {}).get("ok") is False)
            seconds, memory = (figure(records, name, key) for key in ("seconds", "memory"))
            rows[-1] += [number(seconds) + flag, number(memory / 1e6)]
    header = ["groups", "rows", "s", "peak memory, MB", "with `keep=`, s", "peak memory, MB"]
    return table("Fermiac on tenfold groups and rows", header, rows)


def factors(record):
    """Microseconds per gradient, gradients per ESS, and the percentage of the cores' time left over."""
    runs = [run for run in record.get("runs", []) if run["gradients"] and run["ess"]]
    if not runs:
        return NAN, NAN, NAN
    each, cores = record.get("gradient", NAN), min(CHAINS, record["machine"]["cores"])
    share = median(run["gradients"] * each / (cores * run["seconds"]) for run in runs)
    return 1e6 * each, median(run["gradients"] / run["ess"] for run in runs), 100 * (1 - share)


def factor_table(results):
    rows = []
    for case, records in results.items():
        peer = best_peer(finishers(records))
        pairs = zip(factors(records.get("fermiac", {})), factors(records.get(peer, {})), strict=True)
        rows.append([case, peer or "-", *(f"{number(ours)} / {number(theirs)}" for ours, theirs in pairs)])
    header = ["case", "peer", "µs per gradient", "gradients per ESS", "% of time outside gradients"]
    return table("The three factors, Fermiac / the best peer that finished", header, rows)


def cost_table(title, results, key, unit, rivals, names=tuple(CONTESTANTS)):
    """Each contestant's cost, after the ratio of the lowest among `rivals` to Fermiac's."""
    rows = []
    for case, records in results.items():
        costs = {name: figure(records, name, key) / unit for name in names}
        gain = least(costs[name] for name in rivals) / costs["fermiac"]
        rows.append([case, ratio(gain), *map(number, costs.values())])
    return table(title, ["case", f"against {', '.join(rivals)}", *names], rows)


def verdict(record):
    if not (runs := record.get("runs")):
        return "stopped" if "timeout" in record else "-"
    key = "ok" if runs[0]["agrees"] is None else "agrees"
    divergences = sum(run["divergences"] for run in runs)
    text = f"{sum(run[key] for run in runs)}/{len(runs)}" + " ok" * (key == "ok")
    return text + f" ({divergences})" * bool(divergences)


def verdict_table(results):
    rows = [[case, *(verdict(records.get(n, {})) for n in CONTESTANTS)] for case, records in results.items()]
    return table("Runs that agree with the reference (divergences)", ["case", *CONTESTANTS], rows)


def growth_table(results):
    rows = []
    for case, records in results.items():
        size = int(case.partition(":")[2])
        gradient, seconds, memory = (figure(records, "fermiac", k) for k in ("gradient", "seconds", "memory"))
        figures = 1e6 * gradient, seconds, memory / 1e6, size * 21 * 8 / 1e6  # 20 predictors and the outcome
        rows.append([f"{size:,}", *map(number, figures)])
    header = ["rows", "µs per gradient", "sampling, s", "peak memory, MB", "data, MB"]
    return table("Fermiac on a logistic regression with 20 predictors", header, rows)


def coin_table(results):
    rows = []
    for case, records in results.items():
        for name in records if case.startswith("coins") else ():
            seconds, ours = figure(records, name, "seconds"), figure(records, "fermiac", "seconds")
            gain = "" if name == "fermiac" else ratio(seconds / ours)
            rows.append([case, name, number(seconds), gain, number(figure(records, name, "worst"))])
    header = ["case", "contestant", "s", "over Fermiac's", "worst error of a mean, in posterior sds"]
    return table("A batch of coins against a loop", header, rows)


#: For each case that Fermiac runs alone: a title, and the columns as functions of its measurements.
BATCH_TABLES = {
    "lengths": (
        "Logistic regressions of equal and of unequal length",
        {
            "equal, s": lambda x: x["equal"],
            "unequal, s": lambda x: x["unequal"],
            "unequal / equal": lambda x: x["unequal"] / x["equal"],
        },
    ),
    "memory": (
        "The memory of a batch of coins",
        {
            "s": lambda x: x["seconds"],
            "growth of the peak, MB": lambda x: x["growth"] / 1e6,
            "draws and their statistics, MB": lambda x: x["held"] / 1e6,
            "flagged": lambda x: x["flagged"],
        },
    ),
    "regressions": (
        "Linear regressions on single-threaded Dask workers",
        {
            "one local core, s": lambda x: x["local"],
            "one worker, s": lambda x: x["one"],
            "two workers, s": lambda x: x["two"],
            "one / two": lambda x: x["one"] / x["two"],
            "an empty task, ms": lambda x: 1e3 * x["task"],
            "client and scheduler, ms per fit": lambda x: 1e3 * x["client"],
        },
    ),
}


def batch_tables(results):
    for kind, (title, columns) in BATCH_TABLES.items():
        found = {case: records["fermiac"] for case, records in results.items() if case.startswith(kind)}
        rows = [
            [case, *(number(column(record)) for column in columns.values())]
            for case, record in found.items()
            if not record.keys() & {"error", "timeout"}
        ]
        yield table(title, ["case", *columns], rows)


def blackbox_table(title, results, cost, ours, peer):
    """Effective draws per call or per second, burn-in included, and the ratios of ours to the peer."""
    rows, gains = [], defaultdict(list)
    for case, records in results.items():
        rates = {
            n: median(x["ess"] / x[cost] for x in r["runs"])
            for n, r in records.items()
            if "runs" in r and n in (*ours, peer)
        }
        if rates:
            cells = []
            for name in ours:
                gain = rates.get(name, NAN) / (rates.get(peer) or NAN)
                gains[name] += [gain] * (gain > 0)
                cells += [number(rates.get(name, NAN)), ratio(gain)]
            rows.append([case, number(rates.get(peer, NAN)), *cells])
    if any(gains.values()):
        means = [ratio(geometric_mean(gains[name] or [NAN])) for name in ours]
        rows.append(["geometric mean", "", *(cell for mean in means for cell in ("", mean))])
    return table(title, ["case", peer, *(cell for name in ours for cell in (name, f"over {peer}"))], rows)


def modes_table(results):
    """Fits that pass and are right, that are flagged, and that pass and are wrong."""

    def counts(runs):
        passed = [run["wrong"] for run in runs if run["ok"]]
        return f"{passed.count(False)} / {len(runs) - len(passed)} / {passed.count(True)}" if runs else ""

    names = ("fermiac", "nutpie", "numpyro")
    runs = {
        case: [records.get(name, {}).get("runs", []) for name in names] for case, records in results.items()
    }
    if runs:
        runs["all"] = [[run for own in column for run in own] for column in zip(*runs.values(), strict=True)]
    rows = [[case, *map(counts, columns)] for case, columns in runs.items()]
    return table("Several modes: ok and right / flagged / ok and wrong", ["case", *names], rows)


def approximation_table(results):
    def cell(record):
        if "answer" not in record:
            return "stopped" if "timeout" in record else "failed" if record else "-"
        flag = " flagged" * (record["ok"] is False)
        return " / ".join(number(round(record[key], 2)) for key in ("answer", "mean", "sd")) + flag

    names, rows = ("fermiac", "pymc", "numpyro"), []
    for case, records in results.items():
        ours, *peers = (figure(records, name, "answer") for name in names)
        rows.append([case, ratio(least(peers) / ours), *(cell(records.get(name, {})) for name in names)])
    title = "Approximations: s to answer / worst error of a mean, in sds / of an sd, as a share"
    return table(title, ["case", "sooner by", *names], rows)


def call_table(group, record):
    """The calls of a group, the worst against its peer first."""
    small, large = record["sizes"]
    rows = []
    for name, pairs in record["calls"].items():
        ours, gains = [x for x, _ in pairs], [peer / x for x, peer in pairs]
        cells = [name, *(number(1e3 * x) for x in ours), number(ours[1] / ours[0]), *map(ratio, gains)]
        rows.append((least([*gains, math.inf]), cells))
    header = ["call", f"{small:,}, ms", f"{large:,}, ms", f"growth for {large // small:,}x the input"]
    header += ["against the peer, small", "large"]
    return table(f"Calls: {group}", header, [cells for _, cells in sorted(rows)])


def checkpoint_table(results):
    rows = []
    for case, records in results.items():
        if "wall" in (record := records["fermiac"]):
            added = (f"{100 * (record[clock][1] / record[clock][0] - 1):+.1f}%" for clock in ("wall", "cpu"))
            rows.append(
                [case, *(number(1e3 * x) for x in record["wall"]), *added, number(record["size"] / 1e6)]
            )
    header = ["case", "without, ms", "with, ms", "added time", "added CPU time", "file, MB"]
    return table("The cost of a checkpoint", header, rows)


def notes(records):
    lines = []
    for record in records:
        subject = f"- {record['suite']}, {record['case']}, {record['contestant']}"
        if "error" in record:
            lines.append(f"{subject} failed: `{record['error']}`")
        if "timeout" in record and "seeds" not in record:
            lines.append(f"{subject} timed out")
        if record.get("warm") is False:
            lines.append(f"{subject} still wrote to its disk cache in a second process")
    return "\n".join(lines)


def describe(machine):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['processor']}, {machine['cores']} cores, {machine['memory'] / 2**30:.0f} GB; {versions}."
    )


def latest_records(path):
    """The last one of each suite, case and contestant."""
    every = map(json.loads, path.read_text().splitlines())
    return {(r["suite"], r["case"], r["contestant"]): r for r in every if r["suite"] != "warm"}


def by_suite(latest):
    suites = defaultdict(lambda: defaultdict(dict))
    for (suite, case, contestant), record in latest.items():
        suites[suite][case][contestant] = record
    return suites


def report(path):
    """All tables."""
    suites = by_suite(latest := latest_records(path))
    races = {case: suites["race"][case] for case in CASES if case in suites["race"]}
    races |= suites["fields"] | suites["science"] | suites["hierarchy"]
    raced = {case: records for case, records in suites["rows"].items() if len(records) > 1}
    anew = {case: records for case, records in suites["workflow"].items() if case in NEW_ROWS}
    distinct = ("fermiac", "nutpie", "stanli", "numpyro")
    compiled, forward = ("stanli", "numpyro"), ("fermiac", "nutpie", "numpyro")
    parts = [
        speed_table(races),
        large_table(suites["large"]),
        scale_table(suites["scale"]),
        factor_table(races),
        verdict_table(races),
        cost_table("Time to answer, s", races, "answer", 1, (*PYMC, "numpyro")),
        cost_table("Compile time, s", races, "compile", 1, PYMC),
        cost_table("Peak memory, MB", races, "memory", 1e6, PYMC),
        cost_table("The very first run, s", suites["first"], "answer", 1, ["nutpie"], distinct[:2]),
        growth_table(suites["rows"]),
        cost_table("A million rows, ms per gradient", raced, "gradient", 1e-3, distinct[1:], distinct),
        cost_table("A million rows, peak memory in MB", raced, "memory", 1e6, distinct[1:], distinct),
        cost_table(
            "Features, µs per gradient",
            suites["features"],
            "gradient",
            1e-6,
            compiled,
            ("fermiac", *compiled),
        ),
        *(
            cost_table(title, suites["workflow"], key, unit, forward[1:], forward)
            for title, key, unit in [
                ("Simulation, first call, ms", "first simulate", 1e-3),
                ("Simulation, later calls, ms", "simulate", 1e-3),
                ("Prediction, first call, ms", "first predict", 1e-3),
                ("Prediction, later calls, ms", "predict", 1e-3),
                ("Simulation and prediction, peak memory in MB", "memory", 1e6),
            ]
        ),
        cost_table("Prediction on new rows, later calls, ms", anew, "new rows", 1e-3, forward[1:], forward),
        coin_table(suites["many"]),
        *batch_tables(suites["many"] | suites["cluster"]),
        *(
            blackbox_table(title, suites["blackbox"], *columns)
            for title, *columns in [
                ("Python functions, ESS per call", "calls", ["fermiac", "ensemble"], "emcee"),
                ("Python functions, ESS per second", "seconds", ["fermiac", "ensemble", "traced"], "emcee"),
                ("Random walks, ESS per second", "seconds", ["metropolis"], "pymc"),
            ]
        ),
        *(call_table(group, x["fermiac"]) for group, x in suites["calls"].items() if "calls" in x["fermiac"]),
        modes_table(suites["modes"]),
        approximation_table(suites["approximations"]),
        checkpoint_table(suites["checkpoints"]),
        cost_table("Formulas, time to answer, s", suites["formulas"], "answer", 1, ["bambi"], FORMULAS[::2]),
        *(
            cost_table(f"Formulas, {title}", suites["formulas"], key, 1e-3, ["by hand"], FORMULAS[:2])
            for title, key in [("sampling, ms", "seconds"), ("ms per 1,000 effective draws", "per thousand")]
        ),
        notes(latest.values()),
        *dict.fromkeys(describe(record["machine"]) for record in latest.values()),
    ]
    return "\n\n".join(part for part in parts if part)
