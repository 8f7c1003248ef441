"""Whether a checkpoint belongs to a call of `sample`."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.inference.runs import seeds, settings
from fermiac.inference.saving import fingerprints
from fermiac.io import log
from fermiac.io.log import Log
from fermiac.mcmc import NUTS, Run, initialisation
from fermiac.models import Posterior
from fermiac.target import Floats

#: The options that change no draw.
_INCIDENTAL = ("cores", "progress")
_PROBES = 4
_UNUSED = np.random.default_rng(0)  # for the streams of chains that never move


@contextlib.contextmanager
def claimed(
    path: Any, kind: str, options: Mapping[str, Any], seed: Any, seeded: bool, **more: Any
) -> Iterator[Log]:
    """A new log, with `more` in its header, or an old one that is checked to have these settings.

    The seed to use is that of its header, which may differ only if the caller was not `seeded`.
    """
    chosen = settings.described({k: x for k, x in options.items() if k not in _INCIDENTAL})
    version = sys.modules["fermiac"].__version__
    with log.held(path, {"kind": kind, "version": version, "settings": chosen, "seed": seed, **more}) as held:
        if not held.new and (cause := _difference(held.header, kind, version, chosen, seed, seeded)):
            raise refusal(held, cause)
        yield held


def _difference(old: Any, kind: str, version: str, chosen: Any, seed: Any, seeded: bool) -> str | None:
    if old["kind"] != kind:
        return f"fm.{old['kind']}"
    if old["version"] != version:
        return f"Fermiac {old['version']}"
    if name := fingerprints.first_difference(old["settings"], chosen):
        was = old["settings"].get(name)
        return f"other settings, with {f'{name}={was}' if type(was) is int else f'another {name}'}"
    states = (seeds.generator_at(x).bit_generator.state for x in (old["seed"], seed))
    if seeded and fingerprints.first_difference(*states):
        return "other settings, with another seed as rng"
    return None


@contextlib.contextmanager
def claimed_for(
    path: Any, posterior: Posterior, options: Mapping[str, Any], seed: Any, seeded: bool
) -> Iterator[Log]:
    """The same for a single run, whose model is checked too."""
    model, found = fingerprints.fingerprint(posterior.model, []), _probed(posterior, options["sampler"])
    with claimed(path, "sample", options, seed, seeded, model=model, heights=found) as held:
        if not held.new:
            if cause := fingerprints.difference(held.header["model"], posterior.model):
                raise refusal(held, cause)
            if cause := fingerprints.other_heights(held.header["heights"], found):
                raise refusal(held, cause)
        yield held


@np.errstate(all="ignore")
def _probed(posterior: Posterior, sampler: Any) -> Floats:
    """The log density near 0, or where that will not do, at points from which chains might start."""
    rng, sizes = np.random.default_rng(0), np.c_[1 : _PROBES + 1] / 2
    if not (posterior.inits or posterior.discrete):
        near = sizes * rng.uniform(-1, 1, (_PROBES, posterior.size))
        if np.isfinite(found := heights(posterior, sampler, near, posterior.settings)).all():
            return found
    run = Run(posterior, _PROBES, rng, 1)
    try:
        initialisation.place(run, posterior.inits[:1], _needs_gradient(posterior, sampler))
    except ModelError:  # the sampler will say so, or find its own way
        run.chains.points[:] = posterior.guess(_PROBES, rng)
    return heights(posterior, sampler, run.chains.points, posterior.settings)


def heights(posterior: Posterior, sampler: Any, points: Floats, settings: Floats) -> Floats:
    """The log density at points, by the machine code that the sampler needs anyway."""
    run = Run(posterior, 1, _UNUSED, 1)
    run.settings = settings
    found, _ = run.evaluate(points[None], _needs_gradient(posterior, sampler))
    if not posterior.compiled:
        run.scheduler.nan_reports(settings)  # or the run itself would report a NaN from here
    return found.ravel()


def _needs_gradient(posterior: Posterior, sampler: Any) -> bool:
    return posterior.has_gradient and isinstance(sampler, NUTS | None)


def refusal(log: Log, source: str) -> ModelError:
    """The error for a checkpoint of another run."""
    return ModelError(
        f"the checkpoint {log.path} comes from {source}, and is left as it is: "
        "repeat the call that began it, or choose a new path"
    )
