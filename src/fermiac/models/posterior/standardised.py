"""A posterior in coordinates that its Gaussian structure makes nearly standard normal."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fermiac.approx.lbfgs import maximise
from fermiac.approx.objective import objective_of
from fermiac.approx.pathfinder import ROUGHLY
from fermiac.distributions import Uniform
from fermiac.distributions.numerics import spans
from fermiac.distributions.transforms import ZeroSum
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, as_node, evaluate, variable
from fermiac.graph.ops.elementwise import zeros
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.models.batch import Batch
from fermiac.models.gaussian.block import Block, Inexact, Unsuitable
from fermiac.models.gaussian.copula import Copula
from fermiac.models.gaussian.drift import Drift
from fermiac.models.gaussian.mode import LogDensity, ModeSearch
from fermiac.models.gaussian.noise import standard_normals
from fermiac.models.gaussian.transport import Sides, Transport
from fermiac.models.gaussian.walls import THICKNESS, Walls, ZeroSums, walled
from fermiac.models.joint.terms import add_up, barrier, log_joint, scored
from fermiac.models.posterior.target import Posterior
from fermiac.models.reparameterisation.coordinates import Coordinates
from fermiac.models.rewrites import reduced_term
from fermiac.models.tracing.trace import Site
from fermiac.target import Floats, Values

_PROBES = 3  # random values of the parameters, at which equal coefficients are recognised
_DRAWS = 100  # that show the spread of each element
_MOST_PROBED = 64  # elements of a variable. A longer one with a flat prior gets its real prior from a factor
#: A distance in standard deviations, and the least fall in log density over as much again.
_FAR, _FALL = 8.0, 0.1
#: Points that test the marginal density, their spread in standard deviations, and the error allowed in logs.
_TESTS, _WIDE, _ROUNDING = 6, 2.0, 1e-3
_CLIMBS, _ITERATIONS = 8, 30  # of the search for other modes
#: A distance in standard deviations, and a fall in log density. At that distance a normal has fallen by 18.
_APART, _LOW = 6.0, 10.0


class _Joined(Coordinates):
    """An unknown's share of coordinates that are mapped together."""

    independent = False

    def __init__(self, site: Site, free: Node, value: Node, log_jacobian: Array, log_prior: Array) -> None:
        self.site, self.transform, self.free, self.value = site, site.d.transform, free, value
        self.log_jacobian, self.log_prior = as_node(log_jacobian), as_node(log_prior)


