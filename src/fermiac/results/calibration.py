"""Simulation-based calibration: whether true values rank uniformly among posterior draws."""

import functools
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.diagnostics import Columns, printable
from fermiac.results.diagnosis import columns_of
from fermiac.results.draws import Arrays, Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The draws that a true value is ranked among, so ranks run from 0 to this.
RANKED = 99
_FALSE_ALARMS = 0.002  # the chance that a right model fails, over all its elements
_FAULTS = (
    ("too high", "too low"),
    ("too wide", "too narrow"),
    ("skewed", "skewed"),
)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The result of `fm.calibrate`."""

    #: Ranks as one chain, with those of the log likelihood of each observed variable after the latents.
    record: Draws

    @property
    def ranks(self) -> Arrays:
        """For each latent, the rank of its true value in each simulation, from 0 to 99."""
        return {name: self.record.values[name][0] for name in self.record.latents}

    @property
    def ok(self) -> bool:
        """Whether the ranks of every element, and of the log likelihood, look uniform."""
        return not self.problems

    @property
    def problems(self) -> list[str]:
        """How the posterior of each failing element is off, worst first."""
        limit = -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / self._scores.size)
        worst = np.abs(self._scores).argmax(1)
        scores = self._scores[np.arange(len(worst)), worst]
        return [
            f"The posterior of {printable(self._columns.name(i))} "
            f"is {_FAULTS[worst[i]][int(scores[i] > 0)]} (z = {abs(scores[i]):.1f})."
            for i in self._order
            if abs(scores[i]) > limit
        ]

    @functools.cached_property
    def _columns(self) -> Columns:
        return columns_of(self.record)

    @functools.cached_property
    def _scores(self) -> Any:
        """Neyman's smooth test: the means of orthonormal polynomials of the ranks, in standard errors."""
        ranks = np.hstack([x.reshape(x.shape[1], -1) for x in self.record.values.values()])
        q, r = np.linalg.qr(np.vander(np.linspace(-1, 1, RANKED + 1), len(_FAULTS) + 1, increasing=True))
        polynomials = (q * np.sign(r.diagonal()))[:, 1:] * np.sqrt(RANKED + 1)
        return polynomials[ranks].sum(0) / np.sqrt(len(ranks))

    @property
    def _order(self) -> list[int]:
        return list(np.argsort(-np.abs(self._scores).max(1), kind="stable"))

    def plot(self) -> "Figure":
        """Histograms of the least uniform ranks, each with the band that holds 99% of uniform bars."""
        from fermiac.results.plots.calibration import draw

        return draw(self._columns, self._order, RANKED)

    def __repr__(self) -> str:
        headline = f"{'Calibrated' if self.ok else 'Not calibrated'} over {self._columns.draws} simulations."
        return "\n".join([headline, *(f"- {problem}" for problem in self.problems[:10])])
