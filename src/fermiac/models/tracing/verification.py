"""Checks that a trace means what its function means on plain numbers, and that a later run means the same."""

import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import Markov
from fermiac.errors import ModelError
from fermiac.graph import Node, as_node, evaluate
from fermiac.graph.ops.external import callbacks
from fermiac.graph.ops.views import broadcasts
from fermiac.graph.special_functions.scipy_backend import with_scipy
from fermiac.models.tracing import observations
from fermiac.models.tracing.handlers import Program, quoted, run_under, users_line
from fermiac.models.tracing.plain_run import (
    Departure,
    Pair,
    PlainRun,
    PositionalRun,
    is_transparent,
    received,
)
from fermiac.models.tracing.positional import OrderError, any_reordered
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.models.tracing.tracer import Tracer

# The size of the latents' values, and the tolerance there. The first allows for float32 data. The graph keeps
# digits that plain code loses, as in log(1 - expit(30)), so a difference is tried again nearer to 0.
_POINTS = (1.0, 1e-6), (0.03, 1e-9), (0.001, 1e-9)
_ROUNDING = 1e-9  # between two runs of one function, perhaps on two processors

Point = dict[str, Any]


class _Result(NamedTuple):
    """Of one plain run. With neither a `difference` nor a `doubt`, it agrees with the trace."""

    run: PlainRun | None
    difference: Pair | None = None
    #: Why it gave no answer to compare: an exception, or True for values that are not finite.
    doubt: Exception | bool = False


def check_against_plain_run(
    tracer: Tracer, program: Program, given: Mapping[str, Any] | None = None
) -> Point:
    """Refuse a trace that differs from its function. Returns the values of the unknowns that were tried."""
    trace, results = tracer.trace, list[_Result]()

    def attempt(kind: type[PlainRun], scale: float, tolerance: float, uncoded: str = "") -> _Result:
        return _attempt(lambda: kind(tracer, scale, given or {}, uncoded), tracer, program, tolerance)

    if any_reordered(tracer.pandas_axes, trace.coords.values()):
        attempt(PositionalRun, *_POINTS[0])
    for point in _POINTS:
        result = attempt(PlainRun, *point)
        if result.doubt and not result.difference:  # as where pandas aligns unrelated labels
            result = attempt(PositionalRun, *point)
        if result.run and not (result.doubt or result.difference):
            for dim in tracer.listed_unsorted():
                _refuse_unused_codes(dim, attempt(type(result.run), *point, dim))
            return _point_of(result.run)
        results.append(result)
    for result in (x for x in results if x.difference):
        assert result.run and result.difference
        again = attempt(type(result.run), *_POINTS[results.index(result)]).run
        raise ModelError(_explanation(result.difference, again, tracer))
    errors = [x.doubt for x in results if isinstance(x.doubt, Exception)]
    if len(errors) == len(results) and not _calls_python(trace):  # whose errors are reported as it is called
        raise _failure(errors[0]) from errors[0]
    return next((_point_of(x.run) for x in results if x.run), {})


def _refuse_unused_codes(dim: str, without_codes: _Result) -> None:
    if not (without_codes.difference or without_codes.doubt):
        raise ModelError(
            f"fm.groups sorts the labels of {dim}, but the model never uses their codes, so each element "
            "would be shown under another's label: to keep their order, pass them as levels= too"
        )


def _attempt(new_run: Any, tracer: Tracer, program: Program, tolerance: float) -> _Result:
    # Where the trace only rebound a name, the plain run writes into the array, which may be the user's.
    saved = [
        (x, x.copy()) for x in tracer.rebound.values() if isinstance(x, np.ndarray) and x.flags.writeable
    ]
    try:
        run: PlainRun = with_scipy(False, run_under, new_run, program)
        for site in run.sites:
            raise Departure(f"{site.name} is declared when latents are traced, but not on plain numbers")
        nodes = [pair.traced for pair in run.pairs if isinstance(pair.traced, Node)]
        values = dict(zip(nodes, evaluate(nodes, run.values), strict=True))
    except OrderError:
        raise
    except Exception as error:
        return _Result(None, doubt=error)
    finally:
        for array, contents in saved:
            array[...] = contents
    doubt = False
    for pair in run.pairs:
        agrees = _agree(
            values[pair.traced] if isinstance(pair.traced, Node) else pair.traced, pair.plain, tolerance
        )
        if agrees is False:
            return _Result(run, pair)
        doubt = doubt or agrees is None
    return _Result(run, doubt=doubt)


@np.errstate(all="ignore")
def _agree(traced: Any, plain: Any, tolerance: float) -> bool | None:
    """None where the two differ only in what is not finite."""
    if isinstance(plain, Node):  # it was kept from a traced step
        return False
    a, b = np.asarray(traced, float), np.asarray(plain, float)
    if a.shape != b.shape and not (broadcasts(a.shape, b.shape) and a.size <= b.size):
        return None if np.isnan(b).any() else False
    if (a == b).all():
        return True
    gap, size = abs(a - b), abs(a) + abs(b)
    finite = np.isfinite(gap)
    if (gap > tolerance * (size + 1e-3 * size.max(initial=0, where=finite))).any(where=finite):
        return False
    return True if (finite | (a == b) | (np.isnan(a) & np.isnan(b))).all() else None


