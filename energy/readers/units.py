"""The unit that a header or a cell states."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from energy.readers.cells import tidy, words

# A general library of units would take `in`, `at` and `gpu_a` for units. These are in lower case.
_PREFIXES = {"": 1.0, "nano": 1e-9, "n": 1e-9, "micro": 1e-6, "u": 1e-6, "milli": 1e-3, "m": 1e-3}
_PREFIXES |= {"kilo": 1e3, "k": 1e3, "mega": 1e6, "giga": 1e9, "g": 1e9}
_SPELLINGS = {
    "s": {1: "s sec second sekunde sekunden", 60: "min minute", 3600: "h hr hour", 86400: "day"},
    "J": {1: "j joule ws wattsecond", 3600: "wh whr watthour wattstunde wattstunden"},
    "W": {1: "w watt"},
}
_SIZES = {
    (prefix + name + plural, base): factor * size
    for base, units in _SPELLINGS.items()
    for size, names in units.items()
    for name in names.split()
    for plural in ("", "s" * (len(name) > 1))  # `ws` is no plural
    for prefix, factor in _PREFIXES.items()
}
_FOREIGN = {"v", "mv", "volt", "volts", "ma", "amps", "va", "kva", "var", "kvar", "%", "percent"}
_FOREIGN |= {"pct", "mhz", "mib", "mb", "db", "dbm", "dbw", "hp", "horsepower", "btu", "cal", "yes"}
_FOREIGN |= {"kcal", "cw", "dw", "deciwatt", "deciwatts", "centiwatt", "centiwatts", "erg", "ev"}
_FACTOR = r"[x×*/] ?\d[\d.,e^-]*|\d[\d.,e^/-]* ?[x×*]"
# In brackets: a factor, as in (0.1 W) or (W x 10); or another unit, as in (A).
_SCALED = re.compile(
    rf"(\d[\d.,e^/-]* ?|({_FACTOR}) ?)[km]?(w|wh|j)|(\w+ ?)?({_FACTOR})|a|ps", re.I
)


@dataclass(frozen=True)
class Unit:
    base: Literal["W", "J", "other"]
    size: float = 1.0  # in watts or joules
    unsure: bool = False  # read as milli, in capitals that may as well mean mega


@lru_cache(maxsize=4096)
def stated_unit(name: str, capitals: bool = False) -> Unit | None:
    """The unit of power or energy in a header or a cell. One in brackets outranks the name's."""
    capitals |= name.isupper() and len(name) > 3
    name = re.sub(r"(?<=[a-z]{3})(?=(?<=[ry])m[WJ])", " ", tidy(name))  # powermW
    for part in (*reversed(re.findall(r"[(\[]([^()\[\]]*)[)\]]", name)), name):
        if part is not name and _SCALED.fullmatch(part.strip()):
            return Unit("other")
        marked = re.sub(r"(?<![A-Z])M(?=[WJ])", " mega ", part)
        if found := _last_unit(words(part if capitals else marked)):
            return Unit(*found, unsure=capitals and marked != part)
        if _FOREIGN.intersection(words(part)):
            return Unit("other")
    return None


def size_in(base: str, text: str, capitals: bool = False) -> float | None:
    """The size of the unit beside a number, in `W`, `J` or `s`; None if it is of another kind."""
    if base == "s":
        return _size(text.casefold(), "s")
    unit = None if without_units(text) else stated_unit(text, capitals)
    return unit.size if unit and unit.base == base else None


def seconds_in(name: str) -> float | None:
    """The size of the unit of time that a header states."""
    return next(filter(None, (_size(word, "s") for word in reversed(_prefixed(words(name))))), None)


@lru_cache(maxsize=4096)
def without_units(name: str) -> str:
    """A header's words, less its units of power and energy."""
    spoken = _prefixed(words(name))
    return " ".join(
        word
        for i, word in enumerate(spoken)
        if not _is_w_or_j(word) and not (i and _size(spoken[i - 1], "W") and _is_s_or_h(word))
    )


def _last_unit(spoken: tuple[str, ...]) -> tuple[Literal["W", "J", "other"], float] | None:
    glued = _prefixed(spoken)
    at = max((i for i, word in enumerate(glued) if _is_w_or_j(word)), default=None)
    if at is None:
        return None
    text, after, last = [*glued[at:], "", ""][:3]
    watts, joules = _size(text, "W"), _size(text, "J")
    if watts and _is_s_or_h(after):
        return "J", watts * _SIZES[after, "s"]
    if after == "per" and (seconds := _size(last, "s")):
        return ("W", joules / seconds) if joules else ("other", 1.0)
    return ("W", watts) if watts else ("J", _SIZES[text, "J"])


def _prefixed(spoken: tuple[str, ...]) -> list[str]:
    return re.sub(r"\b(nano|micro|milli|kilo|mega|giga) ", r"\1", " ".join(spoken)).split()


def _is_w_or_j(word: str) -> bool:
    return bool(_size(word, "W") or _size(word, "J"))


def _is_s_or_h(word: str) -> bool:
    return _size(word, "s") in (1, 3600)  # after watts, `min` is the minimum


def _size(word: str, base: str) -> float | None:
    """How many of `base` this unit is."""
    return _SIZES.get((word, base))
