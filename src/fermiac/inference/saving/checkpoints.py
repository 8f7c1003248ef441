"""Whether a checkpoint belongs to a call of `sample`."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

from fermiac.errors import ModelError
from fermiac.inference.runs import seeds, settings
from fermiac.inference.saving import fingerprints
from fermiac.inference.saving.log import Log
from fermiac.modeling import Posterior

#: The options that change no draw.
_INCIDENTAL = ("cores", "progress")


def claim(log: Log, kind: str, options: Mapping[str, Any], seed: Any, seeded: bool, **more: Any) -> Any:
    """Begin a new log, with `more` in its header, or check that an old one has these settings.

    Returns the seed to use, which is the log's if the caller was not `seeded`.
    """
    chosen = settings.described({k: x for k, x in options.items() if k not in _INCIDENTAL})
    header = {"kind": kind, "version": importlib.metadata.version("fermiac"), "settings": chosen}
    if log.header is None:
        log.begin({**header, "seed": seed, **more})
    old = log.header
    if old["kind"] != kind:
        raise refusal(log, f"fm.{old['kind']}")
    if old["version"] != header["version"]:
        raise refusal(log, f"Fermiac {old['version']}")
    if name := fingerprints.first_difference(old["settings"], chosen):
        was = old["settings"].get(name)
        raise refusal(
            log, f"other settings, with {f'{name}={was}' if type(was) is int else f'another {name}'}"
        )
    states = [seeds.generator_at(x).bit_generator.state for x in (old["seed"], seed)]
    if seeded and fingerprints.first_difference(*states):
        raise refusal(log, "other settings, with another seed as rng")
    return old["seed"]


def claim_for(log: Log, posterior: Posterior, options: Mapping[str, Any], seed: Any, seeded: bool) -> Any:
    """The same for a single run, whose model is checked too."""
    if log.header is None:
        known = fingerprints.fingerprint(posterior.model, fingerprints.probes_before_sampling(posterior))
        return claim(log, "sample", options, seed, seeded, model=known)
    if log.header["kind"] == "sample" and (
        cause := fingerprints.difference(log.header["model"], posterior.model)
    ):
        raise refusal(log, cause)
    return claim(log, "sample", options, seed, seeded)


def refusal(log: Log, source: str) -> ModelError:
    """The error for a checkpoint of another run."""
    return ModelError(
        f"the checkpoint {log.path} comes from {source}, and is left as it is: "
        "repeat the call that began it, or choose a new path"
    )
