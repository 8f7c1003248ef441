"""Levels: the effects of many groups, which are independent given the rest of the block.

Each group's few effects are standardised by their own small Cholesky factor, in vector code, for the current
parameters. What the levels before it pass on to a level is computed once, at the parameters' mode.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fermiac.distributions import MvNormal, Normal
from fermiac.graph import Array, Node, as_node, evaluate, variable
from fermiac.graph.node import data
from fermiac.graph.ops.elimination import minimum_degree, ranks_within
from fermiac.graph.ops.gaussian import held
from fermiac.graph.ops.linalg import SHORT
from fermiac.graph.ops.structure import scatter
from fermiac.graph.ops.views import unbroadcast
from fermiac.graph.rewriter import Rewriter
from fermiac.models.gaussian.design import Terms
from fermiac.models.gaussian.frozen import FrozenFactor
from fermiac.models.joint.terms import add_up
from fermiac.models.tracing.trace import Site
from fermiac.target import Floats

#: A small matrix without its zeros. Each entry is a scalar or a vector along the groups.
Small = dict[tuple[int, int], Any]

_FEWEST = 32  # elements of a level. Fewer are cheap to factor exactly, and their scale is poorly known
_PRODUCTS = 50  # of the factorisation of a level, for each entry that its factor may have
_FILLED = 0.4  # the share of the groups that must have one more link, for padding to beat a scatter
_STRONG = (
    0.015  # the correlation that two groups get from those that they share, from which a factor follows it
)


class Features(NamedTuple):
    """The top's features, seen as a level with one for each group."""

    count: int  # type: ignore[assignment]
    features: int = 1


class Link:
    """The pairs of groups that share rows, between a level and a later one or the top's `Features`."""

    def __init__(self, level: "Level", later: Any, pairs: Any) -> None:
        counts = np.diff(pairs.indptr)
        groups, ranks = np.repeat(np.arange(level.count), counts), ranks_within(counts)
        width = int(np.count_nonzero(np.bincount(ranks) >= _FILLED * level.count))
        self.later, self.pairs, self._count = later, pairs, level.count
        #: The first links of each group are a padded table, and the others a list.
        self._in_table, self._cells = ranks < width, (ranks[ranks < width], groups[ranks < width])
        self._table = np.arange(width * level.count).reshape(width, level.count) % later.count
        self._table[self._cells] = pairs.indices[self._in_table]
        self._groups, self._listed = groups, (groups[~self._in_table], pairs.indices[~self._in_table])
        shapes = self._table.shape, self._listed[0].shape
        self.weights = {
            key: [variable(shape) for shape in shapes] for key in np.ndindex(level.features, later.features)
        }

    def applied(self, features: Sequence[Node]) -> dict[int, Array]:
        """The pull of the later level's features on each of this one's."""
        pulls: dict[int, Any] = {}
        for (a, b), (table, listed) in self.weights.items():
            pulls[a] = pulls.get(a, 0)
            if table.size:
                pulls[a] += np.sum(table * features[b][self._table], axis=0)
            if listed.size:
                groups, others = self._listed
                pulls[a] += scatter(listed * features[b][others], [data(groups, "index")], (self._count,))
        return pulls

    def settings(self, matrix: Any) -> dict[Node, Floats]:
        """The weights, from a matrix of this level's features by the later one's."""
        found = {}
        for (a, b), (table, listed) in self.weights.items():
            values = matrix[a * self._count + self._groups, b * self.later.count + self.pairs.indices]
            found[table], found[listed] = np.zeros(table.shape), values[~self._in_table]
            found[table][self._cells] = values[self._in_table]
        return {node: value for node, value in found.items() if node.size}


class Standardised(NamedTuple):
    """A level's side of the change of variables. Each list has a vector along the groups for each effect."""

    v: list[Array]
    z: list[Array]  # standard normal under the prior
    features: list[Node]
    log_det: Array  # of dz/dv


