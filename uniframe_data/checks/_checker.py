"""`check_dataset`, and the Checker that it shares with the viewer."""

import functools
import hashlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, is_float, path_text
from uniframe_interface.backends import to_host

from ..batches import Batch, OpenedFrom, Screen, check_batch, node_of, sampled_episodes, source_numbers, while_held
from ..common import (
    CorruptDataError,
    DataWarning,
    MissingFileError,
    Rows,
    UniframeError,
    UnknownFormatError,
    run_parallel,
    spans,
)
from ..convert import progress_bar
from ..files import PathLike, as_bytes
from ..formats import open_to_inspect
from ._cameras import Footage, camera_findings, footage_of
from ._dataset import Summary, duplicates, missing_tasks, odd_lengths, stale_stats
from ._finding import SEVERITIES, Finding, Thresholds, flagged
from ._keys import is_counter, keys_of
from ._motion import Idling, Joints
from ._times import Clock

_FRAMES_TO_COMPARE = 4
_MOST_SAMPLED_STEPS = 20_000  # Of one episode.


def _in_order(finding: Finding) -> tuple[int, ...]:
    return -1 if finding.episode is None else finding.episode, SEVERITIES.index(finding.severity), finding.steps.start


class Checker:
    """Checks a Batch, whose episodes are called by their `numbers`. Several threads may use it.

    `opened` says where it is from, if it is a dataset just as that was opened.
    """

    def __init__(self, batch: Batch, numbers: Rows, opened: OpenedFrom | None, thresholds: Thresholds) -> None:
        self._batch = batch.to("numpy")
        self._node = node_of(self._batch)
        self._numbers = numbers
        self._opened = opened
        self._thresholds = thresholds
        self._keys = keys_of(self._node)
        self._screens = {path_text(path): Screen(self._node, path) for path in self._keys.cameras}
        self._results: dict[int, tuple[list[Finding], Summary]] = {}
        self._of_dataset: list[Finding] = []
        self.is_done = False

    def _rows(self, position: int) -> Rows:
        return self._batch.episodes.parts.rows(position)

    def _read(self, paths: list[KeyPath], rows: Rows) -> dict[KeyPath, Host]:
        leaves = while_held(self._node.live, self._node.read, dict.fromkeys(paths, rows))
        return {path: to_host(leaves[path]) for path in paths}

    def _read_series(self, rows: Rows) -> dict[KeyPath, Host]:
        """The times as they are stored, and the motion as steps x dimensions of float64."""
        leaves = self._read(self._keys.times + self._keys.motion, rows)
        return leaves | {path: leaves[path].reshape(len(rows), -1).astype(float) for path in self._keys.motion}

    def _driving(self, series: dict[KeyPath, Host]) -> Host:
        return np.hstack([series[path] for path in self._keys.driving])

    @functools.cached_property
    def _usual(self) -> tuple[dict[KeyPath, Clock], dict[KeyPath, Joints], Idling | None]:
        sample = []
        for position in sampled_episodes(self._node):
            with suppress(UniframeError):  # That episode's own check will say so.
                sample.append(self._read_series(self._rows(position)[:_MOST_SAMPLED_STEPS]))
        if not sample:
            return {}, {}, None
        keys = self._keys
        clocks = {
            path: Clock(path_text(path), [each[path] for each in sample], self._thresholds) for path in keys.times
        }
        joints = {}
        for path in keys.motion:
            leaf = self._batch.space.leaves[path]
            names = getattr(leaf, "names", None) if len(leaf.shape) == 1 else None
            values = [each[path] for each in sample]
            joints[path] = Joints(path_text(path), names or range(math.prod(leaf.shape)), values, self._thresholds)
        key = path_text(keys.driving[0]) if len(keys.driving) == 1 else None
        return clocks, joints, Idling(key, list(map(self._driving, sample)), self._thresholds) if keys.driving else None

    def _check_values(self, number: int, rows: Rows, findings: list[Finding]) -> bytes | None:
        """Adds the values that are not finite. Returns a digest of the numbers, or None if they never change."""
        paths = [*self._keys.numbers, *self._keys.ragged]
        digest = hashlib.blake2b(digest_size=16)
        changes = False
        is_bad: dict[KeyPath, list[Host]] = {}
        for span in spans(int(rows[0]), len(rows), self._batch.space.with_only(paths)) if paths else ():
            for path, values in self._read(paths, span).items():
                if path in self._keys.ragged:
                    bad = [not all(np.isfinite(item).all() for item in row) for row in values.reshape(len(span), -1)]
                    is_bad.setdefault(path, []).append(np.array(bad))
                    continue
                if is_float(values.dtype):
                    is_finite = np.asarray(np.isfinite(values).reshape(len(span), -1).all(1))
                    is_bad.setdefault(path, []).append(~is_finite)
                if not is_counter(path):
                    digest.update(as_bytes(values))
                    changes |= path in self._keys.motion and bool((values != values[0]).any())
        for path, flags in is_bad.items():
            for steps, text in flagged(np.concatenate(flags)):
                findings.append(
                    Finding("not_finite", number, path_text(path), steps, f"NaN or infinite at {text}", "error")
                )
        return digest.digest() if changes else None

    def _check_series(self, number: int, rows: Rows, findings: list[Finding]) -> Host | None:
        """Adds what is off in times and motion. Returns the robot's speed over its usual one, if a key tells."""
        clocks, joints, idling = self._usual
        series = self._read_series(rows)
        for path, clock in clocks.items():
            findings += clock.findings(number, series[path])
        moving = range(len(rows))
        if idling is not None:
            moving = idling.moving(self._driving(series))
            findings += idling.findings(number, moving, len(rows))
        for path, of_key in joints.items():
            findings += of_key.jumps(number, series[path])
            findings += of_key.standstills(number, series[path], moving)
        speeds = [each.speed(series[path]) / each.usual_speed for path, each in joints.items() if each.usual_speed]
        return np.min(speeds, 0) if speeds else None

    def _has_task(self, position: int, rows: Rows) -> bool | None:
        task = self._keys.task
        if task is not None:
            return all(text.strip() for text in set(self._read([task], rows)[task]))
        metadata = self._batch.episodes.metadata(position)
        return bool(str(metadata["task"] or "").strip()) if "task" in metadata else None

    def _check(self, position: int) -> tuple[list[Finding], Summary]:
        number = int(self._numbers[position])
        rows = self._rows(position)
        findings: list[Finding] = []

        def tried(step: Callable[[], Any], key: str | None = None) -> Any:
            """A fault of the data costs only what could not be read. That of a disk or a server ends the check."""
            try:
                return step() if len(rows) else None
            except (CorruptDataError, MissingFileError, UnknownFormatError) as error:
                finding = _unreadable(number, range(len(rows)), error, key)
                findings.extend([finding] if finding not in findings else [])
                return None

        digest = tried(lambda: self._check_values(number, rows, findings))
        speed = tried(lambda: self._check_series(number, rows, findings))
        cameras: dict[str, Footage] = {}
        for key, screen in self._screens.items():
            footage = tried(lambda screen=screen: footage_of(screen, int(rows[0]), len(rows)), key)  # type: ignore[misc]
            cameras |= {} if footage is None else {key: footage}
        findings += camera_findings(number, cameras, speed, self._thresholds)
        compared = np.linspace(0, len(rows) - 1, _FRAMES_TO_COMPARE).astype(int)
        look = np.concatenate([np.zeros(0), *(footage.patches[compared].ravel() for footage in cameras.values())])
        has_task, is_task_unreadable = tried(lambda: (self._has_task(position, rows), False)) or (None, True)
        return findings, Summary(number, len(rows), digest, look.astype(np.float16), has_task, is_task_unreadable)

    def of_episode(self, position: int) -> list[Finding]:
        """What the episode shows by itself. It is checked now, if it has not been."""
        if position not in self._results:
            self._results[position] = self._check(position)
        return self._results[position][0]

    def run(self, after_episode: Callable[[int], object]) -> None:
        """Checks all the episodes on all the cores, and then the dataset. `after_episode` gets each one's length."""

        def check(position: int) -> None:
            self.of_episode(position)
            after_episode(int(self._batch.episodes.lengths[position]))

        _ = self._usual  # Once, and not in each thread.
        run_parallel(check, range(len(self._numbers)))
        self._of_dataset = list(self._compare_episodes())
        self.is_done = True

    def _compare_episodes(self) -> Iterator[Finding]:
        summaries = [self._results[position][1] for position in range(len(self._numbers))]
        yield from odd_lengths(summaries, self._thresholds)
        yield from duplicates(summaries)
        yield from missing_tasks(summaries)
        opened = self._opened
        if opened is not None and opened.format == "lerobot" and len(set(opened.positions.tolist())) == opened.total:
            with suppress(CorruptDataError, MissingFileError):  # The episode that has the fault says so.
                yield from stale_stats(self._batch, opened.root, self._keys, self._thresholds)

    @property
    def episodes_done(self) -> int:
        return len(self._results)

    def findings(self) -> list[Finding]:
        """Those so far, by episode."""
        skipped = {} if self._opened is None else self._opened.skipped
        found = [_unreadable(number, range(0), error, None) for number, error in skipped.items()]
        found += [finding for findings, _ in list(self._results.values()) for finding in findings]
        return sorted(found + self._of_dataset, key=_in_order)


