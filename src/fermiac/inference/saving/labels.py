"""Labels in a file, which holds those of the user's own classes as their text."""

from collections.abc import Collection, Hashable, Iterable

from fermiac.inference.runs.seeds import keys_of
from fermiac.io.packing import pack, unpack


def stand_ins(labels: Iterable[Hashable]) -> list[Hashable]:
    """What a file gives back for each label, with a number on any that would be taken for an earlier one."""
    found: dict[Hashable, None] = {}
    for position, label in enumerate(unpack(pack(list(labels)))):
        while label in found:
            label = f"{label} #{position}"
        found[label] = None
    return list(found)


def originals(saved: Collection[Hashable], given: Collection[Hashable]) -> list[Hashable]:
    """For each saved label, the given one that it stands for, or else itself."""
    own = dict(zip(keys_of(stand_ins(given)), given, strict=True))
    return [own.get(key, label) for key, label in zip(keys_of(saved), saved, strict=True)]
