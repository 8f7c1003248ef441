"""The most memory that draws may take."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Collection
from pathlib import Path

from fermiac.errors import ModelError
from fermiac.mcmc import Sampler
from fermiac.mcmc.state import STAT_COUNT
from fermiac.models import Posterior

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_DRAW_BYTES = 58  # for one variable and the statistics of NUTS


def check_size(
    posterior: Posterior, chains: int, draws: int, warmup: int = 0, keep: Collection[str] | None = None
) -> None:
    """Refuse draws that would take more than half of the memory, as points, variables and statistics."""
    sizes = {name: node.size for name, node in posterior.joint.outputs.items() if name in (keep or [name])}
    point, length = posterior.size + posterior.discrete, draws + warmup
    words = (sum(sizes.values()) if keep else point) + sum(sizes.values()) + 2 * STAT_COUNT
    largest = max(sizes, key=sizes.__getitem__, default="")
    share = f", most of it for {largest}" if 2 * sizes.get(largest, 0) > words else ""
    what = f"{chains} chains of {length:,} draws and warm-up steps"
    fewer = f"draws, with a larger thin={', or track less' if share else ''}"
    fewer += ", or store less with keep=" if len(sizes) > 1 else ""
    _check(8 * chains * (length * words + (warmup * point if keep else 0)), what, fewer, share)


def check_values(posterior: Posterior, draws: int) -> None:
    """The same for an approximation, which holds only the variables."""
    words = sum(node.size for node in posterior.joint.outputs.values())
    _check(8 * draws * words, f"{draws:,} draws of {words:,} values", "draws")


def check_population(posterior: Posterior, chains: int, sampler: Sampler | None) -> None:
    """The same for the particles or walkers that were asked for. A pass over them leaves a trace too."""
    words = 2 * (posterior.size + posterior.discrete) + STAT_COUNT
    for name in "particles", "walkers":
        count = getattr(sampler, name, None) or 0
        _check(8 * chains * count * words, f"{chains} chains of {count:,} {name}", name)


def check_batch(count: int, chains: int, draws: int) -> None:
    """Each fit checks its own size. This refuses a batch for which even one variable each is too much."""
    needed = count * chains * draws * _DRAW_BYTES
    _check(needed, f"the draws of {count:,} data sets", "draws, or fit the batch in parts")


def _check(needed: int, what: str, fewer: str, share: str = " or more") -> None:
    if needed > (limit := memory() / 2):
        raise ModelError(
            f"{what} need {needed / 1e9:,.1f} GB{share}, and the limit is {limit / 1e9:,.1f} GB, "
            f"half of this machine's memory: ask for fewer {fewer}"
        )


@functools.cache
def memory() -> int:
    """The bytes of the machine, or of the container if that has fewer."""
    if sys.platform == "win32":
        # MEMORYSTATUSEX is eight words. It begins with its own size, and the second is the total.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return int(status[1])
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(path).read_text()))
    return total
