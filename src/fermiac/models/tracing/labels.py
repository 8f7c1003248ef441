"""From labels of any type to integer codes."""

from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import holds_node
from fermiac.models.tracing.observations import place


def encode(name: str, labels: Any, levels: Any, known: Any) -> tuple[Any, Any]:
    """The codes of the labels, and the dimension's labels: the `known` ones, and then any that are new."""
    if holds_node(labels):
        raise ModelError(f"the labels of {name} depend on a latent: index with the latent itself")
    distinct, positions = _distinct(name, labels)
    if levels is not None:
        order = list(_as_labels(levels).ravel())
        if len(set(order)) < len(order):
            raise ModelError(f"the levels of {name} repeat a label: list each once")
        if stray := set(distinct).difference(order, () if known is None else known):
            raise ModelError(
                f"{name} has the label {str(stray.pop())!r}, which is not among its levels: add it"
            )
    else:
        categories = getattr(getattr(labels, "dtype", None), "categories", None)
        order = list(distinct if categories is None else _as_labels(categories))
    every = list(dict.fromkeys([*(() if known is None else known), *order]))
    code = {label: i for i, label in enumerate(every)}
    return np.array([code[label] for label in distinct], np.int64)[positions], _as_labels(every)


def _as_labels(labels: Any) -> Any:
    """An array in which each label keeps its type: NumPy would turn [1, "a"] into text."""
    if not isinstance(labels, list | tuple):
        return np.asarray(labels)
    if len({type(label) for label in labels}) == 1 and np.isscalar(labels[0]):
        return np.array(labels)
    return np.array(labels, object) if labels and type(labels[0]) is list else np.fromiter(labels, object)


def _distinct(name: str, labels: Any) -> tuple[Any, Any]:
    """The sorted distinct labels, and the position of each label among them."""
    if str(getattr(labels, "dtype", "")) in ("str", "string") and not labels.isna().any():
        import pandas as pd

        positions, distinct = pd.factorize(labels, sort=True)  # without a Python string for each row
        return np.asarray(distinct), positions
    array = _as_labels(labels)
    missing = np.ma.getmaskarray(labels) if hasattr(labels, "mask") and hasattr(labels, "filled") else False
    if array.dtype != object:
        missing = missing | (array != array)
        distinct, positions = np.unique(array, return_inverse=True)
    else:
        import pandas as pd

        try:
            positions, distinct = pd.factorize(array.ravel(), sort=True)
        except TypeError:  # labels that have no order keep that of their first rows
            positions, distinct = pd.factorize(array.ravel())
        positions = positions.reshape(array.shape)
        missing = missing | (positions < 0)
    if np.any(missing):
        raise ModelError(f"{name} has no label{place(missing)}: drop those rows, or give them a label")
    return distinct, positions
