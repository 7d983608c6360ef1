"""Converting and verifying datasets."""

from ._convert import convert_dataset
from ._verify import verify_dataset

__all__ = ["convert_dataset", "verify_dataset"]
