"""Every format behind any URL, behind a store that fails, and under files that change."""

import errno
import itertools
import os
import pickle
import re
import shutil
import warnings

import fsspec
import numpy as np
import pytest
from helpers import assert_same
from stores import WRITERS, FlakyFileSystem, everything, web_server

import uniframe_data as ud
from uniframe_data.files import _retry, _source
from uniframe_data.files._pool import HANDLES, INDEXES, UNPACKED

ODD_NAME = "a b%20c#d?e[f]*ü"


@pytest.fixture(scope="module", params=WRITERS)
def written(request, tmp_path_factory):
    """A folder that holds one dataset, the dataset's path in it, and all that it gives."""
    folder = tmp_path_factory.mktemp("source") / "data"
    folder.mkdir()
    path = WRITERS[request.param](folder)
    return folder, path.relative_to(folder), everything(ud.open_dataset(path))


@pytest.fixture
def forget(monkeypatch, tmp_path):
    """A function that empties the pools and the cache, as for a new process on a new machine."""
    numbers = itertools.count()

    def start_afresh():
        monkeypatch.setenv("UNIFRAME_CACHE", str(tmp_path / f"cache-{next(numbers)}"))
        for pool in (HANDLES, INDEXES, UNPACKED):
            for key in list(pool._values):
                pool.take(key)

    return start_afresh


def test_any_url_opens_as_its_path(written, tmp_path, forget):
    folder, inside, expected = written
    forget()
    path = shutil.copytree(folder, tmp_path / ODD_NAME) / inside
    relative = path.relative_to(tmp_path).as_posix()
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, ODD_NAME)
    memory = fsspec.filesystem("memory")
    files = [file for file in (tmp_path / ODD_NAME).rglob("*") if file.is_file()]
    for file in files:
        memory.pipe_file(str(file), file.read_bytes())
    with web_server(tmp_path, has_ranges=False, has_etags=False) as server:
        escaped = path.as_uri().removeprefix(tmp_path.as_uri())
        urls = [path.as_uri(), f"simplecache::memory:/{path}", f"zip://{relative}::{archive}", server.url + escaped]
        for url in urls:
            assert_same(everything(pickle.loads(pickle.dumps(ud.open_dataset(url)))), expected)
    for file in files:
        memory.rm_file(str(file))


def one_of_each_kind(requests):
    """The number of the last request of each kind, where names that differ in digits are alike."""
    if os.environ.get("UNIFRAME_TEST_EVERY_REQUEST"):
        return range(len(requests))
    kinds = [re.sub(r"\d+", "", f"{kind} {path}") for kind, path in requests]
    return sorted({kind: number for number, kind in enumerate(kinds)}.values())


class Failing:
    """Notes each request, and fails the chosen one."""

    def __init__(self, error):
        self.error = error
        self.requests = []
        self.chosen = None

    def __call__(self, kind, path):
        request = kind, str(path)
        is_chosen = self.chosen == (request, self.requests.count(request))
        self.requests.append(request)
        if is_chosen:
            raise self.error

    def check_each(self, location, expected, forget):
        """Whichever request fails, the outcome is a ReadError or all of the data."""
        forget()
        assert_same(everything(ud.open_dataset(location, missing="skip")), expected)
        requests = self.requests
        errors = 0
        for number in one_of_each_kind(requests):
            forget()
            self.requests = []
            self.chosen = requests[number], requests[:number].count(requests[number])
            try:
                with warnings.catch_warnings(action="ignore", category=ud.DataWarning):
                    assert_same(everything(ud.open_dataset(location, missing="skip")), expected)
            except ud.ReadError:
                errors += 1
            except Exception as error:
                raise AssertionError(f"a fault in {self.chosen} came out as {error!r}") from error
        assert errors


def test_a_fault_of_a_store_is_no_absence(written, forget, monkeypatch):
    folder, inside, expected = written
    failing = Failing(ConnectionResetError("the server went away"))
    monkeypatch.setattr(_retry, "_PAUSES", ())
    monkeypatch.setattr(FlakyFileSystem, "on_request", failing)
    failing.check_each(f"flaky://{folder / inside}", expected, forget)


