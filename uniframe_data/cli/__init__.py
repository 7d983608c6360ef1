"""The `uniframe` command: arguments and printing only, with a module for each command.

It may use every other folder.
"""

from ._main import main

__all__ = ["main"]
