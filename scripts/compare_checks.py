"""Plants faults in the real datasets, and counts how many `check_dataset` and lerobot-doctor find.

    pip install lerobot-doctor
    python scripts/compare_checks.py FOLDER_OF_REAL_DATASETS

Each spoilt dataset is exported as LeRobot v3.0, and both read that. lerobot-doctor's messages have no fixed kinds, so
it is credited with any warning that it does not also give for the sound dataset, whatever the numbers in it.
"""

import re
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lerobot_doctor.dataset_loader import load_local
from lerobot_doctor.runner import run_checks

import uniframe_data as ud

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import planting

TRIALS = 4


def export(episodes: list[dict[str, Any]], root: Path) -> Path:
    rows = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    times = rows.pop("timestamp")
    rows["observation.state"] = rows.pop("state")
    storage = {key: ud.VideoStorage.spec(codec="h264") for key in rows if "camera" in key}
    shutil.rmtree(root, ignore_errors=True)
    batch = ud.from_arrays(rows, [len(episode["state"]) for episode in episodes])
    ud.convert_dataset(batch, root, to="lerobot", fps=20, storage=storage)
    if not storage:  # An export writes its own timestamps, which would mend the planted ones.
        (path,) = root.glob("data/*/*.parquet")
        table = pq.read_table(path)
        place = table.column_names.index("timestamp")
        pq.write_table(table.set_column(place, "timestamp", pa.array(times, pa.float32())), path)
    return root


def doctors_messages(root: Path) -> list[Any]:
    results = run_checks(load_local(root)).results
    return [message for result in results for message in result.messages if message.severity.name != "PASS"]


def kinds_of_message(root: Path) -> Counter[str]:
    return Counter(re.sub(r"[-\d.]+", "", each.message) for each in doctors_messages(root))


def trials(sound: list[dict[str, Any]], plant: Any, root: Path, rng: np.random.Generator) -> list[tuple[bool, bool]]:
    usual = kinds_of_message(export(sound, root))
    outcomes = []
    for _ in range(TRIALS):
        episodes = list(sound)
        number = int(rng.integers(len(sound)))
        episodes[number] = {key: values.copy() for key, values in sound[number].items()}
        steps = set(plant(episodes[number], rng))
        findings = ud.check_dataset(export(episodes, root))
        ours = any(f.kind == plant.__name__ and f.episode == number and steps & set(f.steps) for f in findings)
        outcomes.append((ours, bool(kinds_of_message(root) - usual)))
    return outcomes


def main(data: Path, root: Path) -> None:
    rng = np.random.default_rng(1)
    real = [planting.episodes_of(ud.open_dataset(data / name), *keys) for name, keys in planting.REAL.items()]
    numbers = [[{key: rows[key] for key in rows if "camera" not in key} for rows in episodes] for episodes in real]
    filmed = [episodes for episodes in real if "camera" in episodes[0]]
    for plant in planting.OF_NUMBERS + planting.OF_CAMERAS:
        datasets = numbers if plant in planting.OF_NUMBERS else filmed
        outcomes = [outcome for sound in datasets for outcome in trials(sound, plant, root, rng)]
        ours, theirs = np.sum(outcomes, 0)
        print(f"{plant.__name__}: of {len(outcomes)}, uniframe finds {ours} and lerobot-doctor {theirs}", flush=True)
    for source in sorted((data / "lerobot").iterdir()):
        ours = Counter(finding.severity for finding in ud.check_dataset(source))
        theirs = Counter(message.severity.name for message in doctors_messages(source))
        print(f"{source.name}, untouched: uniframe {dict(ours)}, lerobot-doctor {dict(theirs)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch, "export"))
