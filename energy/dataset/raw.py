"""The raw samples that a dataset may carry: a run folder under raw/ for each measured run."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from energy.results.formats import to_csv, to_json
from energy.results.stored import read_text
from energy.sources.runs import read_run
from energy.store.folder import MANIFEST, POWER, RESULTS, STUDY, WINDOWS, read_manifest
from energy.store.seal import seal_of

RAW = "raw"
Files = dict[str, str | Path]  # by name: the text, or a file to copy
_NAME = re.compile(
    rf"{RAW}/[\w-]+/({'|'.join(map(re.escape, (MANIFEST, POWER, WINDOWS, RESULTS, STUDY)))})"
)


def is_raw(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def raw_folders(dataset: Path) -> dict[str, Path]:
    """By run_id."""
    folders = (path.parent for path in sorted(dataset.glob(f"{RAW}/*/{MANIFEST}")))
    return {read_manifest(folder).run_id: folder for folder in folders}


def raw_files(folders: Mapping[str, Path]) -> Files:
    files: Files = {}
    for run_id, folder in folders.items():
        stem = re.sub(r"[^a-z0-9]+", "-", run_id.lower())[:80].strip("-") or "run"
        place = f"{RAW}/{stem}-{hashlib.sha256(ascii(run_id).encode()).hexdigest()[:8]}"
        files |= {f"{place}/{name}": one for name, one in _as_published(folder, run_id).items()}
    return files


def _as_published(folder: Path, run_id: str) -> Files:
    """A name or label that was corrected may have been private, so the old one is in no file."""
    results = to_csv(read_run(folder).renamed(run_id).results)
    document = json.loads(read_text(folder / MANIFEST)) | {"run_id": run_id}
    document["settings"]["label"] = document["columns"].get("label")
    if RESULTS in document.get("sha256", {}):
        document["sha256"][RESULTS] = hashlib.sha256(results.encode()).hexdigest()
        document["seal"] = seal_of(to_json(document))
    copied = {name: folder / name for name in (POWER, WINDOWS, STUDY) if (folder / name).is_file()}
    return {MANIFEST: to_json(document), RESULTS: results, **copied}
