"""Unpacking a zip of run folders, which a stranger may have made."""

import io
import re
import shutil
import stat
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Self
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo, is_zipfile

from energy.errors import EnergyError, first_line
from energy.readers.files import is_table_name
from energy.sources.runs import OpenedRun, read_run
from energy.store.folder import MANIFEST, POWER, RESULTS, STUDY, WINDOWS, read_power, read_windows
from energy.store.lock import LOCK

RUN_FILES = (MANIFEST, POWER, WINDOWS, RESULTS, STUDY)
SKIPPED_FILES = ("report.html", LOCK, ".DS_Store", "Thumbs.db", "desktop.ini")
MOST_ZIP_BYTES = 25_000_000  # GitHub's limit for an attachment
MOST_ENTRIES = 2000
# A zip may unpack to the first size, and a large one by this factor. Real samples shrink far less.
FREE_BYTES, MOST_EXPANSION, MOST_UNPACKED_BYTES = 10_000_000, 50, 250_000_000
MOST_SMALL_FILE_BYTES = 2_000_000  # any but the power samples
MOST_WINDOWS, MOST_INTEGRALS = 10_000, 1_000_000  # every rail is integrated over every window

_REMEDY = "Make it again with `energy share RUN`. If it is your own, unpack it and name the folder."


def is_zip_of_runs(path: Path) -> bool:
    """As against a zipped table. A broken zip counts, so that it is not passed over in silence."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return False
    if not is_zipfile(path):
        return not is_table_name(path)
    with path.open("rb") as file:  # its index is at the end, and a huge one is slow to parse
        file.seek(max(path.stat().st_size - MOST_ZIP_BYTES, 0))
        end = file.read()
    named = {name for name in RUN_FILES if name.encode() in end}
    return len(named) > 1 and not named.isdisjoint((MANIFEST, WINDOWS))


class Zips:
    """Keeps unpacked runs until the end of a `with` block. Errors inside it name the zips."""

    def __init__(self) -> None:
        self._roots: list[Path] = []
        self._names: dict[str, str] = {}  # each unpacked folder's place in its zip

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        for root in self._roots:
            shutil.rmtree(root, ignore_errors=True)
        if isinstance(error, EnergyError):
            error.cause, error.remedy = self.named(error.cause), self.named(error.remedy)
            error.args = (self.named(str(error)),)

    def named(self, text: str) -> str:
        """With places in zips instead of temporary folders."""
        for folder, name in self._names.items():
            text = text.replace(folder, name)
        return text

    def unpack(self, path: Path) -> list[Path]:
        """Its run folders. No part of their paths is taken from the zip."""
        folders = []
        try:
            self._roots.append(root := Path(mkdtemp()))
            with _opened(path) as archive:
                for number, (place, members) in enumerate(_runs(path, archive).items()):
                    folders.append(folder := root / f"{number:04}")
                    self._names[str(folder)] = f"{path}/{place}".rstrip("/")
                    folder.mkdir()
                    for name, member in members.items():
                        # Reading stops at the size that the index states, whatever follows.
                        with archive.open(member) as source, (folder / name).open("wb") as target:
                            shutil.copyfileobj(source, target)
        except EnergyError:
            raise
        except Exception as error:  # a damaged zip raises errors of many kinds
            raise _refusal(path, f"cannot be unpacked: {first_line(error)}") from error
        _check_samples(path, folders)
        return folders


def read_zip(path: Path) -> list[OpenedRun]:
    """Derived from the raw samples, since anyone can write a checksum."""
    with Zips() as zips:
        runs = [read_run(folder, exact=True) for folder in zips.unpack(path)]
    return [replace(run, path=path, table=path) for run in runs]


def _opened(path: Path) -> ZipFile:
    if path.stat().st_size > MOST_ZIP_BYTES:
        raise _refusal(path, f"is larger than {MOST_ZIP_BYTES / 1e6:g} MB")
    content = path.read_bytes()
    if content.count(b"PK\x01\x02") > MOST_ENTRIES:  # each entry of the index starts so
        raise _refusal(path, f"holds more than {MOST_ENTRIES:,} files")
    if not is_zipfile(io.BytesIO(content)):
        raise _refusal(path, "is cut short, or is not a zip")
    return ZipFile(io.BytesIO(content))


def _runs(path: Path, archive: ZipFile) -> dict[str, dict[str, ZipInfo]]:
    """The runs' files, by folder and name."""
    runs: dict[str, dict[str, ZipInfo]] = defaultdict(dict)
    for member in archive.infolist():
        whole = member.orig_filename.replace("\\", "/")  # as PowerShell may write it
        place, _, name = whole.rpartition("/")
        if fault := _fault(member, whole):
            raise _refusal(path, f"holds {whole[:200]!r}, which {fault}")
        if not name or name in SKIPPED_FILES or name.startswith("._"):  # Finder's, in __MACOSX
            continue
        if name not in RUN_FILES:
            raise _refusal(path, f"holds {whole[:200]!r}, which is not one of a run's files")
        if name in runs[place]:
            raise _refusal(path, f"holds {whole[:200]!r} twice")
        if name != POWER and member.file_size > MOST_SMALL_FILE_BYTES:
            raise _refusal(path, f"holds a {name} of over {MOST_SMALL_FILE_BYTES / 1e6:g} MB")
        runs[place][name] = member
    for place, members in (runs or {"": {}}).items():
        if missing := [name for name in (MANIFEST, POWER, WINDOWS) if name not in members]:
            raise _refusal(path, f"lacks {f'{place[:200]}/{missing[0]}'.lstrip('/')!r}")
    most = min(max(FREE_BYTES, MOST_EXPANSION * path.stat().st_size), MOST_UNPACKED_BYTES)
    if sum(member.file_size for run in runs.values() for member in run.values()) > most:
        raise _refusal(path, f"unpacks to over {most / 1e6:.0f} MB, the limit for its size")
    return runs


def _fault(member: ZipInfo, name: str) -> str | None:
    if re.search(r"^/|^\w:|(^|/)\.\.(/|$)", name):
        return "points outside the zip"
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link or another special file"
    if member.flag_bits & 1:
        return "needs a password"
    # Python cannot limit how far the other methods expand.
    is_plain = member.compress_type in (ZIP_STORED, ZIP_DEFLATED)
    return None if is_plain else "is compressed by an unusual method"


def _check_samples(path: Path, folders: list[Path]) -> None:
    """Refuses what would take very long to derive."""
    windows = integrals = 0
    for folder in folders:
        rows = read_windows(folder)
        windows += len(rows)
        integrals += len(rows) * sum(map(len, read_power(folder)))
        if windows > MOST_WINDOWS or integrals > MOST_INTEGRALS:
            raise _refusal(path, "holds too many sensors and windows")


def _refusal(path: Path, reason: str) -> EnergyError:
    return EnergyError(f"{path} {reason}.", _REMEDY)
