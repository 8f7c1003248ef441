"""What a run does about several modes: it jumps between them where it can, and else says what it missed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fermiac.approx.mixtures import thinned
from fermiac.approx.modes import (
    MATTERS,
    MOST_MODES,
    NEGLIGIBLE,
    Mode,
    are_understated,
    membership,
    rivals,
    shares_of,
    substantial,
    weigh_draws,
    with_shoulders,
    with_stays,
)
from fermiac.approx.objective import Objective
from fermiac.mcmc import initialisation
from fermiac.mcmc.adaptation.thinning import by_member, with_thinning
from fermiac.mcmc.adaptation.windows import variables_at
from fermiac.mcmc.exchanges import exchanged_regions
from fermiac.mcmc.population import mode_jumping
from fermiac.mcmc.propriety import levelling_off
from fermiac.mcmc.run import Run, Sightings
from fermiac.mcmc.state import DIVERGING, Transition
from fermiac.target import Floats

_MOST_JUMPED = 20  # coordinates, in more of which proposals from a fitted mixture are rarely accepted
#: Moves into a mode, over those of independent draws: with which a sampler needs no help, and any at all.
_FREELY, _AT_ALL = 0.25, 0.01
_FEWEST_EFFECTIVE = 40  # independent draws, as many of whose moves a short run needs too
_PROBED = 4  # coordinates of a larger posterior, in which a spike is sought at the centre of a slab
_SHORT = 0.1  # a mode's share of the draws over that of the mass, below which no chance explains it
_APART = 4.0  # standard deviations between two chains' means
_ARRIVING, _STAY = 2, 20  # the windows in which chains arrive, and the steps that make a later one a stay
_SCOUTING = 60  # steps from a funnel's maximum to its mass, and then as many that show its shape
_WEIGHED = 32  # draws of a stay
_PRECISE = 3.0  # an error in log mass
_DOUBT = 7.0  # the most of that error which counts against a mode that no chain reached
_MARGIN = 0.1  # of a range: a maximum at a wall lies just beyond all draws
_TWIN = 1 / 3  # the ratio of two estimated masses that may be equal
_LEVEL = 0.01  # a difference in log density at two maxima that a symmetry would not leave
_USE_DEFAULT = "Leave out sampler=, since the default jumps between modes, or try sampler=fm.SMC()."
_USE_SMC = "Weigh them with sampler=fm.SMC(), or rule some out by a prior."
_TOO_MANY = (
    f"There are {MOST_MODES} or more, which is too many to find them all. Break the model's symmetry by a "
    "constraint or a prior, or try sampler=fm.SMC()."
)


def review(run: Run, transition: Transition, may_jump: bool, more_steps: bool) -> Transition:
    """After a sampler's warm-up: its transition, or if it `may_jump` and needs to, one that jumps."""
    objective = initialisation.objective_in(run, _uses_gradient(run, transition))
    if improper := [*levelling_off(run, objective, run.chains.points[0])]:
        run.alarms, run.modes = [*improper, *run.alarms], Sightings()
        return transition._replace(most_thin=transition.thin)
    last = run.burn_in[-1].trace if run.burn_in else None
    draws = last.points if last and last.points.size else run.chains.points[:, None]
    modes, small = _final_modes(run, transition, objective, draws), draws.shape[2] <= _MOST_JUMPED
    run.modes = run.modes._replace(modes=(), advice=_USE_DEFAULT if small and not may_jump else _USE_SMC)
    if run.modes.rugged and run.target.compiled and not small and draws.shape[1] >= _STAY:
        rivalling = exchanged_regions(run, objective, thinned(draws[0], _WEIGHED))
        run.modes = run.modes._replace(regions=[*run.modes.regions, *rivalling])
    if not modes:
        return transition
    if _only_swap_labels(run, objective, modes):
        _report_label_switching(run, modes, draws)
        return transition._replace(most_thin=transition.thin)
    diverged = last and "diverging" in transition.stats and last.stats[DIVERGING].any()
    run.modes, heavy = run.modes._replace(modes=modes), substantial(modes)
    if _entered(modes, draws, _FREELY, NEGLIGIBLE).all() and not (diverged and heavy[1:]):
        return transition
    if may_jump and small:
        return _jumping(run, modes, more_steps)
    stuck = _are_precise(modes) and not _entered(modes, draws, 0, MATTERS).all()
    return transition._replace(most_thin=transition.thin) if stuck else transition  # thinning would not help


