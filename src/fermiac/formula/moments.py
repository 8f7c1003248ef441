"""The means and cross-products of a design matrix, which set the scale of the default priors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.formula.spelling import listed
from fermiac.runtime import blas

_ROUNDING = 1e-14  # of a column's mean: a smaller spread is the noise of the arithmetic
_COLLINEAR = 1e-9  # of a column's size, left by the others: less leaves a posterior too few digits
_INVOLVED = 1e-6  # the least weight with which a column is named as part of a collinear set


def triangle_of(matrix: Any) -> Any:
    """The R of a QR factorisation, with no negative entry on its diagonal."""
    root: Any = np.linalg.qr(matrix, "r")
    return root * np.where(np.diag(root) < 0, -1, 1)[:, None]


def moments_of(matrix: Any) -> Any:
    """A short matrix with the same mean cross-products. Its first row is the means; the rest is centred."""
    means = matrix.mean(0)
    with blas.one_thread():  # so that the priors do not depend on the cores
        centred = triangle_of((matrix - means) / np.sqrt(len(matrix)))
    return np.vstack([means, centred * (np.linalg.norm(centred, axis=0) > _ROUNDING * abs(means))])


def whitening(moments: Any, names: Sequence[str], way_out: str) -> Any:
    """The upper triangular W that makes the columns orthonormal, as `X @ W`. Collinear ones are refused."""
    spreads, sizes = np.linalg.norm(moments[1:], axis=0), np.linalg.norm(moments, axis=0)
    root = triangle_of(np.vstack([moments, np.zeros((len(names), len(names)))]))
    for i in np.flatnonzero(abs(np.diag(root)) <= _COLLINEAR * spreads + _ROUNDING * sizes)[:1]:
        if not spreads[i]:
            raise constant_column(names[i], moments[0, i], way_out)
        weights = abs(np.linalg.solve(root[:i, :i], root[:i, i])) * sizes[:i]
        others = [name for name, x in zip(names, weights, strict=False) if x > _INVOLVED * spreads[i]]
        raise ModelError(
            f"{names[i]} is collinear with {listed(others)}, so the data cannot tell their effects apart: "
            f"drop one from the formula{way_out}"
        )
    return np.linalg.inv(root)


def constant_column(name: str, value: float, way_out: str) -> ModelError:
    return ModelError(
        f"{name} is constant, at {value:g} in every row, so the data cannot tell its effect: drop it from "
        f"the formula{way_out}"
    )


def unit_coefficients(moments: Any) -> Any | None:
    """The coefficients that give 1 in every row, if any do: the intercept, or all levels of a factor."""
    one, sizes = np.eye(len(moments), 1)[:, 0], np.linalg.norm(moments, axis=0)
    for i in np.flatnonzero((sizes > 0) & ~moments[1:].any(0))[:1]:
        return np.eye(len(sizes))[i] / moments[0, i]
    weights = np.linalg.lstsq(moments / np.where(sizes > 0, sizes, 1), one)[0] / np.where(sizes > 0, sizes, 1)
    return weights if np.linalg.norm(moments @ weights - one) < _COLLINEAR else None
