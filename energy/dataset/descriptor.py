"""A dataset's metadata, for Frictionless and for Zenodo."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from energy.dataset.credit import UNKNOWN_TERMS, Credit, Metadata, by_publisher, licences_of
from energy.dataset.raw import Files
from energy.dataset.rounds import ROUND_COLUMNS, ROUNDS
from energy.results.columns import BY_NAME, Column
from energy.results.stored import read_text
from energy.sources.inputs import DESCRIPTOR
from energy.store.folder import RESULTS, checksum

NAME = "energy-per-token"
DESCRIPTION = (
    "Joules per token of language models by batch size, with speed, power, the boundary of each "
    "measurement and its source."
)
KEYWORDS = ["energy", "llm", "inference", "batching", "benchmark"]
TABLES: dict[str, Mapping[str, Column]] = {RESULTS: BY_NAME, ROUNDS: ROUND_COLUMNS}


def digest(text: str | Path) -> str:
    if isinstance(text, Path):
        return f"sha256:{checksum(text)}"
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def read_descriptor(folder: Path) -> Any:
    return json.loads(read_text(folder / DESCRIPTOR))


def checksums_in(descriptor: Any) -> dict[str, str]:
    """Each file that a build wrote, with its digest. Release 0.1 listed its table alone."""
    tables = {table["path"]: table["hash"] for table in descriptor["resources"]}
    return tables | dict(descriptor.get("checksums", {}))


def data_package(
    files: Mapping[str, str], raw: Files, sources: list[Credit], metadata: Metadata
) -> dict[str, Any]:
    return {
        "profile": "tabular-data-package",
        "name": NAME,
        "title": metadata.title,
        "description": DESCRIPTION,
        "keywords": KEYWORDS,
        "licenses": [_licence(name) for name in licences_of(sources, metadata.licence)],
        "contributors": [{"title": name, "role": "author"} for name in metadata.creators],
        "sources": [_stated(asdict(source) | {"notice": None}) for source in sources],
        "resources": [_table(n, files[n], TABLES[n].values()) for n in TABLES if n in files],
        "checksums": {
            name: digest(text) for name, text in {**files, **raw}.items() if name not in TABLES
        },
    }


def zenodo(sources: list[Credit], metadata: Metadata) -> dict[str, Any]:
    addresses = sorted({source.path for source in sources} - {""})
    deposit = {
        "upload_type": "dataset",
        "title": metadata.title,
        "description": DESCRIPTION,
        "creators": [{"name": name} for name in metadata.creators],
        "access_right": "open",
        "license": metadata.licence.lower(),
        "keywords": KEYWORDS,
        "related_identifiers": [{"identifier": a, "relation": "isDerivedFrom"} for a in addresses],
    }
    if len(licences_of(sources, metadata.licence)) > 1:  # a deposit can name only one
        terms = {source.licence or "terms not known here" for source in by_publisher(sources)}
        notes = (
            f"The compilation is under {metadata.licence}. Its figures keep their sources' terms "
            f"({'; '.join(sorted(terms))}), which README.md gives for each."
        )
        deposit |= {"license": "other-at", "notes": notes}
    return deposit


def _licence(name: str) -> dict[str, str]:
    if name == UNKNOWN_TERMS:
        return {"name": name, "title": "The terms of the sources that have no licence here"}
    return {"name": name, "path": f"https://spdx.org/licenses/{name}.html"}


def _table(name: str, text: str, columns: Iterable[Column]) -> dict[str, Any]:
    return {
        "name": Path(name).stem,
        "path": name,
        "profile": "tabular-data-resource",
        "format": "csv",
        "mediatype": "text/csv",
        "encoding": "utf-8",
        "bytes": len(text.encode()),
        "hash": digest(text),
        # Stated, since a reader that guesses can mistake a label's apostrophe for a quote.
        "dialect": {"delimiter": ",", "quoteChar": '"', "skipInitialSpace": False},
        "schema": {"fields": [_field(column) for column in columns], "missingValues": [""]},
    }


def _field(column: Column) -> dict[str, Any]:
    constraints = {
        "required": column.name == "run_id",
        "pattern": column.pattern,
        "enum": list(column.choices),
    }
    field = {
        "name": column.name,
        "type": column.type,
        "unit": column.unit,
        "description": column.meaning,
        "constraints": _stated(constraints),
    }
    return _stated(field)


def _stated(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if value}