def note_abandoned_regions(run: Run, transition: Transition) -> None:
    """At the end of warm-up: keep each region of real mass where a chain stayed and none is now."""
    if len(run.burn_in) <= _ARRIVING + 1 or (last := run.burn_in[-1].trace.points).shape[1] < _STAY:
        return
    lowest, highest = last.min((0, 1)), last.max((0, 1))
    stays = [stay for stay in _stays(run) if _beyond(stay.mean(0), lowest, highest).max() > 0]
    if stays := [stay for stay in stays if not any(mode.holds(stay.mean(0)) for mode in run.modes.modes)]:
        objective = initialisation.objective_in(run, _uses_gradient(run, transition))
        home = _heaviest_chain(objective, last)
        regions = [weigh_draws(objective, stay) for stay in stays]
        run.modes = run.modes._replace(regions=[*run.modes.regions, *(x for x in regions if rivals(x, home))])


def audit(run: Run, draws: Floats, members: int) -> None:
    """After sampling: report the mass that the search or warm-up saw, and that the kept draws misjudge."""
    draws = by_member(draws, members) if draws.shape[1] >= members * _STAY else draws
    if draws.shape[1] >= _STAY and (problem := _misjudged_mode(run, draws) or _missed_region(run, draws)):
        _blame(run, f"{problem} {run.modes.advice}")


def saved(seen: Sightings) -> list[Any]:
    """What `audit` needs, as plain data."""
    return [[tuple(mode) for mode in seen.modes], [tuple(mode) for mode in seen.regions], seen.advice]


def restored(plain: Sequence[Any]) -> Sightings:
    """The inverse of `saved`."""
    return Sightings([Mode(*x) for x in plain[0]], [Mode(*x) for x in plain[1]], advice=plain[2])


def _uses_gradient(run: Run, transition: Transition) -> bool:
    """In few coordinates, differences cost less than to compile a gradient that the sampler does not need."""
    target = run.target
    return transition.gradient or (target.has_gradient and target.compiled and target.size > _MOST_JUMPED)


def _final_modes(run: Run, transition: Transition, objective: Objective, draws: Floats) -> list[Mode]:
    """The modes under the final settings, if there are several."""
    gradient, small, searched = objective.has_gradient, draws.shape[2] <= _MOST_JUMPED, True
    if run.modes.settings is None:
        initialisation.search(run, initialisation.chains_and_further_starts(run, gradient), gradient)
    elif searched := _may_be_stale(run, substantial(run.modes.modes), draws):
        initialisation.search_again(run, draws, gradient)
    if modes := list(run.modes.modes):
        stays = [*draws] if small and _are_apart(draws) else []
        modes = with_stays(objective, modes, [*stays, *_scouted(run, transition, modes, draws)], run.rng)
    modes = modes if searched or substantial(modes)[1:] else []
    if run.target.compiled:
        highest = initialisation.under_settings(run, run.modes.highest[None], run.modes.settings)[0]
        probed = _MOST_JUMPED if small else _PROBED
        modes = with_shoulders(objective, modes, highest, draws.std((0, 1)), probed, run.rng)
    modes = _not_dwarfed(objective, modes, draws) if modes else []
    return modes if modes[1:] else []


def _scouted(run: Run, transition: Transition, modes: list[Mode], draws: Floats) -> list[Floats]:
    """Draws of chains that are sent to the funnels where none has been, and are then put back."""
    unseen = np.setdiff1d(np.flatnonzero(are_understated(modes)), membership(modes, _affordable(draws)))
    if not unseen.size or transition.carried or run.hopeless:
        return []
    points = run.chains.points.copy()
    run.chains.points[:] = np.resize([modes[i].point for i in unseen], points.shape)
    trace = run.advance(transition, 2 * _SCOUTING)
    run.chains.points[:] = points
    return [*trace.points[:, _SCOUTING:]]


def _may_be_stale(run: Run, known: list[Mode], draws: Floats) -> bool:
    """Whether the last search, which gave these substantial modes, may not describe where the chains are."""
    seen = run.modes
    if len(seen.unresolved) or (known and seen.settings is not run.settings):
        return True
    if known:
        return not all(any(x.holds(point) for x in known) for point in run.chains.points)
    return _are_apart(draws)


def _not_dwarfed(objective: Objective, modes: list[Mode], draws: Floats) -> list[Mode]:
    """The modes that still count where the draws show far more mass than the maximum of a funnel let on."""
    covered = _are_precise(modes) and all(any(x.holds(point) for x in modes) for point in draws[:, -1])
    if covered or draws.shape[1] < _STAY:
        return modes
    home, visited = _heaviest_chain(objective, draws), membership(modes, _affordable(draws))
    highest = [mode._replace(log_mass=mode.log_mass + mode.error) for mode in modes]
    return [mode for i, mode in enumerate(modes) if i in visited or rivals(highest[i], home, NEGLIGIBLE)]


