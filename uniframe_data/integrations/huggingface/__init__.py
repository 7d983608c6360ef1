"""A Batch as a Hugging Face Dataset, and such a Dataset as a Batch."""

from ...common import need

need("datasets", "datasets")

from ._from import from_hf_dataset  # noqa: E402
from ._to import to_hf_dataset  # noqa: E402

__all__ = ["from_hf_dataset", "to_hf_dataset"]
