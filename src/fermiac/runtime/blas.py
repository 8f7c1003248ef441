"""Loads SciPy's BLAS, and holds BLAS to one thread, since its sums depend on the number of threads."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import sys
import threading
from collections.abc import Iterator
from typing import Any

_LOCK, _HOLDERS, _RESTORES = threading.Lock(), set[object](), contextlib.ExitStack()
_MODULES: dict[str, Any] = {}
_SMALL = 16  # rows of a matrix for which BLAS never uses threads


def scipy_linalg(name: str) -> Any:
    """An extension module of `scipy.linalg`. A limit that is in force extends to the BLAS that it brings."""
    with _LOCK:  # a Cython module refuses to be loaded twice
        if name not in _MODULES:
            _MODULES[name] = _load(name)
            if _HOLDERS:
                _limit()
        return _MODULES[name]


def _load(name: str) -> Any:
    """Load the module without `scipy.linalg` itself, whose import takes ten times as long."""
    import scipy

    name, folders = f"scipy.linalg.{name}", [f"{folder}/linalg" for folder in scipy.__path__]
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if "scipy.linalg" in sys.modules or spec is None or spec.loader is None:
        return importlib.import_module(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # so that a later import makes it an attribute of its package
    return module


def scipy_is_loaded() -> bool:
    """Whether SciPy has brought its own BLAS into the process."""
    return "scipy.linalg" in sys.modules or bool(_MODULES)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS to one thread in the whole process, until the last of any overlapping blocks ends."""
    holder = object()
    try:
        with _LOCK:
            _HOLDERS.add(holder)
            _limit()
        yield
    finally:
        with _LOCK:
            _HOLDERS.discard(holder)
            if not _HOLDERS:
                _RESTORES.close()


def one_thread_for(size: int) -> contextlib.AbstractContextManager[None]:
    """`one_thread` for a target of this dimension. A small one that needs no SciPy is spared the cost."""
    return one_thread() if size > _SMALL or scipy_is_loaded() else contextlib.nullcontext()


def _limit() -> None:
    for library in _libraries(scipy_is_loaded()):
        if (threads := library.num_threads or 1) > 1:
            _RESTORES.callback(_set_threads, library, threads)
            _set_threads(library, 1)


def _set_threads(library: Any, threads: int) -> None:
    # threadpoolctl 3.8 heeds only the thread that has control of OpenBLAS, so that is taken and given up.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(threads)
    release(force=True)


@functools.cache
def _libraries(with_scipy: bool) -> Any:
    """The loaded BLAS libraries. The search takes milliseconds, so it is repeated only for SciPy's own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
