"""The coefficients `b`, in the data's own units, and their priors.

The default is Zellner's g-prior: independent normals for the coefficients of the orthonormalised columns. So
it means the same after any shift or rescaling of a column, also inside an interaction or a polynomial.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fermiac.distributions import Distribution, HalfCauchy, InverseGamma, Normal
from fermiac.errors import ModelError
from fermiac.formula.blocks import PriorBlock, joined, normal_of
from fermiac.formula.latents import REAL, WIDTH, Latents, slopes_of
from fermiac.formula.moments import constant_column, unit_coefficients, whitening
from fermiac.formula.outcomes import Scale
from fermiac.graph import Array
from fermiac.models import track

_RELEVANT = 0.2  # the share of coefficients that the horseshoe expects to be far from 0
_SLAB_DEGREES = 4  # of freedom of the Student t that those follow, as in brms


class CommonEffects:
    """The vector `name`, for columns with these labels and moments. `leading` dimensions repeat it.

    With `centred`, something else stands for the intercept, as the cuts of an ordinal outcome do.
    """

    def __init__(
        self,
        latents: Latents,
        name: str,
        labels: list[str],
        moments: Any,
        scale: Scale,
        leading: Sequence[str],
        centred: bool,
    ) -> None:
        self._latents, self._name, self._labels, self._moments = latents, name, labels, moments
        self._scale, self._leading = scale, leading
        self._centred = centred or len(slopes_of(labels)) < len(labels)

    def declare(self, rows: int) -> Array:
        """The coefficients, as a latent or, under the horseshoe, as a tracked value."""
        latents, name, labels = self._latents, self._name, self._labels
        sparse = isinstance(given := latents.given(name), str)
        if sparse and given != "horseshoe":
            raise ModelError(f'the prior for {name} must be a distribution or "horseshoe", not {given!r}')
        blocks = latents.blocks(name, labels, REAL, [] if sparse else slopes_of(labels))
        claimed = {i for block in blocks for i in block.positions}
        shrunk = [i for i in slopes_of(labels) if sparse and i not in claimed]
        default = [i for i in range(len(labels)) if i not in claimed and i not in shrunk]
        shear = np.zeros((len(labels), len(labels)))
        if default:
            d, unit = self._g_prior(default)
            # What the other coefficients add to the mean row is taken from the default intercept.
            shear[default] = np.outer(unit, self._moments[0])
            shear[:, default] = 0
            self._list_default(default, d, shear[default].any(1))
            blocks = [PriorBlock(default, d), *blocks]
        latents.list_rows(name, labels, blocks[bool(default) :])
        dims = [*self._leading, latents.dimension(f"{name}_term".removeprefix("b_"), labels)]
        if not shrunk:
            return latents.declare(name, joined(blocks, shear), dims, text="")
        b: Array = track(name, self._with_horseshoe(shrunk, blocks, shear, rows), dims)
        return b

    def _g_prior(self, positions: list[int]) -> tuple[Distribution, Any]:
        """The default prior of these columns, and the coefficients that add 1 to each row, or zeros."""
        moments, (location, spread) = self._moments[:, positions], self._scale
        if (unit := unit_coefficients(moments)) is None:
            unit = np.zeros(len(positions))
            if self._centred:
                moments[0] = 0
            else:  # the slopes alone must reach the outcome
                spread = np.hypot(location, spread)
        way_out = f', or give {self._name} a prior, as in priors={{"{self._name}": fm.Normal(0, 1)}}'
        root = whitening(moments, [self._labels[i] for i in positions], way_out)
        return normal_of(location * unit, WIDTH * spread * root), unit

    def _list_default(self, positions: list[int], d: Any, sheared: Any) -> None:
        sds = np.linalg.norm(d.chol, axis=1) if d.event_ndim else d.sigma
        for i, mean, sd, moved in zip(positions, d.mu, sds, sheared, strict=True):
            remarks = [", jointly"] * d.event_ndim + [", with the other columns at their means"] * int(moved)
            text = f"Normal({mean + 0:.4g}, {sd:.4g}){''.join(remarks)}"
            self._latents.listing.append((f"{self._name}[{self._labels[i]}]", text))

    def _with_horseshoe(self, shrunk: list[int], blocks: list[PriorBlock], shear: Any, rows: int) -> Array:
        latents, name = self._latents, self._name
        others = sorted(i for block in blocks for i in block.positions)
        slopes = self._horseshoe(shrunk, rows)
        if not others:
            return slopes
        dim = latents.dimension(f"{name}_unshrunk_term", [self._labels[i] for i in others])
        moved = [PriorBlock([others.index(i) for i in block.positions], block.d) for block in blocks]
        d = joined(moved, shear[np.ix_(others, others)])
        rest = latents.declare(f"{name}_unshrunk", d, [*self._leading, dim], text="")
        rest = rest - slopes @ shear[np.ix_(others, shrunk)].T
        return np.concatenate([rest, slopes], axis=-1)[..., np.argsort(others + shrunk)]

    def _horseshoe(self, positions: list[int], rows: int) -> Array:
        """The regularised horseshoe of Piironen and Vehtari (2017), on the standardised columns."""
        latents, name, labels = self._latents, self._name, [self._labels[i] for i in positions]
        sds = np.linalg.norm(self._moments[self._centred * 1 :, positions], axis=0)
        for i in np.flatnonzero(sds == 0):
            raise constant_column(labels[i], self._moments[0, positions[i]], "")
        dims = [*self._leading, latents.dimension(f"{name}_shrunk_term", labels)]
        latents.listing.append((name, "horseshoe, on standardised columns"))
        overall = latents.scalar(f"{name}_global", HalfCauchy(_RELEVANT / (1 - _RELEVANT) / np.sqrt(rows)))
        slab = latents.scalar(f"{name}_slab", InverseGamma(_SLAB_DEGREES / 2, _SLAB_DEGREES / 2))
        local = latents.declare(f"{name}_local", HalfCauchy(1), dims)
        z = latents.declare(f"{name}_z", Normal(0, 1), dims)
        scales: Array = self._scale.spread / sds / np.sqrt((overall * local) ** -2 + 1 / (WIDTH**2 * slab))
        return z * scales
