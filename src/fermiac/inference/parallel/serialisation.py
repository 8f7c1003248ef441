"""Pickles that carry the user's own code, which a worker may lack or may know in an older form."""

import contextlib
import io
import marshal
import pickle
import sys
import threading
import traceback
import types
from typing import Any

import cloudpickle

from fermiac.errors import ModelError
from fermiac.models.tracing.snapshots import is_users_file

_REGISTRY = threading.RLock()  # cloudpickle has one list of modules for the whole process


class _ByValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the functions and classes of the user's uninstalled modules by value, and not by name."""

    def __init__(self, file: io.BytesIO, stack: contextlib.ExitStack) -> None:
        super().__init__(file)
        self._stack = stack

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CodeType):  # cloudpickle may drop the file's name, which messages show
            return marshal.loads, (marshal.dumps(obj),)
        own = isinstance(obj, type | types.FunctionType) and _is_own(obj.__module__)
        if own and obj.__module__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module := sys.modules[obj.__module__])
            self._stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(obj)


def _is_own(name: str | None) -> bool:
    module = sys.modules.get(name or "")
    if module is None or module.__name__ != name or name.partition(".")[0] in ("fermiac", "__main__"):
        return False
    file = getattr(module, "__file__", None) or ""
    return file.endswith(".py") and is_users_file(file)


def serialise(value: Any) -> bytes:
    """A pickle for a worker, with the user's own modules in it. If that fails, the worker imports them."""
    with contextlib.suppress(Exception), _REGISTRY, contextlib.ExitStack() as stack:
        _ByValuePickler(file := io.BytesIO(), stack).dump(value)
        return file.getvalue()
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise ModelError(
            f"the model cannot be sent to a worker ({error}): let it refer to no open file, lock or "
            "connection, or leave out executor="
        ) from error


def portable(error: Exception) -> Exception:
    """A copy of the error that can be unpickled, with its traceback as a note."""
    note = "On a worker:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip()
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(note)
    return copy
