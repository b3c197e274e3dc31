"""Asking Slurm for a study's jobs, and following them until they end."""

import os
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from time import sleep
from typing import NamedTuple

from energy.errors import EnergyError, UsageError
from energy.study.folder import Ledger, StudyFolder
from energy.study.plan import Run
from energy.sweep.observer import Observer

_FIRST_POLL_S, _LONGEST_POLL_S = 1.0, 30.0


class Task(NamedTuple):
    job_id: str
    state: str


class ArrayKey(NamedTuple):
    """How Slurm is asked for an array. As text, it is the ledger's key."""

    name: str
    clusters: str  # empty for the login node's own

    def __str__(self) -> str:
        return "@".join(filter(None, self))

    def selection(self) -> list[str]:
        return [f"--{flag}={value}" for flag, value in self._asdict().items() if value]


def require_slurm() -> None:
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise EnergyError(
                f"--slurm needs `{program}`, which is not on PATH.",
                "Run this on the cluster's login node, or leave --slurm out.",
            )


def require_plain_path(folder: Path) -> None:
    """Slurm and submitit read the path of a job's files as a pattern, and share no escape."""
    if found := re.search(r"%[%0-9A-Za-z]|[\\\n\r]", str(folder.absolute())):
        raise UsageError(
            f"Slurm cannot write logs to {folder.absolute()}, since it contains {found[0]!r}.",
            "Give --out a path without it. A symbolic link to that folder will do.",
        )


def in_queue(ledger: Ledger) -> dict[str, Task]:
    """The study's runs that Slurm holds. `sacct` would need accounting, which a site may lack."""
    arrays: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for key, runs in ledger.arrays.items():
        name, _, clusters = key.partition("@")
        arrays[clusters][name] = runs
    tasks = {}
    for clusters, named in arrays.items():
        for job_id, state, reason, name in _squeue(ArrayKey(",".join(named), clusters)):
            waits = state == "PENDING" and reason != "None"
            task = Task(job_id, f"pending ({reason})" if waits else state.lower())
            tasks[named[name][int(job_id.partition("_")[2] or 0)]] = task
    return tasks


def _squeue(key: ArrayKey) -> list[list[str]]:
    require_slurm()
    filters = ("SQUEUE_", "SLURM_CLUSTERS")
    done = subprocess.run(
        ["squeue", "--noheader", "--all", "--array", *key.selection(), "--format=%i|%T|%r|%j"],
        env={name: value for name, value in os.environ.items() if not name.startswith(filters)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise EnergyError(
            f"Cannot list the Slurm queue: {done.stderr.strip()[:300]}.",
            "Try again when `squeue` works.",
        )
    # Some versions put a title above each cluster's jobs.
    return [line.split("|", 3) for line in done.stdout.splitlines() if "|" in line]


def follow(runs: Sequence[Run], out: StudyFolder, observer: Observer) -> dict[str, Task]:
    """Wait until none of these runs is in the queue, and give what is."""
    waiting = {run.name: run for run in runs}
    seen: dict[str, Task] = {}
    missed: set[str] = set()
    poll_s = _FIRST_POLL_S
    while True:
        try:
            queue = in_queue(out.ledger)
        except EnergyError as error:  # a controller restarts, and its jobs go on
            observer.say(error.cause)
            sleep(_LONGEST_POLL_S)
            continue
        seen |= queue
        for name in [name for name in waiting if name not in queue]:
            finished = out.is_finished(waiting[name])
            failure = None if finished else out.failure(name)
            if not finished and not failure:
                if name not in missed:
                    continue
                out.record_failure(name, failure := _ended_early(out, seen.get(name)), {})
            observer.ended(name, failure)
            del waiting[name]
            if failure:
                out.ledger.release(name)
                out.save_ledger()
        missed = waiting.keys() - queue.keys()  # a shared disk may show a job's last writes late
        if not waiting:
            return queue
        observer.queued(Counter(queue[name].state for name in waiting if name in queue))
        sleep(poll_s)
        poll_s = min(1.1 * poll_s, _LONGEST_POLL_S)


def _ended_early(out: StudyFolder, task: Task | None) -> str:
    log = out.slurm_logs / (f"{task.job_id}_0_log.out" if task else "")
    return (
        "Its job ended before the run did: it was cancelled, or ran out of time or memory. "
        f"See {log}; with no log, check that the nodes share this folder."
    )
