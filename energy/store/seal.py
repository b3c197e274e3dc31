"""Whether a finished run folder is still as it was sealed."""

import hashlib
import json
from pathlib import Path

from energy.results.columns import NAMES
from energy.results.rows import Row, row_of
from energy.results.stored import read_stored
from energy.store.folder import MANIFEST, RESULTS, changed_files
from energy.store.manifest import Manifest
from energy.version import VERSION


def seal_of(manifest_json: str | bytes) -> str:
    """A digest of run.json, less the name and the label, which a user may correct."""
    document = json.loads(manifest_json) | {"seal": None, "run_id": None}
    for part in ("settings", "columns"):
        document[part] |= {"label": None}
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def is_modified(folder: Path, manifest: Manifest) -> bool:
    if changed_files(folder, manifest):
        return True
    if RESULTS not in manifest.sha256:
        return False
    if manifest.seal is None:
        return manifest.tool_version != "0.1.0"  # that release stored no seal
    return manifest.seal != seal_of((folder / MANIFEST).read_bytes())


def sealed_rows(folder: Path, manifest: Manifest) -> list[Row] | None:
    """The stored rows, where deriving them again would give the same. That is far quicker."""
    current = manifest.seal and manifest.status == "complete" and manifest.tool_version == VERSION
    if not current or is_modified(folder, manifest):
        return None
    stored = read_stored(folder / RESULTS)
    names = {"run_id": manifest.run_id, "label": manifest.columns.get("label")}
    rows = [row_of(row | names) for row in stored.rows]
    return rows if stored.header == NAMES and not stored.faults else None
