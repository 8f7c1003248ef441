"""A fit of a batch in its checkpoint. What the model, the options and the seed give again is left out."""

import collections
import functools
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.diagnostics import Statistics
from fermiac.errors import ModelError
from fermiac.inference.runs import running
from fermiac.inference.runs.options import Options
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.runs.recording import Lazy
from fermiac.inference.saving import checkpoints, fingerprints
from fermiac.models import Posterior
from fermiac.results import Diagnosis, Draws
from fermiac.runtime import cache
from fermiac.target import Expanded

_REST = ("stats", "warmup", "warmup_stats", "unstored", "ending")


@functools.cache
def machine() -> int:
    """A number that is the same wherever a seed gives the same draws."""
    return zlib.crc32(cache.toolchain())


def entry_of(outcome: Outcome, posterior: Posterior, quick: bool) -> list[Any]:
    """The record of a fit. A `quick` one omits its warm-up and statistics, which a rerun gives on demand."""
    draws, state, diagnosis = outcome.draws, outcome.origin.ending["state"], outcome.diagnosis
    check: Any
    partial = outcome.origin.options.get("keep") or posterior.joint.afterwards
    altered = "bounds" in outcome.origin.ending or isinstance(posterior, Expanded)
    if state and not (partial or altered):  # the sampler's last points then give the last draws
        last = state["chains"]["points"], state["settings"], draws.stats["lp"][:, -1]
        check = [fingerprints.digest(posterior.model.trace), *last]
    else:
        check, quick = fingerprints.fingerprint(posterior.model, fingerprints.probes_of(draws)), False
    rest = machine() if quick else _rest(outcome)
    statistics = np.array(diagnosis.statistics)
    return [draws.values, statistics, diagnosis.problems, draws.notes, draws.alarms, check, rest]


def _rest(outcome: Outcome) -> dict[str, Any]:
    parts = vars(outcome.draws) | {"ending": outcome.origin.ending}
    return {name: dict(parts[name]) for name in _REST}


def outcome_from(
    entry: list[Any], target: Any, posterior: Posterior, options: Options, init: Any, seed: int
) -> Outcome | None:
    """The fit again, checked against its model. None if only another machine could complete it."""
    values, statistics, problems, notes, alarms, check, rest = entry
    if isinstance(check, list):
        cause = _difference(posterior, options["sampler"], values, check)
    else:
        cause = fingerprints.difference(check, posterior.model)
    if cause:
        raise ModelError(cause)
    origin = running.origin_of(target, posterior, options, init, seed)
    unstored = {} if isinstance(rest, int) else rest.get("unstored", {})
    if isinstance(rest, int):
        if rest != machine():
            return None
        rest = _redone(lambda: running.outcome_of(target, options, init, seed), values)
    draws = Draws(
        values,
        rest["stats"],
        rest["warmup"],
        rest["warmup_stats"],
        latents=posterior.latents,
        dims=posterior.dims,
        coords=posterior.coords,
        notes=notes,
        alarms=alarms,
        gaps={name: at for name, at in posterior.gaps.items() if name in values},
        unstored=unstored,
    )
    return Outcome(
        draws, replace(origin, ending=rest["ending"]), Diagnosis(Statistics(*statistics), problems)
    )


def _difference(posterior: Posterior, sampler: Any, values: Any, check: list[Any]) -> str | None:
    """How a model differs from one with these data, and this density and these values at the last draws."""
    (digest, points, settings, heights), rng = check, np.random.default_rng(0)
    shapes = {name: node.shape for name, node in posterior.joint.outputs.items()}
    fits = points.shape[1] == posterior.size + posterior.discrete and len(settings) == len(posterior.settings)
    if not fits or shapes != {name: x.shape[2:] for name, x in values.items()}:
        return "another model, with other variables"
    if digest != fingerprints.digest(posterior.model.trace):
        return "other data"
    with np.errstate(all="ignore"):
        found = checkpoints.heights(posterior, sampler, points, settings)
        if cause := fingerprints.other_heights(heights, found):
            return cause
        for name, x in posterior.record(points, settings, rng).items():
            if not np.allclose(x, values[name][:, -1], 1e-7, 1e-9, equal_nan=True):
                return f"another model or other data, where the variable {name} differs"
    return None


def _redone(fit: Callable[[], Outcome], values: Mapping[str, Any]) -> dict[str, Any]:
    """The rest of a quick fit, which is made again when it is first read."""

    @functools.cache
    def rest() -> dict[str, Any]:
        if (again := fit()).origin.ending["missing"]:
            raise KeyboardInterrupt
        if not all(np.array_equal(x, again.draws.values[name], True) for name, x in values.items()):
            raise ModelError("the function is not what it was when this fit was made: sample anew")
        return _rest(again)

    def part(name: str) -> Any:
        return Lazy(lambda: rest()[name])

    return {name: part(name) for name in _REST} | {
        "ending": collections.ChainMap({"missing": 0}, part("ending"))
    }
