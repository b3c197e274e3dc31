"""The files of a built dataset. They are a pure function of its runs, with no date or path."""

import json
import re
from collections import Counter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from energy.dataset.collect import Contents
from energy.dataset.credit import Metadata, by_publisher, licences_of, sources_of
from energy.dataset.descriptor import DESCRIPTION, KEYWORDS, data_package, zenodo
from energy.dataset.raw import Files, raw_files
from energy.dataset.rounds import ROUNDS, VERSIONS, rounds_table
from energy.flags import FLAGS
from energy.power.sensor import BOUNDARIES
from energy.results.columns import KEY
from energy.results.dictionary import columns_table, flags_table, markdown_table
from energy.results.formats import to_csv, to_json
from energy.results.rows import Row, by_run, flags_of, table_of
from energy.sources.inputs import DESCRIPTOR
from energy.store.folder import RESULTS
from energy.words import listed
from energy.workloads import WORKLOADS

CARD, DICTIONARY, ZENODO, NOTICE = "README.md", "columns.md", ".zenodo.json", "NOTICE"


def render(contents: Contents, metadata: Metadata) -> Files:
    """The descriptor comes first."""
    sources = sources_of(contents.rows, metadata.licence)
    publishers = by_publisher(sources)
    notices = [f"{one.title}\n{one.path}\n\n{one.notice}" for one in publishers if one.notice]
    boundaries = ((f"`{name}`", meaning) for name, meaning in BOUNDARIES.items())
    facts = _counts(contents.rows) | {
        "metadata": metadata,
        "description": DESCRIPTION,
        "keywords": KEYWORDS,
        "publishers": publishers,
        "licences": licences_of(sources, metadata.licence),
        "has_notice": bool(notices),
        "has_rounds": bool(contents.rounds),
        "has_raw": bool(contents.raw),
        "with_prefill": listed(f"`{one.name}`" for one in WORKLOADS.values() if one.whole_requests),
        "flags": FLAGS,
        "key": KEY,
        "columns_table": columns_table(),
        "boundaries_table": markdown_table(("Boundary", "Covers"), boundaries),
        "flags_table": flags_table(),
    }
    files = {
        RESULTS: to_csv(table_of(contents.rows)),
        DICTIONARY: _fill("columns.md.j2", facts),
        CARD: _fill("card.md.j2", facts),
        ZENODO: to_json(zenodo(sources, metadata)),
    }
    if notices:
        files[NOTICE] = "\n\n".join(notices)
    if contents.rounds:
        files[ROUNDS] = to_csv(rounds_table(contents.rounds))
        files[VERSIONS] = to_json(contents.versions)
    raw = raw_files(contents.raw)
    return {DESCRIPTOR: to_json(data_package(files, raw, sources, metadata)), **files, **raw}


def _counts(rows: list[Row]) -> dict[str, Any]:
    runs = by_run(rows).values()
    flagged = Counter(name for run in runs for name in flags_of(*run))
    return {"rows": len(rows), "runs": len(runs), "flagged": flagged}


def _fill(template: str, facts: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader("energy.dataset", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = _markdown_text
    environment.filters["yaml"] = lambda text: json.dumps(text, ensure_ascii=False)
    return environment.get_template(template).render(facts)


def _markdown_text(text: str) -> str:
    """Users' text on one line, with nothing in it that Markdown or HTML would act on."""
    line = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"[\\`*_\[\]<>|&~$#]", lambda found: f"&#{ord(found[0])};", line)