class Level:
    """A site of `count` groups with `width` effects each, which are `prior_root @ z`."""

    def __init__(self, site: Site, rewrite: Rewriter) -> None:
        self.site, shape = site, site.shape
        self._by_column = type(site.d) is MvNormal or (len(shape) == 2 and shape[1] <= SHORT)
        self.width = (
            shape[-1] if self._by_column else shape[0] if len(shape) == 2 and shape[0] <= SHORT else 1
        )
        self.count = site.node.size // self.width
        self.free = variable((self.width, self.count))
        self.links: list[Link] = []
        #: Removes the correlations between its groups that the levels before it leave.
        self.factor: FrozenFactor | None = None
        #: From z to the level's features, and their number.
        self.loadings: Small = {}
        self.features = 0
        if type(site.d) is MvNormal:
            chol = rewrite(as_node(site.d.chol))
            self.prior_root: Small = {
                (i, j): chol[..., i, j] for i in range(self.width) for j in range(i + 1)
            }
        else:
            scales = self.split(np.broadcast_to(rewrite(as_node(site.d.sigma)), shape))
            self.prior_root = {(i, i): unbroadcast(as_node(x)) for i, x in enumerate(scales)}

    @staticmethod
    def suits(site: Site) -> bool:
        short = type(site.d) is MvNormal and len(site.shape) == 2 and site.shape[1] <= SHORT
        return site.node.size > _FEWEST and (short or type(site.d) is Normal)

    def split(self, x: Array) -> list[Array]:
        """The effects, from an array of the site's shape."""
        return list(x.T if self._by_column else x) if self.width > 1 else [x.reshape(-1)]

    def joined(self, effects: Sequence[Array]) -> Array:
        return (
            np.stack(effects, int(self._by_column)) if self.width > 1 else effects[0].reshape(self.site.shape)
        )

    def columns(self, design: Terms, start: int, coefficients: Sequence[Node]) -> list[Any] | None:
        """Set the loadings, and return the design's columns for each feature. None if rows link the groups.

        Effects that multiply the same data share a feature, as they do behind a non-centred Cholesky factor.
        """
        found: list[Any] = []
        loadings: Small = {}
        for i, own in enumerate(self.split(start + np.arange(self.site.node.size).reshape(self.site.shape))):
            for number, matrix in design.items():
                if (part := matrix[:, own]).nnz:
                    ratios = [_ratio(part, known) for known in found]
                    feature, ratio = next(((b, x) for b, x in enumerate(ratios) if x), (len(found), 1))
                    found += [part] if feature == len(found) else []
                    loadings[feature, i] = loadings.get((feature, i), 0) + ratio * coefficients[number]
        if not 0 < len(found) <= SHORT or np.bincount(sum(map(abs, found), found[0] * 0).indices).max() > 1:
            return None
        self.loadings, self.features = _product(loadings, self.prior_root), len(found)
        self.precision = {(a, b): variable((self.count,)) for a in range(len(found)) for b in range(a + 1)}
        return found

    def add_factor(self, shared: Any, entries: int) -> None:
        """`shared` links the groups of earlier levels to its own. The factor may have so many entries."""
        shared = sparse.diags_array(np.diff(shared.indptr).clip(1) ** -0.5) @ shared
        shared = shared @ sparse.diags_array(
            np.bincount(shared.indices, minlength=self.count).clip(1) ** -0.5
        )
        strong = (shared.T @ shared > _STRONG) + sparse.eye_array(self.count, dtype=bool)
        if strong.nnz == self.count:
            return
        pattern = sparse.kron(np.ones((self.width,) * 2), strong, "coo")
        found = minimum_degree(pattern.row, pattern.col, self.free.size, _PRODUCTS * entries)
        if found and len(found[1].rows) < entries:
            self.factor, self.factored = FrozenFactor(found[0][:-1], len(found[1].rows)), pattern

    def _factored(self, given: Sequence[Array], inverse: bool) -> tuple[list[Array], Array]:
        if not self.factor:
            return list(given), as_node(0)
        other, log_det = self.factor.mapped(np.concatenate(given), inverse)
        return list(other.reshape(self.free.shape)), log_det

    def standardised(
        self, pulls: Sequence[Array], given: Sequence[Array], inverse: bool, at_peak: bool
    ) -> Standardised:
        """From v, or with `inverse` from the effects. `pulls` are minus the slopes of the features at 0.

        If z is `at_peak` of its conditional density, it has no slope to pass on.
        """
        transposed = _transposed(self.loadings)
        information = _product(
            transposed, _product(self.precision | _transposed(self.precision), self.loadings)
        )
        root = _cholesky(information, self.width)
        shift = _solved(root, _times(transposed, pulls, self.width))
        if inverse:
            z = _solved(self.prior_root, given)
            v = [a + b for a, b in zip(_times(_transposed(root), z, self.width), shift, strict=True)]
            v, log_det = self._factored(v, inverse)
        else:
            v, (linked, log_det) = list(given), self._factored(given, inverse)
            z = _solved(_transposed(root), [a - b for a, b in zip(linked, shift, strict=True)], upper=True)
            z = [held(as_node(x)) for x in z] if at_peak else z
        determinant = np.prod(
            np.stack([np.broadcast_to(root[i, i], self.count) for i in range(self.width)]), 0
        )
        return Standardised(
            v, z, _times(self.loadings, z, self.features), log_det - np.sum(np.log(determinant))
        )

    def deviation(self, z: Sequence[Array]) -> Node:
        return as_node(self.joined(_times(self.prior_root, z, self.width)))

    def log_scale(self) -> Node:
        """The log determinant of the map from z to the effects."""
        return add_up(np.broadcast_to(np.log(self.prior_root[i, i]), self.count) for i in range(self.width))

    def loadings_at(self, given: Mapping[Node, Any]) -> Floats:
        """As an array of (group, feature, effect)."""
        array = np.zeros((self.count, self.features, self.width))
        values = evaluate([as_node(x) for x in self.loadings.values()], given)
        for key, value in zip(self.loadings, values, strict=True):
            array[:, *key] = value
        return array


