"""Edits, appends, compactions and reopenings in any order agree with a plain list of episodes, and outlast kill -9."""

import copy
import itertools
import sys

import numpy as np
import pytest
from helpers import assert_same, frame_numbers, numbered_frames, objects, run_python

import uniframe_data as ud


class Model:
    """Each episode is its rows, as a dict of arrays, and its metadata. A camera's rows are the frames' numbers."""

    def __init__(self, path, seed):
        self.path = path
        self.rng = np.random.default_rng(seed)
        self.episodes = []
        self.keys = {"n": "number", "camera": "camera", "png": "picture", "task": "text"}
        self.next_number = 0
        self.names = (f"key{number}" for number in itertools.count())
        self.revisions = {}
        self.revision = 0
        self.readers = []

    def pick(self, count):
        return int(self.rng.integers(count))

    def new_values(self, kind, count):
        numbers = np.arange(self.next_number, self.next_number + count) % 4096
        self.next_number += count
        if kind == "text":
            return objects(f"text {number}" for number in numbers)
        return numbers

    def as_written(self, kind, values):
        if kind == "camera":
            return np.concatenate([numbered_frames(1, number, (16, 96)) for number in values])
        if kind == "picture":
            return np.broadcast_to(values[:, None, None, None], (len(values), 4, 4, 1)).astype(np.uint16)
        return values

    def append(self):
        storage = None if self.path.exists() else {"camera": "video", "png": "image"}
        with ud.DatasetWriter(self.path, 30, storage=storage, mode="append") as writer:
            for _ in range(1 + self.pick(3)):
                length = 1 + self.pick(12)
                rows = {key: self.new_values(kind, length) for key, kind in self.keys.items()}
                metadata = {"made": self.next_number}
                writer.add_episode({key: self.as_written(self.keys[key], rows[key]) for key in rows}, metadata)
                self.episodes.append((rows, metadata))

    def span(self, episode):
        length = len(next(iter(self.episodes[episode][0].values())))
        start = self.pick(length)
        return start, start + 1 + self.pick(length - start), length

    def change_keys(self, edit):
        choice = self.pick(5)
        key = list(self.keys)[self.pick(len(self.keys))]
        episode = self.pick(len(self.episodes))
        if choice == 0:
            name = next(self.names)
            kind = self.keys[name] = ["number", "text", "camera"][self.pick(3)]
            for number, (rows, _) in enumerate(self.episodes):
                rows[name] = self.new_values(kind, self.span(number)[2])
            values = self.as_written(kind, np.concatenate([rows[name] for rows, _ in self.episodes]))
            edit.add_key(name, values, "video" if kind == "camera" else None)
        elif choice == 1 and len(self.keys) > 3:
            edit.drop_keys(key)
            for holder in (self.keys, *(rows for rows, _ in self.episodes)):
                del holder[key]
        elif choice == 2:
            name = next(self.names)
            edit.rename_keys({key: name})
            for holder in (self.keys, *(rows for rows, _ in self.episodes)):
                holder[name] = holder.pop(key)
        elif choice == 3:
            if self.keys[key] != "text":
                key = next(self.names)
                self.keys[key] = "text"
                for number, (rows, _) in enumerate(self.episodes):
                    rows[key] = objects([""] * self.span(number)[2])
            start, stop, _ = self.span(episode)
            text = f"said {self.pick(99)}"
            edit.annotate(episode, start, stop, **{key: text})
            self.episodes[episode][0][key][start:stop] = text
        else:
            rows, metadata = self.episodes[episode]
            metadata["task"] = f"task {self.pick(99)}"
            edit.set_metadata(episode, task=metadata["task"])
            if "task" in rows:
                rows["task"][:] = metadata["task"]

    def change_episodes(self, edit):
        after = []
        for number, (rows, metadata) in enumerate(self.episodes):
            start, stop, length = self.span(number)
            choice = self.pick(8)
            bounds = [0, length]
            if choice == 0 and number:
                edit.drop_episodes([number])
                bounds = []
            elif choice in (1, 2):
                edit.trim(number, start, stop - length or None)
                bounds = [start, stop]
            if choice in (2, 3) and bounds[1] - bounds[0] > 1:
                bounds.insert(1, bounds[0] + 1 + self.pick(bounds[1] - bounds[0] - 1))
                edit.split(number, bounds[1])
            for first, last in itertools.pairwise(bounds):
                after.append(({key: values[first:last].copy() for key, values in rows.items()}, dict(metadata)))
        self.episodes = after

    def edit(self):
        self.revisions[self.revision] = copy.deepcopy((self.keys, self.episodes))
        self.readers.append((ud.open_dataset(self.path), self.revisions[self.revision]))
        with ud.edit_dataset(self.path) as edit:
            assert edit.revision == self.revision
            for _ in range(self.pick(3)):
                self.change_keys(edit)
            edit.set_dataset_metadata(edits=self.revision)
            self.change_episodes(edit)
        self.revision += 1

    def fail_to_edit(self):
        before = copy.deepcopy((self.keys, self.episodes))
        with pytest.raises(ZeroDivisionError), ud.edit_dataset(self.path) as edit:
            self.change_keys(edit)
            self.change_episodes(edit)
            raise ZeroDivisionError
        self.keys, self.episodes = before

    def compact(self):
        self.check_the_past()
        ud.compact_dataset(self.path)
        for revision in self.revisions:
            with pytest.raises(ValueError, match="compacted away"):
                ud.open_dataset(self.path, revision=revision)
        self.revisions = {}
        self.readers = []

    def check(self, dataset, keys, episodes):
        assert dataset.episodes.lengths.tolist() == [len(next(iter(rows.values()))) for rows, _ in episodes]
        assert list(map(dataset.episodes.metadata, range(len(episodes)))) == [metadata for _, metadata in episodes]
        order = self.rng.permutation(len(dataset))
        got = dataset[order]
        assert set(got) == set(keys)
        for key, kind in keys.items():
            expected = np.concatenate([rows[key] for rows, _ in episodes])[order]
            if kind == "camera":
                assert frame_numbers(got[key]).tolist() == expected.tolist(), key
            else:
                assert_same(got[key], self.as_written(kind, expected), key)

    def check_the_past(self):
        for revision, state in self.revisions.items():
            self.check(ud.open_dataset(self.path, revision=revision), *state)
        for reader, state in self.readers:
            self.check(reader, *state)


