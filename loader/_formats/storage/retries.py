"""Decides which failed requests are made again, and words the error of those that are not."""

from __future__ import annotations

import contextlib
import email.utils
import errno
import http
import logging
import random
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from loader._core.extras import LazyModule
from loader._core.urls import scrubbed, shown
from loader._formats.storage.file_version import FileChangedError, StorageError

logger = logging.getLogger("loader")

FIRST_PAUSE = 0.05
LONGEST_PAUSE = 30

_T = TypeVar("_T")
_tenacity = LazyModule("tenacity", "remote")
_WARN_AT_ATTEMPT = 5
_MOST_ATTEMPTS_UNANSWERED = 8  # a server that has never answered is probably misspelt
_NOT_OF_THE_SERVER = (FileChangedError, ImportError, MemoryError)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError)
# aiohttp and botocore have exceptions of their own for these, which are no OSErrors.
_PASSING = re.compile("OSError|Connection|Timeout|Payload|Incomplete|HTTPClientError")
_NUMBERS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_jitter = random.SystemRandom()  # tenacity's would draw the user's random numbers


def with_retries(
    attempt: Callable[[], _T], url: str, options: Mapping[str, object], seconds: float, has_answered: bool
) -> _T:
    """Return the result of the first attempt that succeeds within some seconds, or raise `StorageError`."""

    def gives_up(state: Any) -> bool:
        is_unknown = not has_answered and _answer_in(state.outcome.exception())[0] is None
        is_late = state.seconds_since_start + state.upcoming_sleep > seconds
        return bool(is_late or (is_unknown and state.attempt_number >= _MOST_ATTEMPTS_UNANSWERED))

    def warn(state: Any) -> None:
        if state.attempt_number == _WARN_AT_ATTEMPT:
            cause = _worded(state.outcome.exception(), url, options)
            logger.warning("Reading %s keeps failing, and is tried again: %s.", shown(url), cause)

    retrying = _tenacity.Retrying(
        retry=_tenacity.retry_if_exception(_may_pass),
        wait=_pause,
        stop=gives_up,
        before_sleep=warn,
        reraise=True,
    )
    try:
        result: _T = retrying(attempt)
        return result
    except _NOT_OF_THE_SERVER:
        raise
    except Exception as error:
        failure = error  # raised outside this block, which would chain it with its URL and headers
    cause = _worded(failure, url, options)
    if _may_pass(failure):
        count = retrying.statistics["attempt_number"]
        raise StorageError(errno.EIO, f"Cannot read {shown(url)}, after {count} attempts: {cause}.")
    number = _NUMBERS.get(_answer_in(failure)[0] or 0) or getattr(failure, "errno", None) or errno.EIO
    raise StorageError(number, f"Cannot read {shown(url)}: {cause}.")


def _answer_in(error: BaseException) -> tuple[int | None, Mapping[str, str]]:
    """The HTTP status and headers in an error of aiohttp, of gcsfs, or of botocore, which s3fs chains."""
    answer = getattr(error.__cause__ or error, "response", None)
    facts = answer.get("ResponseMetadata", {}) if isinstance(answer, dict) else {}
    status = facts.get("HTTPStatusCode") or getattr(error, "status", None) or getattr(error, "code", None)
    if isinstance(status, int) and status >= 400:
        return status, facts.get("HTTPHeaders") or getattr(error, "headers", None) or {}
    return 404 if type(error) is FileNotFoundError else None, {}


def _worded(error: BaseException, url: str, options: Mapping[str, object]) -> str:
    if (status := _answer_in(error)[0]) is None:
        return scrubbed(f"{type(error).__name__}: {error}", url, options).rstrip(":. ")
    phrase = next((known.phrase for known in http.HTTPStatus if known == status), "")
    advice = ". Check the URL and the credentials in storage_options" if status in (401, 403) else ""
    return f"{status} {phrase}{advice}".rstrip()


def _may_pass(error: BaseException) -> bool:
    if status := _answer_in(error)[0]:
        return status in (408, 429) or status >= 500
    return not isinstance(error, _LASTING) and any(
        _PASSING.search(kind.__name__) for kind in type(error).__mro__
    )


def _pause(state: Any) -> float:
    """Pauses double, unless `Retry-After` asks for more, in seconds or by a date."""
    doubled: float = min(FIRST_PAUSE * 2 ** min(state.attempt_number - 1, 30), LONGEST_PAUSE)
    asked, seconds = _answer_in(state.outcome.exception())[1].get("retry-after", ""), 0.0
    with contextlib.suppress(ValueError):
        seconds = (
            int(asked)
            if asked.isdecimal()
            else email.utils.parsedate_to_datetime(asked).timestamp() - time.time()
        )
    return max(doubled * _jitter.uniform(0.5, 1.5), seconds)
