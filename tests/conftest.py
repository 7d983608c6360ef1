import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No test contacts another host.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", no_proxy="127.0.0.1,localhost")
os.environ["RAY_ADDRESS"] = "local"  # Or `ray.init()` would join any cluster that runs here, such as another test's.

os.environ["UNIFRAME_WAIT_FOR_COMPILER"] = "1"  # So that no test depends on what numba has cached.

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each core has a worker, so the spinning threads of torch and OpenBLAS would only slow the others.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# In an order that keeps apart the files that start Ray, since two clusters at once slow each other.
LONGEST_FILES = ("ray", "fuzz", "durability", "examples", "replay_model", "any_source", "video", "remote", "manual")


def pytest_collection_modifyitems(items):
    """Long files start first, so that no worker is left alone with one at the end."""
    places = {f"test_{name}": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    """The frameworks' million objects stay to the end, so no collection of garbage needs to visit them."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts its background jobs with SIGINT ignored, and Python then leaves it so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["UNIFRAME_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_opening_is_remembered():
    """Otherwise the load on the machine would decide whether a test opens a dataset or recalls it."""
    from uniframe_data.formats import _remembered

    _remembered._SLOW_SECONDS = float("inf")


@pytest.fixture(scope="session", autouse=True)
def home_that_keeps_ray_offline(tmp_path_factory):
    """Without this file in the home folder, a Ray head node asks the network which cloud it is on.

    Every test gets it, since the examples and the manual's code start Ray too.
    """
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    os.environ["HOME"] = str(home)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("UNIFRAME_TEST_DATA"):
        pytest.skip("UNIFRAME_TEST_DATA does not name a folder of real datasets")
    return Path(os.environ["UNIFRAME_TEST_DATA"])


@pytest.fixture(params=["numpy", "torch", "jax"])
def backend(request):
    """Each backend's name, with jax keeping 64-bit values."""
    pytest.importorskip(request.param)
    if request.param == "jax":
        from uniframe_interface.backends._jax import enable_x64

        with enable_x64(True):
            yield request.param
    else:
        yield request.param


@pytest.fixture(scope="session")
def demo_dataset(tmp_path_factory):
    """What `uniframe demo` records. Tests must not change it."""
    from uniframe_data.cli._demo_job import run_demo

    path = tmp_path_factory.mktemp("demo")
    next(run_demo(path))
    return path
