"""Checking a [slurm] table against submitit's own parameters."""

import re
from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from energy.study.toml_entry import TomlEntry

# submitit's scheduler-neutral names, which its own examples use.
_ALIASES = {"name": "job_name", "timeout_min": "time", "tasks_per_node": "ntasks_per_node"}
_COUNTS = ("nodes", "ntasks", "ntasks_per_node", "tasks_per_node", "ntasks_per_gpu")
_ABOVE_ZERO = ("time", "array_parallelism", "mem_gb")


def parse_parameters(table: TomlEntry) -> dict[str, Any]:
    """Arguments for `SlurmExecutor.update_parameters`. A `false` stays, to undo a default."""
    names = [*_adapters(), *_ALIASES]
    parameters = {}
    for key, entry in table.table([*names, *(f"slurm_{name}" for name in names)]).items():
        name = _ALIASES.get(key.removeprefix("slurm_"), key.removeprefix("slurm_"))
        if entry.value is not False:
            _check(name, entry)
        if name == "mem_gb":
            parameters["mem"] = entry.value and f"{round(1024 * entry.value)}M"
        elif name == "additional_parameters" and entry.value:
            parameters[name] = _flags(entry)
        else:
            parameters[name] = entry.value
    return parameters


def _flags(table: TomlEntry) -> dict[str, Any]:
    """sbatch's flags, each in one spelling."""
    flags = {}
    for name, entry in table.table().items():
        if not re.fullmatch("[a-z][a-z0-9_]*", name) or isinstance(entry.value, list | dict):
            raise entry.refusal(
                f"{entry.keys[-1]!r} is not a flag of sbatch with one value.",
                'Write as in reservation = "energy".',
            )
        if entry.value is not False:
            _check_directive(name, entry)
        flags["clusters" if name == "cluster" else name.replace("_", "-")] = entry.value
    return flags


def _check_directive(name: str, entry: TomlEntry) -> None:
    """Each becomes one line of the job's script."""
    cause = f"{entry.keys[-1]} cannot be {entry.value!r}."
    if name == "array" or (name in _COUNTS and str(entry.value) != "1"):
        raise entry.refusal(cause, "A run is one task on one node. Leave it out.")
    if isinstance(entry.value, str) and not entry.value.isprintable():
        raise entry.refusal(cause, "Write it on one line, without control characters.")


def _check(name: str, entry: TomlEntry) -> None:
    cause = f"{entry.keys[-1]} cannot be {entry.value!r}."
    try:
        value = _adapters()[name].validate_python(entry.value, strict=True)
    except ValidationError as error:
        remedy = "Give whole minutes" if name == "time" else error.errors()[0]["msg"]
        raise entry.refusal(cause, f"{remedy}.") from None
    _check_directive(name, entry)
    if name in _ABOVE_ZERO and not 0 < value < 10**9:
        raise entry.refusal(cause, "Give a number above 0.")


@cache
def _adapters() -> dict[str, TypeAdapter[Any]]:
    from submitit.slurm.slurm import _make_sbatch_string  # Windows has no submitit

    hints = get_type_hints(_make_sbatch_string) | {"mem_gb": float, "srun_args": list[str]}
    names = sorted(hints.keys() - {"command", "folder", "map_count", "return"})
    return {name: TypeAdapter(hints[name]) for name in names}
