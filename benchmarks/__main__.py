"""Run suites of the benchmark, then print the tables of the latest results."""

import argparse
import json
import os
import platform
import shutil
import sys
import time
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import accuracy, batches, cases, tables
from benchmarks.contestants import PEERS
from benchmarks.features import FEATURES
from benchmarks.formulas import REGRESSIONS
from benchmarks.functions import PROBLEMS
from benchmarks.large import LARGE_SET
from benchmarks.modes.posteriors import POSTERIORS
from benchmarks.science import TOPIC_OF
from benchmarks.suites import CALL_GROUPS, CHECKPOINTED, SUITES, chosen

PACKAGES = {
    "fermiac",
    "numpy",
    "llvmlite",
    "numba",
    "bambi",
    "emcee",
    "pymc",
    "nutpie",
    "numpyro",
    "jax",
    "diffrax",
    "distributed",
    "stanli",
    "arviz-stats",
}


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    known = [*SUITES, "accuracy", "table"]
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(known)}; by default all from race on")
    parser.add_argument("--data", help="the folder that holds data/ and reference/")
    names = {*cases.CASES, *cases.SIMULATED, *FEATURES, *PROBLEMS, *POSTERIORS, *batches.CASES, *CALL_GROUPS}
    names |= {*LARGE_SET, *TOPIC_OF, *REGRESSIONS}
    names = sorted(names | {case.partition(":")[0] for case in CHECKPOINTED})
    parser.add_argument("--cases", nargs="+", choices=names, metavar="CASE", help="cases or features")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="none: Fermiac alone")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=45.0, help="most seconds for one fit by a peer")
    parser.add_argument(
        "--patience", type=float, default=300.0, help="the same for Fermiac and R on large cases"
    )
    parser.add_argument("--rscript", default=shutil.which("Rscript"), help="an R with lme4 and glmmTMB")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results.jsonl"))
    options = parser.parse_args()
    options.suites = options.suites or list(SUITES)[1:]
    if unknown := set(options.suites) - set(known):
        parser.error(f"no suite is called {unknown.pop()}: choose from {', '.join(known)}")
    if options.seeds < 1 or min(options.limit, options.patience) <= 0:
        parser.error("--seeds, --limit and --patience must be positive")
    if options.rscript and not (found := shutil.which(options.rscript)):
        parser.error(f"--rscript names no program: {options.rscript}")
    options.rscript = options.rscript and os.path.abspath(found)
    if {"warm", "race", "large", "science", "first", "approximations", "accuracy"} & set(options.suites):
        if not (options.data and Path(options.data, "reference").is_dir()):
            parser.error("--data must name the folder that holds data/ and reference/")
        options.data = str(Path(options.data).resolve())
    return options


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "")
    versions = {found.name.replace("_", "-").lower(): found.version for found in distributions()}
    return {
        "processor": f"{model} ({platform.machine()})",
        "cores": len(os.sched_getaffinity(0)),
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "versions": {"Python": platform.python_version()}
        | {name: versions[name] for name in sorted(PACKAGES & set(versions))},
    }


def run(suite, options):
    """Append the suite's records to the results as they come."""
    start, host = time.time(), machine()
    for case, contestant, measurements in SUITES[suite](options):
        record = {"suite": suite, "case": case, "contestant": contestant, **measurements, "machine": host}
        with options.results.open("a") as file:
            print(json.dumps(record), file=file)
        note = "timed out" if "timeout" in record else record.get("error", "")
        print(f"{time.time() - start:5.0f} s  {suite} {case} {contestant} {note}", file=sys.stderr)


def main():
    options, flagged = parse(), 0
    for suite in options.suites:
        if suite == "accuracy":
            flagged += sum(
                accuracy.check(c, options.data, options.seeds) for c in chosen(options, cases.CASES)
            )
        elif suite != "table":
            run(suite, options)
    if set(options.suites) - {"accuracy", "warm"} and options.results.exists():
        print(tables.report(options.results))
    return 1 if flagged else 0


sys.exit(main())
