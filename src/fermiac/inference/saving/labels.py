"""Labels as a file holds them: one of the user's own class is saved as its text."""

from collections.abc import Collection, Hashable, Iterable

from fermiac.inference.runs.seeds import keys_of
from fermiac.io.packing import pack, unpack


def saved_labels(labels: Iterable[Hashable]) -> list[Hashable]:
    """Each label as it comes back from a file. One that would repeat an earlier one gets a number."""
    found: dict[Hashable, None] = {}
    for position, label in enumerate(unpack(pack(list(labels)))):
        while label in found:
            label = f"{label} #{position}"
        found[label] = None
    return list(found)


def original_labels(saved: Collection[Hashable], given: Collection[Hashable]) -> list[Hashable]:
    """For each saved label, the given one that it stands for, or else itself."""
    own = dict(zip(keys_of(saved_labels(given)), given, strict=True))
    return [own.get(key, label) for key, label in zip(keys_of(saved), saved, strict=True)]
