"""The result of sampling."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from fermiac import results
from fermiac.errors import ModelError, absent, guided
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.runs.running import warn_of_problems
from fermiac.inference.saving import storage
from fermiac.inference.workflow import (
    cross_validation,
    effects,
    estimates,
    extending,
    sensitivity,
    updating,
    views,
)
from fermiac.inference.workflow.views import read_only
from fermiac.models import Prior
from fermiac.results import Evidence, Loo, tables

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure


class Fit:
    """Posterior draws with their diagnostics.

    `fit[name]` is read-only, of shape (chain, draw, ...), for a variable or for any row of the summary.
    """

    def __init__(self, outcome: Outcome) -> None:
        self._outcome, self._draws = outcome, outcome.draws

    def __getitem__(self, name: str) -> NDArray[Any]:
        if isinstance(name, str) and name in self._draws.values:
            return read_only(self._draws.values[name])
        if isinstance(name, str) and (values := tables.element(self._draws, name)) is not None:
            return read_only(values)
        advice = ". fit.predict() gives outcomes, and fm.track stores any other value" * (
            "[" not in str(name) and str(name) not in self._draws.unstored
        )
        raise KeyError(tables.unknown_name(self._draws, name) + advice)

    if not TYPE_CHECKING:  # which would then accept any name

        def __getattr__(self, name):
            known = "_draws" in vars(self) and name in self._draws.values  # not while being unpickled
            raise absent("a fit", name, f"fit[{name!r}]" if known else None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws.values)

    def keys(self) -> list[str]:
        """The names of the variables, so that `dict(fit)` gives all draws."""
        return list(self)

    @property
    def warmup(self) -> Mapping[str, NDArray[Any]]:
        """The burn-in of each variable, unthinned."""
        return _read_only_each(self._draws.warmup)

    @property
    def stats(self) -> Mapping[str, NDArray[Any]]:
        """The sampler's statistics for each draw, under ArviZ's names."""
        return _read_only_each(self._draws.stats)

    @property
    def warmup_stats(self) -> Mapping[str, NDArray[Any]]:
        """The sampler's statistics for each step of the burn-in."""
        return _read_only_each(self._draws.warmup_stats)

    @property
    def coords(self) -> Mapping[str, NDArray[Any]]:
        """The labels of each dimension."""
        return _read_only_each(self._draws.coords)

    @property
    def problems(self) -> list[str]:
        """Reasons not to trust the draws, each with what to try."""
        return list(self._outcome.diagnosis.problems)

    @property
    def ok(self) -> bool:
        """Whether the checks found no problem."""
        return self._outcome.ok

    @property
    def pareto_k(self) -> float | None:
        """The Pareto k of an approximation's importance weights: over 0.7, they fail. None after `sample`."""
        return float(self._draws.stats["pareto_k"].max()) if "pareto_k" in self._draws.stats else None

    @property
    def complete(self) -> bool:
        """False if Ctrl-C left the fit with fewer draws than were asked for."""
        return self._outcome.origin.complete

    @property
    def seed(self) -> Any:
        """The seed of the run, also one drawn for `rng=None`. For a Generator, its state at the start."""
        return self._outcome.origin.seed

    @guided
    def summary(
        self, variables: str | Sequence[str] | None = None, *, interval: float = 0.9
    ) -> "pd.DataFrame":
        """Mean, spread, quantiles and diagnostics, in a row for each element that was not observed.

        `variables` picks variables or single rows. The outer quantiles hold the probability `interval`.
        """
        return results.summary(self._draws, self._outcome.diagnosis, variables, interval)

    @guided
    def plot(
        self,
        kind: str = "trace",
        x: str | None = None,
        *,
        by: str | None = None,
        name: str | None = None,
        variables: str | Sequence[str] | None = None,
        warmup: bool = False,
    ) -> "Figure":
        """A figure of the draws. By default, a histogram beside each trace; `warmup` adds the burn-in.

        The other kinds are forest, pair, rank, autocorr, energy, prior, predictive and effect. The last shows
        the expected outcome along `x`, with its band and the data. `by` and `name` are as in `effect`.
        """
        if kind == "effect" and variables is None and not warmup:
            return views.plot_effect(self._outcome, x, by, name)
        if kind == "effect" or (x, by, name) != (None, None, None):
            raise ModelError(
                'x, by= and name= are for fit.plot("effect", x), and variables= and warmup= for other kinds'
            )
        return views.plot(self._outcome, kind, variables, warmup)

    @guided
    def predict(
        self, /, *, draws: Any = ..., from_prior: Any = ..., rng: Any = ..., **arguments: Any
    ) -> dict[str, NDArray[Any]]:
        """Posterior predictive draws, with every latent and tracked value, shaped (chain, draw, ...).

        Arguments that are not given keep their fitted values. An unseen group is drawn from the population.
        Code after an `observe` sees the draws if the new arguments change its distribution, or if its data
        are None. Otherwise, and if its data are passed again, it sees the data.

        `draws` uses that many of each chain. Along the dimensions `from_prior`, an unseen group may be drawn
        from a prior that has no latent parent. A model's own argument wins over an option of the same name.
        """
        return views.predict(self._outcome, arguments, draws=draws, from_prior=from_prior, rng=rng)

    @guided
    def expected(
        self,
        /,
        *,
        without: Any = ...,
        draws: Any = ...,
        from_prior: Any = ...,
        rng: Any = ...,
        **arguments: Any,
    ) -> dict[str, NDArray[Any]]:
        """As `predict`, with each outcome's mean in place of a draw. A `Categorical` gives its probabilities.

        `without` names dimensions whose latents are put at the mean of their population: a typical group.
        """
        return views.predict(
            self._outcome, arguments, without=without, draws=draws, from_prior=from_prior, rng=rng
        )

    @guided
    def effect(
        self, x: str, by: str | None = None, *, name: str | None = None, interval: float = 0.9
    ) -> "pd.DataFrame":
        """The average marginal effect of `x`, an argument or a column of one, with the columns of `summary`.

        It is the change in the expected outcome, averaged over the fitted rows within each draw: the slope
        for a number, and each level against the first for labels. `by` averages within each of its levels,
        and `name` picks one of several outcomes.
        """
        return effects.effect(self._outcome, x, by, name, interval)

    @guided
    def update(self, /, *, rng: Any = ..., **arguments: Any) -> "Fit":
        """A new fit, with the same options, to the old and the new data joined.

        Each argument given is appended along its first axis, and scalars are stacked. Other arguments, the
        codes of groups and `fm.fixed` values stay.
        """
        data, options = views.split_options(self._outcome.origin.model_for("update"), arguments, {"rng": rng})
        return Fit(warn_of_problems(updating.update(self._outcome, data, options["rng"])))

    def extend(self, draws: int = 1000) -> "Fit":
        """A new fit with `draws` more draws per chain: as one longer run with its thinning gives them."""
        return Fit(warn_of_problems(extending.extend(self._outcome, draws)))

    def save(self, path: Any, *, log_likelihood: bool = False) -> None:
        """Write a netCDF file for `fm.load` and ArviZ. An earlier file stays whole until this one is."""
        storage.save(self._outcome, path, log_likelihood)

    def as_prior(self) -> Prior:
        """A joint density fitted to the draws, for `Model.with_prior`. It keeps correlation, skew and bounds.

        Its `error` is the most by which a probability is off. Above 0.1 it comes with a `FitWarning`.
        """
        return estimates.as_prior(self._outcome)

    @guided
    def loo(self, name: str | None = None, *, refit: bool = False, rng: Any = 0) -> Loo:
        """Leave-one-out cross-validation of an observed variable and any likelihood factors.

        `name` picks one of several. With `refit`, each row whose Pareto k is too high is scored by a fit
        without it.
        """
        return cross_validation.loo(self._outcome, name, refit, rng)

    @guided
    def kfold(self, folds: int = 10, *, by: Any = None, name: str | None = None, rng: Any = 0) -> Loo:
        """K-fold cross-validation: each random fold of the rows is scored by a fit to the others.

        `by` holds out whole groups. It names an argument or a column, or is a label for each row. The same
        `rng` gives every model the same folds.
        """
        return cross_validation.kfold(self._outcome, folds, by, name, rng)

    @guided
    def sensitivity(
        self, variables: str | Sequence[str] | None = None, *, priors: str | Sequence[str] | None = None
    ) -> "pd.DataFrame":
        """How much each row of the summary moves when the prior or the likelihood is power-scaled.

        From 0.05 it is sensitive, and `diagnosis` says what that suggests. `priors` names the latents whose
        priors are scaled: by default, all but the levels of a hierarchy.
        """
        return sensitivity.sensitivity(self._outcome, variables, priors)

    def evidence(self, *, rng: Any = 0) -> Evidence:
        """The log marginal likelihood and its error, from SMC or bridge sampling. Priors must be proper."""
        return estimates.evidence(self._outcome, rng)

    def to_arviz(
        self,
        *,
        log_likelihood: bool = True,
        warmup: bool = False,
        predictive: bool = False,
        prior: bool = False,
        rng: Any = 0,
    ) -> "xr.DataTree":
        """The draws, the sampler's statistics, the data and the log likelihood, in ArviZ's schema.

        `predictive` adds `posterior_predictive`. `prior` adds `prior`, `prior_predictive` and `log_prior`.
        """
        return views.to_arviz(self._outcome, log_likelihood, warmup, predictive, prior, rng)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline: the verdict, the table, the diagram and the checks."""
        views.report(self._outcome, path)

    def __repr__(self) -> str:
        return tables.page(self._draws, self._outcome.diagnosis).text()

    def _repr_html_(self) -> str:
        return tables.page(self._draws, self._outcome.diagnosis).html()


def _read_only_each(arrays: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
    return {name: read_only(x) for name, x in arrays.items()}


def behind(fit: Fit) -> Outcome:
    """The record that a `Fit` wraps, for use inside Fermiac."""
    return fit._outcome