class StandardisedPosterior(Posterior):
    """The parameters' coordinates come first, and those of the block follow.

    Where part of the block is exactly Gaussian, it has no coordinates. The density is then the marginal one,
    `constrain` gives that part's conditional mean, and `record` draws it.
    """

    standardised = True

    def __init__(self, block: Block, *args: Any, collapse: bool = True, freeze: bool = True) -> None:
        """Raises `Unsuitable` if the block turns out too costly or too far from Gaussian."""
        self._block = block
        self._plain = [Coordinates(site, transform=walled(site.d.transform)) for site in block.parameters]
        self._count = sum(c.free.size for c in self._plain)
        self._spans = spans(c.free.size for c in self._plain)
        self._transport = transport = Transport(block, self._at_probes, freeze)
        self._exact = transport.exact() if collapse else []
        self._free = {
            site: variable(v.shape) for site, v in transport.free.items() if site not in self._exact
        }
        self._standard = [variable((c.free.size,)) for c in self._plain]
        self._copula, self._drift = Copula(self._count), Drift([*self._free.values()], self._count)
        self._walls = {site: Walls(site) for site in transport.top if isinstance(site.d, Uniform)}
        super().__init__(*args)
        try:
            self._fit()
        except Unsuitable:
            if transport.frozen:
                raise Inexact("freeze") from None
            raise

    def _fit(self) -> None:
        """Fit the settings, and check that they serve."""
        search = ModeSearch(self._transport, self._drift, self._values_at, self._density_under)
        last = search.settled(np.zeros(self._count))
        found = last.settings | self._copula.fitted(last.marginal, last.mode, last.covariance)
        self.settings = self._packed(found)
        self._found = found
        if self._exact:
            self._check_exactness()
        if self._walls or len(self.improper()):
            draws = self.constrain(self.guess(_DRAWS, np.random.default_rng(0)), self.settings)
            widths = {x.width: THICKNESS * draws[site.name].std(0) for site, x in self._walls.items()}
            found |= widths
            self.settings = self._packed(found)
            self._check_propriety(draws)
        if self._transport.frozen:
            search.check_frozen(last, self._dispersed()[: self._count], _APART, _LOW)
        else:
            self._check_for_other_modes()
        for init in self.inits:  # the usual coordinates can tell which variable is out of bounds
            start = {name: np.asarray(x)[None] for name, x in init.items() if name in self.shapes}
            if not np.isfinite(self.unconstrain(start, np.zeros((1, self.size)), self.settings)).all():
                raise Unsuitable

    def _dispersed(self) -> Floats:
        """Plain coordinates of the parameters: from their prior, and then from a box."""
        rng = np.random.default_rng(0)
        plain = rng.uniform(-2, 2, (_CLIMBS, self._count))
        for c, at in zip(self._plain, self._spans, strict=True):
            if c.site.d.proper and not c.site.inputs:
                with contextlib.suppress(ModelError):  # the box will do
                    drawn = c.inverse(c.site.d.draw((_CLIMBS // 2, *c.site.shape), rng))
                    plain[: _CLIMBS // 2, at] = drawn.reshape(len(drawn), -1)
        return plain

    def _check_for_other_modes(self) -> None:
        """The coordinates suit one mode. Climbs from the parameters' prior must not end high up elsewhere."""
        starts = np.zeros((1 + _CLIMBS, self.size))
        shared = self._batch(starts, self.settings).shared
        starts[1:, : self._count] = np.nan_to_num(self._copula.inverse(self._dispersed(), shared))
        ends = maximise(objective_of(self, True), starts, np.ones(self.size), _ITERATIONS, ROUGHLY)
        far = np.linalg.norm((ends.points - ends.points[0])[:, : self._count], axis=1) > _APART
        if np.any(far & (ends.heights > ends.heights[0] - _LOW)):
            raise Unsuitable

    def _check_exactness(self) -> None:
        """A draw of v must lower the model's own log density by `v @ v / 2`."""
        batch = self._batch(_WIDE * self.guess(_TESTS, np.random.default_rng(0)), self.settings)
        joint = log_joint(self.joint)
        (error,) = batch([as_node(self._rewrite(joint) - self._recorded(joint) - np.sum(self._noise**2) / 2)])
        if not np.all(np.abs(error) < _ROUNDING):
            raise Inexact("collapse")

    def _check_propriety(self, draws: Values) -> None:
        """A density that levels off along a variable with a flat prior is left to warm-up to report."""
        density, centre = objective_of(self, True), self.constrain(np.zeros((1, self.size)), self.settings)
        for c in self.unknowns:
            if c.site.d.proper or not 0 < c.free.size <= _MOST_PROBED:
                continue
            start, axes = c.transform.inverse(centre[c.site.name][0]), np.eye(c.free.size)
            far = _FAR * np.maximum(c.transform.inverse(draws[c.site.name]).std(0), 1)
            lines = far * np.vstack([axes, -axes]).reshape(-1, *start.shape)
            moved = np.array([c.transform.forward(start + line)[0] for line in (*lines, *2 * lines)])
            held = {name: x.repeat(len(moved), 0) for name, x in centre.items() if c.site in self._free}
            points = self.unconstrain(
                held | {c.site.name: moved}, np.zeros((len(moved), self.size)), self.settings
            )
            near, beyond = np.split(density.at(points), 2)
            if np.any(beyond > near - _FALL):
                raise Unsuitable

    def _values_at(self, coordinates: Floats) -> dict[Node, Any]:
        """The parameters' values, from their plain coordinates."""
        given = {
            c.free: coordinates[at].reshape(c.free.shape)
            for c, at in zip(self._plain, self._spans, strict=True)
        }
        values = evaluate([c.value for c in self._plain], given)
        return {c.site.node: value for c, value in zip(self._plain, values, strict=True)}

    @functools.cached_property
    def _probes(self) -> list[dict[Node, Any]]:
        return [self._values_at(x) for x in np.random.default_rng(0).uniform(-1, 1, (_PROBES, self._count))]

    def _at_probes(self, node: Node) -> Floats:
        return np.array([evaluate([node], given)[0] for given in self._probes], float)

    def _map(self, rewrite: Rewriter, drawn: bool) -> tuple[Sides, Array]:
        """Teach a rewriter the values, with exact sites `drawn` or at their mean. Also the log Jacobian."""
        plain, log_det = self._copula.forward(as_node(np.concatenate(self._standard)))
        for c, at in zip(self._plain, self._spans, strict=True):
            rewrite[c.free] = plain[at].reshape(c.free.shape)
            rewrite[c.site.node] = rewrite(c.value)
        v = {}
        for site, free in self._free.items():
            v[site], log_slope = self._drift.forward(free, plain)
            log_det += log_slope
        for site, at in zip(self._exact, spans(site.node.size for site in self._exact), strict=True):
            shape = self._transport.free[site].shape
            v[site] = self._noise[at].reshape(shape) if drawn else zeros(shape)
        sides = self._transport.mapped(v, peaks=() if drawn else self._exact)
        for site, deviation in self._block.deviations.items():
            x = sides.deviations[site]
            last = ZeroSums(site) if isinstance(site.d.transform, ZeroSum) else self._walls.get(site)
            x, log_slope = last.forward(x) if last else (x, as_node(0))
            rewrite[deviation], log_det = rewrite(x), log_det + np.sum(log_slope)
        for site in self._block.deviations:
            rewrite[site.node] = rewrite(self._block.rewrite[site.node])
        return sides, log_det + sides.log_det + LOG_SQRT_2PI * self._noise.size

    @functools.cached_property
    def _noise(self) -> Node:
        key = as_node(np.concatenate(self._standard))
        return standard_normals(key, sum(site.node.size for site in self._exact))

    @functools.cached_property
    def _recorded(self) -> Rewriter:
        self._map(rewrite := Rewriter(), drawn=True)
        return rewrite

    def _coordinates(self) -> list[Coordinates]:
        rewrite, found = self._rewrite, list[Coordinates]()
        sides, log_det = self._map(rewrite, drawn=False)
        free = self._free | {site: variable((0,)) for site in self._exact}

        def add(site: Site, free: Node, log_jacobian: Array | float, log_prior: Array) -> None:
            shared = 0 if found else log_det
            terms = (rewrite(add_up([x, shared])) for x in (log_jacobian, log_prior))
            found.append(_Joined(site, free, rewrite[site.node], *terms))

        for c, standard in zip(self._plain, self._standard, strict=True):
            add(c.site, standard, c.log_jacobian, c.log_prior)
        for site in self._transport.top:
            # The walls keep a value inside its bounds, but not yet while the settings are being fitted.
            x = (
                as_node(np.broadcast_to(np.mean(site.d.support, 0), site.shape))
                if site in self._walls
                else site.node
            )
            add(site, free[site], 0, add_up([scored(site, x), barrier(site.d.conditions())]))
        for level in self._transport.levels:
            own, site = sides.levels[level], level.site
            prior = (
                barrier(site.d.conditions())
                - 0.5 * add_up(z * z for z in own.z)
                - site.node.size * LOG_SQRT_2PI
            )
            add(site, free[site], own.log_det + level.log_scale(), prior + own.log_det)
        found[0].settings = dict.fromkeys([*self._neutral, *self._transport.settings], 0.0)
        return found

    def _term(self, site: Site) -> Node:
        """The rewrites of a likelihood have nothing to gain from a look into the change of variables."""
        return self._rewrite(reduced_term(site))

    @functools.cached_property
    def _neutral(self) -> dict[Node, Floats]:
        """The settings under which all maps but the block's own are the identity."""
        walls = {x.width: np.zeros(x.width.shape) for x in self._walls.values()}
        return self._copula.neutral | self._drift.neutral | walls

    def _packed(self, settings: Mapping[Node, Floats]) -> Floats:
        whole = {**self._neutral, **settings}
        return np.concatenate([[1.0], *(np.ravel(whole[x]) for x in self._settings[1:])])

    def _density_under(self, settings: Mapping[Node, Floats]) -> LogDensity:
        """Over the parameters' plain coordinates."""
        packed, program = self._packed(settings), self._program(True, True)

        def density(parameters: Floats, v: Floats) -> tuple[float, Floats]:
            values, slopes = np.empty(2), np.empty(self.size)
            program(packed, np.concatenate([parameters, v]), values, slopes)
            return values[0] + values[1], slopes

        return density

    @functools.cached_property
    def _inverse(self) -> tuple[Node, list[Node]]:
        """The parameters' plain coordinates and each v, from the sites' own nodes."""
        plain = as_node(np.concatenate([c.inverse(c.site.node).reshape(-1) for c in self._plain]))
        deviations = self._block.inverses | {site: x.inverse(site.node) for site, x in self._walls.items()}
        v = self._transport.mapped(deviations, inverse=True).v
        return plain, [as_node(self._drift.inverse(x, v[site], plain)) for site, x in self._free.items()]

    @np.errstate(all="ignore")
    def unconstrain(self, values: Mapping[str, Any], points: Floats, settings: Floats) -> Floats:
        """Unless a site of the block is named, the coordinates of all the block stay."""
        points, (plain, free) = np.array(points), self._inverse
        whole = {**self.constrain(points, settings), **values}
        known = {c.site.node: np.asarray(whole[c.site.name], float) for c in self.unknowns}
        batch = Batch(len(points), known, self._batch(points, settings).shared)
        points[:, : self._count] = self._copula.inverse(batch([plain])[0], batch.shared)
        if any(site.name in values for site in self._free):
            points[:, self._count :] = np.hstack([x.reshape(len(points), -1) for x in batch(free)])
        return points

    def straighten(self) -> None:
        """Drop the sinh from the block's coordinates, so that its conditional mode is theirs."""
        self.settings = self._packed(self._found | self._drift.straight)

    @property
    def parameters(self) -> tuple[list[str], int]:
        """Their names, and the number of their coordinates."""
        return [c.site.variable_name for c in self._plain], self._count

    def parameter_log_jacobian(self, coordinates: Floats) -> Any:
        """Of the map from each row of the parameters' coordinates to their values."""
        points = np.pad(coordinates, [(0, 0), (0, self.size - self._count)])
        _, log_det = self._copula.forward(as_node(np.concatenate(self._standard)))
        total = self._rewrite(add_up([log_det, *(c.log_jacobian for c in self._plain)]))
        return self._batch(points, self.settings)([total])[0]

    def guess(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((count, self.size))

    def recentre(
        self, points: Floats, gradients: Floats, settings: Floats, always: bool = False
    ) -> tuple[Floats, Callable[[Floats], Floats]] | None:
        return None
