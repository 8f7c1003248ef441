"""Finds the normal likelihood in which some processes can be summed out, and reduces it to their bases."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from fermiac.distributions import Normal
from fermiac.graph import Array, Node, as_node, depends, evaluate, gradient, variable, variables
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.sparse import is_sparse, times
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.terms import counted
from fermiac.models.processes.bases import Basis
from fermiac.models.rewrites.linear_predictor import by_row, linear_form
from fermiac.models.tracing.trace import Site
from fermiac.target import Floats, Ints

_MOST_COLUMNS = 100  # of a linear mean that is projected once, and not at each step
_RANK = 1e-12  # of the largest eigenvalue of a Gram matrix: below it, an eigenvalue is rounding error


class NormalRows:
    """`y ~ Normal(rest + links @ f, sigma * profile)`, where each row of a link has at most one entry."""

    def __init__(self, term: Site, links: Mapping[Site, Any], sigma: Node, profile: Floats) -> None:
        own, zeros = counted(term), {site.node: as_node(np.zeros(site.shape)) for site in links}
        self.term, self.sigma, self.values = term, sigma, np.ravel(own.value)
        self.rest = Rewriter(zeros)(_flat(own.d.mu, own))
        weights = np.ravel(np.broadcast_to(1.0 if own.weights is None else own.weights, own.shape))
        #: What makes the noise of all rows alike, and the rows that their weights count for.
        self.whitening, self.count = np.sqrt(weights) / profile, weights.sum()
        self.constant = -weights @ (np.log(profile) + LOG_SQRT_2PI)
        self.links = {site: sparse.diags_array(self.whitening) @ link for site, link in links.items()}

    def used(self, site: Site) -> Ints:
        """The distinct points that the rows see."""
        return np.unique(self.links[site].nonzero()[1])


def _flat(parameter: Array, term: Site) -> Node:
    return as_node(np.broadcast_to(parameter, term.shape).reshape(-1))


def normal_rows(joint: Joint, processes: Sequence[Site]) -> list[NormalRows]:
    """Each normal observation that alone reads some processes, and does so linearly in its mean."""
    readers = {
        f: [x for x in (*joint.unknowns, *joint.terms) if f.node in set(variables(x.inputs))]
        for f in processes
    }
    found = []
    for term in joint.terms:
        if type(term.d) is not Normal or term.upper is not None or isinstance(term.value, Node):
            continue
        own, alone = counted(term), [f for f in processes if readers[f] == [term]]
        links = {f: _link(_flat(own.d.mu, own), f) for f in alone if not depends(own.d.sigma, f.node)}
        links = {f: link for f, link in links.items() if link is not None}
        (column, sigma), *others = linear_form(_flat(own.d.sigma, own)).items() if links else [(None, None)]
        if column and sigma is not None and not (others or sigma.ndim):
            profile = np.broadcast_to(column.values(), own.node.size)
            found += [NormalRows(term, links, sigma, profile)] if np.all(profile > 0) else []
    return found


def _link(mean: Node, process: Site) -> Any:
    """The constant Jacobian of a mean in a process's distinct values, if each row reads at most one."""
    weights, direction, count = variable(mean.shape), variable(process.shape), process.node.size
    (pulled,) = gradient(as_node(np.sum(mean * weights)), [process.node])
    (pushed,) = gradient(as_node(np.sum(pulled * direction)), [weights])
    if set(variables([pushed])) - {weights} != {direction}:
        return None
    tests = np.ones(count), np.arange(count), np.cos(np.arange(count))
    sums, moments, check = (
        evaluate([pushed], {direction: x, weights: np.ones(mean.shape)})[0] for x in tests
    )
    columns = np.nan_to_num(np.round(moments / sums)).clip(0, count - 1).astype(int)
    if not sums.any() or not np.allclose(sums * tests[2][columns], check, 1e-12, 0):
        return None
    points, _, which = process.d.distinct
    return sparse.csr_array((sums, (np.arange(mean.size), which[columns])), (mean.size, len(points)))


