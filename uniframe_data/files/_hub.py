"""Datasets on the Hugging Face Hub.

A file is downloaded whole, to the Hub's own cache, when it is first read; or with `stream`, by range as from S3.
"""

import functools
import io
import json
import logging
import mmap
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from ..common import CorruptDataError, MissingFileError, ReadError, Rows, map_waiting, need
from ._atomic import replacing
from ._cache import cache_path
from ._faults import read_error
from ._mirror import Mirror
from ._pool import Pool
from ._ranged import RangedFile
from ._remote import Entry, RemotePath, Store
from ._retry import is_named, reason, retrying
from ._source import Needed, SourceFile

T = TypeVar("T")

_URL = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/convert/\w+|refs/pr/\d+|[^/]+))?(?:/(.*))?")
_OPTIONS = ("endpoint", "token", "cache_dir")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_ANSWER_SECONDS = 20
_SILENCE_SECONDS = 60
_EXPIRED = (400, 401, 403, 410)
# How httpx and requests say that there is no way to the server, as opposed to one that fails or is slow.
_OFFLINE = {"OfflineModeIsEnabled", "ConnectError", "NewConnectionError", "ProxyError"}
_log = logging.getLogger("uniframe")


class _Offline(ReadError, MissingFileError):
    """There is no connection to the Hub, and the cache lacks what is wanted."""


def _is_offline(error: BaseException) -> bool:
    if is_named(error, {"ConnectionResetError", "SSLError"}):
        return False
    # requests keeps the cause among an error's arguments.
    wrapped = [getattr(argument, "reason", None) for argument in error.args]
    return any(is_named(link, _OFFLINE) for link in [error, *wrapped] if isinstance(link, BaseException))


class HubStore(Store):
    """One commit of one repository."""

    def __init__(self, repository: str, revision: str | None, options: dict[str, Any]) -> None:
        super().__init__(f"hf://datasets/{repository}/")
        self._repository = repository
        self._options = options
        self._downloaded: dict[str, SourceFile] = {}
        self._commit = self._resolve(revision or "main")

    def _api(self) -> Any:
        return need("huggingface_hub", "hub").HfApi(self._options.get("endpoint"), self._options.get("token"))

    def _note_path(self, what: str, revision: str) -> Any:
        return cache_path("hub", (self._api().endpoint, self._repository, what, revision), ".json")

    def _remember(self, what: str, revision: str, value: Any) -> Any:
        with suppress(OSError), replacing(self._note_path(what, revision)) as file:
            file.write(json.dumps(value).encode())
        return value

    def _recall(self, what: str, revision: str) -> Any:
        with suppress(OSError, ValueError):
            return json.loads(self._note_path(what, revision).read_bytes())

    def _ask(self, question: Callable[[Any], T], revision: str) -> T:
        """The Hub's answer to `question(api)`, asked again after a fault."""
        api = self._api()
        errors = need("huggingface_hub.errors", "hub")

        def attempt() -> T:
            try:
                return question(api)
            except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
                cause = f"has no revision {revision!r} that you may read ({reason(error)})"
                raise MissingFileError(cause, self.prefix) from None
            except Exception as error:
                if not _is_offline(error):
                    raise
                cause = f"the Hub cannot be reached, and it has not been opened here before ({reason(error)})"
                raise _Offline(cause, self.prefix) from None

        return retrying(attempt, self.prefix)

    def _resolve(self, revision: str) -> str:
        """The commit that a branch or tag names now; without a connection, the one that it named last time."""
        if _COMMIT.fullmatch(revision):
            return revision
        where = {"revision": revision, "repo_type": "dataset", "timeout": _ANSWER_SECONDS}
        try:
            commit = self._ask(lambda api: api.repo_info(self._repository, **where).sha, revision)
        except _Offline:
            commit = self._recall("commit", revision)
            if commit is None:
                raise
            _log.warning(
                "%s: the Hub cannot be reached, so %r is taken as the commit %s", self.prefix, revision, commit
            )
            return commit
        return self._remember("commit", revision, commit)

    def _sizes(self) -> dict[str, int]:
        def list_files(api: Any) -> dict[str, int]:
            tree = api.list_repo_tree(self._repository, recursive=True, revision=self._commit, repo_type="dataset")
            return {entry.path: entry.size for entry in tree if hasattr(entry, "size")}

        sizes = self._recall("files", self._commit)
        if sizes is None:
            sizes = self._remember("files", self._commit, self._ask(list_files, self._commit))
        return sizes

    def _list(self, directory: str) -> dict[str, Entry]:
        if not self._listings:
            listings: dict[str, dict[str, Entry]] = {"": {}}
            for name, size in self._sizes().items():
                entry = Entry(size, self._commit)
                while name.strip("/"):
                    name, base = posixpath.split(name)
                    listings.setdefault(name, {})[base] = entry
                    entry = Entry()
            self._listings.update(listings)
        return self._listings.get(directory, {})

    def file(self, name: str, size: int, version: str) -> SourceFile:
        return HubFile(self.prefix + name, size, None, None, version, name, size, self)

    def download(self, name: str, size: int) -> SourceFile:
        if name not in self._downloaded:
            file = SourceFile.at(self._fetch(name))
            if file.size != size:
                raise CorruptDataError(f"has {file.size} bytes, but {size} on the Hub; delete it", file.path)
            self._downloaded[name] = file
        return self._downloaded[name]

    def _fetch(self, name: str) -> str:
        """The file's path in the Hub's cache. The commit has the file, so no failure means that it is missing."""
        api = self._api()
        where = {"repo_type": "dataset", "revision": self._commit, "cache_dir": self._options.get("cache_dir")}

        def attempt() -> str:
            try:
                return api.hf_hub_download(self._repository, name, **where)
            except FileNotFoundError as error:  # The client's word for any fault, if the cache lacks the file.
                raise ConnectionError(str(error)) from error

        try:
            return retrying(attempt, self.prefix + name)
        except MissingFileError:
            raise read_error("the Hub lists it, but does not send it", self.prefix + name) from None

    def _known(self) -> Iterator[tuple[str, Entry]]:
        """A commit does not change, so there are no versions to hold a copy to."""
        return iter(())

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_downloaded": {}}


