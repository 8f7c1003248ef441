"""A model: a function that tells how the data came to be, with its arguments."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from fermiac.errors import ModelError, absent, guided
from fermiac.graph import Node, asarray, evaluate, gradient
from fermiac.models.joint.joint import Joint, joint_of
from fermiac.models.joint.terms import log_joint
from fermiac.models.marginalisation.count_bounds import Bounds
from fermiac.models.marginalisation.variable_elimination import marginal_of
from fermiac.models.priors.learnt import Prior
from fermiac.models.rebinding.learnt_prior import under_prior
from fermiac.models.tracing.calls import Call
from fermiac.models.tracing.diagram import mermaid
from fermiac.models.tracing.snapshots import snapshot
from fermiac.models.tracing.trace import ModelTrace, Role


class ModelFunction:
    """What `@fm.model` makes of a function. Call it with data to get a `Model`."""

    # What a model that is written for the user, as from a formula, knows beyond its statements.
    #: The columns whose effects a report shows, and those that are labels even if they hold numbers.
    predictors: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    #: Lines for the printed fit.
    notes: tuple[str, ...] = ()
    #: By latent, the dimensions of its distribution's own axes, which `dims=` cannot name.
    event_dims: Mapping[str, tuple[str, ...]] = MappingProxyType({})

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ModelError(f"fm.model decorates a function, not {function!r:.60}")
        functools.update_wrapper(self, function)
        self.function, self.signature = function, inspect.signature(function)
        self.name: str = getattr(function, "__name__", "model")
        #: The name of its `**keywords`, if it has any.
        self.keywords = "".join(n for n, p in self.signature.parameters.items() if p.kind is p.VAR_KEYWORD)

    def __call__(self, *args: Any, **kwargs: Any) -> "Model":
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            table = any(hasattr(value, "keys") for value in (*args, *kwargs.values()))
            advice = '. Pass each column on its own, as in data["x"]' * table
            raise ModelError(
                f"{self.name}{self.signature} cannot take these arguments: {error}{advice}"
            ) from None
        bound.apply_defaults()
        return Model(Call.made(self, {name: snapshot(value) for name, value in bound.arguments.items()}))

    def accept(self, arguments: Mapping[str, Any], to_fit: bool = False) -> Mapping[str, Any]:
        """New arguments for a prediction, or `to_fit` in an update, in the form that the function takes."""
        return arguments

    def describe(self, model: "Model") -> str:
        """How a model of this function prints."""
        return f"<Model {self.name}({', '.join(model.arguments)})>"

    def __getattr__(self, name: str) -> NoReturn:
        if name in vars(Model) and name[0] != "_":
            raise AttributeError(f"{self.name} has no data yet: write {self.name}{self.signature}.{name}")
        raise AttributeError(f"a model function has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        """pickle finds a function by its name, which the decorator has taken, so it is renamed."""
        if getattr(sys.modules.get(self.__module__), self.name, None) is self:
            self.function.__qualname__ = f"{self.name}.function"
        return ModelFunction, (self.function,)

    def __repr__(self) -> str:
        return f"<model function {self.name}{self.signature}>"


@guided
def model(function: Callable[..., Any]) -> ModelFunction:
    """Decorate a function that declares latents and observations. Calling it then gives a `Model`."""
    return ModelFunction(function)


class Model:
    """A model function with its arguments, as they were when it was called. Errors wait for first use."""

    #: How its Gaussian processes are approximated, once that is settled. `marginal` then has their bases.
    approximations: Any = None

    @guided
    def __init__(self, call: Call, prior: Prior | None = None) -> None:
        self.call, self.prior = call, prior

    function = property(lambda self: self.call.function, doc="What `@fm.model` made.")
    arguments = property(lambda self: self.call.arguments, doc="The model's own copy of its arguments.")

    @functools.cached_property
    def trace(self) -> ModelTrace:
        """The statements of the model, in order."""
        trace = self.prior.applied(self.call.trace) if self.prior else self.call.trace
        labelled = {
            name: replace(site, dims=site.dims + dims)
            for name, dims in self.function.event_dims.items()
            if (site := trace.sites.get(name)) and len(site.dims + dims) == len(site.shape)
        }
        return replace(trace, sites=trace.sites | labelled) if labelled else trace

    def verified(self) -> "Model":
        """This model, after a check that any code that it calls as it is has not changed."""
        if self.call.refresh():
            self.__dict__ = {"call": self.call, "prior": self.prior}
        return self

    def with_prior(self, prior: Prior) -> "Model":
        """This model with `fit.as_prior()` in place of the priors of the latents that it covers.

        That fit's labels and `fm.fixed` values carry over. New groups keep the model's own prior.
        """
        if not isinstance(prior, Prior):
            raise ModelError(f"with_prior takes the result of fit.as_prior(), not {prior!r:.60}")
        return Model(under_prior(self.call, prior.source, prior.shapes), prior)

    @functools.cached_property
    def joint(self) -> Joint:
        """The unknowns and the terms of the density, with missing data resolved."""
        return joint_of(self.trace)

    @functools.cached_property
    def marginal(self) -> Joint:
        """The same with discrete latents summed out where they can be, as samplers see it."""
        return self._summed(self.joint)

    def _summed(self, whole: Joint) -> Joint:
        joint = marginal_of(whole)
        return replace(joint, notes=[*self.function.notes, *joint.notes]) if self.function.notes else joint

    def summed_to(self, bounds: Bounds) -> "Model":
        """This model with counts summed out within bounds, which the caller must check against draws."""
        if not bounds:
            return self
        twin = Model(self.call, self.prior)
        marginal = self._summed(replace(self.joint, bounds=dict(bounds)))
        vars(twin).update(trace=self.trace, joint=self.joint, marginal=marginal)
        return twin

    @functools.cached_property
    def _density(self) -> Node:
        return log_joint(self.joint)

    @functools.cached_property
    def _gradient(self) -> dict[str, Node]:
        sites = [site for site in self.trace.with_role(Role.LATENT) if not site.d.discrete]
        slopes = gradient(self._density, [site.node for site in sites])
        return {site.name: slope for site, slope in zip(sites, slopes, strict=True)}

    @guided
    def logp(self, /, **values: Any) -> float:
        """The log prior plus the log likelihood at these values, with all constants and no Jacobian.

        If later code uses the missing entries of an observed variable, give that variable too, filled in.
        """
        return float(evaluate([self.verified()._density], self._given(values))[0])

    @guided
    def grad(self, /, **values: Any) -> dict[str, Any]:
        """The derivatives of `logp` with respect to each continuous latent."""
        slopes = evaluate(list(self.verified()._gradient.values()), self._given(values))
        return {name: np.array(slope)[()] for name, slope in zip(self._gradient, slopes, strict=True)}

    def diagram(self) -> str:
        """Mermaid text that shows the variables, their plates and what depends on what."""
        return mermaid(self.trace)

    def _given(self, values: Mapping[str, Any]) -> dict[Node, Any]:
        needed = dict.fromkeys(site.variable_name for site in self.joint.unknowns)
        arrays = checked_values(self.trace, values, list(needed))
        if absent := [name for name in needed if name not in values]:
            raise ModelError(f"no value was given for {', '.join(absent)}: pass each as name=value")
        return {
            site.node: arrays[site.variable_name][self.joint.entries.get(site.name, ...)]
            for site in self.joint.unknowns
        }

    @property
    def sample(self) -> NoReturn:  # `__getattr__` would hide the user's own errors behind `trace`
        """Not a method: write `fm.sample(model)`."""
        raise absent("a model", "sample")

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.call, self.prior)

    def __repr__(self) -> str:
        return str(self.function.describe(self))


def checked_values(trace: ModelTrace, values: Mapping[str, Any], allowed: list[str]) -> dict[str, Any]:
    """Values that a user gave by name, as arrays of their variables' shapes."""
    arrays = {}
    for name, value in values.items():
        if name not in allowed:
            raise ModelError(f"{name!r} is not an unknown of this model, which has {', '.join(allowed)}")
        array, shape = asarray(value), trace.sites[name].shape
        if array.ndim and array.shape != shape:
            raise ModelError(f"{name} has shape {shape}, but was given a value of shape {array.shape}")
        if np.isnan(array).any():
            raise ModelError(f"{name} was given NaN: give it a number")
        arrays[name] = np.broadcast_to(array, shape)
    return arrays


def as_model(value: Any, caller: str) -> Model:
    if isinstance(value, ModelFunction):
        raise ModelError(f"{value.name} has no data yet: pass {value.name}{value.signature} to {caller}")
    if not isinstance(value, Model):
        got = (
            "a fit, for which there is fit.predict()" if hasattr(value, "warmup_stats") else f"{value!r:.60}"
        )
        raise ModelError(f"{caller} needs a model, from a function decorated with @fm.model, not {got}")
    return value.verified()