class Reduced:
    """The same rows rotated, so that the first are `Normal(sum(roots[f] @ u), sigma)` and the rest are noise.

    Those first residuals are `columns @ coefficients`, and the others have the sum of squares `remainder`.
    """

    def __init__(self, rows: NormalRows, bases: Mapping[Site, Basis]) -> None:
        self.rows, self.bases = rows, bases
        links = [rows.links[site][:, basis.used] for site, basis in bases.items()]
        designs = [link @ basis.design for link, basis in zip(links, bases.values(), strict=True)]
        all_sparse = all(map(is_sparse, designs))
        self._design = (
            sparse.hstack(designs, "csr") if all_sparse else np.hstack([_dense(x) for x in designs])
        )
        root, self.lift = _root(_dense(self._design.T @ self._design), all_sparse and len(bases) == 1)
        ends = np.cumsum([x.shape[1] for x in designs])
        self.roots = dict(zip(bases, np.split(root, ends[:-1], 1), strict=True))
        #: For each process, the factor by which the variance that its basis misses adds to the noise.
        self._exposures = [(link**2).sum() / link.shape[0] for link in links]
        self.columns, self.coefficients, self.remainder = self._residuals()

    def _residuals(self) -> tuple[Floats, Array, Array]:
        rows, design, form = self.rows, self._design, linear_form(self.rows.rest)
        if any(by_row(*pair) for pair in form.items()) or sum(x.width for x in form) > _MOST_COLUMNS:
            residuals = (rows.values - rows.rest) * rows.whitening
            first = (times(design.T, residuals) if is_sparse(design) else residuals @ design) @ self.lift
            rest = np.sum(residuals**2) - np.sum(first**2) if len(first) < len(residuals) else as_node(0)
            return np.eye(len(first)), first, rest
        parts = [np.broadcast_to(x.values(), (x.width, len(rows.values))) for x in form]
        table = (np.vstack([rows.values, *parts]) * rows.whitening).T
        coefficients = np.concatenate([np.ones(1), *(-c.reshape(-1) for c in form.values())])
        columns = self.lift.T @ (design.T @ table)
        left = np.linalg.qr(table - design @ (self.lift @ columns), "r")
        return columns, coefficients, np.sum((left @ coefficients) ** 2)

    def covariance(self, site: Site, own: Any) -> Any:
        """That of the first rows, from that of a basis's u."""
        root = self.roots[site]
        if own.ndim == 1:
            return root * own @ root.T
        if root.shape == own.shape and np.count_nonzero(root) == np.count_nonzero(root.diagonal()):
            return own * np.outer(root.diagonal(), root.diagonal())
        return root @ own @ root.T

    def noise(self, missed: Sequence[Any]) -> Any:
        """The variance of each row, where the bases miss these variances."""
        return self.rows.sigma**2 + sum(a * b for a, b in zip(self._exposures, missed, strict=True))

    def log_rest(self, noise: Array) -> Any:
        """The log likelihood, but for the exponent and the determinant of the first rows."""
        rows, others = self.rows, len(self.rows.values) - len(self.columns)
        unweighted = -0.5 * (others * np.log(noise) + self.remainder / noise)
        return unweighted + (len(rows.values) - rows.count) * np.log(rows.sigma) + rows.constant

    @functools.cached_property
    def conditions(self) -> list[Array]:
        return [self.rows.sigma > 0, *(x for site in self.bases for x in site.d.conditions())]


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if is_sparse(matrix) else matrix


def _root(gram: Floats, definite: bool) -> tuple[Any, Any]:
    """R of full rank with `R.T @ R = gram`, and a right inverse of it."""
    if definite:
        root = np.linalg.cholesky(gram).T
        return root, linalg.lapack.dtrtri(root)[0]
    scales = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    values, vectors = np.linalg.eigh(gram / np.outer(scales, scales))
    roots, vectors = np.sqrt(values[kept := values > _RANK * values[-1]]), vectors[:, kept]
    return (vectors * roots).T * scales, vectors / roots / scales[:, None]