def _jumping(run: Run, modes: list[Mode], more_steps: bool) -> Transition:
    every, modes = modes, substantial(modes)
    run.alarms, run.hopeless = [], False  # they were about a warm-up that could not succeed
    names, windows = differing(run, modes), len(run.burn_in)
    if crowded := len(modes) == MOST_MODES:
        run.modes = run.modes._replace(advice=_TOO_MANY)
        if run.target.compiled and _are_precise(modes):
            # Chains must find the modes that are not listed. Those left out here show the audit if they can.
            every = [x for rank, x in enumerate(sorted(modes, key=lambda x: -x.log_mass)) if rank % 4 != 1]
        else:
            run.alarms.append(f"The posterior has several modes in {names}. {_TOO_MANY}")
    count = f"{len(modes)}{' or more' * crowded}"
    jumped = f"The chains jumped between {count} modes in {names}, so a mean may lie where no draw does."
    run.notes.append(jumped if modes[1:] else initialisation.LEFT_A_MODE)
    transition = mode_jumping.warm_up(run, every)
    if not more_steps:  # the fit's warm-up keeps the length that the user asked for
        transition = with_thinning(run, transition, more_steps=True)
        transition, run.burn_in[windows:] = transition._replace(most_thin=transition.thin), []
    return transition


def _report_label_switching(run: Run, modes: list[Mode], draws: Floats) -> None:
    cause = (
        f"The posterior has several modes that only swap the labels of {differing(run, substantial(modes))}"
    )
    advice = "Order the components, as fm.Ordered does, or give them different priors."
    shares, visited = shares_of(modes), np.unique(membership(modes, _affordable(draws)))
    if run.inits and len(visited) == 1 and shares[visited[0]] > _TWIN * shares.max():
        run.notes.append(f"{cause}, and the chains kept those of init. {advice}")
    else:
        _blame(run, f"{cause} (label switching), so a summary over them means nothing. {advice}")


def _blame(run: Run, problem: str) -> None:
    """Several modes also explain the scales that never settled, and variables that seemed to trade off."""
    run.alarms[:] = [problem, *(alarm for alarm in run.alarms if "unidentified" not in alarm)]


def _misjudged_mode(run: Run, draws: Floats) -> str | None:
    modes = run.modes.modes
    if not modes:
        return None
    rate = float(np.clip(_FEWEST_EFFECTIVE / _affordable(draws)[..., 0].size, _AT_ALL, _FREELY / 2))
    entered = _entered(modes, draws, rate, MATTERS) if _are_precise(modes) else _reached(modes, draws)
    if entered.all():
        return None
    shares, labels = shares_of(modes), membership(modes, _affordable(draws)).ravel()
    found = np.bincount(labels, minlength=len(modes)) / len(labels)
    worst = np.where(entered, -1, shares - found).argmax()
    other = np.where(np.arange(len(modes)) == worst, -1, found).argmax()
    names = differing(run, [modes[int(worst)], modes[int(other)]])
    return (
        f"The posterior has several modes in {names}, and the chains do not move between them: one has "
        f"about {shares[worst]:.0%} of the mass and {found[worst]:.0%} of the draws."
    )


def _missed_region(run: Run, draws: Floats) -> str | None:
    for region in run.modes.regions:
        if (beyond := _beyond(region.point, draws.min((0, 1)), draws.max((0, 1)))).max() > 0:
            return (
                f"The posterior seems to have several modes in {variables_at(run, [beyond.argmax()])}: "
                "warm-up saw a region of real mass that the kept draws never reach."
            )
    return None


def _beyond(point: Floats, lowest: Floats, highest: Floats) -> Floats:
    """How far each coordinate lies outside a range, in lengths of that range."""
    return np.asarray(np.maximum(lowest - point, point - highest) / (highest - lowest + 1e-300))


def _heaviest_chain(objective: Objective, draws: Floats) -> Mode:
    return max(
        (weigh_draws(objective, thinned(own, _WEIGHED)) for own in draws[:4]), key=lambda x: x.log_mass
    )


