"""What may be published of a study's file and failures, cut as a run folder cuts its settings."""

import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from energy.settings import private
from energy.settings.options import OPTIONS, as_text, parse_option
from energy.study.file import ENGINE_OPTION
from energy.study.toml_entry import TomlEntry, read_toml

_HEADING = "# The study of this run, without its comments, paths, hosts, keys and [slurm].\n\n"


def public_study(path: Path) -> str:
    """For a file that `read_study` has accepted."""
    import tomli_w  # only a study needs it

    return _HEADING + tomli_w.dumps(_table(read_toml(path)))


def public_cause(cause: str, given: Mapping[str, Any], out: Path) -> str:
    """For a run with these options, in the study's folder `out`."""
    for folder in (out.absolute(), out):
        cause = re.sub(rf"(?<!\S){re.escape(f'{folder}{os.sep}')}", "", cause)
    # The home folder's name may hold a space, where a path in a message seems to end.
    parts = re.split(r"[/\\]", os.path.expanduser("~"))  # noqa: PTH111 (never raises)
    home = "".join(rf"{re.escape(part)}[/\\]" for part in parts)  # Windows takes both
    known = [socket.gethostname(), *re.findall(rf"{home}\S*", cause)]
    for name, value in given.items():
        stored_as = OPTIONS[name].stored_as
        if name == ENGINE_OPTION:
            known += [pair.split("=", 1)[1] for pair in {*value} - {*private.engine_options(value)}]
        elif stored_as and value and stored_as(value) != value:
            known += value if isinstance(value, tuple) else [value]
    return private.message(cause, known)


def _table(entry: TomlEntry) -> Any:
    if isinstance(entry.value, list):
        return [_table(item) for item in entry.items()]
    if not isinstance(entry.value, dict):
        return entry.value
    return {
        name: _value(name, one.value) if name in OPTIONS else _table(one)
        for name, one in entry.table().items()
        if name != "slurm"
    }


def _value(name: str, value: Any, engine_key: str | None = None) -> Any:
    if not (stored_as := OPTIONS[name].stored_as) or isinstance(value, bool):
        return value
    if isinstance(value, list):
        return [_value(name, item, engine_key) for item in value]
    if name == ENGINE_OPTION and isinstance(value, dict) and engine_key is None:
        return {key: _value(name, item, key) for key, item in value.items()}
    whole = parse_option(name, value if engine_key is None else {engine_key: value})
    if not whole or (public := stored_as(whole)) == whole:
        return value
    return as_text(public) if engine_key is None else as_text(public).split("=", 1)[1]
