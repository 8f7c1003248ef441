"""The effects of a grouping, as in `(1 + x | g)`: a row of `u_g` for each group, picked by its code."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fermiac.distributions import Distribution, Exponential, LKJCorr, MvNormal, Normal
from fermiac.errors import ModelError
from fermiac.formula.design import DataRows, Design
from fermiac.formula.latents import Latents
from fermiac.formula.moments import constant_column, moments_of, whitening
from fermiac.formula.parsing import INTERCEPT, Term, Varying
from fermiac.graph import Array
from fermiac.models import track


def group_labels(rows: DataRows, grouping: Term) -> Any:
    """Each row's group. That of `a:b` is the two labels with a colon between, and any other one escaped."""
    columns = [rows.labels(x) for x in grouping]
    if len(columns) == 1:
        return columns[0]
    return functools.reduce(lambda a, b: a + ":" + b, map(_as_text, columns))


def _as_text(labels: Any) -> Any:
    """A whole number reads the same whether or not other rows have fractions."""
    text = labels.astype(str)
    if np.asarray(labels).dtype.kind == "f":
        text = text.str.removesuffix(".0")
    return text.str.replace("\\", "\\\\").str.replace(":", "\\:")


class GroupEffects:
    """The terms that vary by one grouping. `name` ends the names of their variables."""

    def __init__(self, rows: DataRows, latents: Latents, name: str, parts: Sequence[Varying]) -> None:
        self._latents, self._name = latents, name
        matrices = [rows.matrix(part.terms) for part in parts]
        labels = [label for matrix in matrices for label in matrix.names]
        self._matrix = Design(labels, np.hstack([matrix.values for matrix in matrices]))
        if twice := [label for label in labels if labels.count(label) > 1]:
            raise ModelError(
                f"{twice[0]} varies by {name} in two terms: keep one, and write (0 + x | g) for a slope "
                "without an intercept"
            )
        joint = [m.names for m, part in zip(matrices, parts, strict=True) if part.correlated and m.names[1:]]
        if len(joint) > 1:
            raise ModelError(f"{name} has two sets of correlated effects: join them, or write one with ||")
        self._correlated = [labels.index(label) for names in joint for label in names]
        self._moments = rows.remember(f"moments of u_{name}", lambda: moments_of(self._matrix.values))
        self._sizes = np.linalg.norm(self._moments, axis=0)

    def declare(self, dim: str, codes: Any, spread: float) -> Array:
        """What the effects add to each row. `spread` is that of the linear predictor."""
        latents, name, (labels, values) = self._latents, self._name, self._matrix
        for i in np.flatnonzero(self._sizes == 0):
            raise constant_column(labels[i], 0, "")
        dims = [dim, latents.dimension(f"{name}_term", labels)]
        default = Exponential(self._sizes / spread)  # as in rstanarm
        if self._has_standard_priors():
            u, values = self._standardised(dims, Exponential(1 / spread))
        elif self._correlated:
            u = self._effects(name, self._covariance(name, dims[1], default), dims)
        else:
            sd = latents.spreads(f"sd_{name}", labels, dims[1], default)
            d, dims = (Normal(0, sd), dims) if labels[1:] else (Normal(0, sd[0]), dims[:1])
            u = latents.declare(f"u_{name}", d, dims, text=f"Normal(0, sd_{name})")
        picked = [u[codes, i] for i in range(len(labels))] if labels[1:] else [u[codes]]
        terms = [x if labels[i] == INTERCEPT else x * values[:, i] for i, x in enumerate(picked)]
        return sum(terms[1:], terms[0])

    def _has_standard_priors(self) -> bool:
        """Whether the priors are for the effects of orthonormalised columns.

        The spread of intercepts, and their correlation with slopes, depend on where a column has its 0. So a
        default prior for them would not survive a shift, and far from 0 the two are hard to sample.
        """
        name, labels = self._name, self._matrix.names
        asked = [f"cor_{name}", f"sd_{name}", *(f"sd_{name}[{label}]" for label in labels)]
        has_intercept = any(labels[i] == INTERCEPT for i in self._correlated)
        return has_intercept and all(self._latents.given(x) is None for x in asked)

    def _standardised(self, dims: list[str], default: Distribution) -> tuple[Array, Any]:
        """The effects under such priors, and their columns. What is in the data's units is tracked."""
        name, (labels, values), block = self._name, self._matrix, self._correlated
        basis = np.diag(1 / self._sizes)
        basis[np.ix_(block, block)] = whitening(self._moments[:, block], [labels[i] for i in block], "")
        standard = self._covariance(f"{name}_std", dims[1], default)
        covariance = basis @ standard @ basis.T
        sd = track(f"sd_{name}", np.sqrt(np.diagonal(covariance)), dims[1])
        correlation = (covariance / np.outer(sd, sd))[np.ix_(block, block)]
        track(f"cor_{name}", np.where(np.eye(len(block), dtype=bool), 1.0, correlation), self._axes(dims[1]))
        u = self._effects(f"{name}_std", standard, dims)
        self._latents.listing.append((f"sd_{name}, cor_{name}, u_{name}", "those, in the data's own units"))
        track(f"u_{name}", u @ basis.T, dims)
        return u, values @ basis

    def _effects(self, name: str, covariance: Array, dims: list[str]) -> Array:
        text = f"MvNormal(0, from sd_{name} and cor_{name})"
        return self._latents.declare(f"u_{name}", MvNormal(0, covariance), dims, text=text)

    def _axes(self, term: str) -> list[str]:
        """The dimensions of the correlation matrix, given that of all terms."""
        labels, name = self._matrix.names, self._name
        among = [labels[i] for i in self._correlated]
        first = term if among == labels else self._latents.dimension(f"{name}_term_1", among)
        return [first, self._latents.dimension(f"{name}_term_2", among)]

    def _covariance(self, name: str, term: str, default: Distribution) -> Array:
        latents, labels, size = self._latents, self._matrix.names, len(self._correlated)
        sd = latents.spreads(f"sd_{name}", labels, term, default)
        d = latents.given(f"cor_{name}") or LKJCorr(size, 1)
        if not isinstance(d, LKJCorr) or d.shape != (size, size):
            raise ModelError(f"the prior for cor_{name} must be fm.LKJCorr({size}, eta), not {d!r:.60}")
        correlation = latents.declare(f"cor_{name}", d, self._axes(term))
        if size < len(labels):
            spread_out = np.eye(len(labels))[:, self._correlated]
            correlation = spread_out @ correlation @ spread_out.T + np.diag(1 - spread_out.sum(1))
        covariance: Array = np.outer(sd, sd) * correlation
        return covariance
