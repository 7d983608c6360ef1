"""The adapters, beside what their frameworks do by themselves. Batches of 256, from 100,000 rows."""

import itertools
from collections.abc import Iterator

import datasets
import numpy as np
import torch
from footage import scratch
from harness import Row, batches, calls, compare
from replay_data import transitions

import uniframe_data as ud
from uniframe_data.integrations.huggingface import from_hf_dataset, to_hf_dataset
from uniframe_data.integrations.torch import as_torch_dataset

ROWS = 100_000


class PerItem(torch.utils.data.Dataset):
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._tensors = {key: torch.from_numpy(values) for key, values in arrays.items()}

    def __len__(self) -> int:
        return ROWS

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {key: values[index] for key, values in self._tensors.items()}


def run() -> Iterator[Row]:
    arrays = transitions(ROWS)
    indices = itertools.cycle(np.random.default_rng(0).integers(ROWS, size=(999, 256)))
    floor = calls(lambda: [values.take(rows, 0) for rows in [next(indices)] for values in arrays.values()])
    ours, theirs = (
        torch.utils.data.DataLoader(d, 256, True) for d in (as_torch_dataset(ud.from_arrays(arrays)), PerItem(arrays))
    )
    yield compare("A stock DataLoader", batches(ours), {"a per-item Dataset": batches(theirs)}, 10, floor)
    if not (path := scratch("transitions.arrow")).exists():
        to_hf_dataset(ud.from_arrays(arrays), path)
    batch, formatted = from_hf_dataset(dataset := datasets.Dataset.from_file(str(path))), dataset.with_format("numpy")
    peers = {'`with_format("numpy")`': calls(lambda: formatted[next(indices)])}
    yield compare("`from_hf_dataset`", calls(lambda: batch[next(indices)]), peers, 10, floor)
