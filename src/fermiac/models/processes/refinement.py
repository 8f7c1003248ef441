"""Chooses a process's approximation, and judges and refines it by draws from the posterior."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import spatial

from fermiac.errors import ModelError
from fermiac.models.processes.bases import Basis, Resolution, Table, basis_of, lacks_basis, stationary_part
from fermiac.models.tracing.trace import Site
from fermiac.target import Floats, Ints

FIRST_SIZE = 64  # which a step factors in about 0.1 ms
MOST_EXACT, _MOST_SIZE = 5000, 2500  # points, and knots or functions: a table of either takes minutes
_MOST_ENTRIES = 2e8  # of a dense design, which then takes 1.6 GB
#: The signal-to-noise ratio of what an approximation misses, per coordinate. It moves the posterior mean by
#: about twice as many standard deviations. Up to `_CHEAP` coordinates the first is aimed at, and then the
#: second. The third is a problem.
_FINE, _FAIR, _COARSE, _CHEAP = 0.004, 0.03, 0.06, 400
_STEP, _LEAP = 1.25, 5  # factors on the size: between those that are tried, and the most in one round
_ECHO = 0.01  # the correlation of a point with its mirror image in a side of the box
_PATTERN = 4.0  # standard errors by which the scores of neighbours may agree
_UNRESOLVED = 0.01  # the share of a process's variance that an approximation misses, from which it can hide
_TABLE_ERROR = 0.05  # in log likelihood: a table's last coefficient, which is several times its error
_JUDGED = 16  # draws of the kernel's parameters at which an approximation is tried


class Evidence(NamedTuple):
    """What draws from the posterior say of one process."""

    theta: Floats  # (draw, parameter)
    scores: Floats  # of the rest of the model in its distinct values: (some draws, point)
    table_error: float
    prior_theta: Floats


class Refiner:
    """For one process at its `used` points. It is `summed` out or not, and may be so `alone`."""

    def __init__(self, site: Site, used: Ints, summed: bool, alone: bool) -> None:
        self.name, self.d, self.used, self.summed = site.name, site.d, used, summed
        self._unknown = self.d.moving & (self.d.roles != "scale")
        one_scale = np.count_nonzero(self.d.roles == "scale") == 1
        self._tabulable = alone and one_scale and list(self.d.roles[self._unknown]) in ([], ["length"])

    def first(self, typical: Floats) -> Resolution:
        """A coarse start, or the exact process."""
        d, count, obstacle = self.d, len(self.used), lacks_basis(self.d)
        if d.method == "basis" and obstacle:
            raise ModelError(
                f'{self.name} has no method "basis", since {obstacle}: use "neighbours" or "exact"'
            )
        if (count if d.method == "exact" else d.size or 0) > MOST_EXACT:
            raise ModelError(
                f"{self.name} would factor a matrix of {d.size or count:,} rows, but the limit is "
                f"{MOST_EXACT:,}: leave out method= and size="
            )
        exact = d.method == "exact" or (
            not d.method and not d.size and count <= FIRST_SIZE * (1 + self.summed)
        )
        if exact and not (self._tabulable and count > FIRST_SIZE):
            return Resolution("exact", count, typical)
        sines = d.method == "basis" or not (d.method or self.summed or obstacle or d.points.shape[1] > 2)
        size = min(d.size or FIRST_SIZE, FIRST_SIZE)
        return Resolution("basis" if sines else "neighbours", size, typical, 0.5 * self._extent)

    @functools.cached_property
    def _extent(self) -> Any:
        extent = np.ptp(self.d.distinct[0][self.used], 0)
        return np.where(extent > 0, extent, extent.max() or 1.0)

    def refined(self, basis: Basis, evidence: Evidence) -> Resolution | None:
        """A better resolution, or None if this one serves or none can."""
        old, d, count = basis.resolution, self.d, len(self.used)
        new = old._replace(typical=np.median(evidence.theta, 0), margins=self._margins(evidence))
        hides, loss = self._hides_detail(basis, evidence), self._loss(basis, evidence)
        size = count if d.method == "exact" else d.size or old.size
        faulty = (
            self._echoes(basis, evidence) or not self._covers(old.table, evidence) or loss > _aim(old.size)
        )
        if not (d.size or d.method == "exact") and (hides or faulty):
            size = self._size(new, evidence, _LEAP * old.size if hides else old.size)
        near = size > count / 2 if old.method == "neighbours" else size > 2 * count
        if d.method == "exact" or (
            not d.method and not d.size and (near or (count <= _CHEAP and self._tabulable))
        ):
            new, size = new._replace(method="exact"), count
        new = new._replace(size=size, rough=self.summed and size > _CHEAP)
        if self._tabulable and size > FIRST_SIZE:
            new = new._replace(table=self._table(old, size, evidence, hides))
        stuck = (
            loss > _aim(old.size) and size == old.size and loss < 2 * self._loss(self._basis(new), evidence)
        )
        unchanged = size == old.size and new.method == old.method and not self._echoes(basis, evidence)
        return None if unchanged and self._covers(old.table, evidence) and (stuck or not faulty) else new

    def problem(self, basis: Basis, evidence: Evidence) -> str | None:
        """A sentence for the verdict, if the approximation does not suit these draws."""
        resolution, count = basis.resolution, len(self.used)
        if (table := resolution.table) and table.nodes > 1:
            logs = self._log_lengths(evidence.theta)
            outside = np.mean((logs < table.low) | (logs > table.high))
            if outside > 0.002 or evidence.table_error > 4 * _TABLE_ERROR:
                return (
                    f"The likelihood of {self.name} was tabulated for lengths from {math.exp(table.low):.3g} "
                    f"to {math.exp(table.high):.3g}, which does not suit the draws. Give the length a "
                    "tighter prior."
                )
        if self._loss(basis, evidence) > _COARSE or self._hides_detail(basis, evidence):
            ways = ['method="exact"'] * (count <= MOST_EXACT) + ["a larger size="] * (
                resolution.size < MOST_EXACT
            )
            return (
                f"The approximation of {self.name} is too coarse for the detail in the data. Give fm.gp "
                f"{' or '.join(ways) or 'fewer points'}, use a smoother kernel, or rule out short "
                "lengths by a prior."
            )
        if self._echoes(basis, evidence, 3 * _ECHO):
            return f'The lengths of {self.name} are too long for its basis. Give fm.gp method="neighbours".'
        return None

    def _basis(self, resolution: Resolution) -> Basis:
        return basis_of(self.d, self.used, resolution)

    def _kernels(self, theta: Floats) -> list[Any]:
        return [self.d.kernel_at(x) for x in theta[:: -(-len(theta) // _JUDGED)]]

    def _loss(self, basis: Basis, evidence: Evidence) -> float:
        """The variance that is missed, times the information in the cell of a knot."""
        if basis.is_exact:
            return 0.0
        cells = spatial.KDTree(basis.scaled[basis.knots]).query(basis.scaled)[1]
        crowding = np.bincount(cells)[cells].mean()
        missed = np.mean([basis.missed(kernel) for kernel in self._kernels(evidence.theta)])
        return float(missed * crowding * np.mean(evidence.scores[:, self.used] ** 2))

    def _hides_detail(self, basis: Basis, evidence: Evidence) -> bool:
        """Whether neighbouring residuals agree, as they do under lengths too short for the basis."""
        if basis.is_exact or not self._unknown.any() or len(self.used) < 2:
            return False
        shortest = np.where(self.d.roles == "length", evidence.prior_theta.min(0) / (1 + self._unknown), 1)
        kernel = self.d.kernel_at(np.where(self.d.roles == "period", basis.resolution.typical, shortest))
        if basis.resolution.method != "basis" and basis.missed(kernel) < _UNRESOLVED:
            return False
        if basis.resolution.method == "basis" and basis.covariance(kernel).sum() > 1 - _UNRESOLVED:
            return False
        scores = evidence.scores[:, self.used]
        products = scores * scores[:, spatial.KDTree(basis.scaled).query(basis.scaled, 2)[1][:, 1]]
        return bool(np.mean(products.sum(1) / np.sqrt(2 * np.sum(products**2, 1))) > _PATTERN)

    def _size(self, resolution: Resolution, evidence: Evidence, least: int) -> int:
        """The smallest from `least` on that has room to spare."""
        count = len(self.used)
        most = min(_MOST_SIZE, int(_MOST_ENTRIES / count) if resolution.method == "basis" else count)
        size, most = min(least, most), min(most, _LEAP * resolution.size)
        while (
            size < most and self._loss(self._basis(resolution._replace(size=size)), evidence) > _aim(size) / 2
        ):
            size = min(math.ceil(size * _STEP), most)
        return size

    def _correlations(self, evidence: Evidence, steps: Any) -> Any:
        """Of the stationary terms, on average over the draws, at each of some steps from a point."""
        parts = [part for part in map(stationary_part, self._kernels(evidence.theta)) if part]
        return np.mean(
            [x.between(steps, 0 * steps) / x.between(0 * steps, 0 * steps) for x in parts] or [np.zeros(())],
            0,
        )

    def _margins(self, evidence: Evidence) -> Any:
        reaches = np.outer(np.geomspace(0.01, 100, 60), self._extent)
        echoes = self._correlations(evidence, 2 * reaches[..., None] * np.eye(len(self._extent)))
        far = np.sum(np.broadcast_to(echoes, reaches.shape)[:-1] > _ECHO / 3, 0)
        return reaches[far, np.arange(len(far))]

    def _echoes(self, basis: Basis, evidence: Evidence, limit: float = _ECHO) -> bool:
        if basis.resolution.method != "basis":
            return False
        return bool(np.any(self._correlations(evidence, 2 * np.diag(basis.resolution.margins)) > limit))

    def _log_lengths(self, theta: Floats) -> Any:
        return np.log(theta[:, self._unknown.argmax()])

    def _covers(self, table: Table | None, evidence: Evidence) -> bool:
        if table is None or table.nodes == 1:
            return True
        logs = self._log_lengths(evidence.theta)
        room = min(logs.min() - table.low, table.high - logs.max())
        return bool(room > logs.std() and evidence.table_error < _TABLE_ERROR)

    def _table(self, old: Resolution, size: int, evidence: Evidence, hides: bool) -> Table:
        """Over the draws with room to spare, and far beyond an end that held them back."""
        if not self._unknown.any():
            return Table(0.0, 0.0, 1, 0.0)
        logs, before = self._log_lengths(evidence.theta), old.table
        room = (2.5 if size == old.size else 3.5) * logs.std()
        low, high = logs.min() - room, logs.max() + room
        if before:
            width = before.high - before.low
            low -= width * (logs.min() < before.low)
            high += width * (logs.max() > before.high)
        if hides:  # down to the spacing of the knots
            low = min(low, float(np.mean(np.log(self._extent)) - np.log(size) / len(self._extent)))
        count = 8 + math.ceil(1.5 * (high - low))
        if before and evidence.table_error > _TABLE_ERROR and high - low > 0.6 * (before.high - before.low):
            count = max(count, math.ceil(1.5 * before.nodes))
        power = np.cov(logs, np.log(evidence.theta[:, 0]))[0, 1] / logs.var()
        return Table(low, high, min(count, 60), float(np.nan_to_num(power).clip(0, 6)))


def _aim(size: int) -> float:
    return _FINE if size <= _CHEAP else _FAIR
