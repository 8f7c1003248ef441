"""Settles the approximations of Gaussian processes by short pilot runs, and checks them on a fit."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.distributions.families.process import GaussianProcess
from fermiac.graph import as_node, depends, gradient
from fermiac.mcmc import Run, default_for, warm_up
from fermiac.models.batch import Batch, thinned
from fermiac.models.definition import Model
from fermiac.models.joint.terms import add_up, log_term
from fermiac.models.posterior.target import Posterior
from fermiac.models.predictive.pointwise_likelihood import batch_of
from fermiac.models.processes.bases import Basis, Resolution, basis_of
from fermiac.models.processes.expansion import expanded
from fermiac.models.processes.likelihood import normal_rows
from fermiac.models.processes.refinement import Evidence, Refiner
from fermiac.models.tracing.trace import Site
from fermiac.runtime import blas
from fermiac.runtime.parallel import available_cores
from fermiac.target import Floats

_CHAINS, _WARMUP, _DRAWS = 4, 100, 100  # of a pilot run, which shows the lengths out to 3 standard deviations
_CHECKED_DRAWS = 2000  # of a fit
_MOST_ROUNDS = 12  # far more than the largest size takes
_PRIOR_DRAWS, _WHOLE_DRAWS = 200, 8  # of the kernel's parameters, and of all variables


class Approximations:
    """A model's processes, each with its basis. The model's `marginal` holds those in their place."""

    def __init__(self, model: Model, standardised: Callable[[Model], Posterior]) -> None:
        """The pilot runs have one seed, so that a model always gets the same approximations."""
        self._model, self._joint, rng = model, model.marginal, np.random.default_rng(0)
        sites = [site for site in self._joint.unknowns if isinstance(site.d, GaussianProcess)]
        self._summed = normal_rows(self._joint, sites)
        self._refiners = {site: self._refiner(site) for site in sites}
        self._prior = self._prior_theta(rng)
        self._settle(
            {site: own.first(np.median(self._prior[site], 0)) for site, own in self._refiners.items()}
        )
        for _ in range(_MOST_ROUNDS):
            if all(x.resolution.method == "exact" and not x.resolution.table for x in self.bases.values()):
                break
            trial = copy.copy(model)
            trial.marginal = self.marginal
            posterior = standardised(trial)
            evidence = self._evidence(posterior, *_pilot(posterior, rng))
            better = {
                site: own.refined(self.bases[site], evidence[site]) for site, own in self._refiners.items()
            }
            if not any(better.values()):
                break
            self._settle({site: better[site] or basis.resolution for site, basis in self.bases.items()})

    def _refiner(self, site: Site) -> Refiner:
        for rows in (x for x in self._summed if site in x.links):
            return Refiner(site, rows.used(site), True, len(rows.links) == 1)
        return Refiner(site, np.arange(len(site.d.distinct[0])), False, False)

    def _settle(self, resolutions: dict[Site, Resolution]) -> None:
        self.bases: dict[Site, Basis] = {
            site: basis_of(site.d, self._refiners[site].used, own) for site, own in resolutions.items()
        }
        self.marginal, self._errors = expanded(self._joint, self._summed, self.bases)

    def _prior_theta(self, rng: np.random.Generator) -> dict[Site, Floats]:
        """Draws of each kernel's parameters, with numbers near 1 for a latent whose prior has no draws."""
        thetas, batch = {site: as_node(site.d.theta) for site in self._refiners}, Batch(_PRIOR_DRAWS, {})
        needed = [*thetas.values()]
        for site in reversed(self._model.joint.unknowns):
            needed += [*site.inputs, site.node] if any(depends(x, site.node) for x in needed) else []
        for site in (x for x in self._model.joint.unknowns if any(node is x.node for node in needed)):
            try:
                batch.known[site.node] = batch.draw(site, rng)
            except ValueError:
                batch.known[site.node] = rng.lognormal(0, 1, (_PRIOR_DRAWS, *site.shape))
        return {site: np.abs(batch([theta])[0]) for site, theta in thetas.items()}

    def _evidence(self, posterior: Posterior, points: Floats, settings: Floats) -> dict[Site, Evidence]:
        rng, joint = np.random.default_rng(0), self._model.joint
        values = posterior.constrain(points, settings)
        batch = Batch(len(points), {c.site.node: values[c.site.name] for c in posterior.unknowns})
        whole = batch_of(joint, posterior.record(thinned(points, _WHOLE_DRAWS), settings, rng))
        batch.known |= {
            f.node: batch([self.marginal.outputs[f.name]])[0] for f in self.bases if self._feeds(f)
        }
        found = {}
        for site in self.bases:
            readers = [
                x for x in (*joint.unknowns, *joint.terms) if any(depends(p, site.node) for p in x.inputs)
            ]
            (scores,) = whole(gradient(add_up(map(log_term, readers)), [site.node]))
            theta, errors = batch([as_node(site.d.theta), self._errors.get(site, as_node(0))])
            merged = np.array([np.bincount(site.d.distinct[2], x) for x in scores], float)
            found[site] = Evidence(theta, merged, float(errors.mean()), self._prior[site])
        return found

    def _feeds(self, process: Site) -> bool:
        """Whether a kernel or the error of a table depends on the values of this process."""
        return any(
            depends(x, process.node) for x in (*self._errors.values(), *(f.d.theta for f in self.bases))
        )

    def knots(self, name: str) -> Any:
        """The distinct points of a process whose values fix the rest."""
        return next((x.used[x.knots] for site, x in self.bases.items() if site.name == name), None)

    @np.errstate(all="ignore")
    def alarms(self, posterior: Posterior, points: Floats, settings: Floats) -> list[str]:
        """A sentence for each approximation that does not suit these draws."""
        if all(x.is_exact and not x.resolution.table for x in self.bases.values()):
            return []
        evidence = self._evidence(
            posterior, thinned(points.reshape(-1, points.shape[-1]), _CHECKED_DRAWS), settings
        )
        found = (own.problem(self.bases[site], evidence[site]) for site, own in self._refiners.items())
        return list(filter(None, found))


def _pilot(posterior: Posterior, rng: np.random.Generator) -> tuple[Floats, Floats]:
    run = Run(posterior, _CHAINS, rng, available_cores())
    sampler = default_for(posterior)
    run.density(posterior.has_gradient)  # compiling may bring in SciPy's BLAS
    with blas.one_thread():
        points = run.advance(warm_up(run, sampler, (), _WARMUP), _DRAWS).points
    return points.reshape(-1, points.shape[-1]), run.settings
