"""Asks a remote store again, after growing pauses, when its fault may pass."""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from ..common import MissingFileError, UniframeError
from ._faults import raise_earlier_fault, read_error

T = TypeVar("T")

_PAUSES = (0.25, 0.5, 1, 2, 4, 8)  # Each is cut by up to half, so that jobs which failed together come back apart.
_LONGEST_PAUSE = 60  # Whatever Retry-After asks for.
_PATIENCE_SECONDS = 120  # No attempt starts later than this, but for the second. A client may retry by itself too.
_PASSING_STATUSES = (408, 425, 429)
_GONE_STATUSES = (404, 410)
# Wrong arguments and credentials.
_LASTING = (PermissionError, IsADirectoryError, NotImplementedError, ImportError, TypeError)
_LASTING_NAMES = {"InvalidURL", "NoCredentialsError", "ParamValidationError", "OfflineModeIsEnabled"}
_jitter = random.SystemRandom()


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and those that it was raised from. Clients often report a fault as something else."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__


def is_named(error: BaseException, names: set[str]) -> bool:
    """Whether the error or one of its causes is of a class with one of these names, in whichever client library."""
    return any(kind.__name__ in names for link in causes(error) for kind in type(link).__mro__)


def _response(error: BaseException) -> tuple[int | None, Mapping[str, str]]:
    """The HTTP status and headers behind an error of aiohttp, httpx, requests, botocore or gcsfs."""
    if is_named(error, {"HttpProcessingError"}):  # aiohttp gives the code 400 to an answer that is cut off or garbled.
        return None, {}
    for link in causes(error):
        response: Any = getattr(link, "response", None)
        if isinstance(response, dict):
            metadata = response.get("ResponseMetadata", {})
            status = metadata.get("HTTPStatusCode")
            headers = metadata.get("HTTPHeaders")
        else:
            holder = link if response is None else response
            status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
            status = status or getattr(holder, "code", None)
            headers = getattr(holder, "headers", None)
        if isinstance(status, int) and 400 <= status < 600:
            return status, headers or {}
    return None, {}


def http_status(error: BaseException) -> int | None:
    return _response(error)[0]


def _is_absence(error: Exception) -> bool:
    status = http_status(error)
    if status is not None:
        return status in _GONE_STATUSES
    is_disguised = is_named(error, {"ConnectionError", "TimeoutError", "ClientError", "TransportError"})
    return isinstance(error, FileNotFoundError | NotADirectoryError) and not is_disguised


def _may_pass(error: Exception) -> bool:
    status = http_status(error)
    if status is not None:
        return status >= 500 or status in _PASSING_STATUSES
    return not isinstance(error, _LASTING) and not is_named(error, _LASTING_NAMES)


def _pause_asked_for(error: Exception) -> float:
    """Retry-After holds seconds or a date."""
    value = _response(error)[1].get("retry-after", "").strip()
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0


def reason(error: BaseException) -> str:
    """One line about a fault, from its root cause."""
    status = http_status(error)
    root = list(causes(error))[-1]
    text = f"{type(root).__name__}: {' '.join(str(root).split())}".removesuffix(": ")
    return text if status is None else f"HTTP {status} ({text})"


def pause(seconds: float) -> None:
    time.sleep(seconds)


def retrying(ask: Callable[[], T], path: object, progress: Callable[[], int] = lambda: 0) -> T:
    """What `ask` returns. An absence is a MissingFileError, and a fault that lasts is a ReadError.

    An attempt that fails, but makes `progress()` grow, starts the count anew.
    """
    raise_earlier_fault(path)
    failures = 0
    began = time.monotonic()
    while True:
        done_before = progress()
        try:
            return ask()
        except UniframeError:
            raise
        except Exception as error:
            if _is_absence(error):
                raise MissingFileError("the file is missing", path) from None
            if not _may_pass(error):
                raise read_error(reason(error), path) from error
            if progress() > done_before:
                failures = 0
                began = time.monotonic()
            is_late = failures > 0 and time.monotonic() - began > _PATIENCE_SECONDS
            if failures == len(_PAUSES) or is_late:
                raise read_error(f"{failures + 1} attempts failed, the last with {reason(error)}", path) from error
            backoff = _PAUSES[failures] * _jitter.uniform(0.5, 1)
            seconds = min(max(backoff, _pause_asked_for(error)), _LONGEST_PAUSE)
        pause(seconds)
        failures += 1
