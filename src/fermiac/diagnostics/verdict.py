"""Whether a run can be trusted. Each problem names its variables and says what to try."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics import causes
from fermiac.diagnostics.columns import Columns, Indices, printable
from fermiac.diagnostics.statistics import FEWEST_DRAWS, GOOD_R_HAT, Statistics

BAD_R_HAT = 1.05
#: The share of sound fits in which an R-hat between `GOOD_R_HAT` and `BAD_R_HAT` may be called high.
FALSE_ALARMS = 0.01
#: Vehtari et al. (2021): with under 50 per half chain, R-hat and the ESS are themselves unreliable.
ESS_PER_CHAIN = 100
_APART = 1.1  # the R-hat from which chains that each mix well are called separate
_DEEP = 0.1  # the share of transitions at the depth limit that explains slow mixing
ENDLESS = 1e100
#: Words of the sampler's problems that explain poor mixing, so that advice to run longer would mislead.
_CAUSES = "several modes", "is improper", "is unidentified", "cut short"
_NAMED = 4  # variables that a problem lists
_EXAMINED = 40  # variables that are searched for a cause


@dataclass
class _Checked:
    columns: Columns
    statistics: Statistics
    latents: tuple[str, ...]
    stats: Mapping[str, NDArray[Any]]
    explained: bool  # whether the sampler has named the cause

    @cached_property
    def ess(self) -> NDArray[np.float64]:
        return np.minimum(self.statistics.ess_bulk, self.statistics.ess_tail)

    @cached_property
    def high_r_hat(self) -> Indices:
        """The columns with a high R-hat, worst first."""
        r_hat = self.statistics.r_hat
        unexplained = self.statistics.r_hat_chance * np.count_nonzero(r_hat > 0) < FALSE_ALARMS
        return _worst_first((r_hat > BAD_R_HAT) | ((r_hat > GOOD_R_HAT) & unexplained), -r_hat)

    @cached_property
    def low_ess(self) -> Indices:
        """The columns with a low effective sample size, worst first."""
        return _worst_first(
            (self.ess < ESS_PER_CHAIN * self.columns.chains) & (self.statistics.sd > 0), self.ess
        )

    def name(self, columns: Indices, details: Any = None, form: str = "") -> str:
        """A list of the first few columns, each with its entry of `details`."""
        names = [self.columns.name(i) for i in columns[:_NAMED]]
        if details is not None:
            names = [f"{name} ({details[i]:{form}})" for name, i in zip(names, columns, strict=False)]
        return _join(names, len(columns))


def _worst_first(chosen: NDArray[np.bool], merit: NDArray[np.float64]) -> Indices:
    (columns,) = chosen.nonzero()
    return columns[merit[columns].argsort(kind="stable")]


def _join(names: Sequence[str], count: int | None = None) -> str:
    count = count or len(names)
    names = [*names[:_NAMED], f"{count - _NAMED} more"] if count > _NAMED else names
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _not_finite(run: _Checked) -> Iterator[str]:
    (columns,) = np.isnan(run.statistics.q50).nonzero()
    if columns.size and run.columns.draws:
        yield (
            f"Some draws of {run.name(columns)} are NaN or infinite. Look for an overflow, a division by "
            "zero or the log of a negative number, and give every latent a proper prior."
        )


def _too_short(run: _Checked) -> Iterator[str]:
    if run.columns.draws < FEWEST_DRAWS:
        yield (
            f"Too few draws ({run.columns.draws} per chain) to check {_join(list(run.columns.values))}. "
            "Ask for several hundred draws per chain."
        )


def _stuck(run: _Checked) -> Iterator[str]:
    # A discrete latent may rightly keep one value. If its chains keep different ones, R-hat says so.
    values = run.columns.values
    continuous = [name for name in run.latents if values[name].dtype.kind == "f" and values[name].size]
    if not continuous or run.columns.draws < FEWEST_DRAWS:
        return
    stuck = [
        str(chain)
        for chain in range(run.columns.chains)
        if all(_still(values[name][chain]) for name in continuous)
    ]
    if stuck:
        yield (
            f"{'Chains' if stuck[1:] else 'Chain'} {_join(stuck)} got stuck: no move of {_join(continuous)} "
            "was accepted. Try another start (init=), a longer warm-up or smaller steps, and look for a jump "
            "or a hard edge in the density."
        )


def _still(chain: NDArray[Any]) -> bool:
    return bool(chain.flat[0] == chain[-1].flat[0] and (chain == chain[0]).all())


def _runaway(run: _Checked) -> Iterator[str]:
    # With nothing to hold it, a chain runs on until the floats end, and may mix well against that wall.
    (columns,) = (np.maximum(run.statistics.q95, -run.statistics.q5) > ENDLESS).nonzero()
    if columns.size and (columns := np.intersect1d(columns, run.columns.of(run.latents))).size:
        yield (
            f"The draws of {run.name(columns)} run beyond {ENDLESS:.0e}, so the posterior looks improper. "
            "Use a proper prior."
        )


def _divergences(run: _Checked) -> Iterator[str]:
    count = np.count_nonzero(run.stats.get("diverging", 0))
    if not count:
        return
    diverging = run.stats["diverging"].astype(bool)
    shifts = causes.divergent_scores(run.columns, run.latents, diverging)
    latents = run.columns.of(run.latents)
    places = [
        f"{run.columns.name(latents[i])} is {'high' if shifts[i] > 0 else 'low'}"
        for i in _worst_first(shifts != 0, -np.abs(shifts))[:3]
    ]
    suspects = _join(run.latents or list(run.columns.values))
    where = f"They gather where {_join(places)}" if places else f"They point to no one region of {suspects}"
    advice = " Try sampler=fm.NUTS(target_accept=0.99), a tighter prior or a smoother form of the model."
    yield (
        f"{count} of {diverging.size} transitions diverged, so the draws may miss part of the posterior. "
        f"{where}.{'' if run.explained else advice}"
    )


def _high_r_hat(run: _Checked) -> Iterator[str]:
    if run.high_r_hat.size:
        advice = "" if run.explained else " Try a longer warm-up and more draws, and look at the trace plot."
        yield (
            f"R-hat is high for {run.name(run.high_r_hat, run.statistics.r_hat, '#.4g')}: the chains, or "
            f"their halves, disagree.{advice}"
        )


def _low_ess(run: _Checked) -> Iterator[str]:
    if run.low_ess.size:
        advice = "" if run.explained else " Ask for more draws."
        yield (
            f"The effective sample size (ESS) is low for {run.name(run.low_ess, np.floor(run.ess), '.0f')}: "
            f"means and intervals need {ESS_PER_CHAIN * run.columns.chains} "
            f"({ESS_PER_CHAIN} per chain).{advice}"
        )


def _causes_of_slow_mixing(run: _Checked) -> Iterator[str]:
    if run.explained or not (run.high_r_hat.size or run.low_ess.size):
        return
    slow = np.union1d(run.high_r_hat, run.low_ess)
    slow = slow[run.ess[slow].argsort(kind="stable")]
    deep = np.mean(run.stats.get("reached_max_treedepth", 0))
    if deep > _DEEP:
        yield (
            f"{deep:.0%} of transitions stopped at the depth limit, which slows {run.name(slow)}. "
            "Try sampler=fm.NUTS(max_depth=12), or centre and scale the predictors."
        )
    if (suspects := _suspects(run, slow)).size:
        yield from _shapes(run, suspects)


def _suspects(run: _Checked, slow: Indices) -> Indices:
    """The slowest latent columns, taken from each variable in turn so that a long one hides no other."""
    own = [slow[np.isin(slow, run.columns.of([name]))] for name in run.latents]
    turns = [columns[turn] for turn in range(_EXAMINED) for columns in own if turn < len(columns)]
    return np.array(turns[:_EXAMINED], np.intp)


def _shapes(run: _Checked, suspects: Indices) -> Iterator[str]:
    settled, drifting = causes.settled_and_drifting(run.columns.take(suspects))
    if (apart := suspects[settled & (run.statistics.r_hat[suspects] > _APART)]).size:
        medians = [f"{median:.4g}" for median in np.median(run.columns.take(apart[:1])[:, :, 0], axis=1)]
        yield (
            f"The chains settled in different modes of {run.name(apart)} (medians of {run.name(apart[:1])}: "
            f"{_join(medians)}), so their shares of the draws mean nothing. If the modes are relabellings, "
            "order the components; otherwise weigh them with sampler=fm.SMC(), or rule some out by a prior."
        )
        return  # a rare move between modes would pass for a drift, or for a trade-off
    if (tied := causes.trading_off(run.columns, suspects)).size > 1:
        yield (
            f"{run.name(tied)} trade off: the data fix only a combination of them, so the model may be "
            "unidentified. Drop one, centre the predictors, or give them tighter priors."
        )
    if drifting.any():
        yield (
            f"The chains drift in {run.name(suspects[drifting])} without settling. If a longer run only "
            "spreads them further, the posterior is improper: use a proper prior. If not, the steps are too "
            "small."
        )


_CHECKS = (
    _not_finite,
    _too_short,
    _stuck,
    _runaway,
    _divergences,
    _high_r_hat,
    _low_ess,
    _causes_of_slow_mixing,
)


def find_problems(
    columns: Columns,
    statistics: Statistics,
    latents: tuple[str, ...],
    stats: Mapping[str, NDArray[Any]],
    alarms: Sequence[str] = (),
) -> list[str]:
    """The problems of a run, from its draws, their statistics and the sampler's. A sound run has none.

    `alarms` are the problems that the sampler found. If one names the cause, no other is sought.
    """
    run = _Checked(columns, statistics, latents, stats, any(x in alarm for alarm in alarms for x in _CAUSES))
    return [printable(problem) for check in _CHECKS for problem in check(run)]