@pytest.mark.parametrize("seed", range(12))
def test_any_order_of_changes_agrees_with_a_list(tmp_path, seed):
    model = Model(tmp_path / "data", seed)
    model.append()
    actions = [model.edit, model.edit, model.edit, model.append, model.append, model.fail_to_edit, model.compact]
    for _ in range(16):
        actions[model.pick(len(actions))]()
        model.check(ud.open_dataset(model.path), model.keys, model.episodes)
        assert ud.verify_dataset(model.path) == []
    model.check_the_past()


KILLING = """
    import itertools, os, shutil, signal, sys, numpy as np, uniframe_data as ud
    from helpers import frame_numbers, numbered_frames

    def edit(path):
        with ud.edit_dataset(path) as edit:
            edit.add_key("twice", 2 * np.arange(12))
            edit.annotate(1, 1, 3, subtask="grasp")
            edit.drop_episodes([0])
            edit.trim(2, 1)

    def state(path):
        dataset = ud.open_dataset(path)
        assert ud.verify_dataset(path) == []
        rows = dataset[:]
        assert frame_numbers(rows.pop("camera")).tolist() == rows["n"].tolist()
        return dataset.episodes.lengths.tolist(), {key: values.tolist() for key, values in rows.items()}

    kept = [4, 5, 6, 7, 9, 10, 11]
    OLD = [4, 4, 4], {"n": list(range(12))}
    NEW = [4, 3], {"n": kept, "twice": [2 * n for n in kept], "subtask": ["", "grasp", "grasp", "", "", "", ""]}

    def in_child(function, *arguments):
        if not (child := os.fork()):
            try: function(*arguments)
            except BaseException: sys.excepthook(*sys.exc_info()); os._exit(1)
            os._exit(0)
        return os.waitpid(child, 0)[1]

    def record(path):
        with ud.DatasetWriter(path, 30, storage={"camera": "video"}) as writer:
            for first in (0, 4, 8):
                writer.add_episode({"n": first + np.arange(4), "camera": numbered_frames(4, first, (16, 96))})
        if job is not edit:
            edit(path)

    def until_killed(path, moment):
        # It dies just before a file is opened, synced, renamed or removed: between any two changes of the disk.
        count = itertools.count()
        strike = lambda: next(count) == moment and os.kill(os.getpid(), signal.SIGKILL)
        changes = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.truncate")
        sys.addaudithook(lambda name, about: (name in changes or name == "open" and path in str(about[0])) and strike())
        fsync = os.fsync
        os.fsync = lambda file: strike() or fsync(file)
        job(path)

    def check(path):
        found = state(path)
        assert found == NEW or (found == OLD and job is edit), found
        if found == OLD or job is not edit:
            job(path)
        assert state(path) == NEW and listing(path) == listing(root + "/whole")

    def listing(path):
        return sorted(os.path.relpath(f"{top}/{name}", path) for top, _, names in os.walk(path) for name in names)

    root, job = sys.argv[1], {"edit": edit, "compact": ud.compact_dataset}[sys.argv[2]]
    record(root + "/start")
    job(shutil.copytree(root + "/start", root + "/whole"))
    for moment in itertools.count():
        path = shutil.copytree(root + "/start", f"{root}/{moment}")
        status = in_child(until_killed, path, moment)
        assert status in (0, signal.SIGKILL)
        check(path)
        if not status:
            break
    print(moment)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills")
@pytest.mark.parametrize("job", ["edit", "compact"])
def test_kill_9_at_every_change_of_the_disk(tmp_path, job):
    assert int(run_python(KILLING, tmp_path, job)) > 20
