"""Submitting a study's runs as job arrays."""

import json
import math
import os
import re
import shlex
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError

from energy.errors import EnergyError, first_line
from energy.study.cluster.environment import CLUSTER_VARIABLES, submitting
from energy.study.cluster.job import NodeJob
from energy.study.cluster.queue import ArrayKey, Task, follow
from energy.study.folder import StudyFolder
from energy.study.plan import Run
from energy.sweep.observer import Observer

_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize is 1001
_LOADING_MIN = 30


def run_on_slurm(
    runs: Sequence[Run], out: StudyFolder, queue: Mapping[str, Task], observer: Observer
) -> None:
    """A run that failed since the last start is reported now, and tried again by the next."""
    ledger = out.ledger
    submitted = {name for names in ledger.arrays.values() for name in names}
    unreported = {name for name in submitted if out.failure(name)}
    fresh = [run for run in runs if run.name not in queue and run.name not in unreported]
    _submit(_fetched(fresh, out, observer), out, observer)
    queue = follow(runs, out, observer)
    ledger.arrays = {job: names for job, names in ledger.arrays.items() if queue.keys() & names}
    out.save_ledger()
    if not ledger.arrays:
        for path in out.slurm_logs.glob("*.pkl"):  # they hold the options, keys and all
            path.unlink()


def _fetched(runs: Sequence[Run], out: StudyFolder, observer: Observer) -> list[Run]:
    """The runs whose models are now in the cache, since a node may have no network."""
    errors: dict[object, EnergyError | None] = {}
    ready = []
    for run in runs:
        settings = run.settings
        model = settings.engine, settings.model, settings.trust_remote_code, settings.engine_option
        if model not in errors:
            observer.doing(f"Fetching {settings.model or 'the model'}")
            try:
                run.backend.fetch(settings)
                errors[model] = None
            except EnergyError as error:
                errors[model] = error
        if errors[model]:
            out.record_failure(run.name, errors[model], run.given)
        else:
            out.forget_failure(run.name)
            ready.append(run)
    return ready


def _submit(runs: Sequence[Run], out: StudyFolder, observer: Observer) -> None:
    groups = defaultdict(list)
    for run in runs:
        groups[json.dumps(run.combination.slurm, sort_keys=True, default=str)].append(run)
    for group in groups.values():
        for start in range(0, len(group), _LARGEST_ARRAY):
            array = group[start : start + _LARGEST_ARRAY]
            _submit_array(array, out, observer)


def _submit_array(array: Sequence[Run], out: StudyFolder, observer: Observer) -> None:
    parameters, flags = _parameters(array, out)
    key = ArrayKey(parameters["job_name"], str(flags["clusters"] or ""))
    # Recorded first: if we are killed inside sbatch, the next start finds it by this name.
    out.ledger.arrays[str(key)] = [run.name for run in array]
    out.save_ledger()
    executor = SlurmExecutor(out.slurm_logs)
    executor.update_parameters(
        **_without_false(parameters | {"additional_parameters": _without_false(flags)})
    )
    executor.update_parameters(use_srun=parameters.get("use_srun", True))
    try:
        with submitting([*parameters, *flags]):
            jobs = executor.submit_array(
                [NodeJob(run.given, out.path.absolute() / run.name) for run in array]
            )
    except FailedJobError as error:
        for run in array:
            cause = f"Slurm refused the job: {first_line(error)}. Check [slurm]."
            out.record_failure(run.name, cause, run.given)
    else:
        job_id, stop = jobs[0].job_id.split("_")[0], shlex.join(["scancel", *key.selection()])
        observer.say(f"Submitted job {job_id}, of {len(jobs)} runs. To stop it: {stop}")


def _parameters(array: Sequence[Run], out: StudyFolder) -> tuple[dict[str, Any], dict[str, Any]]:
    """submitit's own parameters, and sbatch's other flags."""
    longest_s = max(out.estimate(run).most_s for run in array)
    defaults: dict[str, Any] = {
        "exclusive": True,  # a neighbour's power would be counted
        "time": _LOADING_MIN + math.ceil(2 * longest_s / 60),
        "stderr_to_stdout": True,
    }
    parameters = defaults | dict(array[0].combination.slurm)
    flags = dict(parameters.get("additional_parameters") or {})
    name = flags.pop("job-name", None) or parameters.get("job_name") or "energy"
    parameters["job_name"] = re.sub(r"[^\w.-]+", "-", f"{name}-{uuid.uuid4().hex[:8]}")
    # Without a count, srun starts as many tasks as fit on the node. It heeds the last one given.
    parameters["srun_args"] = [*(parameters.get("srun_args") or ()), "--nodes=1", "--ntasks=1"]
    clusters = next(filter(None, map(os.environ.get, CLUSTER_VARIABLES)), False)
    usual = {"requeue": "no-requeue" not in flags, "clusters": clusters}
    return parameters, usual | flags | {"ntasks": 1}


def _without_false(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """submitit would write `--exclusive=False`."""
    return {name: value for name, value in parameters.items() if value is not False}
