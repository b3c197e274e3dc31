"""From a user's file, a pipe or an archive to lines of text."""

import csv
import io
import logging
import re
import sys
import warnings
import zipfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TextIO

import chardet

from energy.errors import EnergyError, UsageError, first_line

STANDARD_INPUT = Path("-")
HEAD_BYTES = 1 << 18  # a file's format must show within this much
PIECE_BYTES = 1 << 20  # and no line may be longer than this
# Any compressed file or workbook may expand to the first size, and a large one by this factor.
FREE_UNPACKED_BYTES, MOST_EXPANSION, MOST_UNPACKED_BYTES = 50_000_000, 200, 1_000_000_000
MOST_WORKBOOK_BYTES = 100_000_000  # unpacked

_COMPRESSED, _WORKBOOKS = (".gz", ".bz2", ".xz", ".zip"), (".xlsx", ".xlsm")
# Left to choose among all encodings, chardet takes the µ of a short table for another letter.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_ENCODINGS += ["cp1252", "latin-1"]
# What programs write into their text, and chardet takes for binary: GPU-Z's and powermetrics' NUL
# bytes (as against those of UTF-16), a terminal's colour codes, and DOS's end mark.
_CONTROLS = re.compile(rb"(?<=[\t-~]{3})\0+|\0{8,}|[\x1a\x1b]")
_LOST = bytes(256)  # more than any program pads with
_log = logging.getLogger(__name__)

Score = Callable[[Sequence[str]], int]  # how much of what a reader needs these names promise


@dataclass(frozen=True)
class SizeLimit:
    kind: str  # of file, as in "the limit for a log"
    most_bytes: int
    remedy: str

    def check(self, name: str, size: int) -> None:
        if size > self.most_bytes:
            raise EnergyError(
                f"{name} holds over {self.most_bytes / 1e6:,.0f} MB, "
                f"which is the limit for {self.kind}.",
                self.remedy,
            )


@dataclass(frozen=True)
class File:
    name: str  # as the user knows it
    path: Path  # of its plain text
    size: int
    encoding: str
    head: str  # the start of the text

    def open(self, newline: str | None = None) -> TextIO:
        return self.path.open(encoding=self.encoding, errors="replace", newline=newline)

    def text(self) -> str:
        return self.path.read_text(self.encoding, "replace")

    def lines(self) -> Iterator[str]:
        with self.open() as text:
            yield from text

    def pieces(self) -> Iterator[str]:
        with self.open() as text:
            yield from iter(lambda: text.read(PIECE_BYTES), "")

    def check_lines(self, most: int, remedy: str) -> None:
        """Refuse too many lines or an endless one, which takes far less time than reading them."""
        count = 0
        for piece in self.pieces():
            count += (ends := piece.count("\n"))
            if count > most or (not ends and len(piece) == PIECE_BYTES):
                excess = f"{most:,} rows" if ends else f"{PIECE_BYTES:,} characters in a line"
                raise EnergyError(
                    f"{self.name} has more than {excess}, which is the limit.", remedy
                )

    def lacks_line_end(self) -> bool:
        with self.path.open("rb") as file:
            file.seek(max(self.size - 4, 0))
            return not file.read(4).rstrip(b"\0").endswith((b"\n", b"\r"))


@contextmanager
def open_file(path: Path, limit: SizeLimit, score: Score = lambda _: 0) -> Iterator[File]:
    """The text in a file. What is packed or comes through a pipe is first copied out.

    Of a workbook's sheets, those count whose header has the best score.
    """
    name = "Standard input" if path == STANDARD_INPUT else str(path)
    packed = path.suffix.lower() in _COMPRESSED + _WORKBOOKS
    try:
        if path != STANDARD_INPUT and path.is_dir():
            raise EnergyError(f"{path} is a folder.", "Name a file.")
        if path != STANDARD_INPUT and path.is_file() and not packed:
            limit.check(name, path.stat().st_size)
            yield from _text(name, path)
            return
        if packed:
            most = max(FREE_UNPACKED_BYTES, MOST_EXPANSION * path.stat().st_size)
            if (most := min(most, MOST_UNPACKED_BYTES)) < limit.most_bytes:
                limit = SizeLimit("a compressed file of its size", most, "Unpack it first.")
        with TemporaryDirectory() as folder:
            with (copy := Path(folder, "text")).open("wb") as target:
                for piece in _unpacked(path, score) if packed else _piped(path):
                    target.write(piece)
                    limit.check(name, target.tell())
            yield from _text(name, copy)
    except OSError as error:
        raise EnergyError(
            f"Cannot read {name}: {error.strerror or error}.", "Check the path and its permissions."
        ) from error


