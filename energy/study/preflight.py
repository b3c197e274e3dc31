"""Asking each run's engine what it would refuse, without loading weights."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from energy.errors import EnergyError, NotHere, UsageError, first_line
from energy.study.plan import Run
from energy.sweep.child import call_in_child, portable
from energy.sweep.choice import resolve
from energy.sweep.observer import Observer


def check_with_engines(runs: Sequence[Run], slurm: bool, observer: Observer) -> None:
    """Wrong options stop the study. What this machine lacks is only told: it may yet be mended."""
    distinct = list({run.position: run for run in runs}.values())
    if not distinct:
        return
    observer.doing("Checking each run's options with its engine")
    node_only = {"device"} if slurm else set()
    options = [{k: run.given[k] for k in run.given.keys() - node_only} for run in distinct]
    try:  # in a process of its own, because an engine may hold its device until the process ends
        refused = call_in_child(partial(_first_refusal, warn=not slurm), options, observer)
    except EnergyError:  # that process died: the run itself will meet the cause, and record it
        return
    if refused:
        index, error = refused
        raise distinct[index].combination.located(error)


def _first_refusal(
    options: Sequence[Mapping[str, Any]], observer: Observer, warn: bool
) -> tuple[int, EnergyError] | None:
    for index, given in enumerate(options):
        try:
            backend, settings = resolve(given)
            backend.engine(settings).close()
        except Exception as error:
            if isinstance(error, UsageError) and not isinstance(error, NotHere):
                return index, portable(error)
            if warn:
                cause = error if isinstance(error, EnergyError) else f"{first_line(error)}."
                observer.say(f"A run is likely to fail. {cause}")
    return None
