"""The `energy` command, and the one place where an error becomes a message."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from glob import glob
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from energy.cli.help import HelpLayout, refusal
from energy.cli.help_pages import PAGES
from energy.cli.printing import print_error, say
from energy.errors import EnergyError, UsageError
from energy.version import VERSION

COMMANDS = [name for name in PAGES if name and " " not in name]


class _Command(HelpLayout, TyperCommand):
    allow_extra_args = True  # they are refused below, with a remedy

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if sys.platform == "win32" and ctx.allow_interspersed_args:  # not a command to measure
            args = [word for given in args for word in _as_a_shell_expands(given)]
        values, _, seen = self.make_parser(ctx).parse_args(list(args))
        for parameter in dict.fromkeys(seen):
            takes_one = not (parameter.multiple or getattr(parameter, "is_flag", True))
            if takes_one and seen.count(parameter) > 1:
                say(f"{parameter.opts[0]} was given more than once; the last one counts.")
        try:
            extra = super().parse_args(ctx, args)
        except typer.BadParameter as error:
            raise refusal(ctx, error, values) from None
        if extra:
            raise UsageError(
                f"Got unexpected extra arguments: {' '.join(extra)}",
                "If they belong to an option, write its value without spaces (1,2,4) or in quotes.",
            )
        return []

    def invoke(self, ctx: Any) -> Any:
        from energy.control import left_behind  # here, so that `energy --help` need not load it

        for error in left_behind() if self.name != "doctor" else ():  # which lists them
            say(f"warning: {error}")
        return super().invoke(ctx)


def _as_a_shell_expands(word: str) -> list[str]:
    """Windows leaves ~, * and ? to us. Click would also expand [ ], % and $, in quotes too."""
    if word.startswith(("~/", "~\\")):
        word = os.path.expanduser(word)  # noqa: PTH111 (never raises)
    matches = glob(word.replace("[", "[[]")) if {"*", "?"} & set(word) else []  # noqa: PTH207
    return sorted(matches) or [word]


@cache
def _import_command(name: str) -> ModuleType:
    """What imports make is never garbage, and searching it for some is slow, also at exit."""
    gc.disable()
    try:
        return import_module(f"energy.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()


class _Group(HelpLayout, TyperGroup):
    pass


class _LazyCommands(Mapping[str, Any]):
    """Only the one that is used is imported, so that `energy --help` does not wait for pandas."""

    def __getitem__(self, name: str) -> Any:
        if name not in COMMANDS:
            raise KeyError(name)
        module = _import_command(name)
        command, holder = getattr(module, name), typer.Typer(rich_markup_mode=None)
        if isinstance(command, typer.Typer):
            holder.add_typer(command, name=name, cls=_Group)
            for subcommand in command.registered_commands:
                subcommand.cls = _Command
        else:
            settings = getattr(module, "CONTEXT_SETTINGS", None)
            holder.command(cls=_Command, context_settings=settings)(command)
        return typer.main.get_group(holder).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


class _LazyGroup(_Group):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)


app = typer.Typer(
    cls=_LazyGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"energy-per-token {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a pipe a code page without ≥
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    # A scheduler's SIGTERM gets the same orderly end as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(sys.argv[1:], prog_name="energy")
    except EnergyError as error:
        print_error(error)
        sys.exit(error.exit_status)
