"""From a run's points to the user's variables."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.modeling import Posterior
from fermiac.results import Draws
from fermiac.samplers import Run, Transition
from fermiac.samplers.state import Trace
from fermiac.target import Floats, Values


class _Lazy(Mapping[str, NDArray[Any]]):
    """Arrays that are worked out when they are first read. A pickle holds the arrays themselves."""

    def __init__(self, compute: Callable[[], Values]) -> None:
        self._arrays = functools.cache(compute)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays())

    def __len__(self) -> int:
        return len(self._arrays())

    def __repr__(self) -> str:
        return repr(self._arrays())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._arrays(),)


def draws_of(posterior: Posterior, run: Run, transition: Transition, trace: Trace, note: str) -> Draws:
    """The record of a run whose kept draws are `trace`."""
    values = _record(posterior, trace.points, run.settings, run.rng)
    seed, none = (
        run.rng.bit_generator.random_raw(),
        Trace(trace.points[:, :0], trace.gradients, trace.stats[..., :0]),
    )
    burn_in = [(window, settings) for window, settings in run.burn_in if window.points.size]
    empty = {name: value[:, :0] for name, value in values.items()}

    def warmup() -> Values:
        rng = np.random.default_rng(seed)
        parts = [empty, *(_record(posterior, window.points, settings, rng) for window, settings in burn_in)]
        return {name: np.concatenate([part[name] for part in parts], axis=1) for name in empty}

    def warmup_stats() -> Values:
        return transition.read_stats(
            np.concatenate([none.stats, *(window.stats for window, _ in burn_in)], axis=2)
        )

    return Draws(
        values,
        transition.read_stats(trace.stats)
        | {name: np.full(trace.points.shape[:2], value) for name, value in run.constants.items()},
        _Lazy(warmup),
        _Lazy(warmup_stats),
        tuple(posterior.latents),
        posterior.dims,
        posterior.coords,
        (note, *run.notes, *posterior.notes),
        tuple(run.alarms),
        posterior.gaps,
    )


def _record(posterior: Posterior, points: Floats, settings: Floats, rng: np.random.Generator) -> Values:
    with np.errstate(all="ignore"):
        values = posterior.record(points.reshape(-1, points.shape[2]), settings, rng)
    return {name: value.reshape(*points.shape[:2], *value.shape[1:]) for name, value in values.items()}
