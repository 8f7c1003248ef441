"""Fermiac against the references, over many seeds. It needs no peer."""

import time
from statistics import median

from benchmarks import cases
from benchmarks.contestants import Fermiac
from benchmarks.scoring import score


def flagged(run):
    return not run["ok"] or run["agrees"] is False


def check(case, folder, seeds):
    """Print each flagged run and a line for the case. Returns the number flagged."""
    contestant, runs = Fermiac("models", case, cases.load(case, folder)), []
    for seed in range(1, seeds + 1):
        start = time.perf_counter()
        fit = contestant.sample(seed)
        run = {"seconds": time.perf_counter() - start} | score(case, folder, contestant.read(fit))
        runs.append(run)
        if flagged(run):
            figures = ", ".join(f"{key} {value:.4g}" for key, value in run.items() if value is not None)
            print(f"  {case}, seed {seed}: {figures}", *fit.problems, sep="\n    ")
    count = sum(map(flagged, runs))
    print(
        f"{case:16} flagged {count}/{seeds}"
        f"  median ESS {median(run['ess'] for run in runs):5.0f}"
        f"  in {median(run['seconds'] for run in runs):7.4f} s"
        f"  gradients per ESS {median(run['gradients'] / max(run['ess'], 1) for run in runs):6.1f}"
        f"  highest R-hat {max(run['rhat'] for run in runs):.3f}",
        flush=True,
    )
    return count
