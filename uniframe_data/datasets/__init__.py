"""The native format: its manifest, its log of episodes, and the writer."""

from ._writer import DatasetWriter

__all__ = ["DatasetWriter"]