def _ratio(a: Any, b: Any) -> float:
    """The number by which one sparse matrix is a multiple of another, or 0."""
    if not (np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices)):
        return 0.0
    ratio = float(a.data[0] / b.data[0])
    return ratio if np.allclose(a.data, ratio * b.data, 1e-10, 0) else 0.0


def block_diagonal(blocks: Any) -> Any:
    """A sparse matrix from an array of (group, row, column), with the groups innermost on both sides."""
    count, height, width = blocks.shape
    columns = np.broadcast_to(np.arange(count)[:, None] + count * np.arange(width), (height, count, width))
    parts = blocks.swapaxes(0, 1).ravel(), columns.ravel(), np.arange(height * count + 1) * width
    return sparse.csr_array(parts, (height * count, width * count))


def _transposed(a: Small) -> Small:
    return {(j, i): x for (i, j), x in a.items()}


def _product(a: Small, b: Small) -> Small:
    product: Small = {}
    for (i, k), x in a.items():
        for (m, j), y in b.items():
            if k == m:
                product[i, j] = product.get((i, j), 0) + x * y
    return product


def _times(a: Small, vector: Sequence[Array], length: int) -> list[Any]:
    return [sum(x * vector[j] for (row, j), x in a.items() if row == i) for i in range(length)]


def _cholesky(a: Small, size: int) -> Small:
    """The lower factor of the identity plus a."""
    root: Small = {}
    for i in range(size):
        for j in range(i + 1):
            rest = a.get((i, j), 0) - sum(root[i, k] * root[j, k] for k in range(j))
            root[i, j] = np.sqrt(1 + np.abs(rest) if i else 1 + rest) if i == j else rest / root[j, j]
    return root


def _solved(triangle: Small, vector: Sequence[Array], upper: bool = False) -> list[Array]:
    found: dict[int, Array] = {}
    for i in sorted(range(len(vector)), reverse=upper):
        known = sum(triangle[i, j] * x for j, x in found.items() if (i, j) in triangle)
        found[i] = (vector[i] - known) / triangle[i, i]
    return [found[i] for i in range(len(vector))]
