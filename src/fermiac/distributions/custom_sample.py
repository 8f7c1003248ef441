"""Draws from a user's `sample`, for any shape and any parameters."""

from typing import Any

import numpy as np

from fermiac.distributions.attributes import elements, parameters, probed_shape, select
from fermiac.errors import ModelError
from fermiac.graph import Array, Shape


def draw(d: Any, shape: Shape, rng: np.random.Generator) -> Array:
    """Draws of any shape, whether `sample` takes `size` as a leading axis or the whole, or needs scalars."""
    count = int(np.prod(shape))
    if probed_shape(d) == ():
        values = np.asarray(d.sample(count, rng=rng))
        if values.shape != (count,):
            raise ModelError(
                f"{type(d).__name__}.sample({count}) must have shape ({count},), not {values.shape}"
            )
        return values.reshape(shape)
    if count > 3 and not any(core for _, core in parameters(d)):
        few, flat = (select(d, shape, np.unravel_index(np.arange(n), shape)) for n in (3, count))
        if _sample_shape(few, 2) == (2, 3):
            return np.reshape(flat.sample(1, rng=rng), shape)
        if _sample_shape(few, 3) == (3,):
            return np.reshape(flat.sample(count, rng=rng), shape)
    return np.reshape([draw(element, (), rng) for _, element in elements(d, shape)], shape)


def _sample_shape(d: Any, size: int) -> Shape | None:
    try:
        return tuple(np.shape(d.sample(size, rng=np.random.default_rng(0))))
    except (TypeError, ValueError, IndexError):
        return None
