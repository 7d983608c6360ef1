"""A LeRobot v3.0 dataset with large videos, from a bucket that takes 30 ms for each request, with a cold cache."""

import functools
import itertools
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from footage import scratch
from fresh import in_new_process
from harness import Measure, Row, compare, elsewhere
from slow_bucket import serving
from suites.large import large_videos
from suites.lerobot import windows

DELAY = 0.03
TIMED = {"blocks": 300, "shuffled": 60}


def _sent(endpoint: str) -> int:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{endpoint}/sent") as answer:
        return int(answer.read())


def read(path: str, order: str, endpoint: str) -> dict[str, float]:
    """The time and the bytes from before opening to the first batch, and the time of each batch after it."""
    import torch  # noqa: F401 (Its import is not to be timed.)

    options = {"key": "key", "secret": "secret", "endpoint_url": endpoint} if path.startswith("s3:") else None
    sent, began = _sent(endpoint), time.perf_counter()
    stream = iter(windows(path, order == "shuffled" or "blocks", storage_options=options))
    next(stream)
    first = {"first": time.perf_counter() - began, "bytes": _sent(endpoint) - sent}
    began = time.perf_counter()
    count = sum(1 for _ in itertools.islice(stream, TIMED[order]))
    return first | {"batch": (time.perf_counter() - began) / count}


def run() -> Iterator[Row]:
    root = large_videos()
    url = f"s3://{root.parent.name}/{root.name}"
    with serving(root.parents[1], DELAY) as endpoint:
        log: dict[tuple[str, object], list[dict[str, float]]] = {}

        def cold(path: object, order: str) -> Measure:
            def measure() -> float:
                with tempfile.TemporaryDirectory(dir=scratch("")) as cache:
                    variables = {"UNIFRAME_CACHE": cache, "AWS_EC2_METADATA_DISABLED": "true"}
                    figures = in_new_process(read, path, order, endpoint, variables=variables)
                log.setdefault((order, path), []).append(figures)
                return figures["batch"]

            return measure

        names = {"blocks": "From S3, in blocks", "shuffled": "From S3, fully shuffled"}
        for order, target in (("blocks", 0.9), ("shuffled", 0.6)):
            yield compare(names[order], cold(url, order), {"the local disk": cold(root, order)}, target, rounds=3)
        size = sum(path.stat().st_size for path in Path(root).rglob("*") if path.is_file()) / 1e6
        fetched = [figures["bytes"] / 1e6 for figures in log["shuffled", url]]
        yield Row(
            "Fetched up to the first shuffled batch", fetched, "the dataset", [size] * len(fetched), 20, unit="MB"
        )
        remote, local = ([figures["first"] for figures in log["shuffled", path]] for path in (url, root))
        yield Row("From S3, opening and the first batch", remote, "the local disk", local)
        for order, kind, label in (("blocks", "streaming", "LeRobot's streaming"), ("shuffled", "lance", "Lance")):
            with elsewhere("lerobot_bucket", kind, root, url, endpoint) as peer:
                peers = {f"{label}, {n} workers": functools.partial(peer, str(n)) for n in (2, 4)}
                yield compare(names[order], cold(url, order), peers, rounds=3)
