"""Events during a run of a user's function that leave no mark in the graph."""

from contextvars import ContextVar
from typing import Any


class Listener:
    """Ignores every event. Whoever runs a model function sets a subclass as `LISTENER`."""

    #: Whether a plain parameter that is invalid gives a density of 0, as a traced one does, and no error.
    defers_checks = False

    def on_conversion(self, value: Any, array: Any) -> Any:
        """An object such as a pandas column has become an array. Returns the array to go on with."""
        return array

    def on_lookup(self, index: Any, key: Any) -> None:
        """A pandas column with this index has been given a key in square brackets."""

    def on_rebinding(self, array: Any) -> None:
        """`array += latent` has given a new value, where NumPy would write into the array."""

    def on_density(self, d: Any, x: Any, result: Any) -> None:
        """The distribution `d` has given a log density or a tail probability at `x`."""


LISTENER = ContextVar("listener", default=Listener())  # noqa: B039


def listener() -> Listener:
    """The current one, for code that is pickled with a user's class, as a context variable cannot be."""
    return LISTENER.get()
