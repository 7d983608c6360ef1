"""Adapters to other libraries, one module for each. Importing a module imports its library.

They may use every folder but `viewer`, `cli` and `testing`.
"""

__all__: list[str] = []
