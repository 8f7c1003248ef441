"""The log predictive density of held-out rows, from fits without them."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fermiac.distributions.numerics import generator_of
from fermiac.errors import FitWarning, warn
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.runs.settings import usable
from fermiac.math import logsumexp
from fermiac.models import Model
from fermiac.models.batch import count_of
from fermiac.models.predictive.held_out import HeldOut, held_likelihood, held_out, is_normal_whole
from fermiac.models.predictive.pointwise_likelihood import Pointwise
from fermiac.results import Draws, Evidence
from fermiac.results.evidence import bridge_sampling
from fermiac.runtime.parallel import blocks_of
from fermiac.target import Values

_HELD = 1 << 25  # values in the draws of the refits that are in memory at once, which take 256 MB
_OPTIONS = "draws", "chains", "warmup", "thin", "sampler", "cores", "progress"
_OVERLAP = 0.15  # the error of a bridge, up to which its two fits overlap enough for that error to be known
_SPLITS = 5  # of a bridge in two, which bounds a row's further fits at 31

#: A stepping stone: the weight of a row in a fit, and its log likelihood at each draw of that fit.
Stone = tuple[float, Any]


class Refits:
    """Fits of an outcome's model, with its options, that leave out rows of a likelihood."""

    def __init__(self, outcome: Outcome, likelihood: Pointwise, rng: Any) -> None:
        self._outcome, self._likelihood, self._rng = outcome, likelihood, generator_of(rng)
        self._model, self._guide = outcome.origin.model_for("a refit").verified(), outcome.draws.pooled()
        self._problems: list[list[str]] = []  # of each refit

    def by_fold(self, folds: Any) -> Any:
        """Each row's score under the fit without its fold, from the number of each row's fold."""
        scores, members = np.empty(len(folds)), [np.flatnonzero(folds == i) for i in np.unique(folds)]
        for rows, part, refit in self._without(members):
            draws = refit.pooled()
            scores[rows] = log_means(held_likelihood(self._model, part, rows, draws, self._guide), draws)
        self._warn()
        return scores

    def each(self, rows: Any) -> Any:
        """The score of each of these rows given all others.

        An outlier's likelihood lies beyond the draws of the fit without it, so their mean would be far too
        low. The score is also the ratio of the two fits' evidences, which bridge sampling finds from both.
        """
        found = [self._bridged(*refit) for refit in self._without(rows[:, None])]
        if rough := sum(not overlap for _, overlap in found):
            warn(
                f"Even with refits, the scores of {rough:,} values of {self._likelihood.name} are rough: the "
                "posteriors with and without each lie too far apart. Use a likelihood with heavier tails."
            )
        self._warn()
        return [score for score, _ in found]

    def _bridged(self, rows: Any, part: HeldOut, refit: Draws) -> tuple[float, bool]:
        def stone(likelihood: Pointwise, weight: float, draws: Draws) -> Stone:
            return weight, draws.by_chain(likelihood.at(draws.pooled())[:, 0])

        ends = (0.0, refit), (1.0, self._outcome.draws)
        marginal = held_likelihood(self._model, part, rows, refit.pooled(), self._guide)
        direct = _bridge(*(stone(marginal, *end) for end in ends))
        if direct.se <= _OVERLAP or is_normal_whole(self._model.trace.sites[part.name]):
            return direct.log, direct.se <= _OVERLAP
        plain = held_likelihood(self._model, part, rows)

        def stepped(low: Stone, high: Stone, splits: int) -> tuple[float, bool]:
            """By way of fits in which the row counts in part. Its pull grows fastest near a weight of 0."""
            if (step := _bridge(low, high)).se <= _OVERLAP or not splits:
                return step.log, step.se <= _OVERLAP
            weight = (low[0] * high[0]) ** 0.5 or high[0] / 8
            (between,) = self._fits([held_out(self._model, self._likelihood, rows, weight)])
            middle = stone(plain, weight, between)
            first, second = stepped(low, middle, splits - 1), stepped(middle, high, splits - 1)
            return first[0] + second[0], first[1] and second[1]

        return stepped(stone(plain, *ends[0]), stone(plain, *ends[1]), _SPLITS)

    def _without(self, folds: Any) -> Iterator[tuple[Any, HeldOut, Draws]]:
        parts = [held_out(self._model, self._likelihood, rows) for rows in folds]
        return zip(folds, parts, self._fits(parts), strict=True)

    def _fits(self, models: Sequence[Model]) -> Iterator[Draws]:
        from fermiac.inference.batch import sample_many  # which is built on Fit, as this serves it
        from fermiac.inference.fit import behind

        known: dict[str, Any] = {**self._outcome.origin.options, "draws": self._outcome.draws.shape[1]}
        options = {name: known[name] for name in _OPTIONS if name in known}
        usable(options.get("sampler"))
        for block in blocks_of(len(models), _HELD // sum(x.size for x in self._guide.values())):
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                fits = sample_many(models[block], **options, init=known.get("init") or None, rng=self._rng)
            if fits.unfinished:  # Ctrl-C is meant for the whole cross-validation
                raise KeyboardInterrupt
            for error in fits.failed.values():
                error.add_note("This happened in a fit without some of the data, for cross-validation.")
                raise error
            self._problems += [fit.problems for fit in fits.values()]
            yield from (behind(fit).draws for fit in fits.values())

    def _warn(self) -> None:
        if doubtful := [problems for problems in self._problems if problems]:
            count = f"{len(doubtful):,} of {len(self._problems):,}"
            headline = f"The scores should not be trusted, as {count} refits are not ok. The first:"
            warn("\n".join([headline, *doubtful[0]]))


def _bridge(low: Stone, high: Stone) -> Evidence:
    """The log ratio of the evidences of two fits, in the second of which a row weighs more."""
    gain, lighter = high[0] - low[0], np.fmax(low[1].ravel(), -np.inf)  # NaN is an invalid parameter
    if not (np.isfinite(lighter).any() and np.isfinite(high[1]).all()):
        return Evidence(-np.inf, np.inf)
    return bridge_sampling(gain * high[1], gain * lighter)


@np.errstate(all="ignore")
def log_means(likelihood: Pointwise, draws: Values) -> Any:
    """The log of each observation's mean likelihood over the draws."""
    return np.concatenate([logsumexp(x, 0) for x in likelihood.blocks(draws)]) - np.log(count_of(draws))
