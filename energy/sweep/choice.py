"""Choosing the backend and the engine, and filling in their defaults."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from energy.backend import Backend, EngineKind, find_backend, find_engine, loadable
from energy.errors import UsageError
from energy.metering.meters import check_meters
from energy.settings import Settings
from energy.settings.options import OPTIONS, option_name
from energy.sweep.apps import routed
from energy.words import listed
from energy.workloads import SERVE, workload_of


def resolve(given: Mapping[str, Any], ask_engine: bool = True) -> tuple[Backend, Settings]:
    """For options from `parse_options`. The backend that it gives starts the chosen engine."""
    check_meters(given.get("meter", ()))
    given, note = routed(given) if ask_engine else (given, "")
    name = given.get("backend", "auto")
    if name == "auto":
        chosen = (b.name for b in loadable("backend").values() if b.chosen_by in given)
        name = next(chosen, name)
    named = None if name == "auto" else find_backend(name)
    kind = _engine(given, named)
    if not named and kind and kind.detect and ask_engine:
        named = find_backend(kind.detect(Settings(**given)))
    backend = named or find_backend("auto", kind.backends if kind else ())
    backend = with_engine(backend, kind, given.get("workload"))

    reader = f"the {kind.name} engine" if kind else f"the {backend.name} backend"
    for option in sorted(given.keys() - backend.options):
        if not OPTIONS[option].common and given[option] != getattr(Settings, option):
            raise UsageError(
                f"{option_name(option)} does not apply to {reader}.",
                "Leave it out, or choose another `--backend` or `--engine`.",
            )
    workload = given.get("workload", next(iter(backend.models)))
    if workload not in backend.models:
        raise UsageError(
            f"There is no workload {workload!r} on {reader}.",
            f"Choose from {', '.join(backend.models)}.",
        )
    for option in ("rate", "prompts") if kind and not workload_of(workload).served else ():
        if given.get(option):
            raise UsageError(
                f"{option_name(option)} does not apply to the workload {workload}.",
                f"Add `--workload {SERVE.name}`.",
            )
    defaults = {**backend.defaults, "workload": workload, "model": backend.models[workload]}
    settings = Settings(**defaults | dict(given))
    settings = replace(settings, backend=backend.name, engine=backend.engine_name)
    return replace(backend, note=note), settings


def with_engine(backend: Backend, kind: EngineKind | None, workload: str | None) -> Backend:
    """The backend's hardware and meters under this engine."""
    if kind is None or kind.name == backend.engine_name:
        return backend
    if backend.name not in kind.backends:
        raise UsageError(
            f"The {kind.name} engine does not run on the {backend.name} backend.",
            f"Leave `--engine` out, or give `--backend` {listed(kind.backends, 'or')}.",
        )
    return replace(
        backend,
        engine=kind.start,
        engine_name=kind.name,
        options=kind.options,
        models=kind.models,
        defaults={**backend.defaults, **kind.defaults.get(workload or next(iter(kind.models)), {})},
        own_process=False,
        fetch=kind.fetch,
    )


def _engine(given: Mapping[str, Any], backend: Backend | None) -> EngineKind | None:
    """The engine that was named, or that the model calls for; None for the backend's own."""
    if "engine" in given:
        return find_engine(given["engine"])
    kinds: list[EngineKind] = list(loadable("engine").values()) if "model" in given else []
    suited = (kind for kind in kinds if backend is None or backend.name in kind.backends)
    return next((kind for kind in suited if kind.claims(given["model"])), None)
