"""What Fermiac raises and warns with."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class ModelError(ValueError):
    """Wrong input. The message names the variable, the cause and the way out."""


class ParameterError(ModelError):
    """An invalid parameter of a distribution. At a point that a sampler proposed, it is a rejection."""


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


def guided(function: Callable[P, T]) -> Callable[P, T]:
    """Make a call that does not match the signature show it, since other libraries name things otherwise."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # it came from inside
                raise
            name = type(args[0]).__name__ if function.__name__ == "__init__" else function.__name__
            forms = [
                "name=value, ..." if p.kind is p.VAR_KEYWORD else p.name + "=" * (p.default is not p.empty)
                for p in inspect.signature(function).parameters.values()
                if p.name != "self"
            ]
            fault = str(error).partition("() ")[2]
            raise CallError(f"{name} {fault}: call it as {name}({', '.join(forms)})") from None

    return call
