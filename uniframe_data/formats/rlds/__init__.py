"""RLDS as TensorFlow Datasets stores it: one `tf.train.Example` for each episode, in shards of records."""

from pathlib import Path

from ...files import is_there
from .._base import DatasetParts, Format, OpenRequest


def _detect(path: Path) -> bool:
    return is_there(path / "features.json") and is_there(path / "dataset_info.json")


def _open(request: OpenRequest) -> DatasetParts:
    from ._open import open_rlds

    return open_rlds(request)


FORMAT = Format("rlds", _detect, _open)
