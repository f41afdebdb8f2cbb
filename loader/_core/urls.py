"""Tells URLs from paths, and keeps their secrets out of messages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
_URL = re.compile(rf"(\w+::)*{_SCHEME}")
_HTTP = re.compile(r"https?://", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/]*@")
# Elsewhere than in HTTP, a "?" that starts no "key=value" is a wildcard.
_QUERY = re.compile(r"\?[^/?]*=.*", re.DOTALL)
_SIGNATURE = re.compile(  # of S3, CloudFront, Google Cloud Storage and Azure
    r"(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid|token"
    r"|sig|s[eprtv]|spr|sk[a-z]+)=",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 4


def is_url(name: str) -> bool:
    """Whether a name starts with a scheme."""
    return bool(_URL.match(name))


def is_http(url: str) -> bool:
    """Whether its scheme is HTTP or HTTPS."""
    return bool(_HTTP.match(url))


def is_chained(url: str) -> bool:
    """Whether it stacks several of fsspec's file systems, as in "simplecache::s3://a/b"."""
    return bool(re.search(rf"^\w+::|::{_SCHEME}", url))


def split_query(url: str) -> tuple[str, str]:
    """A URL up to its query, and the rest."""
    found = re.search("[?#]", url) if is_http(url) else _QUERY.search(url)
    return (url[: found.start()], url[found.start() :]) if found else (url, "")


def shown(name: str) -> str:
    """A path, or a URL without its login and its query."""
    return split_query(_LOGIN.sub("", name))[0] if is_url(name) else name


def unsigned(url: str) -> str:
    """A URL without the parts of its query that change when it is signed anew."""
    address, query = split_query(url)
    kept = [pair for pair in query[1:].split("&") if pair and not _SIGNATURE.match(pair)]
    return f"{address}?{'&'.join(kept)}" if kept else address


def without_secrets(text: str) -> str:
    """Some text, with each URL in it as it may be shown."""
    return re.sub(rf"{_SCHEME}\S+", lambda found: shown(found[0]), text)


def scrubbed(message: str, url: str, options: Mapping[str, object]) -> str:
    """A client's message without what was secret in the URL or the options, or in a URL it was sent on to."""
    message = without_secrets(message)
    login = found[0][:-1].split(":") if (found := _LOGIN.search(url)) else []
    query = [pair.partition("=")[2] or pair for pair in url.partition("?")[2].split("&")]
    secrets = {*login, *query, *map(unquote, login + query), *_texts_in(options)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET and not is_url(secret):
            message = message.replace(secret, "***")
    return message


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(member)
