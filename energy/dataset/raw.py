"""The raw samples that a dataset may carry: a run folder under raw/ for each measured run."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from energy.results.formats import to_csv, to_json
from energy.results.stored import read_text
from energy.sources.runs import read_run
from energy.sources.zips import RUN_FILES
from energy.store.folder import MANIFEST, POWER, RESULTS, STUDY, WINDOWS, read_manifest
from energy.store.seal import seal_of

RAW = "raw"
Files = dict[str, str | Path]  # by name: the text, or a file to copy
_NAME = re.compile(rf"{RAW}/[\w-]+/({'|'.join(map(re.escape, RUN_FILES))})")


def is_raw(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def raw_folders(dataset: Path) -> dict[str, Path]:
    """By run_id."""
    folders = (path.parent for path in sorted(dataset.glob(f"{RAW}/*/{MANIFEST}")))
    return {read_manifest(folder).run_id: folder for folder in folders}


def raw_files(folders: Mapping[str, Path]) -> Files:
    return {
        f"{RAW}/{folder_name(run_id)}/{name}": content
        for run_id, folder in folders.items()
        for name, content in as_published(folder, run_id).items()
    }


def safe_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:80].strip("-") or "run"


def folder_name(run_id: str) -> str:
    """Safe on every system, and different for each run_id."""
    return f"{safe_name(run_id)}-{hashlib.sha256(ascii(run_id).encode()).hexdigest()[:8]}"


def as_published(folder: Path, run_id: str) -> Files:
    """A name or label that was corrected may have been private, so the old one is in no file."""
    results = to_csv(read_run(folder).renamed(run_id).results)
    document = json.loads(read_text(folder / MANIFEST)) | {"run_id": run_id}
    if "label" in document["settings"]:
        document["settings"]["label"] = document["columns"].get("label")
    if RESULTS in document.get("sha256", {}):
        document["sha256"][RESULTS] = hashlib.sha256(results.encode()).hexdigest()
        document["seal"] = seal_of(to_json(document))
    copied = {name: folder / name for name in (POWER, WINDOWS, STUDY) if (folder / name).is_file()}
    return {MANIFEST: to_json(document), RESULTS: results, **copied}
