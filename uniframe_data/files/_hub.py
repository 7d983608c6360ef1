"""Datasets on the Hugging Face Hub. A file is downloaded whole, to the Hub's own cache, when it is first read."""

import io
import json
import mmap
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from .._errors import CorruptDataError, MissingFileError, UniframeError
from .._extras import need
from ._atomic import replacing
from ._cache import cache_path
from ._remote import Entry, RemotePath, Store
from ._source import Needed, SourceFile

_URL = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/convert/\w+|refs/pr/\d+|[^/]+))?(?:/(.*))?")
_OPTIONS = ("endpoint", "token", "cache_dir")


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


class HubStore(Store):
    """One commit of one repository."""

    def __init__(self, repository: str, revision: str | None, options: dict[str, Any]) -> None:
        super().__init__(f"hf://datasets/{repository}/")
        self._repository, self._options = repository, options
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

    def _resolve(self, revision: str) -> str:
        """The commit that a branch or tag names now; without a connection, the one that it named last time."""
        api, errors = self._api(), need("huggingface_hub.errors", "hub")
        if re.fullmatch(r"[0-9a-f]{40}", revision):
            return revision
        try:
            commit = api.repo_info(self._repository, revision=revision, repo_type="dataset", timeout=20).sha
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            raise MissingFileError(
                f"has no revision {revision!r} that you may read ({_reason(error)})", self.prefix
            ) from None
        except Exception as error:
            if (commit := self._recall("commit", revision)) is None:
                cause = f"the Hub cannot be reached, and it has not been opened here before ({_reason(error)})"
                raise MissingFileError(cause, self.prefix) from None
            return commit
        return self._remember("commit", revision, commit)

    def _sizes(self) -> dict[str, int]:
        if (sizes := self._recall("files", self._commit)) is not None:
            return sizes
        try:
            tree = self._api().list_repo_tree(
                self._repository, recursive=True, revision=self._commit, repo_type="dataset"
            )
            sizes = {entry.path: entry.size for entry in tree if hasattr(entry, "size")}
        except Exception as error:
            raise MissingFileError(f"its files cannot be listed ({_reason(error)})", self.prefix) from None
        return self._remember("files", self._commit, sizes)

    def _list(self, directory: str) -> dict[str, Entry]:
        if not self._listings:
            listings: dict[str, dict[str, Entry]] = {"": {}}
            for name, size in self._sizes().items():
                entry = Entry(size, self._commit)
                while name.strip("/"):
                    name, base = posixpath.split(name)
                    listings.setdefault(name, {})[base], entry = entry, Entry()
            self._listings.update(listings)
        return self._listings.get(directory, {})

    def file(self, name: str, size: int, version: str) -> SourceFile:
        return HubFile(self.prefix + name, size, None, None, version, name, size, self)

    def download(self, name: str, size: int) -> SourceFile:
        if name not in self._downloaded:
            try:
                where = {"repo_type": "dataset", "revision": self._commit, "cache_dir": self._options.get("cache_dir")}
                file = SourceFile.at(self._api().hf_hub_download(self._repository, name, **where))
            except UniframeError:
                raise
            except Exception as error:
                raise MissingFileError(f"cannot be downloaded ({_reason(error)})", self.prefix + name) from None
            if file.size != size:
                raise CorruptDataError(f"has {file.size} bytes, but {size} on the Hub; delete it", file.path)
            self._downloaded[name] = file
        return self._downloaded[name]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_downloaded": {}}


@dataclass(frozen=True, slots=True)
class HubFile(SourceFile):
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
    if not (match := _URL.fullmatch(url)):
        raise ValueError(f"a dataset on the Hub is hf://datasets/OWNER/NAME[@REVISION][/FOLDER], got {url!r}")
    if unknown := sorted(set(options) - set(_OPTIONS)):
        raise TypeError(f"the Hub's storage_options are {list(_OPTIONS)}, not {unknown}")
    named = match[2] and unquote(match[2])
    if named and revision not in (None, named):
        raise ValueError(f"the URL names the revision {named!r}, and revision= names {revision!r}")
    return RemotePath(HubStore(match[1], named or revision, options), (match[3] or "").strip("/"))
