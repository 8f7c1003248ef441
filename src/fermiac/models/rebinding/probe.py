"""Checks that a fit's draws mean the same on new arguments as on the fitted ones.

Code on plain data, such as `x - x.mean()`, is invisible to the tracer. So the function is run on the old and
new rows joined: each part must get the parameters that it gets alone, and no latent may change its shape.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fermiac.distributions.attributes import parameters
from fermiac.errors import ModelError
from fermiac.graph import Shape, as_node
from fermiac.graph.ops.views import broadcasts
from fermiac.models.batch import Batch, corner
from fermiac.models.definition import Model
from fermiac.models.rebinding.joining import join, length, take
from fermiac.models.tracing import observations
from fermiac.models.tracing.trace import ModelTrace, Role, Site

FORECAST = (
    "It belongs to the fitted rows, so predict cannot replace them. Append the new rows with their outcomes "
    'missing, and read those off the new fit: fit.update(x=new_x, y=np.full(len(new_x), np.nan))["y"]'
)
_FIXED = 'Keep each statistic of the fitted data with fm.fixed, as in x - fm.fixed("centre", x.mean())'
_DRAWS = 4  # at which parameters are compared

Arguments = dict[str, Any]


def same(a: Any, b: Any) -> bool:
    """Whether two arguments hold the same values."""
    if hasattr(a, "equals"):
        return bool(a.equals(b))
    with contextlib.suppress(TypeError, ValueError):
        return a is b or bool(np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f"))
    return False


class Probe:
    """A fitted model with some arguments changed. `trace` is its run on them."""

    def __init__(self, model: Model, latents: Mapping[str, Any], changes: Arguments) -> None:
        self.model, self.changes, self.old = model, changes, model.named_arguments
        self.fitted, self.names = model.trace, ", ".join(changes)
        self.latents = {name: x[np.linspace(0, len(x) - 1, _DRAWS, dtype=int)] for name, x in latents.items()}
        self.coords = self.fitted.coords
        self._batches: dict[int, tuple[ModelTrace, Batch]] = {}
        try:
            self.trace = self._run({})
        except KeyError as error:
            raise ModelError(
                f"the new {self.names} lacks {error}, which the model reads: add it, with NaN for an outcome"
            ) from error
        except (ValueError, IndexError) as error:
            raise ModelError(
                f"the model does not run on the new {self.names}: {error}\n"
                "Pass each argument that has rows, and None for outcomes that later code uses. "
                f"{_FIXED}. Is there a latent for each row? {FORECAST}"
            ) from error
        self.coords = self.trace.coords
        self._check_latents(self.trace)

    def _run(self, changes: Arguments) -> ModelTrace:
        return self.model.changed(self.changes | changes, self.coords).run(self._read)

    def _read(self, trace: ModelTrace, name: str, d: Any, value: Any, upper: Any) -> tuple[Any, Any, Shape]:
        """The data are not scored, so they need not match the distribution."""
        before = self.fitted.sites.get(name)
        if value is None:
            shape = before.shape if before and -1 in d.shape else d.shape
            return np.full(shape, np.nan), None, shape
        value = observations.frozen(name, value)
        stale = before is not None and same(before.value, value)
        # One new row has one outcome, though it would broadcast to the old ones.
        one_row = (
            stale
            and before
            and any(new == 1 < old for new, old in zip(d.shape, before.d.shape, strict=False))
        )
        fits = observations.fits(d, value.shape) and not one_row
        return value, before.upper if stale and before else upper, value.shape if fits else d.shape

    def _check_latents(self, trace: ModelTrace) -> None:
        for site in trace.with_role(Role.LATENT):
            if site.name not in self.latents:
                raise ModelError(
                    f"with the new {self.names} there is a latent {site.name} without draws. {FORECAST}"
                )
            before, named = self.fitted.sites[site.name].shape, len(site.dims)
            if site.shape[named:] != before[named:]:
                raise ModelError(
                    f"the shape of the latent {site.name}, {before}, follows from {self.names}. "
                    f"If it has an element for each group, declare it with fm.groups and dims=. "
                    f"Otherwise: {FORECAST}"
                )

    def _batch(self, trace: ModelTrace) -> Batch:
        """A run at a few draws, with one arbitrary value for all that has no draws."""
        if id(trace) not in self._batches:
            known = {}
            for site in trace.with_role(Role.LATENT, Role.OBSERVED):
                known[site.node] = np.broadcast_to(0.5 * (site.node.kind == "real"), (_DRAWS, *site.shape))
                if (kept := self.latents.get(site.name)) is not None:
                    known[site.node] = known[site.node].copy()
                    known[site.node][corner(kept.shape)] = kept
            self._batches[id(trace)] = trace, Batch(_DRAWS, known)
        return self._batches[id(trace)][1]

    def _parameters(self, trace: ModelTrace, site: Site) -> list[Any]:
        """A site's parameters for each element, or its tracked value."""
        if site.d is None:
            return self._batch(trace)([site.node])
        batch = site.d.batch_shape
        spread = [np.broadcast_to(p, batch + p.shape[p.ndim - core :]) for p, core in parameters(site.d)]
        return self._batch(trace)([as_node(p) for p in spread])

    def unchanged(self, name: str, dropped: bool) -> bool:
        """Whether an observed variable has its fitted data and distribution, and so its fitted gaps."""
        before, after = self.fitted.sites[name], self.trace.sites.get(name)
        if after is None or after.shape != before.shape or not same(before.value, after.value):
            return False
        pairs = zip(self._parameters(self.fitted, before), self._parameters(self.trace, after), strict=False)
        return not (dropped and np.isnan(after.value).all()) and all(_close(a, b).all() for a, b in pairs)

    def check(self) -> None:
        """Raise if the result would not be that of the fitted model."""
        for site in self.trace.with_role(Role.LATENT):
            if site.shape != self.fitted.sites[site.name].shape:
                self._check_start(self.trace, site.name)
        for rows in {length(self.old.get(name)) for name, x in self.changes.items() if x is not None}:
            if rows is not None:
                self._check_rows(rows)

    def _check_start(self, trace: ModelTrace, name: str) -> None:
        """The fitted elements of a site must have their fitted parameters."""
        before, after = (self._parameters(s, s.sites[name]) for s in (self.fitted, trace))
        if not all(
            a.ndim == b.ndim and _close(a, b[corner(a.shape)]).all()
            for a, b in zip(before, after, strict=False)
        ):
            raise self._recentred(name)

    def _recentred(self, name: str) -> ModelError:
        return ModelError(
            f"what {name} gets in one row depends on the other rows of {self.names}, "
            "so new data would change the meaning of the draws. "
            f"{_FIXED}, and code labels with fm.groups. Is it a series? {FORECAST}"
        )

    def _check_rows(self, rows: int) -> None:
        """Check arguments that had this many rows. Others may have as many by chance, so try each way."""
        family = {name: x for name, x in self.old.items() if length(x) == rows}
        given = {name: x for name, x in family.items() if self.changes.get(name) is not None}
        kept = {name: x for name, x in family.items() if name not in self.changes}
        count = max((n for name in given if (n := length(self.changes[name])) is not None), default=1)
        verdict = None
        choices = [(given, count), *([(given | kept, rows)] if count in (1, rows) else [])]
        counters = [name for name, x in self.old.items() if isinstance(x, int | np.integer) and x == rows]
        for totals, (old, added) in itertools.product([[], counters] if counters else [[]], choices):
            try:
                before, joined = self._runs(old, totals, rows, added)
            except Exception:  # the user's code may fail in any way on arguments that it was not meant for
                continue
            try:
                return self._compare(before, joined)
            except ModelError as error:
                verdict = verdict or error
        if verdict:
            raise verdict
        self._check_table(given, rows, count)

    def _runs(
        self, old: Arguments, totals: list[str], rows: int, added: int
    ) -> tuple[ModelTrace, ModelTrace]:
        """The runs on the old rows and on all rows. `totals` are arguments that hold the number of rows."""
        new = {name: self.changes.get(name, x) for name, x in old.items()}
        old = {name: _shared_part(x, new[name]) for name, x in old.items()}
        joined = {name: join(name, x, _stretched(new[name], added)) for name, x in old.items()}
        for name, value in self.changes.items():
            fitted = self.old.get(name)
            if length(fitted) is None and np.isscalar(fitted) and length(value) == added:
                old[name], joined[name] = fitted, join(name, _stretched(fitted, rows), value)
        as_fitted = all(name in old and old[name] is self.old[name] for name in self.changes) and all(
            len(labels) == len(self.fitted.coords.get(dim, ())) for dim, labels in self.coords.items()
        )
        before = self.fitted if as_fitted and not totals else self._run(old | dict.fromkeys(totals, rows))
        return before, self._run(joined | dict.fromkeys(totals, rows + added))

    def _shared_sites(self, *traces: ModelTrace) -> Iterator[tuple[Site, ...]]:
        for site in self.trace.with_role(Role.OBSERVED, Role.TRACKED):
            if all(site.name in trace.sites for trace in traces):
                yield tuple(trace.sites[site.name] for trace in traces)

    def _compare(self, before: ModelTrace, joined: ModelTrace) -> None:
        self._check_latents(joined)
        traces = before, self.trace, joined
        for sites in self._shared_sites(*traces):
            old, _, both = sites
            if old.d is not None and old.shape[len(old.batch_shape) :] != both.shape[len(both.batch_shape) :]:
                raise ModelError(
                    f"{old.name} has a joint distribution along the rows of {self.names}. {FORECAST}"
                )
            for a, b, whole in zip(*map(self._parameters, traces, sites), strict=False):
                summary = old.d is None and (
                    a.ndim != whole.ndim or np.not_equal(a.shape, whole.shape).sum() != 1
                )
                if not summary and not _parts_agree(a, b, whole):
                    raise self._recentred(old.name)

    def _check_table(self, old: Arguments, rows: int, count: int) -> None:
        """Check arguments whose length is tied to something else, such as a predictor for each group.

        With half of their rows replaced, each parameter must be what the old or the new ones make it.
        """
        new = {name: self.changes[name] for name in old}

        def spliced(at: int) -> Arguments:
            return {
                name: join(name, take(x, slice(at)), take(new[name], slice(at, None)))
                for name, x in old.items()
            }

        try:
            traces = self._run(spliced(rows)), self.trace, self._run(spliced(rows // 2))
            padded = self._run({name: self.old.get(name) for name in self.changes} | spliced(rows))
        except Exception as error:
            raise ModelError(
                f"predict cannot check the new {', '.join(old)}, since the model does not run on it "
                f"joined to the fitted one ({error}): give it rows along its first axis. "
                f"Is it a series? {FORECAST}"
            ) from error
        for sites in self._shared_sites(*traces):
            if sites[0].d is not None and sites[0].name in self.fitted.sites:
                self._check_start(padded, sites[0].name)
            for a, b, mixed in zip(*map(self._parameters, traces, sites), strict=False):
                summary = sites[0].d is None and mixed.ndim == 1
                if count < rows or not (summary or (_close(a, mixed) | _close(b, mixed)).all()):
                    raise self._recentred(sites[0].name)


def _shared_part(old: Any, new: Any) -> Any:
    """A frame or a dict without the columns that the new one leaves out."""
    if hasattr(old, "columns") and hasattr(new, "columns"):
        return old[[column for column in old.columns if column in new.columns]]
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: old[key] if length(x) is not None else x for key, x in new.items() if key in old}
    return old


def _stretched(value: Any, rows: int) -> Any:
    """A scalar, or a single row, as this many rows."""
    if isinstance(value, dict):
        return {key: _stretched(x, rows) for key, x in value.items() if length(x) is not None}
    if length(value) is None:
        return [value] * rows
    if length(value) != 1:
        return value
    return value * rows if isinstance(value, list | tuple) else getattr(value, "iloc", value)[[0] * rows]


@np.errstate(all="ignore")
def _close(a: Any, b: Any) -> Any:
    if not (broadcasts(a.shape, b.shape) or broadcasts(b.shape, a.shape)):
        return np.False_
    scale = np.abs(a, dtype=float).max(initial=0, where=np.isfinite(a))
    return np.isclose(a, b, rtol=1e-11, atol=1e-11 * scale, equal_nan=True)


def _parts_agree(a: Any, b: Any, whole: Any) -> bool:
    """Whether `whole` is `a` followed by `b` along the one axis on which it is longer, or else is `a`."""
    a, b = (x.reshape(len(x), *[1] * (whole.ndim - x.ndim), *x.shape[1:]) for x in (a, b))
    longer = [axis for axis in range(whole.ndim) if a.shape[axis] != whole.shape[axis]]
    if not longer:
        return bool(_close(a, whole).all())
    axis = longer[0]
    start, end = np.split(whole, [a.shape[axis]], axis)
    return bool(_close(a, start).all() and _close(b, end).all())
