"""Which of our columns a header of someone's sweep table means, and in which unit."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from energy.readers.cells import words
from energy.readers.units import seconds_in, size_in, stated_unit, without_units
from energy.results.columns import COLUMNS

# Figures that are not columns of ours, but give one.
PER_SEQUENCE, PER_JOULE = "tokens_per_s_per_sequence", "tokens_per_j"
ALL_TOKENS, ALL_SECONDS = "all_tokens", "all_seconds"

_UNITS = {column.name: column.unit for column in COLUMNS}
_UNITS |= {"round": "", PER_SEQUENCE: "1/s", PER_JOULE: "1/J", ALL_TOKENS: "", ALL_SECONDS: "s"}
_SPELLINGS = {
    "batch": r"batch ?(size)?( n| b)?|bs|b|n?pl|(max )?concurrency"
    r"|(n |num )?(parallel|seq(uence)?s)"
    r"|(concurrent|parallel) (requests|users|sequences|streams)",
    "tokens_per_s": r"s tg t per s|speed tg"  # llama-batched-bench's decode phase
    r"|output token throughput( mean| avg| token per s)?",
    "prompt_tokens": r"pp|(prompt|input) (token|len|length)",
    "new_tokens": r"tg|(new|output) (token|len|length)",
    "ms_per_token": r"ms per token|(tpot|itl) ms",
    "device": r"gpu( name| model)?|hardware|chip|device name",
    "n_devices": r"(n |num |number of )?gpus|gpu count",
    "model": r"model (name|id)",
    "precision": r"quant|quanti[sz]ation|dtype",
    "engine": r"backend|framework|runtime",
    ALL_TOKENS: r"total (output|generated|completion) token",
    ALL_SECONDS: r"(total time|wall time|duration|elapsed( time)?)( s)?",
}
# Words that leave a figure's meaning as it is. Any other, such as peak or prefill, changes it.
_NEUTRAL = {"mean", "avg", "average", "total", "aggregate", "measured", "gross", "in", "llm"}
_NEUTRAL |= {"decode", "decoding", "generation", "generated", "gen", "output", "tg"}
_NEUTRAL |= {"draw", "usage", "consumption", "efficiency"}
_BOUNDARY_WORDS = {"gpu": "gpu", "board": "gpu", "chip": "chip", "package": "chip", "soc": "chip"}
_BOUNDARY_WORDS |= {"module": "module", "system": "system", "wall": "wall"}
_COUNTS = {"": 1, "1k": 1e3, "1000": 1e3, "k": 1e3, "thousand": 1e3, "100": 100}
_COUNTS |= {"1m": 1e6, "m": 1e6, "million": 1e6, "1000000": 1e6}
_TOKENS = {"tok": "token", "toks": "token", "tokens": "token", "sec": "s", "second": "s"}
_PER_TOKENS = rf"per ({'|'.join(_COUNTS)}) ?tok(?:en)?s?"
_RATE = r"((speed|throughput) )?(token( per)? s|t per s|tps)( (speed|throughput))?"


@dataclass(frozen=True)
class KnownHeader:
    column: str
    scale: float | None = 1.0  # from a bare number to our unit; None if only the cells can tell
    exact: bool = False  # spelled as we spell it
    boundary: str | None = None
    tokens: float = 1  # that an energy is for
    capitals: bool = False
    wrong_unit: str = ""  # a stated unit that is not known, or does not fit

    def size(self, text: str) -> float | None:
        """The size, in our unit, of one that stands in a cell or below the header."""
        unit, spoken = _UNITS[self.column], _normalised(text)
        if unit == "J":
            per = re.search(_PER_TOKENS, spoken)
            joules = size_in("J", re.split(r"/|\bper\b", text, flags=re.I)[0], self.capitals)
            if joules and (per or "per" not in spoken):
                return joules / (_COUNTS[per[1]] if per else self.tokens)
        if unit == "W":
            return size_in("W", text, self.capitals)
        if unit in ("s", "ms") and (seconds := size_in("s", spoken.removesuffix(" per token"))):
            return seconds * (1e3 if unit == "ms" else 1)
        if unit == "1/s" and (rate := re.fullmatch(r"(k ?)?(?:tok\w*|t|1) per (\w+)|tps", spoken)):
            seconds = seconds_in(rate[2] or "s")
            return seconds and (1e3 if rate[1] else 1) / seconds
        if unit == "1/J" and (each := re.fullmatch(r"(?i)tok\w* ?(?:/|per) ?(.+)", text)):
            return (joules := size_in("J", each[1], self.capitals)) and 1 / joules
        if unit == "billions":
            return {"b": 1.0, "m": 1e-3, "billions": 1.0, "millions": 1e-3}.get(spoken)
        return 1.0 if spoken == _normalised(unit) else None


@lru_cache(maxsize=4096)
def known_header(header: str) -> KnownHeader | None:
    """None for a header that is not known for certain."""
    if (name := "_".join(words(header))) in _UNITS:
        return KnownHeader(name, exact=True, capitals=header.isupper())
    if found := _spelled(header):
        return found
    # A unit in brackets, or in the row below, outranks the one in the name.
    if not (parts := re.fullmatch(r"(.+?) ?[(\[]([^(\[]*)[)\]]", header)):
        return None
    if not (found := known_header(parts[1])):
        return None
    found = replace(found, capitals=header.isupper())
    if not _UNITS[found.column] or _UNITS[found.column] == "tokens":
        return found if found.exact or found.column == "batch" else None
    if size := found.size(parts[2]):
        return replace(found, scale=size)
    neutral = _NEUTRAL.issuperset(words(parts[2]))
    return (found if neutral else replace(found, wrong_unit=parts[2])) if found.exact else None


def _normalised(text: str) -> str:
    return " ".join(_TOKENS.get(word, word) for word in words(text))


def _spelled(header: str) -> KnownHeader | None:
    capitals = header.isupper()
    for column, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, _normalised(header)):
            return KnownHeader(column, capitals=capitals)
    boundary = next((_BOUNDARY_WORDS[w] for w in words(header) if w in _BOUNDARY_WORDS), None)
    found = KnownHeader("", boundary=boundary, capitals=capitals)
    text, bare, unit = _key_words(header), _key_words(without_units(header)), stated_unit(header)
    one = "per (seq|sequence|user|request|stream)"
    if re.fullmatch(rf"{_RATE}|throughput|speed|token per s {_RATE}", text):
        return replace(found, column="tokens_per_s")
    if re.fullmatch(rf"({_RATE}|speed) {one}( {_RATE})?|{one} {_RATE}", text):
        return replace(found, column=PER_SEQUENCE)
    if unit and bare == ("token per" if unit.base == "J" else "token per s per"):
        return (
            replace(found, column=PER_JOULE, scale=1 / unit.size) if unit.base != "other" else None
        )
    if unit and unit.base == "other":
        return None
    if {*bare.split()} <= {"power", "idle"} and (unit.base == "W" if unit else "power" in bare):
        column = "idle_w" if "idle" in bare else "power_w"
        return replace(found, column=column, scale=unit.size if unit else 1.0)
    per = re.fullmatch(rf"(?:energy )?(?:{_PER_TOKENS} )?{_PER_TOKENS}(?: energy)?", bare)
    if per and (unit.base == "J" if unit else "energy" in bare):
        tokens = _COUNTS[per[2] or per[1] or ""]
        return replace(
            found, column="j_per_token", scale=unit.size / tokens if unit else None, tokens=tokens
        )
    return None


def _key_words(header: str) -> str:
    spoken = _normalised(header).split()
    return " ".join(word for word in spoken if word not in _NEUTRAL and word not in _BOUNDARY_WORDS)
