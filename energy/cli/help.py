"""Laying out `--help` and the parser's refusals, in place of the parser's own notation."""

import textwrap
from enum import Enum
from functools import partial
from typing import Any

import typer

from energy.cli.help_pages import PAGES
from energy.errors import UsageError
from energy.words import listed


class HelpLayout:
    """For commands, and for groups of them."""

    def format_usage(self, ctx: Any, formatter: Any) -> None:
        needed = [
            p for p in sorted(ctx.command.params, key=_is_option) if p.required or not _is_option(p)
        ]
        terms = ["COMMAND"] if hasattr(self, "commands") else map(_term, needed)
        formatter.write(" ".join(["Usage:", ctx.command_path, *terms]) + "\n")

    def format_help(self, ctx: Any, formatter: Any) -> None:
        name, params = _name(ctx), ctx.command.params
        page, fill = (
            PAGES[name],
            partial(textwrap.fill, width=formatter.width, break_on_hyphens=False),
        )
        rows = {p.opts[0].lstrip("-"): (_term(p), _text(p)) for p in params if _is_option(p)}
        for command in getattr(self, "commands", ()):
            rows[command] = (command, PAGES[f"{name} {command}".strip()].summary)
        sections = {"Arguments": [(_term(p), _text(p)) for p in params if not _is_option(p)]}
        for heading, names in page.groups.items():
            sections[heading] = [rows.pop(one) for one in names.split()]
        sections["Other"] = [*rows.values(), ("-h, --help", "Show this help.")]
        indent = 4 + max(len(term) for own in sections.values() for term, _ in own)

        lines = ["", fill(f"{page.summary} {ctx.command.help or ''}"), "", "Examples:"]
        for purpose, arguments in page.examples.items():  # unfolded, so that they can be copied
            lines += [f"  # {purpose}", f"  energy {arguments}"]
        for heading, own in sections.items():
            lines += ["", f"{heading}:"] if own else []
            for term, text in own:
                lead = f"  {term}".ljust(indent)
                lines.append(fill(text, initial_indent=lead, subsequent_indent=" " * indent))
        self.format_usage(ctx, formatter)
        formatter.write("\n".join(lines))


def refusal(ctx: Any, error: typer.BadParameter, given: dict[str, Any]) -> UsageError:
    """For a value that is missing or of the wrong type."""
    param: Any = error.param
    see = f"`energy {_name(ctx)} --help` has examples."
    if not error.message:
        return UsageError(f"{_term(param).rstrip('.')} is missing.", f"{_text(param)} {see}")
    name = param.opts[0] if _is_option(param) else _term(param)
    kind = "a whole number" if "integer" in error.message else "a number"
    wanted = f"Give {kind}." if "valid" in error.message else error.message
    remedy = f"Choose {_choices(param)}" if isinstance(param.default, Enum) else wanted
    return UsageError(f"{name} cannot be {given.get(param.name)!r}.", remedy)


def _name(ctx: Any) -> str:
    return f"{_name(ctx.parent)} {ctx.info_name}".strip() if ctx.parent else ""


def _is_option(param: Any) -> bool:
    return bool(param.param_type_name == "option")


def _term(param: Any) -> str:
    value = str(param.metavar or param.name.upper())
    if not _is_option(param):
        return value if param.required else f"[{value}]"
    value = "NAME" if isinstance(param.default, Enum) else value
    return f"{param.opts[0]} {'' if param.is_flag else value}".strip()


def _text(param: Any) -> str:
    choices = f" Choose {_choices(param)}" if isinstance(param.default, Enum) else ""
    return f"{param.help}{choices}"


def _choices(param: Any) -> str:
    names = (f"{one} (default)" if one is param.default else one for one in type(param.default))
    return f"{listed(names, 'or')}."
