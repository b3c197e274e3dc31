"""From the user's options to checked values, and what of them may be stored."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from energy.errors import UsageError
from energy.settings import Settings, private
from energy.settings.kinds import Option, Wanted

_DECLARED: dict[str, Any] = {field.name: field.type for field in fields(Settings)}


def _annotations(declared: object) -> Iterator[object]:
    for argument in get_args(declared):
        yield argument
        yield from _annotations(argument)


OPTIONS: dict[str, Option] = {
    name: found
    for name, declared in _DECLARED.items()
    for found in _annotations(declared)
    if isinstance(found, Option)
}


def option_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def as_text(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(as_text, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)


def parse_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, checked and in the types of Settings."""
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("batch") is not None and given.get("rate") is not None:
        raise UsageError("--batch and --rate both set the load.", "Give one of them.")
    return {name: parse_option(name, value) for name, value in given.items()}


def parse_option(name: str, value: object) -> Any:
    if name not in OPTIONS:
        close = get_close_matches(name, OPTIONS, 1)
        remedy = f"Did you mean {close[0]}?" if close else "See `energy run --help`."
        raise UsageError(f"There is no option {name!r}.", remedy)
    try:
        return _adapter(name).validate_python(value)
    except (ValidationError, TypeError):
        hints = (found.text for found in _annotations(_DECLARED[name]) if isinstance(found, Wanted))
        raise UsageError(
            f"{option_name(name)} cannot be {value!r}.", f"Give {next(hints, 'a name')}."
        ) from None


def storable(settings: Settings) -> tuple[dict[str, Any], list[str]]:
    """The settings without paths, hosts, serial numbers or keys, and the names of those cut."""
    whole = {name: getattr(settings, name) for name in OPTIONS}
    public = {
        name: option.stored_as(whole[name])
        for name, option in OPTIONS.items()
        if option.stored_as and whole[name]
    }
    return whole | public, [name for name, value in public.items() if value != whole[name]]


def digests(settings: Settings) -> dict[str, str]:
    """Of what `storable` cuts from the settings that are part of the set-up."""
    return {
        name: private.digest(digested(getattr(settings, name)))
        for name in storable(settings)[1]
        if (digested := OPTIONS[name].digested)
    }


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_DECLARED[name])
