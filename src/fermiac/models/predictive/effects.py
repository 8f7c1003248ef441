"""Average marginal effects: how the expected outcome, averaged over the fitted rows, follows a predictor."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.distributions.families.real import LocationScale
from fermiac.errors import ModelError, ParameterError
from fermiac.graph import as_node
from fermiac.graph.node import data
from fermiac.graph.ops.structure import scatter
from fermiac.models.batch import count_of
from fermiac.models.definition import Model
from fermiac.models.predictive.columns import Column
from fermiac.models.predictive.expectation import Expectation, is_given
from fermiac.models.predictive.posterior_predictive import carried, latents_in
from fermiac.models.rebinding.arguments import length, replacements, take
from fermiac.models.rebinding.probe import Probe, close, grown
from fermiac.models.tracing.calls import Arguments
from fermiac.models.tracing.trace import Role, Site
from fermiac.runtime.parallel import blocks_of

_STEP = 1e-4  # of a predictor's sd: the errors of truncation and of rounding are then both below 1e-7
_MOST_LEVELS = 200  # of a predictor, as each takes a pass over all rows and draws
_MOST_FRACTIONS = 20  # distinct values, beyond which a column of fractions is a measurement and not labels
_DRAWN = 1 << 23  # values that are drawn at a time on the way to the outcome, which take 64 MB
_CURVE_ROWS = 1000  # that stand for all in a curve, whose error is then too small to see


class Effects:
    """Averages of the outcome `name`, within each level of `by`, under other values of the predictor `x`.

    Results have axes for the draws, the values of `x` and the levels of `by`, and then those of one outcome.
    """

    def __init__(self, model: Model, draws: Mapping[str, Any], x: Any, by: Any, name: str | None) -> None:
        self._model, self._draws = model.verified(), draws
        self.x, self.site = Column(model, x), _outcome(model, name)
        shape = self.site.batch_shape or self.site.shape[:1]
        self._weights = np.ones(shape or 1) * (1 if self.site.weights is None else self.site.weights)
        self.codes, self.levels = np.zeros(len(self._weights), int), np.array([None])
        if by is not None:
            self.codes, self.levels = row_labels(model, by, self.site)

    @functools.cached_property
    def shifts(self) -> tuple[float, float] | None:
        """The two amounts to add to `x` for a finite difference, or None if it is read as labels."""
        x, values = self.x, np.asarray(self.x.data)
        is_category = hasattr(getattr(x.data, "dtype", None), "categories")
        if values.dtype.kind not in "iuf" or is_category or x.name in self._model.function.labels:
            return None
        if not np.isfinite(values).all():
            raise ModelError(f"{x.name} has missing values, which cannot be moved: fill them in or drop them")
        step = _step(values.astype(float))
        lower, upper = (shift if self._is_smooth(shift) else 0.0 for shift in (-step, step))
        if lower == upper and _is_measurement(values):
            carried(self._model, self._draws, self._shifted(step))  # which explains `x - x.mean()`
            raise ModelError(
                f"{self.site.name} has no slope in {x.name}: the model does not read it, or only in steps, "
                "or its slope is infinite at some row. Compare fit.expected at two values of it"
            )
        return None if lower == upper else (lower, upper)

    def _shifted(self, shift: float) -> Arguments:
        return self.x.replaced(np.asarray(self.x.data, float) + shift)

    @np.errstate(all="ignore")
    def _is_smooth(self, shift: float) -> bool:
        """Whether the outcomes' parameters move with `x`, and a sixteenth of the shift does far less."""
        call, changes = self._model.call, []
        probe = Probe(call, call.trace, latents_in(call.trace, self._draws))
        for part in shift, shift / 16:
            trace = probe.run(replacements(call.named_arguments, self._shifted(part)))
            if trace is None or grown(call.trace.coords, trace.coords):
                return False
            names = [site.name for site in trace.with_role(Role.OBSERVED) if site.name in call.trace.sites]
            before, after = ([x for n in names for x in probe.reading(t, n)] for t in (call.trace, trace))
            if [x.shape for x in before] != [x.shape for x in after]:
                return False
            gaps = (np.where(a == b, 0, abs(1.0 * a - b)) for a, b in zip(before, after, strict=True))
            changes.append(np.max([0, *(gap.max(initial=0) for gap in gaps)]))
        return bool(8 * changes[1] < changes[0] < np.inf)

    @functools.cached_property
    def labels(self) -> tuple[Any, Any]:
        """The first row of each label of `x`, and the labels."""
        codes, labels = self.x.levels()
        if not 2 <= len(labels) <= _MOST_LEVELS:
            raise ModelError(
                f"{self.x.name} is read as labels, of which it has {len(labels):,}, but an effect compares "
                f"2 to {_MOST_LEVELS}: use fit.expected at the values of interest"
            )
        return np.unique(codes, return_index=True)[1], labels

    def effect(self) -> Any:
        """The slope, or each label but the first against the first."""
        if not self.shifts:
            means = self._each(self.labels[0])
            changes, name = means[:, 1:] - means[:, :1], self.x.name
            if not (changes.any() or name in self._model.function.predictors):
                raise ModelError(f"the mean of {self.site.name} does not depend on {name}: name a predictor")
            return changes
        try:
            low, high = (self._averages(self._shifted(shift), smooth=True) for shift in self.shifts)
        except ParameterError as error:
            raise ModelError(
                f"{self.site.name} has no slope in {self.x.name}, which cannot move by a small amount "
                f"({error}): compare fit.expected at two values of it"
            ) from None
        return ((high - low) / (self.shifts[1] - self.shifts[0]))[:, None]

    def curve(self, points: Any) -> Any:
        """The averages with `x` at each point in all rows. A label is given by a row that has it."""
        by_row = (
            length(self._model.call.named_arguments[self.x.argument])
            == np.size(self.x.data)
            == len(self.codes)
        )
        averages = self._stacked(points) if by_row else None
        return self._each(points) if averages is None else averages

    def _values(self, points: Any) -> Any:
        return points if self.shifts else self.x.picked(points)

    def _at(self, point: Any) -> Arguments:
        return self.x.replaced(self._values(np.full(np.shape(self.x.data), point)))

    def _each(self, points: Any) -> Any:
        return np.stack([self._averages(self._at(point)) for point in points], 1)

    def _stacked(self, points: Any) -> Any:
        """The same from one run on some rows, repeated for each point. None if rows depend on each other."""
        count, middle = len(self.codes), len(points) // 2
        alone = self._first_draw(*carried(self._model, self._draws, self._at(points[middle])))
        rows, weights = self._representatives(alone.reshape(count, -1)[:, 0])
        arguments, tiled = self._model.call.named_arguments, np.tile(rows, len(points))
        changes = {name: take(x, tiled) for name, x in arguments.items() if length(x) == count}
        try:
            run = carried(
                self._model, self._draws, self.x.replaced(self._values(points.repeat(len(rows))), changes)
            )
            among = self._first_draw(*run)
        except ModelError:
            return None
        if len(among) != len(tiled) or not close(np.split(among, len(points))[middle], alone[rows]).all():
            return None
        cells = self.codes[tiled] + len(self.levels) * np.arange(len(points)).repeat(len(rows))
        means = self._reduced(*run, cells, np.concatenate([weights] * len(points)))
        return means.reshape(len(means), len(points), len(self.levels), *means.shape[2:])

    def _representatives(self, means: Any) -> tuple[Any, Any]:
        """Rows at evenly spaced quantiles of the means in each level, and their weights."""
        totals, rows = self._weights.reshape(len(means), -1).sum(1), []
        if len(means) <= _CURVE_ROWS:
            return np.arange(len(means)), self._weights
        quota, order = -(-_CURVE_ROWS // len(self.levels)), np.lexsort([means, self.codes])
        for own in np.split(order, np.bincount(self.codes).cumsum()[:-1]):
            mass = totals[own].cumsum()
            rows += [*own[mass.searchsorted(mass[-1] * (np.arange(quota) + 0.5) / quota)]]
        return np.array(rows), (self._weights[rows].T / totals[rows]).T

    def _first_draw(self, trace: Any, given: Mapping[str, Any]) -> Any:
        expectation, name = Expectation(trace, given), self.site.name
        first, rng = {key: x[:1] for key, x in given.items()}, np.random.default_rng(0)
        return np.atleast_1d(expectation.evaluate({name: expectation.node(name)}, first, 1, rng)[name][0])

    def _averages(self, changes: Arguments, smooth: bool = False) -> Any:
        return self._reduced(*carried(self._model, self._draws, changes), self.codes, self._weights, smooth)

    @np.errstate(all="ignore")
    def _reduced(
        self, trace: Any, given: Mapping[str, Any], cells: Any, weights: Any, smooth: bool = False
    ) -> Any:
        """The weighted mean in each cell of rows. It is summed in the graph, so no draw's rows are kept."""
        expectation, name = Expectation(trace, given), self.site.name
        mean = expectation.node(name) if self.site.shape else expectation.node(name)[None]
        totals = np.bincount(cells, weights.reshape(len(cells), -1).sum(1))
        shares = (weights.T / totals[cells]).T.reshape(weights.shape + (1,) * (mean.ndim - weights.ndim))
        terms = as_node(np.sum(mean * shares, tuple(range(1, weights.ndim))))
        if len(totals) > 1:
            node = scatter(terms, [data(cells, "index")], (len(totals), *terms.shape[1:]))
        else:
            node = as_node(terms.sum(0, keepdims=True))
        drawn = [site for site in expectation.sources([node], given) if not is_given(site, given)]
        for site in drawn:
            if smooth and not isinstance(site.d, LocationScale):
                raise ModelError(
                    f"{self.x.name} reaches {name} through draws of {site.variable_name}, which may jump, so "
                    "it has no slope: compare fit.expected at two values of it"
                )
        rng, parts = np.random.default_rng(0), []  # one seed, so that noise cancels in a difference
        for block in blocks_of(count_of(self._draws), _DRAWN // max([1, *(x.node.size for x in drawn)])):
            part = {key: x[block] for key, x in given.items()}
            parts.append(expectation.evaluate({name: node}, part, block.stop - block.start, rng)[name])
        return np.concatenate(parts)


def row_labels(model: Model, by: Any, site: Site) -> tuple[Any, Any]:
    """The codes and the labels of a column that sorts the rows of an observed variable into groups."""
    column, rows = Column(model, by), site.shape[:1]
    if np.shape(column.data) != rows or not rows:
        raise ModelError(
            f"{by} has shape {np.shape(column.data)}, but {site.name} has shape {site.shape}: "
            "by= takes a label for each row"
        )
    if _is_measurement(np.asarray(column.data)):
        raise ModelError(
            f"by= takes labels, but {by} holds measurements: add a column that puts them in bins"
        )
    return column.levels()


def _is_measurement(values: Any) -> bool:
    fractions = values.dtype.kind == "f" and (values != np.round(values)).any()
    return bool(fractions and (not values.ndim or len(np.unique(values)) > _MOST_FRACTIONS))


def _step(values: Any) -> float:
    """A power of 2, which adds without rounding. Positive values stay far from 0, as a logarithm needs."""
    largest = abs(values).max() or 1.0
    step = _STEP * min(values.std() or largest, 10 * values.min() if values.min() > 0 else np.inf)
    return float(2 ** np.floor(np.log2(max(step, 1e-12 * largest))))  # which leaves four digits to the step


def _outcome(model: Model, name: str | None) -> Site:
    sites = {site.name: site for site in model.trace.with_role(Role.OBSERVED)}
    if not sites:
        raise ModelError("the model has no outcome for an effect to act on: declare one with fm.observe")
    if name not in sites and (name is not None or len(sites) > 1):
        raise ModelError(f"choose an outcome with name=, from {', '.join(sites)}; got {name!r}")
    return sites[name or next(iter(sites))]
