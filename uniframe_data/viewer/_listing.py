"""The list of episodes, sorted and filtered over the whole dataset, while the checks run in the background."""

import threading
from collections import Counter
from contextlib import suppress
from typing import Any

from ..batches import Batch, node_of, read_leaves, source_numbers
from ..checks import SEVERITIES, Checker, Finding, Thresholds
from ..common import UniframeError

PAGE_SIZE = 100
_TASK = ("task",)


class _Stopped(Exception):
    """The viewer has been closed, or the dataset edited."""


class Listing:
    """The episodes of a Batch by their numbers in its source, with those that could not be opened."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        opened = batch.read_node.opened
        numbers = source_numbers(node_of(batch))
        self.positions = {number: position for position, number in enumerate(numbers.tolist())}
        self.numbers = sorted([*self.positions, *(opened.skipped if opened else ())])
        self.checker = Checker(batch, numbers, opened, Thresholds())
        self._tasks: dict[int, str] = {}
        self._fault: str | None = None
        self._is_stopped = False
        self._thread = threading.Thread(target=self._check_all, name="uniframe-checks", daemon=True)
        self._thread.start()

    def _check_all(self) -> None:
        def go_on(_: int) -> None:
            if self._is_stopped:
                raise _Stopped

        try:
            self.checker.run(go_on)
        except _Stopped:
            pass
        except Exception as error:  # The page shows it, and must not wait for the rest.
            self._fault = f"The checks stopped: {error}"

    def stop(self) -> None:
        self._is_stopped = True
        self._thread.join()

    def length(self, number: int) -> int:
        return int(self._batch.episodes.lengths[self.positions[number]]) if number in self.positions else 0

    def task(self, number: int) -> str:
        if number not in self._tasks and self.length(number):
            with suppress(UniframeError):
                self._tasks[number] = self._read_task(self.positions[number])
        return self._tasks.get(number, "")

    def _read_task(self, position: int) -> str:
        if _TASK in self._batch.space.leaves:
            return str(read_leaves(self._batch.select(_TASK), self._batch.episodes.starts[[position]])[_TASK][0])
        return str(self._batch.episodes.metadata(position).get("task") or "")

    def findings_of(self, number: int) -> list[Finding]:
        if number in self.positions:
            self.checker.of_episode(self.positions[number])
        return [finding for finding in self.checker.findings() if finding.episode == number]

    def summary(self) -> dict[str, Any]:
        is_done = self.checker.is_done or self._fault is not None
        findings = self.checker.findings()
        of_episodes = {(f.severity, f.kind, f.episode) for f in findings if f.episode is not None}
        counts = Counter((severity, kind) for severity, kind, _ in of_episodes)
        kinds = sorted(counts, key=lambda pair: (SEVERITIES.index(pair[0]), pair[1]))
        return {
            "isDone": is_done,
            "checked": self.checker.episodes_done,
            "fault": self._fault,
            "flagged": len({episode for *_, episode in of_episodes}),
            "kinds": [
                {"severity": severity, "kind": kind, "episodes": counts[severity, kind]} for severity, kind in kinds
            ],
            "ofDataset": [finding.to_json() for finding in findings if finding.episode is None],
        }

    def page(self, sort: str, search: str, kind: str, offset: int, around: int | None) -> dict[str, Any]:
        """`kind` is a kind of finding, "any" or empty. With `around`, it is the page with that episode, if any."""
        found: dict[int | None, list[Finding]] = {}
        for finding in self.checker.findings():
            found.setdefault(finding.episode, []).append(finding)
        numbers = [n for n in self.numbers if not kind or any(kind in ("any", f.kind) for f in found.get(n, ()))]
        if search:
            numbers = [number for number in numbers if search.casefold() in self.task(number).casefold()]

        def gravity(number: int) -> list[int]:
            return [-sum(f.severity == severity for f in found.get(number, ())) for severity in SEVERITIES]

        orders: dict[str, Any] = {"number": None, "shortest": self.length, "findings": gravity}
        orders["longest"] = lambda number: -self.length(number)
        if sort not in orders:
            raise IndexError(f"there is no order {sort!r}")
        numbers.sort(key=orders[sort])
        if around in numbers:
            offset = numbers.index(around) // PAGE_SIZE * PAGE_SIZE
        items = [
            {"number": number, "length": self.length(number), "task": self.task(number)}
            | {"findings": [[finding.severity, finding.kind] for finding in found.get(number, ())]}
            for number in numbers[offset : offset + PAGE_SIZE]
        ]
        return {"total": len(numbers), "offset": offset, "pageSize": PAGE_SIZE, "items": items}
