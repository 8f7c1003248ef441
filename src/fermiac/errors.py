"""What Fermiac raises and warns with, and its advice to those who know other libraries."""

import functools
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class ModelError(ValueError):
    """Wrong input. The message names the variable, the cause and the way out."""


class ParameterError(ModelError):
    """An invalid parameter of a distribution. At a point that a sampler proposed, it is a rejection."""


class StartError(ModelError):
    """The chains have no point of finite density to start at."""


class TraceError(ModelError):
    """Code that needs the value of a latent, or that cannot be compiled."""


class CallError(ModelError, TypeError):
    """Arguments or operands that Python itself would refuse, with what to pass in their place."""


class FitWarning(UserWarning):
    """A result that was returned but should not be trusted as it stands."""


def warn(message: str) -> None:
    """Give a `FitWarning` at the line that called into Fermiac."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fermiac."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def _by_name(table: dict[str, str]) -> dict[str, str]:
    return {name: advice for names, advice in table.items() for name in names.split()}


_KEYWORDS = _by_name(
    {
        "observed obs": "fm.observe(name, d, value)",
        "shape size dims": "fm.latent(name, d, shape=, dims=)",
        "lower upper low high": "fm.Truncated(d, lower, upper)",
        "tune num_warmup iter_warmup": "warmup=",
        "seed random_seed random_state": "rng=",
        "start initval initvals inits": "init= of fm.sample",
        "target_accept target_accept_prob adapt_delta": "sampler=fm.NUTS(target_accept=)",
        "args kwargs": "functools.partial or a lambda",
        "var_names": "fit.plot(variables=), or fit.summary(variables)",
        "figsize": "set_size_inches of the figure",
    }
)
_ATTRIBUTES = _by_name(
    {
        "Deterministic deterministic": "fm.track",
        "Potential": "fm.factor",
        "Data": "the arguments of the model function",
        "plate": "shape= or dims= of fm.latent",
        "TruncatedNormal": "fm.Truncated(fm.Normal(mu, sigma), lower, upper)",
        "MultivariateNormal": "fm.MvNormal",
        "MCMC sample": "fm.sample(model)",
        "find_MAP": "fm.optimize(model)",
        "sample_prior_predictive simulate": "fm.simulate(model)",
        "sample_posterior_predictive posterior_predictive Predictive": "fit.predict()",
        "summary print_summary mean": "fit.summary()",
        "plot_trace plot_posterior": "fit.plot()",
        "posterior draws samples get_samples get_chain stan_variable": 'fit["name"], or fit.to_arviz()',
        "sample_stats": "fit.stats",
        "waic": "fit.loo()",
        "sigmoid invlogit expit": "scipy.special.expit",
        "switch": "np.where",
    }
)


def absent(owner: str, name: str, advice: str | None = None) -> AttributeError:
    """The error for an attribute that is not there, with what does its job if another library has it."""
    advice = advice or _ATTRIBUTES.get(name)
    return AttributeError(f"{owner} has no attribute {name!r}" + (f": use {advice}" if advice else ""))


def guided(function: Callable[P, T]) -> Callable[P, T]:
    """Make a call that does not match the signature show it, since other libraries name things otherwise."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # it came from inside
                raise
            raise CallError(_mismatch(function, args, kwargs, error)) from None

    return call


def _mismatch(function: Callable[..., Any], args: Any, kwargs: Any, error: TypeError) -> str:
    name = type(args[0]).__name__ if function.__name__ == "__init__" else function.__name__
    if name.lower() == "model":
        return "a model is a function under @fm.model, not a `with` block: call that function with its data"
    if function.__name__ == "__init__" and any(isinstance(x, str) for x in args[1:2]):
        return f"{name} takes no name: write fm.latent({args[1]!r}, fm.{name}(...)), or fm.observe for data"
    parameters = inspect.signature(function).parameters
    forms = [
        "name=value, ..." if p.kind is p.VAR_KEYWORD else p.name + "=" * (p.default is not p.empty)
        for p in parameters.values()
        if p.name != "self"
    ]
    # Python's counts include `self`.
    fault = re.sub("takes .* given", "got too many positional arguments", str(error).partition("() ")[2])
    hints = [f"For {x}=, use {_KEYWORDS[x]}" for x in kwargs if x in _KEYWORDS and x not in parameters]
    return "\n  ".join([f"{name} {fault}: call it as {name}({', '.join(forms)})", *hints])
