"""Opens and reads seeded mutations of a dataset, under a cap on memory and time: PATH COUNT EXACT [SEED].

With EXACT, the data has checksums, so whatever `verify` passes must read as it did before.
"""

import faulthandler
import json
import random
import resource
import sys
import warnings
from pathlib import Path

import numpy as np
import psutil
from helpers import assert_same

import uniframe_data as ud

VALUES = [
    None,
    True,
    -1,
    0,
    1,
    7,
    2**31,
    10**12,
    10**30,
    0.5,
    float("nan"),
    "",
    "x",
    "../../x",
    "{0}",
    [],
    [0],
    [[]],
    {},
    [10**9] * 3,
]
SKIPPED = (".h5", ".hdf5", ".parquet", ".arrow")  # Other libraries parse these.


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutated(content, rng):
    try:
        trees = [json.loads(content)] if content.count(b"}\n{") < 1 else list(map(json.loads, content.splitlines()))
    except ValueError:
        trees = []
    if (found := [place for tree in trees for place in places(tree)]) and rng.random() < 0.9:
        node, key = rng.choice(found)
        node.pop(key) if rng.random() < 0.15 else node.__setitem__(key, rng.choice(VALUES))
        return "\n".join(map(json.dumps, trees)).encode()
    at = rng.randrange(min(len(content), rng.choice([64, 400, 10**9])))
    noise = rng.choice([b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0" * 4, rng.randbytes(1), rng.randbytes(4)])
    return rng.choice([content[:at], b"[" * 10**5, *[content[:at] + noise + content[at + len(noise) :]] * 8])


def read(path):
    dataset = ud.open_dataset(path)
    if len(dataset.episodes):
        dataset.episodes.metadata(-1)
    return dataset[np.arange(min(len(dataset), 100))]


def main(path, count, is_exact, seed=0):
    warnings.simplefilter("ignore")
    rng = random.Random(seed)
    expected = read(path)
    refused = 0
    warned = 0
    everything = path.rglob("*") if path.is_dir() else [path]
    files = sorted(p for p in everything if p.is_file() and p.stat().st_size and p.suffix.lower() not in SKIPPED)
    weights = [10 if file.suffix.startswith(".json") or file.name == ".zarray" else 1 for file in files]
    limit = psutil.Process().memory_info().vms + (3 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for trial in range(count):
        (file,) = rng.choices(files, weights)
        original = file.read_bytes()
        file.unlink()
        file.write_bytes(changed := mutated(original, rng))
        faulthandler.dump_traceback_later(30, exit=True)
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ud.DataWarning)
                rows = read(path)
            warned += bool(caught)
            if is_exact and not ud.verify_dataset(path):
                assert_same(rows, expected)
        except ud.UniframeError as error:
            refused += bool(error.path)
        except BaseException as error:
            at = next((n for n, pair in enumerate(zip(original, changed, strict=False)) if pair[0] != pair[1]), 0)
            error.add_note(f"trial {trial}: {file} has {changed[max(0, at - 60) : at + 60]!r}")
            raise
        finally:
            file.unlink()
            file.write_bytes(original)
    print(refused, warned)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
