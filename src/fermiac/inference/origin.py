"""What a fit was sampled from, and what needs only that and its draws."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac import results
from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError
from fermiac.modeling import Model, diagram, pointwise, prediction, simulation
from fermiac.results import Diagnosis, Draws, Replicates
from fermiac.results.report import Outline, write_fit
from fermiac.target import Values

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_PLOT_ELEMENTS = 4_000_000  # simulated for one figure


@dataclass(frozen=True)
class Origin:
    """The model of a fit, if it is at hand, and the options of `sample` that `update` repeats."""

    model: Model | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Whether the target was a log-density function.
    plain: bool = False
    #: The diagram that a file kept, for when the model is not at hand.
    saved_outline: Outline = ()
    #: The fingerprint that a file kept, likewise.
    saved_model: Mapping[str, Any] | None = None
    #: The model that stands for a log-density function.
    density: Model | None = None
    seed: Any = None
    #: Where the run stopped, as plain data from which it can go on.
    ending: Mapping[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "density": None}  # a lambda must not keep its fit from being pickled

    @property
    def outline(self) -> Outline:
        return self.saved_outline if self.model is None else diagram.outline(self.model.story)

    def model_for(self, purpose: str) -> Model:
        if self.plain:
            raise ModelError(
                f"{purpose} needs priors and data, but this fit is of a plain function: "
                "write it with @fm.model, fm.latent and fm.observe"
            )
        if self.model is None:
            raise ModelError(f"{purpose} needs the fit's model: pass it to fm.load(path, model=...)")
        return self.model


def pooled(draws: Draws, most: int | None = None) -> Values:
    """The values with the chains one after another; with `most`, only that many, evenly spread."""
    values = {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in draws.values.items()}
    return {name: x[:: -(-len(x) // most)] for name, x in values.items()} if most else values


def by_chain(draws: Draws, value: Any) -> Any:
    """Undoes `pooled`."""
    return value.reshape(*next(iter(draws.values.values())).shape[:2], *value.shape[1:])


def predict(origin: Origin, draws: Draws, data: Mapping[str, Any], rng: Any) -> Values:
    values = prediction.predict(origin.model_for("predict"), pooled(draws), data, generator_of(rng))
    return {name: by_chain(draws, value) for name, value in values.items()}


def to_arviz(origin: Origin, draws: Draws, log_likelihood: bool, warmup: bool) -> "xr.DataTree":
    observed, scored = {}, {}
    for name, site in pointwise.observed_sites(origin.model).items() if origin.model else ():
        whole = site.d.discrete and site.upper is None and not np.isnan(site.value).any()
        observed[name] = site.value.astype(np.int64) if whole else site.value
        if log_likelihood:
            points = pointwise.log_likelihood(origin.model_for("to_arviz"), pooled(draws), site)
            scored[name] = by_chain(draws, points), pointwise.present(site)
    return results.to_datatree(draws, observed, scored, warmup)


def report(origin: Origin, draws: Draws, diagnosis: Diagnosis, path: str | os.PathLike[str]) -> None:
    absent = (
        "this fit is of a plain function, which has no priors or data to simulate."
        if origin.plain
        else "it is simulated from the model, which a saved fit does not hold. To get it, use "
        "fermiac fit --report, or fm.load(path, model=...).report(...)."
    )
    write_fit(
        path,
        draws,
        diagnosis,
        origin.outline,
        lambda kind, variables: plot(origin, draws, kind, variables, False),
        absent if origin.model is None else "",
    )


def plot(
    origin: Origin, draws: Draws, kind: str, variables: str | Sequence[str] | None, warmup: bool
) -> "Figure":
    """Simulates what the kind of plot needs. The seed is fixed, so a fit always gives the same picture."""
    simulated: Mapping[str, Any] = {}
    if kind in ("prior", "predictive"):
        model, rng = origin.model_for(f"a {kind} plot"), np.random.default_rng(0)
        if kind == "prior":
            budget = _PLOT_ELEMENTS // max(1, sum(x[0, 0].size for x in draws.values.values()))
            prior = simulation.prior_draws(model, min(max(budget, 500), 40_000), rng)
            simulated = {name: value[None] for name, value in prior.items()}
        else:
            budget = _PLOT_ELEMENTS // max(1, sum(site.node.size for site in model.story.sites.values()))
            values = prediction.predict(model, pooled(draws, min(max(budget, 20), 2000)), {}, rng)
            sites = pointwise.observed_sites(model)
            simulated = {
                name: Replicates(site.value, site.upper, values[name]) for name, site in sites.items()
            }
    return results.plot(draws, kind, variables=variables, warmup=warmup, simulated=simulated)
