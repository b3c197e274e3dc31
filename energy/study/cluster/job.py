"""What a node runs."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from time import sleep
from typing import Any

from submitit.helpers import DelayedSubmission

from energy.study.folder import StudyFolder
from energy.sweep.observer import Observer

_KILL_WAIT_S = 60  # twice the time that Slurm leaves by default between SIGTERM and SIGKILL


class NodeJob(Observer):
    """One run. It speaks to the job's log."""

    def __init__(self, given: Mapping[str, Any], folder: Path) -> None:
        self.given, self.folder = given, folder

    def __call__(self) -> None:
        os.environ.setdefault("HF_HUB_OFFLINE", "1")
        out, name = StudyFolder(self.folder.parent), self.folder.name
        self.say(f"Run {name}")
        while True:
            try:
                failure = out.measure(name, self.given, self)
                break
            except KeyboardInterrupt:  # SIGTERM has sealed the run; a requeue or a kill follows
                sleep(_KILL_WAIT_S)
        if failure:
            sys.exit(failure)

    def checkpoint(self) -> object:
        """submitit requeues a job that has this, on pre-emption or at its time limit."""
        return DelayedSubmission(self)

    def doing(self, activity: str, done: int = 0, total: int | None = None) -> None:
        self.say(activity)