def _point_of(run: PlainRun) -> Point:
    return {
        site.name: run.values[site.node]
        for site in run.trace.sites.values()
        if site.d and site.node in run.values
    }


def _calls_python(trace: ModelTrace) -> bool:
    return bool(callbacks(x for site in trace.sites.values() for x in site.inputs))


def _explanation(pair: Pair, again: PlainRun | None, tracer: Tracer) -> str:
    """The statement, the likely cause and the user's line."""
    repeats = [x.plain for x in (again.pairs if again else ()) if (x.name, x.line) == (pair.name, pair.line)]
    comparable = repeats and not isinstance(pair.plain, Node)
    if comparable and all(_agree(x, pair.plain, _ROUNDING) is False for x in repeats):
        return (
            f"{pair.name} gets other numbers each time the model function runs, so one random draw would "
            "count as known. Put noise in a distribution, with fm.latent or fm.observe. For fixed random "
            f"numbers, draw them outside the function and pass them in{quoted(pair.line)}"
        )
    causes = [
        "An operation in place, such as `mu += latent` or `out=`, cannot reach the other names and views of "
        "its array: write `mu = mu + latent`, and have a helper return its result"
    ]
    if pair.in_step:
        causes = [
            "A step is traced once, so it may not keep state in Python, such as a list or a counter: "
            "put all that passes from step to step in the carry",
            *causes,
        ]
    if isinstance(pair.traced, Node) and callbacks([pair.traced]):
        causes = [
            "fm.external calls its function later, when a variable that it closes over may have changed: "
            "pass such values as arguments of fm.external"
        ]
    if tracer.pandas_axes and not tracer.rebound:
        causes.append(
            "A pandas object becomes an array when it meets a latent, and .mean(), .std() and [...] then "
            "mean what they do in NumPy: convert it first with .to_numpy()",
        )
    return (
        f"{pair.name} gets other values from traced latents than the same code gives it on plain numbers. "
        f"{'. Or: '.join(causes)}{quoted(pair.line)}"
    )


def _failure(error: Exception) -> ModelError:
    if isinstance(error, Departure):
        return ModelError(f"the model function must make the same statements at each run, but {error}")
    line = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    return ModelError(
        f"the model function fails when its latents are plain numbers, so its meaning cannot be checked: "
        f"{type(error).__name__}: {error}{'' if isinstance(error, ModelError) else quoted(line)}"
    )


def is_opaque(trace: ModelTrace) -> bool:
    """Whether the user's code is called after tracing, as `fm.external` and an own distribution are."""
    own = (
        not (site.d is None or isinstance(site.d, Markov) or is_transparent(site.d))
        for site in trace.sites.values()
    )
    return any(own) or _calls_python(trace)


#: For each statement, checksums of what it gets at a point.
Signature = dict[str, Any]


@np.errstate(all="ignore")
def signature_of(trace: ModelTrace, point: Point) -> Signature:
    """A few numbers that another run of the function reproduces only if it means the same."""
    drawn = trace.with_role(Role.LATENT, Role.OBSERVED)
    known = {x.node: point[x.name] for x in drawn if x.name in point and point[x.name].shape == x.shape}
    arrays = {name: [as_node(x) for x in _contents(site)] for name, site in trace.sites.items()}
    values = iter(evaluate([x for own in arrays.values() for x in own], known))
    return {name: np.array([_checksums(next(values)) for _ in own]) for name, own in arrays.items()}


def _contents(site: Site) -> list[Any]:
    if site.d is None:
        return [site.node]
    x = site.node if site.role is Role.LATENT else observations.filled(site, lambda: site.node)
    return [*(received(site.d, as_node(x)) if x.size else ()), *site.data]


def _checksums(array: Any) -> tuple[float, float]:
    """A weighted sum, and the size by which its rounding is judged."""
    flat = np.ravel(np.asarray(array, float))
    flat = flat if np.isfinite(flat.sum()) else np.nan_to_num(flat, nan=0.25, posinf=0.5, neginf=0.75)
    weights = np.resize(np.cos(np.arange(min(flat.size, 997))), flat.size)
    return float(np.sum(flat * weights)), float(abs(flat).sum())


def first_change(known: Signature, trace: ModelTrace, point: Point) -> str | None:
    """The first statement at which a trace departs from a signature."""
    if list(known) != list(trace.sites):
        return next(iter(set(known).symmetric_difference(trace.sites)), next(iter(known)))
    try:
        found = signature_of(trace, point)
    except AssertionError:  # a latent has another shape, and so no value
        return next(name for name, x in point.items() if x.shape != trace.sites[name].shape)
    for name, a in known.items():
        if a.shape != found[name].shape or (abs(a - found[name]) > _ROUNDING * a[..., 1:]).any():
            return name
    return None
