"""pandas objects that leave `mu += latent` to the latent, as an array does."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from fermiac.graph import Node
from fermiac.graph.listener import listener
from fermiac.models.tracing.positional import Positional

_IN_PLACE = [f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")]
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def _yielding(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: NotImplemented if isinstance(other, Node | Positional) else method(self, other)


def _looking_up(column: Any, key: Any) -> Any:
    listener().on_lookup(column.index, key)
    return pd.Series.__getitem__(column, key)


def _subclass(base: type, **constructors: Callable[..., type]) -> type:
    members: dict[str, Any] = {name: _yielding(getattr(base, name)) for name in _IN_PLACE}
    members |= {key: property(f) for key, f in constructors.items()} | {"__module__": __name__}
    members |= {"__getitem__": _looking_up} if base is pd.Series else {}
    return type(base.__name__, (base,), members)


Series: type = _subclass(pd.Series, _constructor=lambda _: Series, _constructor_expanddim=lambda _: DataFrame)
DataFrame: type = _subclass(
    pd.DataFrame, _constructor=lambda _: DataFrame, _constructor_sliced=lambda _: Series
)


def rebinding(value: Any) -> Any:
    """A copy of a pandas object, whose columns and results give way to latents."""
    kind = {pd.Series: Series, pd.DataFrame: DataFrame}.get(type(value))
    return value.copy() if kind is None else kind(value, copy=not _COPIES_ON_WRITE)
