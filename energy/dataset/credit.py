"""Who is owed credit for a dataset's rows, and under which terms they stand."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from energy.errors import UsageError
from energy.results.rows import Row, flags_of
from energy.sources.shipped import credit_for, notice_of

# SPDX names. In lower case they are also the names that Hugging Face and Zenodo use.
LICENCES = ("Apache-2.0", "CC-BY-4.0", "CC0-1.0", "MIT")
UNKNOWN_TERMS = "other"


@dataclass(frozen=True)
class Metadata:
    """What a dataset says of itself. Its licence does not cover others' figures."""

    title: str = "Energy per token by batch size"
    creators: tuple[str, ...] = ("energy-per-token contributors",)
    licence: str = LICENCES[0]

    @classmethod
    def of(cls, title: str | None, creators: list[str] | None, licence: str | None) -> "Metadata":
        """From the command's options, with the defaults for those not given."""
        known = {name.lower(): name for name in LICENCES}
        if licence and licence.lower() not in known:
            raise UsageError(
                f"--license {licence} is unknown.", f"Choose from {', '.join(LICENCES)}."
            )
        for text in (title or cls.title, *(creators or ())):
            if not text.strip() or not text.isprintable():
                raise UsageError(
                    f"{text!r} cannot be a title or name.", "Give one line of plain text."
                )
        spdx = known[(licence or cls.licence).lower()]
        return cls(title or cls.title, tuple(creators or cls.creators), spdx)


@dataclass(frozen=True)
class Credit:
    title: str
    path: str  # its address, if it has one
    source: str  # as the rows spell it
    licence: str  # empty if it is not known
    caveats: str
    runs: list[str]
    notice: str  # the text that its licence requires with each copy


def sources_of(rows: list[Row], own_licence: str) -> list[Credit]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["source"]].append(row)
    sources = []
    for source, group in sorted(groups.items()):
        credit = credit_for(source)
        by_others = credit or "external" in flags_of(*group)
        if source or by_others:
            address = re.match(r"https?://[\w.-]+(/[\w./%#?=&+~-]*)?(?=\s|$)", source, re.ASCII)
            one = Credit(
                title=credit.get("title", source or "Not stated"),
                path=address[0] if address else "",
                source=source,
                licence=credit.get("licence", "") if by_others else own_licence,
                caveats=credit.get("caveats", ""),
                runs=list(dict.fromkeys(row["run_id"] for row in group)),
                notice=notice_of(credit) if "notice" in credit else "",
            )
            sources.append(one)
    return sources


def by_publisher(sources: list[Credit]) -> list[Credit]:
    """One entry for all of a publisher's sources."""
    merged: dict[str, Credit] = {}
    for one in sources:
        earlier = merged[one.title].runs if one.title in merged else []
        path = credit_for(one.source).get("path", one.path)
        merged[one.title] = replace(one, path=path, runs=earlier + one.runs)
    return list(merged.values())


def licences_of(sources: list[Credit], own_licence: str) -> list[str]:
    """The dataset's own licence, then every other that some of its rows stand under."""
    others = {one.licence or UNKNOWN_TERMS for one in sources} - {own_licence}
    return [own_licence, *sorted(others)]
