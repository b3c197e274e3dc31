"""The rows of a sweep that are no rounds: statistics, failures and warm-ups."""

import logging
import re

from energy.readers.cells import is_datum, is_missing, tidy, words
from energy.readers.sheet import Cells, Sheet, names_of

ROUND = r"(trial|run|round|rep|repeat|repetition|replicate|iter|iteration|seed|attempt|pass)s?"
COUNTER = re.compile(rf"(?i)({ROUND}|r|exp|id)?[-_ #]?\d+|[\da-f-]{{32,36}}")
SETTING = re.compile(
    r"\b(limit|cap|tdp|tp|pp|threads|ctx|context|len|length|layers|ngl|params|size|mode|setting"
    r"|config\w*|variant|version|quant\w*|bits|gpus|concurrency|parallel\w*|mhz)\b"
)
_MEAN = "(?i:mean|average|avg):?"
_NO_NAME = rf"{_MEAN}|(?i:(grand )?total|median|stdev|st(an)?d(ard)?[ ._]*(dev\w*|err\w*)?)[.:]?"
STATISTIC = re.compile(rf"{_NO_NAME}|(?i:sum|min|max|p\d\d|±|s[de]m?|cv|ci|var(iance)?|count):?")
_FAILED = r"fail(ed|ure)?|error|oom|out of memory|timed? ?out|crash(ed)?|aborted|cancell?ed|killed"
_UNSOUND = re.compile(  # the words of a header, and those of a cell
    rf".*=({_FAILED}|invalid|warm ?up)( \d+)?|(status|result|error)=(?!no ).*\b({_FAILED})\b.*"
    r"|(success\w*|ok|valid|passed)=(false|no|0)|(is )?(failed|error|oom|warm ?up)=(true|yes)"
)
_log = logging.getLogger(__name__)


def rounds_of(sheet: Sheet, headings: list[Cells], rows: dict[int, Cells]) -> dict[int, Cells]:
    """By line. Means count where there is nothing else."""
    sound, statistics = dict(rows), dict[int, str]()
    for i, name in enumerate(names_of(headings)):
        cells = {line: tidy("".join(row[i : i + 1])) for line, row in rows.items()}
        marks, unsound = _marks(" ".join(words(name)), set(cells.values()))
        statistics |= {line: cell for line, cell in cells.items() if cell in marks}
        for line in (line for line, cell in cells.items() if cell in unsound and line in sound):
            _log.warning("%s is left out, since its %s is %r.", sheet.at(line), name, cells[line])
            del sound[line]
    means = {n: row for n, row in sound.items() if re.fullmatch(_MEAN, statistics.get(n, ""))}
    return {line: row for line, row in sound.items() if line not in statistics} or means


def _marks(header: str, cells: set[str]) -> tuple[set[str], set[str]]:
    """Of a column's cells, those that mark a statistic, and those that mark an unsound row."""
    texts = {c for c in cells if not (is_datum(c) or is_missing(c) or COUNTER.fullmatch(c))}
    marks = set(filter(STATISTIC.fullmatch, texts if len(cells) > 1 else ()))
    if re.fullmatch(f"{ROUND}( no)?", header) and any(map(COUNTER.fullmatch, cells)):
        return marks, texts - marks
    if marks != texts or SETTING.search(header):  # there, Max may be a name
        marks = {cell for cell in marks if re.fullmatch(_NO_NAME, cell)}
    said = {*texts, "0"} if any(map(is_datum, cells)) else cells  # OOM may be a missing figure
    return marks, {c for c in said if _UNSOUND.fullmatch(f"{header}={' '.join(words(c))}")}
