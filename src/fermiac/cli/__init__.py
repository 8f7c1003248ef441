"""The command line."""

from fermiac.cli.commands import app

__all__ = ["app"]
