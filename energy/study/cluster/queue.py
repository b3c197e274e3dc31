"""Asking Slurm for a study's jobs, and following them until they end."""

import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from time import sleep
from typing import NamedTuple

from energy.errors import EnergyError
from energy.study.folder import Ledger, StudyFolder
from energy.study.plan import Run
from energy.sweep.observer import Observer

_FIRST_POLL_S, _LONGEST_POLL_S = 1.0, 30.0


class Task(NamedTuple):
    job_id: str
    state: str


def require_slurm() -> None:
    for program in ("sbatch", "squeue", "srun"):
        if not shutil.which(program):
            raise EnergyError(
                f"--slurm needs `{program}`, which is not on PATH.",
                "Run this on the cluster's login node, or leave --slurm out.",
            )


def in_queue(ledger: Ledger) -> dict[str, Task]:
    """The study's runs that Slurm holds. `sacct` would need accounting, which a site may lack."""
    if not ledger.arrays:
        return {}
    require_slurm()
    names = ",".join(ledger.arrays)
    done = subprocess.run(
        ["squeue", "--noheader", "--all", "--array", f"--name={names}", "--format=%i|%T|%r|%j"],
        env={name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise EnergyError(
            f"Slurm does not say which jobs it holds: {done.stderr.strip()[:300]}.",
            "Try again when `squeue` works.",
        )
    tasks = {}
    for line in done.stdout.splitlines():
        job_id, state, reason, name = line.split("|", 3)
        waits = state == "PENDING" and reason != "None"
        task = Task(job_id, f"pending ({reason})" if waits else state.lower())
        tasks[ledger.arrays[name][int(job_id.partition("_")[2] or 0)]] = task
    return tasks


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
                out.record_failure(name, failure := _ended_early(out, seen.get(name)))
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
