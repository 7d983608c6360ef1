"""The progress bar."""

from typing import Any


def progress_bar(label: str, steps: int, shown: bool, done: int = 0) -> Any:
    from tqdm import tqdm

    return tqdm(desc=label, total=steps, initial=done, unit=" steps", disable=None if shown else True, leave=False)
