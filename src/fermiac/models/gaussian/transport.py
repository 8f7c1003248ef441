"""The change of variables `x = m + L^-T v` for a block, where m and L are functions of the parameters.

The block is split into levels and a *top*, which is whatever is left: coefficients, small groupings, splines
and series. The top gets an exact sparse factor at each value of the parameters, and the levels follow given
the top. A large top whose factor fills in, such as a map, gets a frozen one.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fermiac.graph import Array, Node, as_node, evaluate, variable
from fermiac.graph.node import data
from fermiac.graph.ops.gaussian import held
from fermiac.graph.ops.structure import scatter
from fermiac.models.gaussian.block import Block, Inexact, Unsuitable
from fermiac.models.gaussian.design import ONE, Coefficients, Designer, Terms
from fermiac.models.gaussian.factor import Factor
from fermiac.models.gaussian.frozen import FrozenFactor
from fermiac.models.gaussian.levels import Features, Level, Link, Standardised
from fermiac.models.gaussian.quadratic import Design, Expansion, Gram, Rows
from fermiac.models.gaussian.schur import eliminated
from fermiac.models.reparameterisation.standard_latents import is_standard
from fermiac.models.tracing.trace import Site
from fermiac.target import Floats

_LARGEST_TOP = 100  # beside levels, which make it dense
#: The products that a factorisation may take: some in any case, and more for each sparse entry of the
#: design. Dense entries earn little, since a dense mass matrix does nearly as well there.
_PRODUCTS, _PRODUCTS_PER_ENTRY = 40_000, 40
#: The products for each element beyond which a frozen factor is quicker, and the fewest elements for one:
#: with fewer, the parameters range too far.
_FREEZING, _FEWEST_FROZEN = 20, 500
_MOST_FILL = 200  # products for each entry of the design, that the elimination of the levels may take once
_LEVEL_SHARE = 8  # entries of the design for each of a level's factor, which then adds little to a gradient
#: Eigenvalues of a correlation matrix: of a ridge 100 times as long as it is wide, and of one without end.
_VAGUE, _FLAT = 1e-4, 1e-12


class Sides(NamedTuple):
    """Both sides of the change of variables, as nodes."""

    v: dict[Site, Node]
    deviations: dict[Site, Node]
    levels: dict[Level, Standardised]
    features: Node
    log_det: Array  # of the top


class Transport:
    """The change of variables, in terms of the parameters' own nodes and of settings that `fitted` gives."""

    def __init__(self, block: Block, at_probes: Callable[[Node], Floats], freeze: bool) -> None:
        self._block, coefficients = block, Coefficients(at_probes)
        #: The top's factor, if that does not follow the parameters.
        self.frozen: FrozenFactor | None = None
        self._own: list[Node] = []  # the settings of the top
        sizes = [x.size for x in block.deviations.values()]
        self._starts, self._size = (
            dict(zip(block.deviations, np.cumsum([0, *sizes]), strict=False)),
            sum(sizes),
        )
        designer = Designer(
            {x: self._starts[s] for s, x in block.deviations.items()}, self._size, coefficients
        )
        levels = [
            Level(site, block.rewrite)
            for site in block.deviations
            if Level.suits(site) and site not in block.summed
        ]
        levels.sort(key=lambda level: -level.count)
        self._split(levels, designer, coefficients, _LARGEST_TOP)
        freeze &= not self.levels and self._size >= _FEWEST_FROZEN
        if freeze and not self._factor_top(_FREEZING * self._size):
            # Effects that rival the field, as in a BYM map, must follow the parameters exactly.
            rivals = [x for x in levels[:1] if 3 * x.free.size >= self._size]
            self._split(rivals, designer, coefficients, np.inf)
            self._freeze_top()
        elif not freeze:
            entries = self.design.sparse_entries
            if not self._factor_top(_PRODUCTS + _PRODUCTS_PER_ENTRY * entries + self.design.entries / 4):
                raise Unsuitable
        self.free = {site: variable((site.node.size,)) for site in self.top} | {
            x.site: x.free for x in self.levels
        }

    def _split(
        self, levels: list[Level], designer: Designer, coefficients: Coefficients, most: float
    ) -> None:
        """Into levels and a top, with their design. Beside levels, the top may have `most` elements."""
        block = self._block
        while True:  # a site that fails as a level joins the top, and its prior joins the rows
            sites = {level.site for level in levels}
            self.top = [site for site in block.deviations if site not in sites]
            if levels and sum(site.node.size for site in self.top) > most:
                levels = []
                continue
            self.rows = Rows([x for x in block.statements if x.site not in sites])
            design = _stacked(designer(self.rows.predictors), self.rows.predictors, self._size)
            columns = [
                level.columns(design, self._starts[level.site], coefficients.nodes) for level in levels
            ]
            if all(columns):
                break
            levels = [level for level, found in zip(levels, columns, strict=True) if found]
        self.levels, self._coefficients = levels, as_node(np.stack(coefficients.nodes))
        parts = [part for found in columns for part in found or ()]
        self._first = sum(part.shape[1] for part in parts)  # of the top's features
        self.design = Design(sparse.hstack([*parts, *self._top_columns(design)], "csc"))
        self._pattern = self.design.pattern()

    def _top_columns(self, design: Terms) -> list[Any]:
        """The design's columns for the top's features, of which it notes the element and the coefficient."""
        own = [self._starts[site] + np.arange(site.node.size) for site in self.top]
        columns, parts, elements, numbers = np.concatenate([*own, [self._size]]), [], [], []
        for number in sorted(design, reverse=True):
            used = np.diff(design[number].indptr)[columns] > 0
            used[-1] |= number == ONE
            parts.append(design[number][:, columns[used]])
            elements.append(np.flatnonzero(used))
            numbers.append(np.full(np.count_nonzero(used), number))
        self._elements, self._numbers = np.concatenate(elements), np.concatenate(numbers)
        return parts

    def _link_levels(self) -> None:
        """Note which groups share rows, and which of the top's features the levels meet."""
        pattern = self._pattern
        groups = [np.tile(np.arange(level.count), level.features) for level in self.levels]
        ends = np.cumsum([0, *map(len, groups)])
        for i, level in enumerate(self.levels):
            for j, later in list(enumerate(self.levels))[i + 1 :]:
                shared = pattern[ends[i] : ends[i + 1], ends[j] : ends[j + 1]].tocoo()
                places = groups[i][shared.row], groups[j][shared.col]
                if (pairs := sparse.csr_array((shared.data, places), (level.count, later.count))).nnz:
                    level.links.append(Link(level, later, pairs.sign()))
            degrees = sum(np.diff(link.pairs.indptr) * float(link.later.features) for link in level.links)
            if np.sum(degrees**2) > _MOST_FILL * self.design.entries:
                raise Unsuitable
            if shared := [k.pairs for x in self.levels[:i] for k in x.links if k.later is level]:
                level.add_factor(sparse.vstack(shared, "csr"), self.design.entries // _LEVEL_SHARE)
        self._met = np.unique(pattern[: self._first, self._first :].indices)
        self._couplings = [
            [variable((len(self._met), x.count)) for _ in range(x.features)] for x in self.levels
        ]

    def _freeze_top(self) -> None:
        """Give the top a frozen factor, and a sparse link to the level, if there is one."""
        across, count = self._pattern[: self._first, self._first :], len(self._elements)
        p, q = (self._pattern[self._first :, self._first :] + across.T @ across).tocoo().coords
        ends = self._elements[p], self._elements[q]
        if not (frozen := FrozenFactor.of(*ends, self._elements[-1], len(self.design.long))):
            raise Inexact("freeze")
        self.frozen, self._own, self._met, self._couplings = frozen, frozen.settings, np.zeros(0, int), []
        for level in self.levels:
            groups, features = across.tocoo().coords
            pairs = sparse.csr_array((across.data, (groups % level.count, features)), (level.count, count))
            self._link = Link(level, Features(count), pairs.sign())
            self._own = [*self._own, *(x for pair in self._link.weights.values() for x in pair)]

    def _factor_top(self, most: float) -> bool:
        """Give the top an exact factor, unless that takes more than `most` products."""
        self._link_levels()
        met = sparse.csr_array(
            (np.ones(len(self._met)), (0 * self._met, self._met)), (1, len(self._elements))
        )
        p, q = (self._pattern[self._first :, self._first :] + met.T @ met).tocoo().coords
        rows, columns, size = self._elements[p], self._elements[q], self._elements[-1]
        self._own = []
        if not size:
            return True
        if not (factor := Factor.of(rows, columns, size, most, count := len(self.design.long))):
            return False
        self._factor, self._pairs = factor, (p[factor.used], q[factor.used])
        both, which = np.unique(np.sort(self._numbers[np.stack(self._pairs)], 0), axis=1, return_inverse=True)
        products = self._coefficients[both[0]] * self._coefficients[both[1]]
        self._own = weights, long_rows = [
            variable(self._pairs[0].shape),
            variable((count, len(self._elements))),
        ]
        scaled, places = long_rows * self._coefficients[self._numbers], [data(self._elements, "index")]
        by_element = as_node(np.stack([scatter(x, places, (size + 1,)) for x in scaled])) if count else None
        self._system = weights * products[which.ravel()], by_element
        return True

    def mapped(
        self, given: Mapping[Site, Node], inverse: bool = False, peaks: Collection[Site] = ()
    ) -> Sides:
        """From each site's v, or with `inverse` from its deviation. At `peaks`, the density has no slope."""
        v, deviations, log_det, elements = dict[Site, Any](), dict[Site, Any](), as_node(0), np.ones(1)
        if self.top:
            flat = np.concatenate([given[site].reshape(-1) for site in self.top])
            other, log_det = (
                self.frozen.mapped(flat, inverse)
                if self.frozen
                else self._factor.mapped(*self._system, flat, inverse)
            )
            other = held(other) if self.top[0] in peaks else other
            own, mapped = (other, flat) if inverse else (flat, other)
            for site, end in zip(self.top, np.cumsum([site.node.size for site in self.top]), strict=True):
                span = slice(end - site.node.size, end)
                v[site], deviations[site] = own[span], mapped[span].reshape(site.shape)
            elements = np.append(mapped, 1.0)
        top = as_node(self._coefficients[self._numbers] * elements[self._elements])
        done: dict[Level, Standardised] = {}
        for i, level in reversed(list(enumerate(self.levels))):
            linked = [link.applied(done[link.later].features) for link in level.links]
            from_top = (
                self._link.applied([top]).values()
                if self.frozen
                else [top[self._met] @ dense for dense in self._couplings[i]]
            )
            pulls = [sum((x[a] for x in linked), pull) for a, pull in enumerate(from_top)]
            effects = level.split(given[level.site]) if inverse else list(given[level.site])
            done[level] = found = level.standardised(pulls, effects, inverse, level.site in peaks)
            v[level.site], deviations[level.site] = as_node(np.stack(found.v)), level.deviation(found.z)
        features = np.concatenate([*(x for level in self.levels for x in done[level].features), top])
        return Sides(v, deviations, done, as_node(features), log_det)

    def exact(self) -> list[Site]:
        """The sites whose v is standard normal whatever the rest is: the first level, or a top on its own."""
        top = [] if len(self.design.long) or self.frozen else self.top
        sites = [self.levels[0].site] if self.levels else top
        return [] if self._block.non_gaussian.intersection(sites) else sites

    @property
    def settings(self) -> list[Node]:
        nodes = [*self._own, *(x for own in self._couplings for x in own)]
        for level in self.levels:
            nodes += [*level.precision.values(), *(level.factor.settings if level.factor else ())]
            nodes += [x for link in level.links for pair in link.weights.values() for x in pair]
        return [x for x in nodes if x.size]

    def features_at_zero(self, given: Mapping[Node, Any]) -> Any:
        """The features where all deviations are 0. `given` has the parameters."""
        (coefficients,) = evaluate([self._coefficients], given)
        return np.r_[
            np.zeros(self._first), coefficients[self._numbers] * (self._elements == self._elements[-1])
        ]

    def _by_element(self, given: Mapping[Node, Any]) -> Any:
        """The matrix that takes the top's elements and a last 1 to its features."""
        coefficients = evaluate([self._coefficients], given)[0][self._numbers]
        return sparse.csr_array((coefficients, (np.arange(len(coefficients)), self._elements)))

    def is_unidentified(self, gram: Gram, given: Mapping[Node, Any]) -> bool:
        """Whether the data fix only a combination of some coefficients, and vague priors do the rest."""
        sizes = [site.node.size for site in self.top]
        fixed = [not (x.inputs or is_standard(x.d)) and x.node.size <= _LARGEST_TOP for x in self.top]
        basis = self._by_element(given)[:, np.flatnonzero(np.repeat(fixed, sizes))]

        def least(gram: Gram) -> float:
            long_rows = np.nan_to_num(gram.long_rows[:, self._first :]) @ basis
            own = (
                basis.T @ gram.matrix[self._first :, self._first :] @ basis
            ).toarray() + long_rows.T @ long_rows
            own = own[np.ix_(*[own.diagonal() > 0] * 2)]
            return float(
                np.linalg.eigvalsh(own / np.sqrt(np.outer(own.diagonal(), own.diagonal()))).min(initial=1)
            )

        seen, zeros = 1.0 * self.rows.observed, np.zeros(len(self.rows.observed))
        return least(gram) < _VAGUE and least(self.design.gram(Expansion(0.0, zeros, seen), zeros)) < _FLAT

    def fitted(self, gram: Gram, given: Mapping[Node, Any]) -> dict[Node, Floats]:
        """The settings for the expansion whose H is `gram`. They serve best near the `given` parameters."""
        top, settings = gram.matrix[self._first :, self._first :], dict[Node, Floats]()
        if self.frozen:
            if self.levels:
                among, across = (gram.matrix[: self._first, at] for at in np.s_[: self._first, self._first :])
                settings, _, absorbed = eliminated(self.levels, among, across, given)
                settings, top = settings | self._link.settings(across), top - absorbed
            basis = self._by_element(given)
            long_rows = gram.long_rows[:, self._first :] @ basis
            return settings | self.frozen.fitted(sparse.csr_array(basis.T @ top @ basis), long_rows)
        if self.levels:
            upper = gram.matrix[: self._first]
            across = upper[:, self._first + self._met].toarray()
            settings, couplings, absorbed = eliminated(self.levels, upper[:, : self._first], across, given)
            for nodes, dense in zip(self._couplings, couplings, strict=True):
                settings |= {x: part.T for x, part in zip(nodes, np.split(dense, len(nodes)), strict=True)}
            top = top.toarray()
            top[np.ix_(self._met, self._met)] -= absorbed
        if self.top:
            settings |= dict(
                zip(self._own, (top[self._pairs], gram.long_rows[:, self._first :]), strict=True)
            )
        return settings


def _stacked(designs: list[Terms], predictors: list[Node], size: int) -> Terms:
    """One design for the rows of all predictors, by columns and without entries that have cancelled."""
    if not designs:
        raise Unsuitable
    stacked = {}
    for number in sorted({ONE}.union(*designs)):
        parts = [
            x.get(number, sparse.csr_array((p.size, size + 1)))
            for x, p in zip(designs, predictors, strict=True)
        ]
        stacked[number] = sparse.vstack(parts, "csr").tocsc()
        stacked[number].eliminate_zeros()
    return stacked
