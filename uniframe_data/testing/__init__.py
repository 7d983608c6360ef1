"""Conformance suites for storages, samplers and Batches of your own: subclass one, and pytest runs it.

The suites use uniframe as a program does, and compare with plain numpy. This folder needs pytest, and nothing
else in the package imports it.
"""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("_batch", "_rows", "_sampler", "_storage")))

from ._batch import BatchSuite  # noqa: E402
from ._sampler import SamplerSuite  # noqa: E402
from ._storage import StorageSuite  # noqa: E402

__all__ = ["BatchSuite", "SamplerSuite", "StorageSuite"]
