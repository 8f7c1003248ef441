"""A model as a sampler sees it."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.compiler import Program, build
from fermiac.distributions import Multinomial
from fermiac.distributions.attributes import known_bounds
from fermiac.distributions.numerics import spans
from fermiac.distributions.transforms import Angle
from fermiac.errors import ModelError
from fermiac.graph import Node, as_node, evaluate, host_callback, variable
from fermiac.graph.ops.external import callbacks, differentiable, notes_on
from fermiac.graph.rewriter import Rewriter
from fermiac.models.batch import Batch, thinned, width
from fermiac.models.definition import Model
from fermiac.models.joint.joint import Joint, rewritten
from fermiac.models.joint.terms import add_up
from fermiac.models.marginalisation.value_ranges import least_count
from fermiac.models.posterior.components import with_choices
from fermiac.models.posterior.explanations import explanation, has_extremes
from fermiac.models.posterior.solver_error import CHECKED_DRAWS, tolerance_problems
from fermiac.models.predictive.prior_predictive import draw_unknowns
from fermiac.models.reparameterisation import NonCentred, coordinates_of, usable_draws
from fermiac.models.reparameterisation.coordinates import Coordinates, DiscreteCoordinates, as_stored
from fermiac.models.rewrites import reduced_term
from fermiac.models.tracing.trace import Role, Site
from fermiac.solvers.controls import tightened
from fermiac.solvers.failures import REPORTS, reports
from fermiac.solvers.inspection import failure_behind
from fermiac.target import (
    CallsPython,
    Components,
    Entry,
    FixedSums,
    FlatPriors,
    Floats,
    Generative,
    Ints,
    Recentring,
    Rounding,
    Solves,
    Target,
    Values,
)

_CHUNK = 1 << 20  # elements in the largest array that recording draws may make at once
_USUAL_DRAWS = 40_000  # ten fits: a model is usually fitted again, and then its code is there
_SAME = 0.98  # the correlation with the old coordinates above which new ones are not worth a restart


class Posterior(
    Target, Recentring, Generative, FixedSums, FlatPriors, Components, Rounding, CallsPython, Solves
):
    """The density of a model over unbounded coordinates, and all that a fit records of it."""

    compiled: bool
    failures: Collection[str] = tuple(REPORTS.values())

    def __init__(
        self,
        model: Model,
        inits: Sequence[Values] = (),
        notes: Sequence[str] = (),
        original: host_callback.Callback | None = None,
        joint: Joint | None = None,
    ) -> None:
        """`original` is any plain function that the model was traced from. A `joint` replaces the model's."""
        trace, self.joint, self._original = model.trace, joint or model.marginal, original
        self.model, self.inits, self.notes = model, list(inits), (*notes, *self.joint.notes)
        self.latents = tuple(site.name for site in trace.with_role(Role.LATENT))
        self.dims = {site.name: site.dims for site in trace.sites.values() if site.dims}
        self.coords = trace.coords
        filled = [site for site in trace.with_role(Role.OBSERVED) if site.name in self.joint.outputs]
        self.gaps = {site.name: np.flatnonzero(np.isnan(site.value)) for site in filled}
        self._rewrite = Rewriter()
        with np.errstate(all="ignore"):
            self.unknowns = self._coordinates()
            self.terms = {site: self._term(site) for site in self.joint.terms}
        continuous = [c.free for c in self.unknowns if not isinstance(c, DiscreteCoordinates)]
        self._point = continuous + [c.free for c in self.unknowns if isinstance(c, DiscreteCoordinates)]
        self._columns = _spans(self._point)
        self.size = sum(x.size for x in continuous)
        self.discrete = sum(x.size for x in self._point) - self.size
        settings = {variable(): 1.0} | {x: start for c in self.unknowns for x, start in c.settings.items()}
        self._settings = list(settings)
        self.settings = np.repeat(list(settings.values()), [x.size for x in settings])
        self.shapes = {c.site.name: c.site.shape for c in self.unknowns}
        factors = [term for site, term in self.terms.items() if site.role is Role.PRIOR_FACTOR]
        self._values = [
            add_up([*(c.log_prior for c in self.unknowns), *factors]),
            add_up(term for site, term in self.terms.items() if site.role is not Role.PRIOR_FACTOR),
        ]
        functions = callbacks(self._values)
        self._callbacks = host_callback.begin_run(functions)
        self.compiled = not self._callbacks
        self.has_gradient = self.compiled or differentiable(self._values, continuous)
        self.notes = self.notes if notes else (*self.notes, *notes_on(functions))
        self._continuous = continuous
        self._programs: dict[tuple[bool, bool], Program] = {}

    def _coordinates(self) -> list[Coordinates]:
        return coordinates_of(self.joint, self._rewrite)

    def _term(self, site: Site) -> Node:
        return reduced_term(rewritten(site, self._rewrite))

    def entry(self, gradient: bool, jacobian: bool = True) -> Entry:
        """Without the `jacobian`, it is the density in the variables' own spaces."""
        program = self._program(gradient, jacobian)
        return Entry(program.address, program.data, program.scratch_words)

    def _program(self, gradient: bool, jacobian: bool) -> Program:
        if (key := (gradient, jacobian)) not in self._programs:
            prior, likelihood = self._values
            prior = prior if jacobian else prior - add_up(c.log_jacobian for c in self.unknowns)
            objective = prior + self._settings[0] * likelihood if gradient else None
            wrt = self._continuous if gradient else []
            self._programs[key] = build([self._settings, self._point], [[prior, likelihood]], objective, wrt)
        return self._programs[key]

    def raise_failure(self) -> None:
        host_callback.raise_failure(self._callbacks) if self._callbacks else super().raise_failure()

    def use_workers(self, workers: int) -> bool:
        return workers > 1 and sum(callback.use_workers(workers) for callback in self._callbacks) > 0

    def forgive(self, on: bool) -> None:
        for callback in self._callbacks:
            callback.forgiving = on

    def core_reports(self) -> list[str]:
        return host_callback.core_reports(self._callbacks)

    def nan_reports(self, suspects: Floats, settings: Floats) -> list[str]:
        if self._original is None:
            return host_callback.nan_reports(self._callbacks)
        for point in suspects[np.isfinite(suspects).all(1)]:
            self._original.confirm_nan(*(x[0] for x in self.constrain(point[None], settings).values()))
        return host_callback.nan_reports([self._original])

    def failure_reports(self, scratch: Floats) -> list[str]:
        return reports(scratch)

    def tolerance_problems(self, points: Floats, settings: Floats) -> list[str]:
        """The problems for the verdict, if tighter tolerances would move the answer at these draws."""
        recorded = self._recording[1]
        if not (points.size and tightened([*self._values, *recorded.values()])):
            return []
        batch = self._batch(thinned(points.reshape(-1, points.shape[-1]), CHECKED_DRAWS), settings)
        return tolerance_problems(add_up(self._values), recorded, batch)

    def components(self) -> tuple[Entry, list[int]] | None:
        (prior, likelihood), choices = with_choices(self._values)
        if not (choices and self.compiled):
            return None
        inputs = [[*self._settings, *choices], self._point]
        self._components = program = build(
            inputs, [[prior, likelihood]], prior + likelihood, self._continuous
        )
        return Entry(program.address, program.data, program.scratch_words), list(choices.values())

    def _declared(self, c: Coordinates) -> Any:
        """An unknown's own distribution, where a sum over discrete latents has taken its density over."""
        site = self.model.trace.sites.get(c.site.name)
        return site.d if site and site.role is Role.LATENT else c.site.d

    def improper(self) -> Ints:
        flat = [np.r_[self._columns[c.free]] for c in self.unknowns if not self._declared(c).proper]
        return np.array([i for columns in flat for i in columns if i < self.size], np.int64)

    def fixed_sums(self) -> Ints:
        runs = np.zeros((self.discrete, 2), np.int64)
        declared = {site.name: site.d for site in self.model.joint.unknowns}
        for c in self.unknowns:
            if isinstance(d := declared.get(c.site.name), Multinomial):
                if isinstance(d.n, Node):
                    raise ModelError(
                        f"{c.site.name} is a latent Multinomial whose n is unknown too, and no step can "
                        "change both: give each class a Poisson count, and take n as their sum"
                    )
                first, length = self._columns[c.free].start, c.site.shape[-1]
                own = np.arange(c.free.size)
                runs[first - self.size + own] = np.c_[first + own - own % length, np.full(len(own), length)]
        return runs

    def prior_draws(self, count: int, rng: np.random.Generator) -> Floats:
        values = draw_unknowns(self.model, count, rng)
        return self.unconstrain(values, self.guess(count, rng), self.settings)

    def _batch(self, points: Floats, settings: Floats, total: int = 0, cores: int = 1) -> Batch:
        shared = _unpack(settings, _spans(self._settings))
        return Batch(len(points), _unpack(points, self._columns), shared, total, cores)

    def constrain(self, points: Floats, settings: Floats) -> Values:
        return self._batch(points, settings).results({c.site.name: c.value for c in self.unknowns})

    def record(
        self,
        points: Floats,
        settings: Floats,
        rng: np.random.Generator,
        cores: int = 1,
        only: Mapping[str, Node] | None = None,
    ) -> Values:
        """All that a fit holds for these points, with what is drawn afterwards, or `only` some of it."""
        afterwards, outputs, step = self._recording
        outputs = outputs if only is None else {name: self._recorded(node) for name, node in only.items()}
        parts = []
        for start in range(0, max(len(points), 1), step):
            batch = self._batch(points[start : start + step], settings, _USUAL_DRAWS, cores)
            for site in afterwards:
                batch.known[site.node] = batch.draw(site, rng)
            parts.append(batch.results(outputs))
        return parts[0] if len(parts) == 1 else {k: np.concatenate([p[k] for p in parts]) for k in outputs}

    @functools.cached_property
    def _recorded(self) -> Rewriter:
        """The unknowns as a fit records them."""
        return self._rewrite

    @functools.cached_property
    def _recording(self) -> tuple[list[Site], dict[str, Node], int]:
        afterwards = [rewritten(site, self._recorded) for site in self.joint.afterwards]
        outputs = {name: self._recorded(node) for name, node in self.joint.outputs.items()}
        return afterwards, outputs, max(1, _CHUNK // width(afterwards))

    def unconstrain(self, values: Mapping[str, Any], points: Floats, settings: Floats) -> Floats:
        return self._moved(points, settings, lambda c, batch: values.get(c.site.name))

    def with_radii(self, points: Floats, rng: np.random.Generator) -> Floats:
        """Points from `unconstrain` with a draw of each angle's radius, which its value does not hold."""
        points = np.array(points)
        for c in self.unknowns:
            if not isinstance(c, DiscreteCoordinates) and isinstance(c.transform, Angle):
                radii = rng.lognormal(0, Angle.RADIAL_SD, (len(points), *c.site.shape, 1)).repeat(2, -1)
                points[:, self._columns[c.free]] *= as_stored(radii, c.free.ndim).reshape(len(points), -1)
        return points

    def guess(self, count: int, rng: np.random.Generator) -> Floats:
        def prior_draw(c: Coordinates, batch: Batch) -> Any:
            if isinstance(
                c, NonCentred
            ):  # its coordinates are in standard units, so the box is like its prior
                return None
            try:
                value = batch.draw(c.site, rng)
                return (
                    np.maximum(value, least_count(self.joint, c.site))
                    if isinstance(c, DiscreteCoordinates)
                    else value
                )
            except ModelError:  # a start is only a suggestion, so the box will do
                return None

        box = rng.uniform(-2, 2, (count, self.size + self.discrete))
        box[:, self.size :] = np.floor(np.abs(box[:, self.size :]))
        drawn = self._moved(box, self.settings, prior_draw)
        if any(self._declared(c).proper and not c.site.d.proper for c in self.unknowns):
            with contextlib.suppress(ModelError):  # draws that follow every value of the discrete latents
                drawn = self.unconstrain(draw_unknowns(self.model, count, rng), drawn, self.settings)
        return np.where(np.isfinite(drawn), drawn, box)

    @np.errstate(all="ignore")
    def _moved(self, points: Floats, settings: Floats, choose: Callable[[Coordinates, Batch], Any]) -> Floats:
        """Points at which each unknown in turn takes the values chosen for it, if any are."""
        points = np.array(points)
        batch = self._batch(points, settings)
        for c in self.unknowns:
            if (value := choose(c, batch)) is None:
                continue
            if not c.independent:
                given = variable(c.site.shape)
                batch.known[given] = value
                (free,) = batch([as_node(c.inverse(given))])
            else:
                free = c.inverse(np.asarray(value, float))
            points[:, self._columns[c.free]] = free.reshape(len(points), -1)  # the batch holds views of these
        return points

    def log_jacobian(self, points: Floats, settings: Floats) -> Floats:
        (total,) = self._batch(points, settings)([add_up(c.log_jacobian for c in self.unknowns)])
        return np.array(total)

    def support(self, name: str) -> tuple[Any, Any]:
        (site,) = [c.site for c in self.unknowns if c.site.name == name]
        return known_bounds(site.d.support)

    @np.errstate(all="ignore")
    def recentre(
        self, points: Floats, gradients: Floats, settings: Floats, always: bool = False
    ) -> tuple[Floats, Callable[[Floats], Floats]] | None:
        tunable = [c for c in self.unknowns if c.settings]
        if not tunable:
            return None
        usable = usable_draws(tunable, self._batch(points, settings))
        points, gradients = points[usable], gradients[usable]
        batch, slopes = self._batch(points, settings), _unpack(gradients, _spans(self._continuous))
        fitted = [setting.ravel() for c in tunable for setting in c.refit(batch, slopes)]
        old, new = settings.copy(), np.concatenate([settings[:1], *fitted])

        def move(before: Floats) -> Floats:
            values = self._batch(before, old).results(
                {c.site.name: c.value for c in self.unknowns if not c.independent}
            )
            after = self.unconstrain(values, before, new)
            return np.where(np.isfinite(after), after, before)

        some = thinned(points, 100)
        a, b = (x - x.mean(0) for x in (some, move(some)))
        changed = np.vecdot(a.T, b.T) < _SAME * np.sqrt(np.vecdot(a.T, a.T) * np.vecdot(b.T, b.T))
        return (new, move) if always or changed.any() else None

    def explain(self, point: Floats, settings: Floats) -> str:
        terms = [(rewritten(site, self._rewrite), term) for site, term in self.terms.items()]
        wrt = self._continuous if self.has_gradient else []
        given = self._given(point, settings)
        cause = failure_behind(self._values, lambda nodes: evaluate(nodes, given))
        return explanation(self.unknowns, terms, given, wrt) + cause

    def runs_out_of_digits(self, point: Floats, settings: Floats) -> bool:
        return has_extremes(self._values, self._given(point, settings))

    def _given(self, point: Floats, settings: Floats) -> dict[Node, Any]:
        return _unpack(point, self._columns) | _unpack(settings, _spans(self._settings))


def _spans(nodes: Sequence[Node]) -> dict[Node, slice]:
    """Where each of the nodes lies in a buffer that holds them one after another."""
    return dict(zip(nodes, spans(node.size for node in nodes), strict=True))


def _unpack(buffers: Floats, places: Mapping[Node, slice]) -> dict[Node, Any]:
    return {node: buffers[..., at].reshape(buffers.shape[:-1] + node.shape) for node, at in places.items()}
