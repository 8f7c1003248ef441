"""The suites. Each takes the command line's options and yields (case, contestant, measurements)."""

from statistics import median

from benchmarks import cases
from benchmarks.approximations import approximations
from benchmarks.contestants import CHAINS, CONTESTANTS, DRAWS
from benchmarks.features import FEATURES
from benchmarks.formulas import formulas
from benchmarks.forward import FORWARD
from benchmarks.functions import PROBLEMS
from benchmarks.large import LARGE_SET, MIXED, r
from benchmarks.launch import cached_files, launch, measure
from benchmarks.modes.posteriors import POSTERIORS
from benchmarks.science import TOPIC_OF, has_model
from benchmarks.scoring import score

SHORTEST_LIMIT = 5.0  # seconds
GRADIENT = {"gradient": {"limit": 60}}
FIRST_FIT = {"race": {"seeds": 0, "limit": 0}}
LARGE_PEERS = ("nutpie", "stanli", "numpyro")
HIERARCHY = "hierarchy:10000"
SCALES = tuple(f"hierarchy:{groups}:{10 * groups}" for groups in (1000, 10_000, 100_000))
LOGISTIC = ("logistic:10000", "logistic:100000", "logistic:1000000")
CALL_GROUPS = ("distributions", "models", "fits", "commands")
CHECKPOINTED = (
    *("brief:1000", "long:1000000", "long:4000000", "logistic:20000", "wide:2000", "function:1000"),
    *("metropolis:1000000", "ensemble:200000", "smc:20", "coins:500", "coins:5000", "regressions:50"),
)

#: A peer that is fast on a case goes first, since it shortens the limits of the rest.
FIRST_PEER = {"diamonds": "low-rank", "election": "low-rank"}


def chosen(options, names):
    return [name for name in names if not options.cases or name.partition(":")[0] in options.cases]


def entrants(options, among):
    return ["fermiac", *(peer for peer in options.peers if peer in among)]


def speed(runs):
    return median(run["ess"] / run["seconds"] for run in runs)


def with_warm_caches(name, case, folder, steps, again, package="models"):
    """A process that writes to the disk caches did not find them warm: a second one redoes steps `again`."""
    before = cached_files()
    record = measure(name, case, folder, steps, package=package)
    failed = record.keys() & {"error", "timeout"} if name == "fermiac" else "error" in record
    if not failed and (after := cached_files()) != before:
        record |= measure(name, case, folder, again, package=package)
        record["warm"] = cached_files() == after
    return record


def fits(name, case, folder, seeds, limit):
    """One contestant's runs of one case, scored."""
    steps, again = {"race": {"seeds": seeds, "limit": limit}}, {"race": {"seeds": 0, "limit": limit}}
    if case not in LARGE_SET:
        record = with_warm_caches(name, case, folder, steps | GRADIENT, again)
    elif name == "fermiac":
        record = with_warm_caches(name, case, folder, steps, again, "large")
    else:  # whose compile time is not scored
        record = measure(name, case, folder, steps, package="large")
    for run in record.get("runs", []):
        run |= score(case, folder, run.pop("outcome"))
    return record | {"limit": limit, "seeds": seeds}


def contest(case, options):
    record = fits("fermiac", case, options.data, options.seeds, limit=0)
    yield case, "fermiac", record | measure("fermiac", case, options.data, {"compilation": {}}, cold=True)
    yield from peer_fits(case, sorted(options.peers, key=lambda peer: peer != FIRST_PEER.get(case)), options)


def peer_fits(case, peers, options):
    """A peer is stopped once even independent draws would not make it the best peer."""
    limit = options.limit
    for peer in peers:
        if case in TOPIC_OF and not has_model(CONTESTANTS[peer].library, case):
            continue
        record = fits(peer, case, options.data, options.seeds, limit)
        yield case, peer, record
        if len(record.get("runs", [])) == options.seeds and (best := speed(record["runs"])):
            limit = min(limit, max(SHORTEST_LIMIT, CHAINS * DRAWS / best))


def warm(options):
    """Fills the disk caches. Nothing is timed, so the machine need not be quiet."""
    uses_pymc = {"nutpie", "low-rank"} & set(options.peers)
    for case in chosen(options, [*cases.CASES, *cases.FIELDS, HIERARCHY, LOGISTIC[0]]):
        yield case, "fermiac", measure("fermiac", case, options.data, FIRST_FIT)
        if uses_pymc:
            yield case, "nutpie", measure("nutpie", case, options.data, {"compilation": {}})


def race(options):
    for case in chosen(options, cases.CASES):
        yield from contest(case, options)


def fields(options):
    """The race on five models from other fields."""
    for case in chosen(options, cases.FIELDS):
        yield from contest(case, options)


