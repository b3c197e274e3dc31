"""The tables in a file of sweeps: each header or title begins one."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from energy.errors import EnergyError
from energy.readers.cells import is_datum, is_missing, lost_digits, tidy, unit_of
from energy.readers.sheet import SURE, Cells, Row, Sheet, holds_data, is_blank, names_of
from energy.readers.sweeps.headers import PER_JOULE, PER_SEQUENCE, known_header
from energy.readers.sweeps.rounds import STATISTIC, rounds_of
from energy.results.columns import BY_NAME

FIGURES = {"tokens_per_s", "j_per_token", PER_SEQUENCE, PER_JOULE}
LOADS = {"batch", "rate_per_s"}

_log = logging.getLogger(__name__)


@dataclass
class Section:
    headings: list[Cells]
    remarks: list[str]  # the lines of text since the rows before
    own_header: bool = True
    rows: dict[int, Cells] = field(default_factory=dict)  # by line

    @property
    def title(self) -> str:
        """The last Markdown heading, or else the first remark."""
        marked = [line for line in self.remarks if line.startswith("#")]
        return "".join(marked[-1:] or self.remarks[:1]).strip("# ")


def score(names: Sequence[str]) -> int:
    columns = {found.column for found in map(known_header, names) if found}
    return SURE if columns & LOADS and columns & FIGURES else min(len(columns), SURE - 1)


def is_text(column: str) -> bool:
    return column in BY_NAME and BY_NAME[column].type == "string"


def find_sections(sheet: Sheet) -> Iterator[Section]:
    """The sections that hold rows of a sweep. Other tables may lie between them."""
    above = [text for line in sheet.above if (text := tidy(line).strip('",;'))]
    sections, remarks = [Section(sheet.headings, above)], list[str]()
    for line, row in _whole_rows(sheet):
        section, filled = sections[-1], [cell for cell in map(tidy, row) if cell]
        if holds_data(row) and not _is_remark(sheet, section, row, filled):
            if remarks and section.rows:
                sections.append(Section(section.headings, remarks, own_header=False))
            elif remarks:
                section.remarks = remarks
            sections[-1].rows[line], remarks = row, []
        elif row in section.headings[1:]:
            continue
        elif len(filled) > 1 and score(names_of([row])) >= (2 if section.rows else SURE):
            same = names_of([row]) == names_of(section.headings[:1])
            sections.append(Section(section.headings if same else [row], remarks))
            remarks = []
        elif not section.rows and not remarks and len(row) == len(section.headings[0]):
            section.headings = [section.headings[0], row]  # its units
        else:
            remarks.append(" ".join(filled))
    for section in sections:
        if section.rows and score(names_of(section.headings)) == SURE:
            yield replace(section, rows=dict(_measurements(sheet, section)))
        elif section.rows and section.own_header and sheet.separator != "|":
            _log.warning("%s begins a table that is not a sweep.", sheet.at(min(section.rows)))


def _is_remark(sheet: Sheet, section: Section, row: Cells, filled: list[str]) -> bool:
    """A title may hold figures, as `70B` and `Power limit, 200 W` do."""
    if sheet.separator == "|":
        return len(row) != len(section.headings[0]) and not is_datum(filled[0])
    first = known_header("".join(names_of(section.headings)[:1]))
    if len(filled) == 1:
        return unit_of(filled[0]) != "" and filled[0] == tidy(row[0])
    named = len(filled) < len(names_of(section.headings)) and first and first.column in LOADS
    text = tidy(row[0]) and not is_datum(row[0]) and not is_missing(row[0])
    return bool(named and text and not STATISTIC.fullmatch(filled[0]))


def _whole_rows(sheet: Sheet) -> list[Row]:
    """The rows that are not blank, less a last one that lacks cells and a line end."""
    rows = [(line, row) for line, row in sheet.rows() if not is_blank(row)]
    if sheet.may_be_cut and len(rows) > 1:
        (line, last), before = rows[-1], [row for _, row in rows[-6:-1]]
        if len(last) < min(map(len, before)) and (holds_data(last) or last == ['"']):
            _log.warning("%s looks cut off, so it is left out.", sheet.at(line))
            rows.pop()
        elif (
            holds_data(last) and holds_data(before[-1]) and _lost_figure(sheet, line, last, before)
        ):
            rows.pop()
    return rows


def _lost_figure(sheet: Sheet, line: int, last: Cells, before: list[Cells]) -> bool:
    """A steep fall is what batching does, but never by more than the change of batch."""
    found = [heading.column if heading else "" for heading in map(known_header, sheet.names)]
    if len(last) != len(found) or not found[-1] or is_text(found[-1]) or found[-1] in LOADS:
        return False
    at = found.index("batch") if "batch" in found else 0
    sizes = [
        re.match(r"\s*([1-9]\d{0,8})", "".join(row[at : at + 1])) for row in (last, before[-1])
    ]
    low, high = sorted(int(size[1]) if size else 1 for size in sizes)
    cells = [row[-1] for row in before if holds_data(row)]
    decimals = [len("".join(re.findall(r"[.,](\d+)$", tidy(c)))) for c in (last[-1], *cells)]
    if lost_digits(last[-1], cells, max(5, 2 * high / low)):
        _log.warning("%s looks cut off, so it is left out.", sheet.at(line))
        return True
    if decimals[0] < min(decimals[1:]):
        _log.warning("%s ends in %r, with no line end. Was it cut off?", sheet.name, last[-1])
    return False


def _measurements(sheet: Sheet, section: Section) -> Iterator[Row]:
    """The rounds, at the header's width."""
    found = list(map(known_header, names_of(section.headings)))
    width, numeric = len(found), [i for i, h in enumerate(found) if h and not is_text(h.column)]
    for line, row in rounds_of(sheet, section.headings, section.rows).items():
        full = row + [""] * (width - len(row))
        if not any(tidy(full[i]) for i in numeric):
            continue
        if any(map(tidy, row[width:])) and len(row) != len(section.headings[0]):
            raise EnergyError(
                f"{sheet.at(line)} has {len(row)} cells under a header of {width}.",
                "Put quotation marks around a cell that holds the separator.",
            )
        if len(row) <= max(numeric) < sheet.width:
            _log.warning("%s has too few cells; its last columns count as empty.", sheet.at(line))
        yield line, full[:width]
