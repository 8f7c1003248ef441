"""A linear predictor: the sum of a formula's coefficients, group effects, curves and offsets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.distributions import HalfStudentT, LogNormal, Normal
from fermiac.errors import ModelError
from fermiac.formula import splines
from fermiac.formula.coefficients import CommonEffects
from fermiac.formula.design import DataRows, Design
from fermiac.formula.group_effects import GroupEffects, group_labels
from fermiac.formula.latents import WIDTH, Latents, slopes_of
from fermiac.formula.moments import moments_of
from fermiac.formula.outcomes import Scale
from fermiac.formula.parsing import Curve, Expression, Process, Term, Terms, label_of
from fermiac.graph import Array, Operand
from fermiac.kernels import Matern
from fermiac.models import gp, groups

_CURVE_DEGREES = 3  # of freedom: a sharp bend needs weights many times the size of the curve


def name_of(*parts: Any) -> str:
    """The parts joined as a name that a variable may have."""
    return "_".join(str(part) for part in parts if part is not None).replace("/", "_")


class Predictor:
    """The predictor of the mean or, with `parameter`, of another. `dims` names each grouping's dimension."""

    def __init__(
        self, terms: Terms, parameter: str | None, rows: DataRows, latents: Latents, dims: Mapping[Term, str]
    ) -> None:
        self._terms, self._parameter, self._dims = terms, parameter, dims
        self._rows, self._latents = rows, latents
        self.offset: Any = sum(rows.numbers(x) for x in terms.offsets)

    def declare(self, scale: Scale) -> Array:
        """A value for each row."""
        common, _ = self._common(self._matrix(), scale)
        return self._total(common, scale, None)

    def without_intercept(self, scale: Scale) -> tuple[Array, Operand]:
        """The same for an outcome whose cuts stand for the intercept, and its value at the mean row."""
        matrix = self._matrix(())
        common, centre = self._common(matrix.columns(slopes_of(matrix.names)), scale, centred=True)
        offset = self._rows.remember("mean offset", lambda: float(np.mean(self.offset)))
        return self._total(common, scale, None), centre + offset

    def for_each(self, categories: Sequence[Any], scale: Scale) -> Array:
        """A value for each row and each of these categories."""
        dim = self._latents.dimension("contrast", categories)
        common, _ = self._common(self._matrix(), scale, [dim])
        rest = np.stack([self._total(None, scale, category) for category in categories], axis=1)
        return rest if common is None else common + rest

    def _matrix(self, *first: Term) -> Design:
        """The common columns. Where `by` is a flag, the product with it is the slope of only one curve."""
        flagged = [x for x, by, period, _ in self._terms.curves if by and not period and self._sides(by)]
        return self._rows.matrix([*first, *self._terms.common, *((x,) for x in flagged)])

    def _sides(self, by: Expression) -> list[Any] | None:
        """The values of a flag: booleans, or any number with just two. Each has its own curve."""

        def sides() -> list[Any] | None:
            values = [] if self._rows.levels(by) else np.unique(self._rows.labels(by)).tolist()
            return values if len(values) == 2 else None

        found: list[Any] | None = self._rows.remember(f"sides of {by.label}", sides)
        return found

    def _common(
        self, matrix: Design, scale: Scale, leading: Sequence[str] = (), centred: bool = False
    ) -> tuple[Array | None, Operand]:
        if not matrix.names:
            return None, 0.0
        rows, name = self._rows, name_of("b", self._parameter)
        moments = rows.remember(f"moments of {name}", lambda: moments_of(matrix.values))
        coefficients = CommonEffects(self._latents, name, matrix.names, moments, scale, leading, centred)
        b = coefficients.declare(rows.remember("fitted rows", lambda: len(rows.frame)))
        return matrix.values @ b.T, b @ moments[0]

    def _total(self, common: Array | None, scale: Scale, category: Any) -> Array:
        rows, parts = self._rows, [] if common is None else [common]
        for grouping, varying in self._terms.groupings.items():
            codes = groups(self._dims[grouping], group_labels(rows, grouping))
            name = name_of(self._parameter, label_of(grouping), category)
            effects = GroupEffects(rows, self._latents, name, varying)
            parts.append(effects.declare(self._dims[grouping], codes, scale.spread))
        parts += [self._curve(curve, scale.spread, category) for curve in self._terms.curves]
        parts += [self._process(process, scale.spread, category) for process in self._terms.processes]
        parts += [self.offset] if self._terms.offsets else []
        return sum(parts[1:], parts[0]) if parts else np.zeros(len(rows.frame))

    def _process(self, process: Process, spread: float, category: Any) -> Array:
        """A Matérn process. Several columns that share a length are measured in their standard deviations."""
        rows, latents, labels = self._rows, self._latents, [x.label for x in process.columns]
        name = name_of("gp", self._parameter, *labels, category)
        points = np.column_stack([rows.numbers(x) for x in process.columns])
        sds = rows.remember(f"spreads of {name}", lambda: points.std(0))
        for label in np.array(labels)[sds == 0]:
            raise ModelError(f"{label} has only one value, so it cannot be in gp(): leave it out")
        sd = latents.scalar(f"sd_{name}", HalfStudentT(_CURVE_DEGREES, WIDTH * spread))
        if len(labels) > 1 and not process.iso:
            dim = latents.dimension(f"{name}_column", labels)
            length = latents.spreads(f"length_{name}", labels, dim, LogNormal(np.log(sds), 1))
        else:
            points, unit = (points, sds[0]) if len(labels) == 1 else (points / sds, 1.0)
            length = latents.scalar(f"length_{name}", LogNormal(np.log(unit), 1))
        latents.listing.append((name, f"gp(sd_{name}**2 * Matern({process.nu:g}, length_{name}))"))
        return gp(name, sd**2 * Matern(process.nu, length), points, process.method)

    def _curve(self, curve: Curve, spread: float, category: Any) -> Array:
        """The penalised part of a spline. The rest is among the coefficients."""
        rows, latents, (x, by, period, k) = self._rows, self._latents, curve
        name = name_of("s", self._parameter, x.label, by and by.label, period and f"{period:g}", category)
        values = rows.numbers(x)
        fitted = rows.remember(
            f"basis of {name}", lambda: splines.fit_basis(x.label, values, period, k or splines.DEFAULT_SIZE)
        )
        basis: Array = splines.basis_at(fitted, values)
        levels = by and (rows.levels(by) or self._sides(by))
        if by and not levels:
            factor = rows.numbers(by)
            spread /= rows.remember(f"size of {by.label}", lambda: float(np.sqrt(np.mean(factor**2))))
            basis = basis * factor[:, None]
        default, text = HalfStudentT(_CURVE_DEGREES, WIDTH * spread), f"Normal(0, sd_{name})"
        if not (by and levels):
            sd = latents.scalar(f"sd_{name}", default)
            return basis @ latents.declare(name, Normal(0, sd), shape=basis.shape[1], text=text)
        dim = latents.dimension(f"{name}_level", levels)
        sd = latents.spreads(f"sd_{name}", levels, dim, default)
        weights = latents.declare(name, Normal(0, sd[:, None]), [dim], basis.shape[1], text)
        heights: Array = np.sum(basis * weights[rows.codes(by, levels)], axis=1)
        return heights