def _affordable(draws: Floats) -> Floats:
    """Fewer draws of a large posterior, since each costs a matrix product for each mode."""
    return draws[:, :: -(-draws.shape[2] // _MOST_JUMPED)][:, :5000]


def _stays(run: Run) -> Iterator[Floats]:
    """Each chain's draws in each window of warm-up but the last, once it has arrived."""
    for window, settings in run.burn_in[max(_ARRIVING, run.modes.weighed) : -1]:
        if window.points.shape[1] >= _STAY:
            points = window.points[:, :: -(-window.points.shape[1] // _WEIGHED)]
            yield from initialisation.under_settings(run, np.concatenate(points), settings).reshape(
                points.shape
            )


def _are_apart(draws: Floats) -> bool:
    return draws.shape[1] >= _STAY and bool(
        (np.ptp(draws.mean(1), axis=0) > _APART * draws.std(1).mean(0)).any()
    )


def _entered(modes: Sequence[Mode], draws: Floats, rate: float, least: float) -> Any:
    """For each mode, whether chains entered it at `rate`, or it has almost no mass and no draws, or all."""
    shares, labels = shares_of(modes), membership(modes, _affordable(draws))
    entries = np.bincount(labels[:, 1:][labels[:, 1:] != labels[:, :-1]], minlength=len(modes))
    found = np.bincount(labels.ravel(), minlength=len(modes)) / labels.size
    one_sided = (np.maximum(shares, found) < least) | (np.minimum(shares, found) > 1 - least)
    # A chain may also pass over a narrow mode now and then, without the stays that its mass calls for.
    stayed = found > _SHORT * shares * np.exp(-2 * max(mode.error for mode in substantial(modes)))
    return one_sided | (stayed & (entries > rate * shares * (1 - shares) * labels.size))


def _are_precise(modes: Sequence[Mode]) -> bool:
    """Whether the Gaussians fit well enough to tell which mode a draw lies in."""
    return all(mode.error < _PRECISE for mode in substantial(modes))


def _reached(modes: Sequence[Mode], draws: Floats) -> Any:
    """For each mode, whether it lies in the range of some chain, or if it is large, of every one."""
    shares, ranges = shares_of(modes), (draws.min(1), draws.max(1))
    within = np.array([_beyond(mode.point, *ranges).max(1) < _MARGIN for mode in modes])
    errors = np.array([mode.error for mode in modes])
    at_most = shares * np.exp(np.minimum(errors, min(errors[shares.argmax()], _DOUBT)))
    return np.where(shares > 10 * MATTERS, within.all(1), within.any(1)) | (at_most < MATTERS)


def differing(run: Run, modes: Sequence[Mode]) -> str:
    """The variables in which the modes lie farthest apart."""
    widths = np.mean([mode.widths for mode in modes], 0)
    gaps = np.ptp([mode.point for mode in modes], axis=0) / widths
    gaps = gaps if gaps.any() else np.ptp([mode.widths for mode in modes], axis=0) / widths
    return variables_at(run, np.flatnonzero(gaps >= gaps.max() / 4))


def _only_swap_labels(run: Run, objective: Objective, modes: Sequence[Mode]) -> bool:
    """Whether another mode has the values of the heaviest in another order, to half a standard deviation.

    A probability counts as its complement. A change of signs alone, as from (3, -3) to (-3, 3), is no swap.
    Nor is a likeness by chance, in which the two differ both in density and in likelihood.
    """
    modes = sorted(substantial(modes), key=lambda mode: -mode.log_mass)
    points = np.vstack([modes[0].draw(_WEIGHED, np.random.default_rng(0)), *(mode.point for mode in modes)])
    points[:, run.target.size :] = points[:, run.target.size :].round()
    values = run.target.constrain(points, run.settings).values()
    rows = np.hstack(
        [np.reshape(x, (len(points), -1)) for x in values if x.dtype.kind == "f"] or [points[:, :0]]
    )
    spread, rows = rows[:_WEIGHED].std(0), rows[_WEIGHED:]
    best, *others = np.where((rows > 0) & (rows < 1), np.minimum(rows, 1 - rows), rows)
    heights = objective.at(points[_WEIGHED:])
    likelihoods = heights - objective.tempered(0.0).at(points[_WEIGHED:])
    level = np.abs(heights - heights[0]) < _LEVEL
    level |= (np.abs(likelihoods - likelihoods[0]) < _LEVEL) & likelihoods.any()
    for other in itertools.compress(others, level[1:]):
        moved = np.abs(other - best) > spread
        a, b, sd = best[moved], other[moved], spread[moved]
        same_values = (np.abs(np.sort(a) - np.sort(b)) <= sd[a.argsort()] / 2).all()
        if same_values and (np.abs(np.abs(a) - np.abs(b)) > sd / 50).any():
            return True
    return False
