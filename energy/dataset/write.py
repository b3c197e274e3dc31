"""Writing a dataset over an earlier build, without losing anything that a person wrote."""

from contextlib import suppress
from pathlib import Path

from energy.dataset.descriptor import NAME, checksums_in, digest, read_descriptor
from energy.dataset.raw import RAW, Files, is_raw
from energy.dataset.render import CARD, DICTIONARY, NOTICE, ZENODO
from energy.dataset.rounds import ROUNDS, VERSIONS
from energy.errors import EnergyError
from energy.results.stored import read_text
from energy.sources.inputs import DESCRIPTOR
from energy.store.files import keep_edited, remove_file, replace_file, writing
from energy.store.folder import MANIFEST, RESULTS

_EDITABLE = (CARD, DICTIONARY, ZENODO, NOTICE)
_OPTIONAL = (ROUNDS, VERSIONS, NOTICE)
_DAMAGE = (EnergyError, ValueError, LookupError, TypeError, AttributeError)


def write(out: Path, files: Files) -> list[str]:
    """Write the files, and return a note for each edited one that was kept instead."""
    with writing(out):
        built = _earlier_build(out)
        for name in (MANIFEST, *files):
            if (out / name).exists() and name not in built:
                raise EnergyError(
                    f"{out} holds {name}, which this command did not write.",
                    "Give --out a new folder.",
                )
        edited = [n for n in _EDITABLE if n in built and _was_edited(out / n, built[n])]
        notes = []
        # The descriptor comes first: it marks a half-built folder as ours.
        for name, text in files.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            if name not in edited or not _was_edited(out / name, digest(text)):
                replace_file(out / name, text)
            else:
                unchanged = digest(text) == built[name]
                notes.append(keep_edited(out / name, None if unchanged else str(text)))
        for name in built.keys() - files.keys() - set(edited):
            if name in _OPTIONAL or is_raw(name):
                remove_file(out / name)
        for folder in [*out.glob(f"{RAW}/*/"), out / RAW]:
            with suppress(OSError):  # it is not empty
                folder.rmdir()
    return notes


def _earlier_build(out: Path) -> dict[str, str | None]:
    """Its files, each with its digest, or with None if it may be replaced whatever it holds."""
    try:
        descriptor = read_descriptor(out)
        if descriptor["name"] != NAME:
            return {}
    except _DAMAGE:
        return {}
    # Where no checksum shows what was written, the card counts as edited.
    built = dict.fromkeys((DESCRIPTOR, RESULTS, DICTIONARY, ZENODO)) | {CARD: "unknown"}
    with suppress(*_DAMAGE):
        built |= checksums_in(descriptor)
    return built


def _was_edited(path: Path, written: str | None) -> bool:
    try:
        return written is not None and path.exists() and digest(read_text(path)) != written
    except EnergyError:  # saved in another encoding
        return True
