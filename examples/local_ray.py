"""Starts Ray on this machine without contacting any other."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


@contextmanager
def offline_ray_environment() -> Iterator[None]:
    """Sets the environment in which a Ray head node keeps to the loopback interface.

    A head node asks the metadata addresses of the clouds where it runs, even with usage reporting off, unless it finds
    a `ray_bootstrap_config.yaml` in the home folder. A temporary home holds one, so the user's own is not changed.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        settings = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with mock.patch.dict(os.environ, settings):
            yield


@contextmanager
def local_ray(**options: object) -> Iterator[None]:
    """Runs a Ray cluster of one node for the length of the block. `options` go to `ray.init`."""
    with offline_ray_environment():
        import ray  # Ray reads some of its settings when it is imported.

        ray.init("local", include_dashboard=False, **options)
        try:
            yield
        finally:
            ray.shutdown()
