"""Converting and verifying datasets."""

from ._convert import convert
from ._verify import verify

__all__ = ["convert", "verify"]
