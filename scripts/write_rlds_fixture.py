"""Writes tests/fixtures/rlds.zip with TensorFlow Datasets, which the tests themselves do not need.

pip install tensorflow-cpu tensorflow-datasets av h5py pillow pyarrow pytest
PYTHONPATH=tests python scripts/write_rlds_fixture.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from foreign import EPISODES, rlds_rows
from helpers import take
from tensorflow_datasets.core import SequentialWriter

F = tfds.features
OBSERVATION = {
    "image": F.Image(shape=(48, 96, 3), encoding_format="png"),
    "grey": F.Image(shape=(48, 96, 1), encoding_format="png"),
    "depth": F.Image(shape=(4, 5, 1), dtype=np.float32),
    "range": F.Image(shape=(48, 96, 1), dtype=np.uint16),
    "state": F.Tensor(shape=(2, 3), dtype=np.float32),
    "packed": F.Tensor(shape=(4,), dtype=np.float64, encoding="zlib"),
    "points": F.Sequence(F.Tensor(shape=(3,), dtype=np.float32)),
}
STEP = {"observation": OBSERVATION, "action": np.int64, "reward": np.float32, "language_instruction": F.Text()}
STEP |= {"is_last": np.bool_, "is_terminal": np.bool_}

with tempfile.TemporaryDirectory() as scratch:
    identity = tfds.core.DatasetIdentity("sample", tfds.core.Version("1.0.0"), f"{scratch}/sample/1.0.0", "sample")
    Path(identity.data_dir).mkdir(parents=True)
    features = F.FeaturesDict({"steps": F.Dataset(STEP), "episode_metadata": {"episode_id": np.int32}})
    writer = SequentialWriter(tfds.core.DatasetInfo(builder=identity, features=features), max_examples_per_shard=1)
    episodes = [
        {
            "steps": [take(rlds_rows(), row) for row in range(span.start, span.stop)],
            "episode_metadata": {"episode_id": -n},
        }
        for n, span in enumerate(EPISODES)
    ]
    writer.initialize_splits(["train", "val"])
    writer.add_examples({"train": episodes[:2], "val": episodes[2:]})
    writer.close_all()
    shutil.make_archive(str(Path(__file__).parents[1] / "tests/fixtures/rlds"), "zip", scratch)
