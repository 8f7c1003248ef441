"""The fresh process in which one contestant is measured. It imports only what that contestant needs.

It appends each measurement to a file as it is made, so that those before a time-out or a crash survive.
"""

import json
import pickle
import signal
import sys
import time

from benchmarks import batches, cases, features, large
from benchmarks.contestants import CONTESTANTS
from benchmarks.forward import calls
from benchmarks.timing import peak_memory, seconds_per_call

#: A first fit that is shorter than this many seconds is timed again, without its one-off costs.
REPEAT_UNDER = 2.0

#: ArviZ takes milliseconds for each element, so a longer variable is scored on its first elements.
SCORED_ELEMENTS = 500


def timed(call, *arguments, limit=0):
    """A call's result and its seconds. After `limit` seconds, SIGALRM ends the process."""
    signal.setitimer(signal.ITIMER_REAL, limit)
    start = time.perf_counter()
    result = call(*arguments)
    seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    return result, seconds


def scored_part(outcome):
    columns = {name: x.reshape(*x.shape[:2], -1)[..., :SCORED_ELEMENTS] for name, x in outcome.draws.items()}
    return outcome._replace(draws=columns)


def race(contestant, seeds, limit):
    if not contestant.compiles_in_sample:
        yield from compilation(contestant)
    fit, seconds = timed(contestant.sample, 1, limit=limit)
    yield {"answered": time.time(), "first": seconds, "memory": peak_memory()}
    reuse = seconds > REPEAT_UNDER and not contestant.compiles_in_sample
    for seed in range(1, seeds + 1):
        if seed > 1 or not reuse:
            del fit
            fit, seconds = timed(contestant.sample, seed, limit=limit)
        yield {"seed": seed, "seconds": seconds, "outcome": scored_part(contestant.read(fit))}


def single(contestant, keep, limit):
    """One fit by Fermiac."""
    fit, seconds = timed(lambda: contestant.sample(1, keep=keep), limit=limit)
    yield {"seconds": seconds, "memory": peak_memory(), "ok": bool(fit.ok)}


def compilation(contestant):
    yield {"compile": timed(lambda: contestant.compiled)[1]}


def gradient(contestant, limit=0):
    def seconds():
        repeat = contestant.gradient()
        if contestant.library != "fermiac":
            return seconds_per_call(repeat)
        from fermiac.runtime.blas import one_thread

        with one_thread():  # as in a fit
            return seconds_per_call(repeat)

    yield {"gradient": timed(seconds, limit=limit)[0]}


def footprint(contestant):
    """Peak memory. Fermiac's follows a brief fit, so that it covers all of `sample`."""
    if contestant.library == "fermiac":
        import fermiac as fm

        contestant.sample(1, draws=10, warmup=10, sampler=fm.NUTS(max_depth=3))
    yield {"memory": peak_memory()}


def forward(contestant, case, repeats):
    """Seconds for the first call, which compiles, and for the fastest later one."""
    tasks, size = calls(contestant, case)
    for task, call in tasks.items():
        runs = [timed(lambda seed=seed, call=call: call(seed).size) for seed in range(1 + repeats)]
        if runs[0][0] != size:
            raise RuntimeError(f"{task} gave {runs[0][0]} values, not {size}")
        yield {f"first {task}": runs[0][1], task: min(seconds for _, seconds in runs[1:])}
    yield {"memory": peak_memory()}


STEPS = {step.__name__: step for step in (race, single, compilation, gradient, footprint, forward)}


def measurements(name, package, case, folder, steps):
    if package == "batches":
        yield batches.measure(name, case)
        return
    if package == "blackbox":
        from benchmarks import blackbox

        yield from blackbox.measure(name, case, **steps)
        return
    if package == "modes":
        from benchmarks import modes

        yield from modes.measure(name, case)
        return
    if package == "checkpoints":
        from benchmarks import checkpoints

        yield checkpoints.measure(case)
        return
    if package == "calls":
        from benchmarks.calls import measure

        yield measure(case)
        return
    source = large if package == "large" else cases
    data = features.load(case) if package == "features" else source.load(case, folder)
    contestant = CONTESTANTS[name](package, case, data)
    for step, options in steps.items():
        yield from STEPS[step](contestant, **options)


def work(output, name, package, names, folder, steps):
    """Take each of `steps`, a dict of step names and their options, on each case in `names`."""
    for case in names:
        for measurement in measurements(name, package, case, folder, steps):
            with open(output, "ab") as file:
                pickle.dump({"case": case, **measurement}, file)


if __name__ == "__main__":
    work(**json.loads(sys.argv[1]))
