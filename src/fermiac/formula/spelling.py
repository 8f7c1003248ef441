"""Errors for a name that is not among those allowed."""

import difflib
from collections.abc import Iterable

from fermiac.errors import ModelError

_MOST_LISTED = 20  # names, which is about two lines


def listed(names: Iterable[object]) -> str:
    """The first names, in quotes."""
    texts = [repr(str(name)) for name in names]
    return ", ".join(texts[:_MOST_LISTED] + ["..."] * (len(texts) > _MOST_LISTED))


def unknown(complaint: str, name: object, known: Iterable[str]) -> ModelError:
    """The error for a misspelt name, with the nearest known ones, or else all of them."""
    folded = {x.casefold(): x for x in known}
    text = str(name).casefold()
    near = difflib.get_close_matches(text, folded) or [x for x in folded if f"[{text}]" in x]
    advice = f"did you mean {listed(map(folded.get, near))}?" if near else f"choose from {listed(known)}"
    return ModelError(f"{complaint} {name!r}: {advice}")
