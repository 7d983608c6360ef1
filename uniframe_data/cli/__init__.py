"""The `uniframe` command: arguments and printing only."""

from ._main import main

__all__ = ["main"]
