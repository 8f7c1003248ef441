"""Carries the draws of a Gaussian process to other points."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.distributions.families.process import GaussianProcess
from fermiac.errors import ModelError
from fermiac.graph import as_node
from fermiac.models.definition import Model
from fermiac.models.predictive.pointwise_likelihood import batch_of
from fermiac.models.tracing.trace import ModelTrace, Role
from fermiac.target import Values


def at_new_points(
    fitted: Model | None, trace: ModelTrace, draws: Mapping[str, Any], rng: np.random.Generator | None
) -> Values:
    """Each process of a trace whose points are not the fitted ones: drawn, or without `rng` at its mean."""
    found = {}
    for site in trace.with_role(Role.LATENT):
        if isinstance(site.d, GaussianProcess) and site.name in draws:
            old = getattr(fitted and fitted.trace.sites.get(site.name), "d", None)
            if fitted and isinstance(old, GaussianProcess) and old.points.shape[1] == site.d.points.shape[1]:
                if not np.array_equal(old.points, site.d.points):
                    found[site.name] = _moved(fitted, site.name, site.d, draws, rng)
            elif isinstance(old, GaussianProcess) or draws[site.name].shape[1:] != site.shape:
                raise ModelError(
                    f"the points of {site.name}, of shape {site.d.points.shape}, cannot be placed among "
                    "those of the fit: give them the fitted columns, and give a loaded fit its model"
                )
    return found


def _moved(fitted: Model, name: str, new: GaussianProcess, draws: Mapping[str, Any], rng: Any) -> Any:
    """A fitted point keeps its value, and any other is drawn given the knots."""
    old = next(site.d for site in fitted.joint.unknowns if site.name == name)
    (known, firsts, _), (points, _, which) = old.distinct, new.distinct
    codes = np.unique(np.vstack([known, points]), return_inverse=True, axis=0)[1].ravel()
    sources = np.full(codes.max() + 1, -1)
    sources[codes[: len(known)]] = firsts
    sources = sources[codes[len(known) :]]
    values = np.take(draws[name], sources, 1)
    if (fresh := sources < 0).any():
        knots = fitted.approximations and fitted.approximations.knots(name)
        knots = np.arange(len(known)) if knots is None else knots
        (theta,) = batch_of(fitted.joint, draws)([as_node(old.theta)])
        values[:, fresh] = old.given(
            theta, known[knots], np.take(draws[name], firsts[knots], 1), points[fresh], rng
        )
    return np.take(values, which, 1)
