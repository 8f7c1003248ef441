"""Seeds that repeat a run, and a random stream for each data set of a batch from its label alone."""

import collections
import datetime
import hashlib
import numbers
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


def seed_of(rng: Any, generator: np.random.Generator) -> Any:
    """What repeats a run that was given `rng`: a seed, or else the state of its unused generator."""
    sequence: Any = generator.bit_generator.seed_seq
    if rng is None or isinstance(rng, int | np.integer):
        return int(sequence.entropy)
    return generator.bit_generator.state


def generator_at(seed: Any) -> np.random.Generator:
    """The generator for a seed or a state."""
    if not isinstance(seed, Mapping):
        return np.random.default_rng(seed)
    if (name := seed["bit_generator"]) not in _GENERATORS:
        raise ModelError(f"a run with the generator {name} cannot go on: use one of {', '.join(_GENERATORS)}")
    generator = np.random.Generator(getattr(np.random, name)(0))
    generator.bit_generator.state = seed
    return generator


def keys_of(labels: Iterable[Hashable]) -> list[int]:
    """A different 128-bit number for each label, the same in every process.

    Labels that nothing but their identity tells apart, such as two bare objects, go by their order.
    """
    seen, keys = collections.Counter[str](), []
    for text in map(_spelt, labels):
        keys.append(int.from_bytes(hashlib.blake2b(f"{seen[text]} {text}".encode(), digest_size=16).digest()))
        seen[text] += 1
    return keys


def _spelt(label: Any) -> str:
    """Equal labels are spelt alike, whether they come from Python, NumPy or pandas."""
    if isinstance(label, np.datetime64):
        label = label.astype("datetime64[us]").item()
    elif isinstance(label, np.timedelta64):
        label = label.astype("timedelta64[us]").item()
    elif isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, numbers.Real):
        return str(int(label) if label % 1 == 0 else float(label))  # type: ignore[call-overload]
    if isinstance(label, datetime.date):
        return label.isoformat().removesuffix("T00:00:00")
    if isinstance(label, datetime.timedelta):
        return f"{label.total_seconds()} seconds"
    if isinstance(label, tuple):
        return f"({', '.join(map(_spelt, label))})"
    if isinstance(label, frozenset):
        return f"{{{', '.join(sorted(map(_spelt, label)))}}}"
    if not isinstance(label, str) and _ADDRESS.search(repr(label)):
        return _ADDRESS.sub("", ascii((label, getattr(label, "__dict__", None))))
    return ascii(label)
