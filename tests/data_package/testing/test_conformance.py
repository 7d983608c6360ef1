"""The shipped suites, on every built-in storage, view and sampler. A new one joins with a line in `subjects.py`."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from subjects import BATCHES, SAMPLERS, STORAGES, WRITTEN

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.testing import BatchSuite, SamplerSuite, StorageSuite


@pytest.fixture(scope="module")
def shared_process():
    """It registers the storage of `subjects`, as a user's program would."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, importlib.import_module, ("subjects",)) as pool:
        yield pool


class OurFixtures:
    @pytest.fixture
    def other_process(self, shared_process):
        return shared_process

    @pytest.fixture
    def compute_backend(self, backend):
        """With jax keeping 64-bit values, so that every backend must give them exactly."""
        return ui.get_backend(backend)


def add_suite(kind, name, suite, **members):
    class_name = f"Test{kind}_{name.replace('-', '_')}"
    globals()[class_name] = type(class_name, (OurFixtures, suite), members)


def add_written(name, spec, values, on_disk):
    members = {"make_spec": lambda self: spec, "make_rows": lambda self: values(), "can_load": on_disk}
    # A replay buffer gives each leaf a storage of its own.
    add_suite("Written", name, StorageSuite, can_replay=spec.storage is not ud.DictStorage, **members)


for name, entry in WRITTEN.items():
    add_written(name, *entry)
for name, make in STORAGES.items():
    add_suite("Storage", name, StorageSuite, make_storage=staticmethod(make))
for name, make in BATCHES.items():
    add_suite("Batch", name, BatchSuite, make_batch=staticmethod(make))
for name, make in SAMPLERS.items():
    add_suite("Sampler", name, SamplerSuite, make_sampler=staticmethod(make), can_be_base=make().draws_single_steps)
