"""Writing files whole, also while another program has them open.

Windows replaces and removes no open file, and some programs, such as Excel, let nobody write it.
"""

import errno
import io
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import sleep
from typing import TypeVar

from energy.errors import EnergyError

SCAN_S, PATIENCE_S = 2.0, 600.0  # for a virus scanner to let go, and for a person
_LOOK_S = 0.05
_REMEDIES = {
    errno.ENOSPC: "Free some space on its disk.",
    errno.EDQUOT: "Free some of your quota.",
    errno.EACCES: "Check that you may write there, and that no program has a file in it open.",
}

Result = TypeVar("Result")


class FileHeld(EnergyError):
    """Another program has the file open."""


def replace_file(path: Path, content: str | Path, patience_s: float = PATIENCE_S) -> None:
    """Write a whole file, or copy one, leaving the old one in place if that fails."""
    draft = path.with_name(f".{path.name}.new")
    with writing(path):
        try:
            source = (
                content.open("rb") if isinstance(content, Path) else io.BytesIO(content.encode())
            )
            with source, when_free(lambda: draft.open("wb")) as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            when_free(partial(_put, draft, path), patience_s)
        finally:
            remove_file(draft)


def remove_file(path: Path) -> None:
    when_free(partial(path.unlink, missing_ok=True))


def keep_edited(path: Path, new_text: str | None) -> str:
    """Leave a file that a person has edited, with our text beside it if that has changed."""
    if new_text is None:
        return f"Kept your edited {path}."
    replace_file(path.with_name(f"{path.name}.new"), new_text)
    return (
        f"warning: Kept your edited {path}, but it may now be out of date. "
        f"The new text is in {path.name}.new."
    )


def when_free(action: Callable[[], Result], patience_s: float = PATIENCE_S) -> Result:
    """Does `action`, waiting so long for another program to close the file that it needs."""
    for look in range(round(patience_s / _LOOK_S)):
        try:
            return action()
        except OSError as error:
            if not (held := _held_file(error)):
                raise
            if look == round(SCAN_S / _LOOK_S):
                message = "Another program has %s open. Close it there: waiting up to %g minutes."
                logging.getLogger("energy").warning(message, held, patience_s / 60)
        sleep(_LOOK_S)
    return action()


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if held := _held_file(error):
            cause = f"Cannot write {held}: another program has it open."
            raise FileHeld(cause, "Close it there.") from error
        raise EnergyError(
            f"Cannot write {path}: {error.strerror or error}.",
            _REMEDIES.get(error.errno or 0, "Check that its folder exists and is writable."),
        ) from error


def _put(draft: Path, path: Path) -> None:
    try:
        draft.replace(path)
    except OSError as error:
        if not _held_file(error):
            raise
        # Most readers let us write into it. The draft is on disk until that is done.
        with draft.open("rb") as source, path.open("r+b") as file:
            file.truncate(draft.stat().st_size)
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())


def _held_file(error: OSError) -> str | None:
    """Only another program's hold refuses us a file that is ours to write."""
    name = error.filename2 or error.filename
    if isinstance(error, PermissionError) and name and os.access(name, os.W_OK):
        return str(name) if Path(name).is_file() else None
    return None