def _unreadable(episode: int, steps: range, error: UniframeError, key: str | None) -> Finding:
    place = f"{error.path}: " if error.path else ""
    return Finding("unreadable", episode, error.key or key, steps, f"cannot be read: {place}{error.cause}", "error")


def open_to_check(path: PathLike, **options: Any) -> Batch:
    """Opens the episodes that can be opened. The Batch's `opened` has the faults of the others."""
    with suppress(CorruptDataError, MissingFileError):
        if options.get("missing") != "skip":
            return open_to_inspect(path, **options)
    options["missing"] = "skip"
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # They become findings.
        return open_to_inspect(path, **options)


def check_dataset(
    source: PathLike | Batch,
    *,
    thresholds: Thresholds | Mapping[str, Any] | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Finding]:
    """Finds what would spoil training on a dataset or a Batch. Every row is read once.

    Args:
        source: A path, a URL or a Batch.
        thresholds: A `Thresholds`, or a dict with some of its fields.
        progress: Whether to show a progress bar on a terminal.
        **options: Options of `open_dataset`.

    Returns:
        The findings, in the order of the episodes. An episode that cannot be read is a finding too. Episodes have their
        numbers in the Batch, or for a path in the whole dataset, whatever the options leave out.

    Raises:
        UniframeError: If the dataset cannot be opened at all.

    Examples:
        >>> findings = ud.check_dataset(ud.from_arrays({"reward": np.array([0, 1, np.inf])}))
        >>> [(finding.severity, finding.kind) for finding in findings]
        [('error', 'not_finite')]
    """
    limits = thresholds if isinstance(thresholds, Thresholds) else Thresholds(**(thresholds or {}))
    if isinstance(source, Batch):
        if options:
            raise TypeError(f"{list(options)} are options of open_dataset, and need a path as the source")
        batch = check_batch(source)
        numbers = np.arange(len(batch.episodes))
        opened = batch.read_node.opened and batch.read_node.opened._replace(skipped={})
    else:
        batch = open_to_check(source, **options)
        numbers = source_numbers(node_of(batch))
        opened = batch.read_node.opened
    checker = Checker(batch, numbers, opened, limits)
    with progress_bar("checking", len(batch), progress) as bar:
        checker.run(bar.update)
    return checker.findings()
