"""From a run's points to the user's variables."""

import functools
import sys
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.inference.runs.outcome import Ending
from fermiac.inference.runs.selection import Selection
from fermiac.inference.runs.warming import Warm, thinning_phrase
from fermiac.mcmc import Run
from fermiac.mcmc.state import Trace
from fermiac.models import Posterior
from fermiac.results import Draws
from fermiac.results.draws import Arrays
from fermiac.target import Floats, Values

_BLOCK = 500  # draws whose imputed and summed-out values share a random stream


class Lazy(UserDict[str, NDArray[Any]]):
    """Arrays that are computed when they are first read. A pickle holds the arrays themselves."""

    def __init__(self, compute: Callable[[], Values]) -> None:
        self._compute = functools.cache(compute)

    data = property(lambda self: self._compute())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.data,)


def draws_of(
    posterior: Posterior, run: Run, warm: Warm, trace: Trace, thin: int, selection: Selection | None
) -> Draws:
    """The record of a run whose kept draws are `trace`, with all arrays left for later: see `with_arrays`."""
    settings, constants, cores = run.settings, run.constants, run.scheduler.cores
    transition, seed, burn_in = warm.transition, warm.seed, warm.burn_in
    no_stats = trace.stats[..., :0].copy()
    first = trace.points[:, :1].copy()

    def stats() -> Values:
        filled = {name: np.full(trace.points.shape[:2], value) for name, value in constants.items()}
        return transition.read_stats(trace.stats) | filled

    def values() -> Values:
        if selection:
            return selection.values(trace.points)
        return _kept(posterior, trace.points, settings, seed, 0, cores)

    def warmup() -> Values:
        if selection:
            return selection.values(np.concatenate([first[:, :0], *(x.points for x, _ in burn_in())], axis=1))
        rng = np.random.default_rng([1, seed])
        parts = [
            _record(posterior, window.points, own, rng, cores)
            for window, own in burn_in()
            if window.points.size
        ]
        return _joined(parts or [{k: x[:, :0] for k, x in _record(posterior, first, settings, rng).items()}])

    def warmup_stats() -> Values:
        return transition.read_stats(
            np.concatenate([no_stats, *(window.stats for window, _ in burn_in())], axis=2)
        )

    unstored = selection.unstored if selection else {}
    notes = [f"{warm.line}{thinning_phrase(thin)}.", *dict.fromkeys(run.notes), *posterior.notes]
    if unstored:
        notes.append(f"Checked by running moments, and not stored: {', '.join(unstored)}.")
    return Draws(
        Lazy(values),
        Lazy(stats),
        Lazy(warmup),
        Lazy(warmup_stats),
        tuple(posterior.latents),
        posterior.dims,
        posterior.coords,
        tuple(notes),
        tuple(dict.fromkeys(run.alarms)),
        {name: at for name, at in posterior.gaps.items() if not selection or name in selection.stored},
        unstored,
    )


def with_arrays(draws: Draws) -> Draws:
    """The record with its kept draws as arrays, which frees their trace. Ctrl-C leaves that for later."""
    try:
        return replace(draws, values=dict(draws.values), stats=dict(draws.stats))
    except KeyboardInterrupt:
        return draws


def last_block(posterior: Posterior, points: Floats) -> Floats:
    """The points of the unfinished last block, if the model draws anything given them."""
    spare = points.shape[1] % _BLOCK if posterior.joint.afterwards else 0
    return points[:, points.shape[1] - spare :].copy()


def layout_of(posterior: Posterior) -> list[Any]:
    """What a sampler's saved state depends on: the version of Fermiac, and each unknown's coordinates."""
    coordinates = [(c.site.name, c.free.shape, type(c).__name__) for c in posterior.unknowns]
    return [sys.modules["fermiac"].__version__, *coordinates]


def flag_if_incomplete(draws: Draws, ending: Ending) -> Draws:
    """The record with a first problem that says how many draws it lacks, if it lacks any."""
    if not (missing := ending["missing"]):
        return draws
    wanted = ending["wanted"]
    extension = f", and so does fit.extend({missing})" if ending["state"] else ""
    alarm = (
        f"The run is incomplete: it was interrupted after {wanted - missing:,} of {wanted:,} draws per "
        f"chain. The same call finishes it if it had a checkpoint{extension}."
    )
    return replace(draws, alarms=(alarm, *draws.alarms))


def continuation(
    posterior: Posterior, ending: Ending, points: Floats, had: int, settings: Floats, cores: int
) -> tuple[Values, Floats]:
    """The values of the last block of `had` draws and of the `points` that follow, and the new last block."""
    first = had - ending["last_block"].shape[1]
    points = np.concatenate([ending["last_block"], points], axis=1)
    return _kept(posterior, points, settings, ending["seed"], first, cores), last_block(posterior, points)


def extended(old: Draws, values: Arrays, stats: Arrays) -> Draws:
    """The record with more draws. Values that outnumber the statistics replace the last of the old ones."""
    first = old.shape[1] + next(iter(stats.values())).shape[1] - next(iter(values.values())).shape[1]
    return replace(
        old,
        values=_joined([{name: x[:, :first] for name, x in old.values.items()}, values]),
        stats=_joined([{name: x for name, x in old.stats.items() if name in stats}, stats]),
    )


def _kept(
    posterior: Posterior, points: Floats, settings: Floats, seed: int, first: int, cores: int
) -> Values:
    """The values from draw `first` on. Each block has a stream of its own, which later draws leave alone."""
    if not posterior.joint.afterwards:
        return _record(posterior, points, settings, np.random.default_rng(0), cores)
    kept: Values = {}
    for i in range(0, points.shape[1], _BLOCK):
        rng = np.random.default_rng([0, first + i, seed])
        for name, block in _record(posterior, points[:, i : i + _BLOCK], settings, rng, cores).items():
            whole = kept[name] if i else np.empty((*points.shape[:2], *block.shape[2:]), block.dtype)
            kept[name] = whole.astype(np.result_type(whole, block), copy=False)
            kept[name][:, i : i + _BLOCK] = block
    return kept


def _joined(parts: Sequence[Mapping[str, NDArray[Any]]]) -> Values:
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}


def _record(
    posterior: Posterior, points: Floats, settings: Floats, rng: np.random.Generator, cores: int = 1
) -> Values:
    with np.errstate(all="ignore"):
        values = posterior.record(points.reshape(-1, points.shape[2]), settings, rng, cores)
    return {name: value.reshape(*points.shape[:2], *value.shape[1:]) for name, value in values.items()}
