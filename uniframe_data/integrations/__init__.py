"""Adapters to other libraries, one module for each. Importing a module imports its library."""

__all__: list[str] = []
