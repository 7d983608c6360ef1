"""The replay stores of diffusion-policy and UMI: zarr arrays under `data/`, and `meta/episode_ends`."""

from pathlib import Path

from ...files import is_there
from .._base import DatasetParts, Format, OpenRequest


def _detect(path: Path) -> bool:
    if not path.is_dir():
        return path.name.lower().endswith(".zip")
    return any(is_there(path / name) for name in (".zgroup", "zarr.json", "meta/episode_ends"))


def _open(request: OpenRequest) -> DatasetParts:
    from ._open import open_zarr

    return open_zarr(request)


FORMAT = Format("zarr", _detect, _open)
