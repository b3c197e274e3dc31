"""A model that an app such as Ollama has: finding it by its name, and choosing how to reach it."""

import os
import re
from collections.abc import Mapping
from typing import Any

from energy.backend import AppModel, Backend, EngineKind, loadable
from energy.errors import EnergyError, NotHere, UsageError
from energy.settings.options import OPTIONS
from energy.specs.shapes import PREFIX as RANDOM
from energy.words import capital, listed

MOST_NAMED = 8
# A server's own defaults allow for a cluster's slow meter, and would take half an hour.
SERVED_DEFAULTS = {"window": 10.0, "max_time": 300.0}
_TAGGED = re.compile(r"[\w.-]{2,}:[\w.-]+")  # no path, drive or hub name looks like this
_NOT_THE_HUBS = re.compile(r"[^/]+|.*@(i?q\d\w*|\d+bit)", re.IGNORECASE)


class FileRefused(EnergyError):
    """An engine cannot load an app's file. The app's own server may."""


def app_models() -> list[AppModel]:
    kinds: list[EngineKind] = list(loadable("engine").values())
    return [model for kind in kinds if kind.app_models for model in kind.app_models()]


def find_app_model(name: str) -> AppModel | None:
    """None if the name is a file's or the hub's."""
    path = os.path.expanduser(name)  # noqa: PTH111 (never raises)
    if name.startswith(RANDOM) or os.path.isfile(path):  # noqa: PTH113
        return None
    models = app_models()
    if os.path.isdir(path):  # noqa: PTH112
        real = os.path.realpath(path)
        found = [m for m in models if m.file and m.folder and os.path.realpath(m.folder) == real]
    else:
        found = [m for m in models if _spelt(name) in map(_spelt, (m.name, *m.aliases))]
        found = [m for m in found if m.name == name] or found
        alike = [m for m in models if _spelt(m.name)[0] == _spelt(name)[0]]
        if not found and (_TAGGED.fullmatch(name) or (alike and _NOT_THE_HUBS.fullmatch(name))):
            raise _unknown(name, alike or models)
    if len(found) > 1:
        names = [model.name for model in found]
        choices = (
            names if len(set(names)) == len(names) else [str(m.file or m.folder) for m in found]
        )
        raise UsageError(f"{name} could be {len(found)} models.", f"Give {listed(choices, 'or')}.")
    if found and found[0].refusal:
        raise UsageError(f"{found[0]} {found[0].refusal}.", "Choose another model.")
    return found[0] if found else None


def routed(given: Mapping[str, Any]) -> tuple[Mapping[str, Any], str]:
    """The options with the engine or the server that runs an app's model, and words that say so."""
    if "model" not in given or "url" in given:
        return given, ""
    kinds: list[EngineKind] = list(loadable("engine").values())
    server, named = server_backend(), given.get("backend", "auto")
    suited = (
        kind
        for kind in kinds
        if kind.app_models
        and given.get("engine", kind.name) == kind.name
        and named in ("auto", server.name, *kind.backends)
    )
    if not ((kind := next(suited, None)) and (model := find_app_model(given["model"]))):
        return given, ""
    why = ""
    if named != server.name:
        try:
            model.gguf_file()
            if may_be_served(given):
                kind.check()
        except EnergyError as error:
            if not (may_be_served(given) and model.url):
                raise with_way_to_serve(error, model) from None
            why = f"{error.cause} "
        else:
            return {**given, "engine": kind.name}, f"Measuring {model} by its file, on {kind.name}."
    if not model.url:
        raise NotHere(f"No server of {model.app}'s offers {model.name}.", f"{model.how_to_serve}.")
    defaults = {**SERVED_DEFAULTS, "precision": model.precision}
    served = {**defaults, **given, "url": model.url, "model": model.name}
    return served, f"{why}Measuring {model} through its running server, prompts included."


def server_backend() -> Backend:
    backends: list[Backend] = list(loadable("backend").values())
    return next(backend for backend in backends if backend.chosen_by == "url")


def may_be_served(given: Mapping[str, Any]) -> bool:
    """What the user named never turns into something else. To a server, a device is only a name."""
    server = server_backend()
    particular = {name for name in given if not OPTIONS[name].common}
    return (
        particular <= server.options - {"device"}
        and "engine" not in given
        and given.get("backend", "auto") == "auto"
        and given.get("workload") in (None, *server.models)
    )


def with_way_to_serve(error: EnergyError, model: AppModel) -> FileRefused:
    """For a file that cannot be used."""
    way = f"give `--backend {server_backend().name}` to measure it through {model.app}"
    if not model.url:
        way = f"go through {model.app}'s server. {model.how_to_serve}"
    remedy = f"{error.remedy} Or {way}." if error.remedy else f"{capital(way)}."
    return FileRefused(error.cause, remedy)


def _spelt(name: str) -> tuple[str, str]:
    """The model and its variant. Case tells a hub's Qwen/Qwen3-8B from an app's qwen/qwen3-8b."""
    model, variant, *_ = *re.split("[:@]", name, maxsplit=1), ""
    return model if "/" in model else model.lower(), variant.lower()


def _unknown(name: str, others: list[AppModel]) -> NotHere:
    names = [model.name for model in others if not model.refusal][:MOST_NAMED]
    there = f"Give {listed(names, 'or')}, or fetch" if names else "Fetch"
    how = "in LM Studio" if "@" in name else f"with `ollama pull {name}`"
    cause = f"Neither Ollama nor LM Studio has a model called {name} on this machine."
    return NotHere(cause, f"{there} it first {how}.")
