"""Splits an observed variable that has gaps into what was seen and what is unknown."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac import distributions as families
from fermiac.distributions.attributes import parts
from fermiac.distributions.families.multivariate import Elliptical
from fermiac.distributions.numerics import last_axes
from fermiac.errors import ModelError
from fermiac.graph import Array, solve_triangular
from fermiac.graph.selection import narrowed
from fermiac.models.joint.partition import Partition, at_rows
from fermiac.models.joint.placeholders import Imputed, MaskedHiddenMarkov, StartingValues, Unweighted
from fermiac.models.tracing.observations import place
from fermiac.models.tracing.trace import Site

_SHARED_PATTERNS = 8  # patterns of gaps that get a Cholesky factor each; rows with rarer ones are batched

#: Advice for a partly missing value whose entries constrain each other.
_TIED = {
    families.ICAR: "declare the field with fm.latent, and observe it with noise",
    families.ZeroSumNormal: "declare the vector with fm.latent, and observe it with noise",
    families.Dirichlet: "add the missing shares into one, and their alphas likewise",
    families.Multinomial: "add the missing counts into one class, and their probabilities likewise",
    families.Ordered: "declare the missing entries with fm.latent, between their neighbours",
    families.LKJCorr: "declare the matrix with fm.latent",
    families.LKJCholesky: "declare the matrix with fm.latent",
}


def split(site: Site, used: bool) -> Partition:
    """Partition a site with missing entries. `used` is whether the density reads them elsewhere."""
    partition, d, missing = Partition(site), site.d, np.isnan(site.value)
    event = last_axes(d.event_ndim)
    whole, absent = ~missing.any(event), missing.all(event)
    if absent.all():
        partition.add_gap(d, ...)
    elif (whole | absent).all():
        _independent(partition, whole, absent)
    elif isinstance(d, Elliptical):
        _independent(partition, whole, absent)
        _elliptical(partition, ~whole & ~absent)
    elif isinstance(d, families.Markov) and not used:
        _markov(partition)
    elif isinstance(d, families.HiddenMarkov) and not used and _whole_steps(missing, d.event_ndim):
        skipped = np.asarray(missing.all(last_axes(d.event_ndim - 1)))
        _summed_out(partition, MaskedHiddenMarkov(d, skipped), ~absent)
    elif isinstance(d, families.StateSpace) and not used:
        _summed_out(partition, d.with_gaps(missing), ~absent)
    else:
        _independent(partition, whole, absent)
        _as_latents(partition, missing & ~np.expand_dims(absent, event))
        partition.add_rows(partition.filled(), ~whole & ~absent)
    return partition


def _independent(partition: Partition, whole: NDArray[Any], absent: NDArray[Any]) -> None:
    site = partition.site
    if whole.any():
        upper = None if site.upper is None else site.upper[whole]
        partition.add_term(at_rows(site.d, whole.shape, whole), site.value[whole], upper, whole)
    if absent.any():
        partition.add_gap(at_rows(site.d, absent.shape, absent), absent)


def _elliptical(partition: Partition, partial: Any) -> None:
    """Split normal or t vectors into the marginal of the observed entries and the conditional of the rest."""
    site = partition.site
    for rows, order, seen in _patterns(np.isnan(site.value), partial):
        d = at_rows(site.d, rows.shape, rows) if rows.ndim else site.d
        rowwise = tuple(index[:, None] for index in rows.nonzero()) if rows.ndim else ()
        y, kept = site.value[(*rowwise, order[..., :seen])], order[..., :seen]
        nu = [d.nu] if isinstance(d, families.MvStudentT) else []
        partition.add_term(type(d)(*nu, _entries(d.mu, kept), chol=_factor(d, kept)), y, rows=rows)

        # With the seen entries first, the whole factor holds the regression on them and what it leaves.
        chol = _factor(d, order)
        z = solve_triangular(chol[..., :seen, :seen], (y - _entries(d.mu, kept))[..., None])
        mu = _entries(d.mu, order[..., seen:]) + (chol[..., seen:, :seen] @ z)[..., 0]
        rest = chol[..., seen:, seen:]
        if nu:
            rest = rest * np.sqrt((d.nu + np.sum(z**2, (-2, -1))) / (d.nu + seen))[..., None, None]
        partition.add_gap(type(d)(*(x + seen for x in nu), mu, chol=rest), (*rowwise, order[..., seen:]))


def _patterns(missing: NDArray[Any], partial: NDArray[Any]) -> Iterator[tuple[Any, Any, int]]:
    """Sets of rows, with an order of the entries that puts the seen ones first, and how many those are."""
    patterns, counts = np.unique(missing[partial], axis=0, return_counts=True)
    for pattern in patterns[np.argsort(-counts, kind="stable")[:_SHARED_PATTERNS]]:
        rows = (missing == pattern).all(-1)
        partial = partial & ~rows
        yield rows, np.argsort(pattern, kind="stable"), int((~pattern).sum())
    seen = (~missing).sum(-1)
    for count in np.unique(seen[partial]):
        rows = partial & (seen == count)
        yield rows, np.argsort(missing[rows], kind="stable"), int(count)


def _entries(mu: Array, order: NDArray[Any]) -> Array:
    if order.ndim == 1:
        return narrowed(mu, order, -1)
    if mu.shape[-1] == 1:
        return mu
    return np.take_along_axis(np.broadcast_to(mu, (len(order), mu.shape[-1])), order, -1)


def _factor(d: Elliptical, order: NDArray[Any]) -> Array:
    """The Cholesky factor for these entries, which are the same in all rows or differ by row."""
    length = order.shape[-1]
    if "chol" in d.parameters and (order == np.arange(length)).all():
        return d.chol[..., :length, :length]
    if order.ndim == 1:
        return np.linalg.cholesky(narrowed(narrowed(d.cov, order, -2), order, -1))
    rows = [np.arange(len(d.cov))[:, None, None]] if d.cov.ndim > 2 else []
    return np.linalg.cholesky(d.cov[(*rows, order[:, :, None], order[:, None, :])])


def _markov(partition: Partition) -> None:
    """Score each series up to its last observation, and forecast the rest."""
    site, missing = partition.site, np.isnan(partition.site.value)
    time, element = len(site.batch_shape), last_axes(site.d.event_ndim - 1)
    ahead = np.flip(np.logical_and.accumulate(np.flip(missing.all(element), -1), -1), -1)
    future = np.broadcast_to(np.expand_dims(ahead, element), site.shape)
    if (missing & ~future).any():
        _as_latents(partition, missing & ~future)
    series, lengths = partition.filled(), np.sum(~ahead, -1)
    for length in np.unique(lengths[lengths > 0]):
        partition.add_rows(series[(*[slice(None)] * time, slice(int(length)))], lengths == length)
    if future.any():
        partition.add_gap(Imputed(site.d, series, future), ...)


def _whole_steps(missing: NDArray[Any], event_ndim: int) -> bool:
    element = last_axes(event_ndim - 1)
    return bool((missing.any(element) == missing.all(element)).all())


def _summed_out(partition: Partition, masked: Any, rows: NDArray[Any]) -> None:
    """Score the rows by a distribution that leaves their gaps out itself, and that can fill them."""
    series = partition.filled()
    if rows.all():
        partition.add_term(masked, series, rows=rows)
    else:
        partition.add_term(at_rows(masked, rows.shape, rows), series[rows], rows=rows)
    partition.add_gap(Imputed(masked, series, np.isnan(partition.site.value)), ...)


def _as_latents(partition: Partition, gaps: NDArray[Any]) -> None:
    """Make these entries latents, whose density is part of that of the whole value."""
    site = partition.site
    if site.weights is not None and (site.weights[gaps.any(last_axes(site.d.event_ndim))] != 1).any():
        raise ModelError(
            f"{site.name} is missing{place(gaps)}, where a weight would count the unknown part of the value "
            "too: give that outcome a weight of 1, or make all of it missing"
        )
    for d in _families(site.d):
        atoms = d.has_atoms and not d.discrete
        if atoms or type(d) in _TIED:
            raise ModelError(
                f"{site.name} is missing{place(gaps)}, but {type(d).__name__} cannot leave out part of a "
                f"value: make the whole value missing, or {_TIED.get(type(d), 'fill the gap in')}"
            )
    lower, upper = (
        end if np.ndim(end) == 0 else np.broadcast_to(end, site.shape)[gaps] for end in site.d.support
    )
    start = _neighbours(site.value, len(site.batch_shape))[gaps]
    partition.add_gap(Unweighted(StartingValues(start, lower, upper, site.d.discrete)), gaps)


def _families(d: Any) -> list[Any]:
    inner = [d.first, d.template] if isinstance(d, families.Markov) else parts(d)
    return [*(found for part in inner for found in _families(part)), d]


def _neighbours(value: Any, axis: int) -> Array:
    """Each entry's last observed value along an axis, or else the first that is observed."""
    seen = ~np.isnan(value)
    steps = np.indices(value.shape, sparse=True)[axis]
    latest = np.maximum.accumulate(np.where(seen, steps, seen.argmax(axis, keepdims=True)), axis)
    return np.take_along_axis(value, latest, axis)
