"""Recognising personal details in text. A message names the kind, and never repeats the text."""

import getpass
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from energy.results.rows import Row, flags_of

_OCTET = r"\.\d{1,3}"
_PRIVATE = rf"(10{_OCTET}|192\.168|172\.(1[6-9]|2\d|3[01])){_OCTET * 2}"
_PATTERNS = {
    "an e-mail address": r"[\w+-]@([a-z0-9-]+\.)+[a-z]{2,}\b",
    "a home folder": r"(?<![\w.-])/(home|Users)/[^/\s]|(?<![\w.-])/root/|[a-z]:[\\/]+Users[\\/]",
    # Four numbers alone may be a version, so a public address counts only in a URL or with a port.
    "an IP address": rf"(?<![\w.]){_PRIVATE}(?!\.?\d)|://(?!127\.)\d+{_OCTET * 3}"
    rf"|(?<![\w.])(?!127\.)\d{{1,3}}{_OCTET * 3}:\d",
    "a host name": r"\w\.(local|lan|internal|corp)\b(?![.-]\w)|\w['\u2019]s (Mac|PC|laptop)",
    "a hardware identifier": r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b([0-9a-f]{2}:){5}[0-9a-f]{2}\b|\bserial( number| no\.?)?\s*[:=#]\s*\w",
    "a key or password": r"\b(hf_[a-z0-9]{20}|gh[pousr]_\w{20}|sk-[\w-]{20}|AKIA\w{16})"
    r"|\bBearer \S{8}|://[^/\s:]+:[^/\s]+@|\b(api[_-]?key|token|password|secret)=\S",
}
_KINDS = {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in _PATTERNS.items()}
# Stock names of accounts and machines, which identify nobody.
_NOBODY = {"root", "user", "admin", "runner", "ubuntu", "localhost", "test", "laptop", "desktop"}
_NAMES_SOMEONE = "names a person or machine"


@lru_cache(maxsize=4096)
def personal_kinds(text: str) -> tuple[str, ...]:
    return tuple(kind for kind, pattern in _KINDS.items() if pattern.search(text))


def personal_cells(row: Row) -> Iterator[str]:
    for name, value in row.items():
        if isinstance(value, str):
            yield from (f"{name} holds {kind}" for kind in personal_kinds(value))
    if "external" in flags_of(row):
        return
    # A machine is often named after its GPU, and that is no personal detail.
    subject = " ".join(row[name] for name in ("device", "model", "engine")).lower()
    for kind, own in _own_names().items():
        if len(own) > 2 and own not in _NOBODY and own not in subject:
            word = re.compile(rf"(?<![a-z0-9]){re.escape(own)}(?![a-z0-9])", re.IGNORECASE)
            yield from (f"{n} holds {kind}" for n in ("run_id", "label") if word.search(row[n]))


def personal_entries(document: object) -> Iterator[str]:
    """The personal details anywhere in a JSON document."""
    for place, value in entries_of(document):
        if value and re.search(r"(^|\.)((user|host)_?(name)?|serial(_number)?)$", place.lower()):
            yield f"{place} {_NAMES_SOMEONE}"
        if isinstance(value, str):
            yield from (f"{place} holds {kind}" for kind in personal_kinds(value))
        if isinstance(value, dict):
            kinds = personal_kinds(" ".join(value))
            yield from (f"a key in {place or 'it'} holds {kind}" for kind in kinds)


def entries_of(document: object) -> Iterator[tuple[str, Any]]:
    """Every value in a JSON document at any depth, with its keys joined by dots."""
    left: list[tuple[str, Any]] = [("", document)]
    while left:
        place, value = left.pop()
        yield place, value
        if isinstance(value, list):
            left += [(place, item) for item in reversed(value)]
        elif isinstance(value, dict):
            left += [(f"{place}.{key}".lstrip("."), value[key]) for key in reversed(value)]


def is_personal(message: str) -> bool:
    """Is this one of the messages above?"""
    return message.endswith((*_KINDS, *_own_names(), _NAMES_SOMEONE))


def _own_names() -> dict[str, str]:
    names = {"this machine's name": socket.gethostname().partition(".")[0].lower()}
    with suppress(OSError, KeyError, ImportError):  # a container's user may have no name
        names["your user name"] = getpass.getuser().lower()
    return names
