"""The server's command line: what the protocol sets, and the options that a user may add."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy.words import listed
from energy.workloads import workload_of

from ..program import Build, remedy_for, reserved_option
from .build import INSTALL, NAME, PROGRAM

_LEAVE = "Leave it out."
_ALWAYS = (
    *("--metrics", "--no-ui", "--offline", "--fit", "off", "--log-colors", "off"),
    *("--cache-ram", "0", "--no-cache-prompt", "--no-context-shift", "--ctx-checkpoints", "0"),
)
# Of the help's first section, which is otherwise the user's. Any name of a flag stands for all.
_RESERVED = {
    r"model.*|hf-.*|docker-repo": "Use `--model`.",
    r"ctx-size|predict|keep": "Use `--prompt-tokens` and `--new-tokens`.",
    r"parallel": "The slots follow `--batch`.",
    r"device|main-gpu|rpc": "Use `--device`.",
    r"fit.*": "Say what goes to the GPU with n-gpu-layers.",
    r"lora.*|control-vector.*|override-kv": "Put it into the model's file, which the run records.",
    r"log-.*|verbos.*|help|version|license|cache-list|completion-bash|list-devices|offline": _LEAVE,
}
# Of the later sections, which are otherwise sampling, speculation and the web server.
_OPEN = r"backend-sampling|warmup|threads-http"
_OPEN_TO_SERVE = r"|kv-unified|cont-batching|jinja|chat-template.*|reasoning.*"
_MOVES_WEIGHTS = ("cpu-moe", "n-cpu-moe", "n-cpu-ffn", "override-tensor")
_LEAVES_WORK = ("gpu-layers", "n-gpu-layers", "kv-offload", "op-offload")
_HELP_LINE = re.compile(r"^(-[\w.-]+(?:, +-[\w.-]+)*)( (?! )[^ ])?", re.MULTILINE)


@dataclass(frozen=True)
class ServerFlag:
    names: tuple[str, ...]  # with their dashes
    takes_value: bool
    common: bool  # in the help's first section

    @property
    def long_name(self) -> str:
        return next((n for n in self.names if n.startswith("--")), self.names[0]).lstrip("-")

    def option(self, words: list[str]) -> str:
        """As KEY=VALUE, by its fullest name, and for a switch by the one that turns it on."""
        affirming = [name for name in self.names if not self.negates(name)]
        name = max(affirming or self.names, key=len)
        on = self.negates(words[0]) == self.negates(name)
        return f"{name.lstrip('-')}={words[1] if self.takes_value else str(on).lower()}"

    def negates(self, name: str) -> bool:
        """In `-kvo, --kv-offload, -nkvo, --no-kv-offload`, the last two do."""
        longs = [n for n in self.names[self.names.index(name) :] if n.startswith("--")]
        return name.startswith("-no-") or (longs or [name])[0].startswith("--no-")


class CommandLine:
    """Refuses an old build or a wrong option as it is made."""

    def __init__(self, build: Build, settings: Settings) -> None:
        self._flags = _flags_of(build)
        if missing := [w for w in _ALWAYS if w.startswith("--") and w not in self._flags]:
            raise EnergyError(
                f"This {NAME}, version {build.version}, is too old: it lacks {missing[0]}.",
                f"Build 9222 and later work. {INSTALL}",
            )
        self._open = _OPEN + (_OPEN_TO_SERVE if workload_of(settings.workload).served else "")
        self._open += "|parallel" if settings.rate else ""
        self._chosen: dict[str, list[str]] = {}  # the user's words, by the flag's long name
        for key, value in settings.engine_options.items():
            self._add(key, value)

    def chosen(self, *long_names: str) -> str | None:
        """The last word of the first of these flags that the user has given."""
        return next((self._chosen[name][-1] for name in long_names if name in self._chosen), None)

    def options(self) -> tuple[str, ...]:
        return tuple(self._flags[words[0]].option(words) for words in self._chosen.values())

    def moves_weights(self) -> bool:
        """Do the options keep some weights of a GPU's layers on the CPU?"""
        return any(self.chosen(name) not in (None, "0") for name in _MOVES_WEIGHTS)

    def asks_for_the_cpu(self) -> bool:
        return self.moves_weights() or self.chosen(*_LEAVES_WORK) is not None

    def words(self, defaults: Mapping[str, object]) -> list[str]:
        """`defaults` yield to the user's options. True is a switch, and False leaves it out."""
        words = list(_ALWAYS)
        for name, value in defaults.items():
            if value is not False and name not in self._chosen:
                words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
        return words + [word for chosen in self._chosen.values() for word in chosen]

    def _add(self, key: str, value: str) -> None:
        name = next((n for n in (f"--{key}", f"-{key}") if n in self._flags), None)
        if name is None:
            known = {n[2:] for n, flag in self._flags.items() if not self._remedy(flag)}
            close = get_close_matches(key, sorted(known), 3, 0.7)
            remedy = f"Did you mean {listed(close, 'or')}?" if close else f"See `{NAME} --help`."
            raise UsageError(f"{NAME} has no option {key}.", remedy)
        flag = self._flags[name]
        if remedy := self._remedy(flag):
            raise reserved_option(key, remedy)
        if flag.long_name in self._chosen:
            raise UsageError(f"--engine-option {key} repeats another option.", "Give it once.")
        if flag.takes_value:
            words = [name, value]
        elif value not in ("true", "false"):
            raise UsageError(f"{key} is a switch of {NAME}.", f"Write {key}=true or {key}=false.")
        elif value == "true":
            words = [name]
        else:
            words = [n for n in flag.names if flag.negates(n) != flag.negates(name)][-1:]
        if words:
            self._chosen[flag.long_name] = words

    def _remedy(self, flag: ServerFlag) -> str:
        """What to do in place of giving this flag; empty if the user may."""
        names = [name.removeprefix("--") for name in flag.names]
        if any(re.fullmatch(self._open, name) for name in names):
            return ""
        return remedy_for(_RESERVED, *names) or ("" if flag.common else _LEAVE)


@cache
def _flags_of(build: Build) -> dict[str, ServerFlag]:
    help_text = PROGRAM.ask(build.path, "--help")
    flags: dict[str, ServerFlag] = {}
    for number, section in enumerate(re.split(r"^-----.*", help_text, flags=re.MULTILINE)[1:]):
        for names, value in _HELP_LINE.findall(section):
            flag = ServerFlag(tuple(re.split(r", +", names)), bool(value), number == 0)
            flags |= dict.fromkeys(flag.names, flag)
    return flags
