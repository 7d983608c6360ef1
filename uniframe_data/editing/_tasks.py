"""Keeps the numbers that stand for a task's text true when that text is corrected."""

import numpy as np

from uniframe_interface.arrays import KeyPath

from ..batches import Batch, read_leaves
from ..common import spans
from ..convert import TASK, TASK_INDEX, annotation_keys, has_integers, task_list


class TaskList:
    """The list of tasks of a dataset that was LeRobot's, to which corrected texts are added."""

    def __init__(self, dataset: Batch) -> None:
        self._dataset = dataset
        self.texts = task_list(dataset)
        self.is_stated = bool(self.texts)
        if not self.is_stated and TASK in dataset.space.leaves and has_integers(dataset, TASK_INDEX):
            both = dataset.select(TASK, TASK_INDEX)
            for rows in spans(0, len(both), both.space):
                leaves = read_leaves(both, rows)
                self.texts.update(zip(leaves[TASK_INDEX].ravel().tolist(), leaves[TASK], strict=True))

    def renumber(self, rows: range, text: str) -> dict[KeyPath, int]:
        """The number that these rows get under `task_index`, and under each annotation that has said the same."""
        dataset = self._dataset
        if not self.texts or not has_integers(dataset, TASK_INDEX):
            return {}
        number = next((number for number, known in self.texts.items() if known == text), max(self.texts) + 1)
        if number > np.iinfo(dataset.space.leaves[TASK_INDEX].dtype).max:
            raise ValueError(f"the dtype of task_index has no room for the task number {number}")
        self.texts[number] = text
        before = read_leaves(dataset.select(TASK_INDEX, *annotation_keys(dataset)), np.array(rows))
        return {path: number for path, old in before.items() if np.array_equal(old.ravel(), before[TASK_INDEX].ravel())}
