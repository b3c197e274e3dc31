"""Reading lists of batch sizes and arrival rates."""

import operator
import re
from collections.abc import Iterable
from itertools import islice

from energy.errors import UsageError
from energy.words import count

LARGEST = 65_536
MOST_SIZES = 512
FIRST_SIZES = tuple(range(1, 9))
AUTO_SIZES = (*FIRST_SIZES, *(2**n for n in range(4, LARGEST.bit_length())))
_ITEM = re.compile(r"([0-9]{1,18})(?:(?:\.\.|-)([0-9]{1,18})(?:[x×*]([0-9]{1,18}))?)?")
_FORMS = "Give a size (8), a range (1..8), doubling (16..256x2), a list of these, or auto."
MEASURED_RATES, PREDICTED_RATES = (1e-4, 1e5), (1e-5, 1e5)  # the least and the most, a second
_PER = re.compile(r"\s*(req(uests?)?\s*)?(/|\bper\b)\s*")
_UNITS = {1: "s sec second", 60: "m min minute", 3600: "h hr hour", 86_400: "d day"}
_SECONDS = {"": 1} | {f"/{name}": s for s, names in _UNITS.items() for name in names.split()}
_RATE_FORMS = "Write it as 0.5 (requests a second), 2/min, 100/h, 50/day, or a list of these."


def parse_batches(spec: str | int | Iterable[int]) -> tuple[int, ...] | None:
    """The sizes in rising order, or None for `auto`."""
    if isinstance(spec, str):
        if spec.strip().lower() == "auto":
            return None
        tight = re.sub(r"\s*(\.\.|[-x×*])\s*", r"\1", spec.lower().replace("–", "-"))
        given = [size for item in re.split(r"[,\s]+", tight) if item for size in _expand(item)]
    else:
        given = list(islice(spec, MOST_SIZES + 1)) if isinstance(spec, Iterable) else [spec]
    try:
        sizes = sorted({operator.index(size) for size in given})
    except TypeError:
        raise UsageError("Batch sizes are whole numbers.", _FORMS) from None
    if not sizes:
        raise UsageError("--batch is empty.", _FORMS)
    _check_ends(sizes[0], sizes[-1])
    if len(sizes) > MOST_SIZES:
        raise UsageError(
            f"--batch has more than {MOST_SIZES} sizes.", "Double instead, as in 1..8,16..1024x2."
        )
    return tuple(sizes)


def parse_rates(
    spec: str | float | Iterable[str | float], limits: tuple[float, float] = MEASURED_RATES
) -> tuple[float, ...]:
    """In requests a second, rising."""
    given = spec if isinstance(spec, Iterable) and not isinstance(spec, str) else [spec]
    rates = sorted({rate for one in given for rate in _rates_in(str(one), limits)})
    if len(rates) > MOST_SIZES:
        raise UsageError(f"--rate has more than {MOST_SIZES} rates.", "Give fewer.")
    return tuple(rates)


def _rates_in(text: str, limits: tuple[float, float]) -> list[float]:
    words = _PER.sub("/", text.lower()).replace(",", " ").split() or [""]
    items, quoted = [word.partition("/") for word in words], f"--rate {text[:60]!r}"
    try:
        rates = [float(number) / _SECONDS[per + unit] for number, per, unit in items]
    except (KeyError, ValueError):
        raise UsageError(f"Cannot read {quoted}.", _RATE_FORMS) from None
    if words[1:] and "/" in words[-1] and all(map(str.isdecimal, words[:-1])):
        raise UsageError(
            f"{quoted} is ambiguous: only its last number has a unit.",
            "Give each rate its unit, as in 1/min,2/min, and write numbers as 1500 or 1.5.",
        )
    if not all(limits[0] <= rate <= limits[1] for rate in rates):
        raise UsageError(
            f"{quoted} is out of range.",
            f"Give {count(limits[0])} to {count(limits[1])} requests a second.",
        )
    return rates


def _expand(item: str) -> Iterable[int]:
    match = _ITEM.fullmatch(item)
    if not match:
        raise UsageError(f"Cannot read {item!r} in --batch.", _FORMS)
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise UsageError(f"--batch {item} runs backwards.", f"Write {last}..{first}.")
    _check_ends(first, last)
    if match[3] is None:
        return range(first, last + 1)
    factor = int(match[3])
    if factor < 2:
        raise UsageError(f"--batch {item} never grows.", "Use a factor of 2 or more.")
    return [
        size for power in range(LARGEST.bit_length()) if (size := first * factor**power) <= last
    ]


def _check_ends(smallest: int, largest: int) -> None:
    if smallest < 1:
        raise UsageError(f"A batch of {smallest} has no sequences.", "Start at 1, as in 1..8.")
    if largest > LARGEST:
        raise UsageError(
            f"A batch of {largest:,} is past the limit of {LARGEST:,}.",
            "Use `--batch auto` to go on while larger batches help, or a list such as "
            "1..8,16..1024x2.",
        )