class StreamedHubStore(HubStore):
    """Fetches ranges from where the Hub keeps each file. That place is asked for once, since the Hub limits that."""

    def __init__(self, repository: str, revision: str | None, options: dict[str, Any]) -> None:
        super().__init__(repository, revision, options)
        self._endpoint = self._api().endpoint
        self._places = Pool(1 << 14)

    def file(self, name: str, size: int, version: str) -> SourceFile:
        return RangedFile(self.prefix + name, size, None, None, version, name, size, self._endpoint, self)

    def fill(self, file: RangedFile, mirror: Mirror, blocks: Rows) -> None:
        mirror.fill(blocks, functools.partial(self._fetch_ranges, file))

    def _fetch_ranges(self, file: RangedFile, starts: list[int], stops: list[int]) -> list[bytes]:
        def fetch(span: tuple[int, int]) -> bytes:
            return retrying(lambda: self._fetch_range(file, *span), file.path)

        try:
            return map_waiting(fetch, list(zip(starts, stops, strict=True)), is_remote=True)
        except MissingFileError:
            raise read_error("the Hub lists it, but does not send it", file.path) from None

    def _place_of(self, name: str) -> tuple[str, dict[str, str]]:
        """A file's URL, which may be signed, and the headers for it. The token goes to the Hub alone."""
        hub = need("huggingface_hub", "hub")
        token = self._options.get("token")
        url = hub.hf_hub_url(
            self._repository, name, repo_type="dataset", revision=self._commit, endpoint=self._endpoint
        )
        place = hub.get_hf_file_metadata(url, token=token, timeout=_ANSWER_SECONDS).location
        is_on_hub = urlsplit(place)[:2] == urlsplit(url)[:2]
        return place, need("huggingface_hub.utils", "hub").build_hf_headers(token=token if is_on_hub else False)

    def _fetch_range(self, file: RangedFile, start: int, stop: int) -> bytes:
        was_known = self._places.has(file.name)
        place, headers = self._places.get(file.name, lambda: self._place_of(file.name))
        headers = headers | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        response = need("huggingface_hub", "hub").get_session().get(place, headers=headers, timeout=_SILENCE_SECONDS)
        if response.status_code in _EXPIRED and was_known:
            self._places.take(file.name)
            raise ConnectionError("the file's signed URL has run out")
        response.raise_for_status()
        content: bytes = response.content
        if response.status_code == 200 and len(content) == file.whole_size:
            return content[start:stop]
        if len(content) != stop - start or not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            raise EOFError(f"the server sent {len(content)} other bytes for bytes {start}-{stop - 1}")
        return content


@dataclass(frozen=True, slots=True)
class HubFile(SourceFile):
    """A file of one commit, which is read from its download."""

    commit: str = ""
    name: str = ""
    whole_size: int = 0
    store: Any = field(default=None, compare=False, repr=False)

    def _local(self) -> SourceFile:
        local = self.store.download(self.name, self.whole_size)
        return local if self.size == local.size else local.first(self.size)

    def on_disk(self) -> str | None:
        return self._local().on_disk()

    def open(self) -> io.RawIOBase:
        return self._local().open()

    def read(self, start: int = 0, count: int | None = None) -> bytes:
        return self._local().read(start, count)

    def check(self) -> None:
        self._local().check()

    def read_often(self, start: int, count: int) -> bytes:
        return self._local().read_often(start, count)

    def map(self, needed: Needed | None = None) -> mmap.mmap | bytes:
        return self._local().map()


def hub_path(url: str, revision: str | None, options: dict[str, Any]) -> RemotePath:
    match = _URL.fullmatch(url)
    if not match:
        raise ValueError(f"a dataset on the Hub is hf://datasets/OWNER/NAME[@REVISION][/FOLDER], got {url!r}")
    stream = options.pop("stream", False)
    unknown = sorted(set(options) - set(_OPTIONS))
    if unknown:
        raise TypeError(f"the Hub's storage_options are {list(_OPTIONS)}, not {unknown}")
    kind = StreamedHubStore if stream else HubStore
    named = match[2] and unquote(match[2])
    if named and revision not in (None, named):
        raise ValueError(f"the URL names the revision {named!r}, and revision= names {revision!r}")
    return RemotePath(kind(match[1], named or revision, options), (match[3] or "").strip("/"))
