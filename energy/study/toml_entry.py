"""A TOML file's values, each knowing the line where it stands, for errors that name it."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from energy.errors import EnergyError, UsageError, first_line

MOST_BYTES = 2_000_000
_EXAMPLE = "A study is a TOML file, like those in the project's examples/."


@dataclass(frozen=True)
class TomlEntry:
    """A value, with the keys and list positions that lead to it."""

    value: Any
    path: Path
    text: str  # the whole file's
    keys: tuple[str | int, ...] = ()

    def child(self, key: str | int) -> "TomlEntry":
        return replace(self, value=self.value[key], keys=(*self.keys, key))

    def items(self) -> list["TomlEntry"]:
        return [self.child(index) for index in range(len(self.value))]

    def table(self, known: Iterable[str] | None = None) -> dict[str, "TomlEntry"]:
        """Its entries, by their keys in lower case and with underscores."""
        if not isinstance(self.value, dict):
            raise self.refusal("This must be a table of keys and values.", _EXAMPLE)
        entries: dict[str, TomlEntry] = {}
        for key in self.value:
            name, entry = key.lower().replace("-", "_"), self.child(key)
            if name in entries:
                raise entry.refusal(f"{name} is given twice.", "Keep one.")
            if known is not None and name not in known:
                close = get_close_matches(name, known, 2)
                raise entry.refusal(
                    f"There is no key {key!r} here.",
                    f"Did you mean {' or '.join(close)}?"
                    if close
                    else f"Choose from {', '.join(known)}.",
                )
            entries[name] = entry
        return entries

    def refusal(self, cause: str, remedy: str) -> UsageError:
        return UsageError(f"{self.place()}: {cause}", remedy)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise self.refusal(error.cause, error.remedy) from None

    def place(self) -> str:
        """As in `study.toml, line 7 (grid.model, value 2)`."""
        words = ""
        for key in self.keys:
            if isinstance(key, str):
                words += f".{key}" if words else key
            else:
                words += f" {key + 1}" if words.lower() == "setup" else f", value {key + 1}"
        line = self._line()
        return f"{self.path}, line {line} ({words})" if line else str(self.path)

    def _line(self) -> int | None:
        """The parser keeps no lines, so each use of the last key is renamed after its own."""
        keys = self.keys
        while keys and isinstance(keys[-1], int):
            keys = keys[:-1]
        if not keys:
            return None
        use = re.compile(rf"""(?<![\w-])({re.escape(str(keys[-1]))})(?=["']?\s*[=.\]])""")
        lines = enumerate(self.text.split("\n"), 1)
        with suppress(tomllib.TOMLDecodeError, LookupError):
            parent: Any = tomllib.loads("\n".join(use.sub(rf"\1--{n}", line) for n, line in lines))
            for key in keys[:-1]:
                parent = parent[key]
            renamed = (key.rpartition("--") for key in parent)
            return next((int(line) for name, _, line in renamed if name == keys[-1]), None)
        return None


def read_toml(path: Path) -> TomlEntry:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise UsageError(f"{path} is over the limit of {MOST_BYTES // 10**6} MB.", _EXAMPLE)
        text = data.decode("utf-8-sig")
        return TomlEntry(tomllib.loads(text), path, text)
    except OSError as error:
        raise EnergyError(f"Cannot open {path}: {error.strerror}.", "Check the path.") from error
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8, as TOML must be.", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not TOML: {first_line(error)}.",
            'Text needs straight quotes, as in batch = "1..8", and each key is given once.',
        ) from None