def large(options):
    """The large set, against three peers and, if there is one, R's point estimate."""
    for case in chosen(options, LARGE_SET):
        yield case, "fermiac", fits("fermiac", case, options.data, options.seeds, options.patience)
        if options.rscript and case in MIXED:
            yield case, "R", r.measure(case, options.rscript, options.patience)
        yield from peer_fits(case, entrants(options, LARGE_PEERS)[1:], options)


def scale(options):
    """Tenfold groups and rows, with all draws stored and with `keep=`."""
    for case in chosen(options, SCALES):
        for name, keep in {"fermiac": None, "keep": ["mu", "tau", "beta", "sigma"]}.items():
            steps = {"single": {"keep": keep, "limit": options.patience}}
            yield case, name, with_warm_caches("fermiac", case, None, steps, steps)


def science(options):
    """The race on differential equations, state spaces, maps and Gaussian processes."""
    for case in chosen(options, TOPIC_OF):
        if has_model("fermiac", case):
            yield from contest(case, options)


def first(options):
    """The very first run on a machine."""
    for case in chosen(options, ["wells"]):
        for name in entrants(options, ["nutpie"]):
            yield case, name, measure(name, case, options.data, FIRST_FIT, cold=True)


def hierarchy(options):
    if chosen(options, [HIERARCHY]):
        yield from contest(HIERARCHY, options)


def rows(options):
    """Logistic regression at tenfold sizes. Peers take the largest, and Fermiac fits the others in full."""
    for case in chosen(options, LOGISTIC):
        largest = case == LOGISTIC[-1]
        steps = {"footprint": {}} if largest else {"race": {"seeds": 1, "limit": 0}}
        for name in entrants(options, ["nutpie", "stanli", "numpyro"] if largest else []):
            order = steps | GRADIENT if name == "fermiac" else GRADIENT | steps
            record = with_warm_caches(name, case, options.data, order, order)
            if runs := record.pop("runs", None):
                record["seconds"] = runs[0]["seconds"]
            yield case, name, record


def features(options):
    """One process for each contestant, and another after each feature that fails."""
    names = chosen(options, [f"{name}:{size}" for name, (sizes, _) in FEATURES.items() for size in sizes])
    for name in entrants(options, ["stanli", "numpyro"]):
        remaining = list(names)
        while remaining:
            records, end = launch(name, remaining, options.data, GRADIENT, package="features")
            for case, record in records.items():
                remaining.remove(case)
                yield case, name, record or end
                if not record:
                    break


def workflow(options):
    """Simulation and prediction. PyMC runs under nutpie's name."""
    for case in chosen(options, FORWARD):
        steps = {"forward": {"case": case, "repeats": options.seeds}}
        for name in entrants(options, ["nutpie", "numpyro"]):
            yield case, name, with_warm_caches(name, case, options.data, steps, steps)


def batches(options, names):
    """Only on the coins are there peers."""
    for case in chosen(options, names):
        for name in entrants(options, ["nutpie", "stanli"] if case.startswith("coins") else []):
            records, end = launch(name, [case], options.data, {}, package="batches")
            yield case, name, records[case] | end


def many(options):
    return batches(options, ["coins:500", "lengths:500", "memory:1000", "memory:10000"])


def cluster(options):
    return batches(options, ["regressions:2000"])


def blackbox(options):
    """Plain functions against emcee, and random walks against PyMC's. Without peers, Fermiac alone."""
    for case in chosen(options, [*PROBLEMS, "coin", "normal"]):
        if case in PROBLEMS:
            ours, peer = ["fermiac", "ensemble", *["traced"] * bool(PROBLEMS[case]().traceable)], "emcee"
        else:
            ours, peer = ["metropolis"], "pymc"
        for name in [*ours, *[peer] * bool(options.peers)]:
            records, end = launch(name, [case], None, {"seeds": options.seeds}, package="blackbox")
            yield case, name, records[case] | end


def modes(options):
    """Posteriors with several modes, over 20 seeds each."""
    for case in chosen(options, POSTERIORS):
        for name in entrants(options, ["nutpie", "numpyro"]):
            records, end = launch(name, [case], None, {}, package="modes")
            yield case, name, records[case] | end


def calls(options):
    """Every public call, small and large. The peers run in Fermiac's process."""
    for group in chosen(options, CALL_GROUPS):
        records, end = launch("fermiac", [group], None, {}, package="calls")
        yield group, "fermiac", records[group] | end


def checkpoints(options):
    """The cost of `checkpoint=`."""
    for case in chosen(options, CHECKPOINTED):
        records, end = launch("fermiac", [case], None, {}, package="checkpoints")
        yield case, "fermiac", records[case] | end


SAMPLING = warm, race, fields, large, scale, science, first, hierarchy, rows
OTHERS = features, workflow, many, cluster, blackbox, modes, calls, checkpoints, formulas, approximations
SUITES = {suite.__name__: suite for suite in (*SAMPLING, *OTHERS)}
