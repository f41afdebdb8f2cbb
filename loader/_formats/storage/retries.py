"""Decides which failed requests are made again, and words the error of those that are not."""

from __future__ import annotations

import errno
import http
import logging
import random
import re
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from loader._formats.storage.file_version import FileChangedError, StorageError
from loader._formats.storage.urls import scrubbed, shown

logger = logging.getLogger("loader")

MOST_ATTEMPTS = 10
"""In a row, without a new byte."""

MOST_SECONDS = 300
"""After this long without a new byte, no other attempt begins."""

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 30

_T = TypeVar("_T")
_WARN_AT_ATTEMPT = 5
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError)
# aiohttp and botocore have exceptions of their own for these, which are no OSErrors.
_PASSING = re.compile("OSError|Connection|Timeout|Payload|Incomplete|HTTPClientError")
_NUMBERS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_jitter = random.SystemRandom()  # leaves the user's random numbers alone


def with_retries(attempt: Callable[[], _T], url: str, options: Mapping[str, object]) -> _T:
    """Return the result of the first attempt that succeeds, or raise `StorageError`."""
    began, count = time.monotonic(), 0
    while True:
        count += 1
        try:
            return attempt()
        except (FileChangedError, ImportError, MemoryError):
            raise
        except Exception as error:
            failure = error  # raised outside this block, which would chain it with its URL and headers
        status = _status_of(failure)
        cause = _worded(status) if status else scrubbed(f"{type(failure).__name__}: {failure}", url, options)
        cause = cause.rstrip(":. ")
        if not _may_pass(failure, status):
            number = _NUMBERS.get(status or 0) or getattr(failure, "errno", None) or errno.EIO
            raise StorageError(number, f"Cannot read {shown(url)}: {cause}.")
        if count >= MOST_ATTEMPTS or time.monotonic() - began > MOST_SECONDS:
            raise StorageError(errno.EIO, f"Cannot read {shown(url)}, after {count} attempts: {cause}.")
        if count == _WARN_AT_ATTEMPT:
            logger.warning(
                "Reading %s has failed %d times, and is tried again: %s.", shown(url), count, cause
            )
        pause = FIRST_PAUSE * 2 ** (count - 1) * _jitter.uniform(0.5, 1.5)
        time.sleep(min(max(pause, _asked_pause(failure)), LONGEST_PAUSE))


def _status_of(error: BaseException) -> int | None:
    """The HTTP status in an error of aiohttp, of gcsfs, or of botocore, which s3fs gives as the cause."""
    answer = getattr(error.__cause__ or error, "response", None)
    of_botocore = (
        answer.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(answer, dict) else None
    )
    status = of_botocore or getattr(error, "status", None) or getattr(error, "code", None)
    if isinstance(status, int) and status >= 400:
        return status
    return 404 if type(error) is FileNotFoundError else None


def _worded(status: int) -> str:
    phrase = next((known.phrase for known in http.HTTPStatus if known == status), "")
    advice = ". Check the URL and the credentials in storage_options" if status in (401, 403) else ""
    return f"{status} {phrase}{advice}"


def _may_pass(error: Exception, status: int | None) -> bool:
    if status:
        return status in (408, 429) or status >= 500
    return not isinstance(error, _LASTING) and any(
        _PASSING.search(kind.__name__) for kind in type(error).__mro__
    )


def _asked_pause(error: Exception) -> int:
    seconds = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else 0