def test_a_web_server_that_fails_each_request_once_gives_all_the_data(written, forget, monkeypatch):
    folder, inside, expected = written
    forget()
    faults = itertools.cycle([429, 500, 503, "reset"])
    failed = set()

    def fail_once(request):
        asked = request.command, request.path, request.headers["Range"]
        if asked not in failed:
            failed.add(asked)
            return next(faults)

    monkeypatch.setattr(_retry, "pause", lambda seconds: None)
    with web_server(folder.parent) as server:
        server.fault_for = fail_once
        url = f"{server.url}/{(folder.name / inside).as_posix()}"
        assert_same(everything(ud.open_dataset(url, missing="skip")), expected)
    assert failed


def test_a_fault_of_a_disk_is_no_absence(written, forget, monkeypatch):
    folder, inside, expected = written
    failing = Failing(OSError(errno.EIO, os.strerror(errno.EIO)))

    def spoil(owner, name):
        real = getattr(owner, name)

        def call(path, *arguments, **options):
            if str(path).startswith(str(folder)):
                failing(name, path)
            return real(path, *arguments, **options)

        monkeypatch.setattr(owner, name, call)

    class SpoiltFile(_source.PooledFile):
        def __init__(self, path):
            if str(path).startswith(str(folder)):
                failing("open", path)
            super().__init__(path)

    spoil(os, "stat")
    spoil(os, "scandir")
    monkeypatch.setattr(_source._open, "__defaults__", (SpoiltFile,))
    failing.check_each(folder / inside, expected, forget)


def other_bytes(data):
    """The same start and end, so that headers and footers may still parse, with other bytes between."""
    changed = np.frombuffer(data, np.uint8).copy()
    changed[len(data) * 2 // 3 : len(data) - min(8, len(data) // 8)] ^= 1
    return changed.tobytes()


def replace(file, data):
    (file.parent / ".new").write_bytes(other_bytes(data))
    os.replace(file.parent / ".new", file)


CHANGES = {
    "same size": lambda file, data: file.write_bytes(other_bytes(data)),
    "longer": lambda file, data: file.write_bytes(other_bytes(data) + bytes(5000)),
    "emptied": lambda file, data: file.write_bytes(b""),
    "replaced": replace,
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_files_give_the_old_rows_or_an_error(written, tmp_path, change):
    folder, inside, _ = written
    path = shutil.copytree(folder, tmp_path / "data") / inside
    warm, cold = ud.open_dataset(path), ud.open_dataset(path)
    everything(warm)
    expected = {key: warm.select(key)[:] for key in warm.space.leaves}
    datasets = {"read before": warm, "not read before": cold, "pickled": pickle.dumps(warm)}
    for file in [file for file in (tmp_path / "data").rglob("*") if file.is_file()]:
        CHANGES[change](file, file.read_bytes())
    datasets["pickled"] = pickle.loads(datasets["pickled"])
    for state, dataset in datasets.items():
        for key in expected:
            try:
                rows = dataset.select(key)[:]
            except ud.CorruptDataError as error:
                assert "changed since it was opened" in str(error), (state, key)
                continue
            assert_same(rows, expected[key])


def test_changed_remote_files_give_the_old_rows_or_an_error(written, tmp_path, forget, monkeypatch):
    folder, inside, expected = written
    forget()
    monkeypatch.setattr(FlakyFileSystem, "on_request", lambda kind, path: None)
    dataset = ud.open_dataset(f"flaky://{shutil.copytree(folder, tmp_path / 'data') / inside}")
    pickled = pickle.dumps(dataset)
    for file in [file for file in (tmp_path / "data").rglob("*") if file.is_file()]:
        replace(file, file.read_bytes())
    for reader in (lambda: dataset, lambda: pickle.loads(pickled)):
        try:
            assert_same(everything(reader()), expected)
        except ud.CorruptDataError as error:
            assert "changed since it was opened" in str(error)
        forget()