def is_table_name(path: Path) -> bool:
    """Is this file, found in a folder, meant as a table?"""
    return bool(re.search(r"\.(xlsx|(csv|tsv|jsonl)(\.(gz|bz2|xz|zip))?)$", path.name.lower()))


def stem_of(path: Path) -> str:
    """The file's name without its endings, to name a run by."""
    if path.suffix.lower() in _COMPRESSED:
        path = Path(path.stem)
    return "stdin" if path == STANDARD_INPUT else path.stem


def _text(name: str, path: Path) -> Iterator[File]:
    with path.open("rb") as file:
        start = file.read(HEAD_BYTES)
    masked = _CONTROLS.sub(lambda found: b" " * len(found[0]), start)
    encoding = chardet.detect(masked, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise EnergyError(
            f"{name} is not a text file.",
            "Save the table as CSV or .xlsx. The name of a compressed file must end in .gz, "
            ".bz2, .xz or .zip.",
        )
    if encoding == "ascii" or start.startswith(BOM_UTF8):  # only the start was seen
        encoding = "utf-8-sig"
    head = re.sub("\r\n?", "\n", start.decode(encoding, errors="replace"))
    try:
        if not head.strip("\0 \t\r\n"):
            raise EnergyError(f"{name} is empty.", "Check the program that wrote it.")
        yield File(name, path, path.stat().st_size, encoding, head)
    except EnergyError as error:
        with path.open("rb") as file:
            if isinstance(error, UsageError) or not any(_LOST in p for p in _pieces(file)):
                raise
        raise EnergyError(
            f"{name} has a block of NUL bytes, probably left by a crash. {error.cause}",
            "Delete the block with the broken lines at its ends, and restore any lost header. "
            + error.remedy,
        ) from error


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(PIECE_BYTES), b"")


def _piped(path: Path) -> Iterator[bytes]:
    with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as file:
        yield from _pieces(file)


def _unpacked(path: Path, score: Score) -> Iterator[bytes]:
    import fsspec

    try:
        if path.suffix.lower() in _WORKBOOKS:
            yield from _workbook(path, score)
        elif path.suffix.lower() == ".zip":  # fsspec would take the first of several files
            yield from _zipped(path)
        else:  # fsspec.open would take some names for addresses
            local = fsspec.filesystem("file")
            with fsspec.core.OpenFile(local, str(path.absolute()), compression="infer") as file:
                yield from _pieces(file)
    except (EnergyError, PermissionError):
        raise
    except Exception as error:  # each format has errors of its own, and a workbook any at all
        raise EnergyError(
            f"Cannot unpack {path}: {first_line(error)}.",
            "Check that the file is complete, and that its extension matches its format.",
        ) from error


def _zipped(path: Path) -> Iterator[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
        if len(names) != 1:
            raise EnergyError(f"{path} holds {len(names)} files.", "Unpack it, and name one.")
        yield from _pieces(archive.open(names[0]))


def _workbook(path: Path, score: Score) -> Iterator[bytes]:
    """The sheets as CSV, one below the other, and each under its name if there are several."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    SizeLimit("a workbook", MOST_WORKBOOK_BYTES, "Save the table as CSV.").check(str(path), size)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
        sheets = load_workbook(file, read_only=True, data_only=True).worksheets
        heads = (sheet.iter_rows(max_row=100, values_only=True) for sheet in sheets)
        scores = [max((score([str(c or "") for c in r]) for r in h), default=0) for h in heads]
        for sheet, own in zip(sheets, scores, strict=True):
            if own < max(scores):
                _log.warning(
                    "%s: the sheet %r is left out: it has other columns.", path, sheet.title
                )
                continue
            if scores.count(own) > 1:
                yield f"## {sheet.title}\n".encode()
            for row in sheet.iter_rows(values_only=True):
                csv.writer(line := io.StringIO()).writerow(row)
                yield line.getvalue().encode()
