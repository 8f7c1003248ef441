"""Libraries that some platforms lack. A test is skipped when it first uses one that is missing."""

import pytest


class _Polars:
    """It does not load under Wine 8."""

    def __getattr__(self, name):
        if name.startswith("_"):  # as pytest asks of everything that a module holds
            raise AttributeError(name)
        return getattr(pytest.importorskip("polars"), name)


pl = _Polars()
