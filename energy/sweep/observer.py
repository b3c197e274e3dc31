"""What a run or a study tells whoever shows it."""

import logging
from collections.abc import Mapping
from pathlib import Path


class Observer:
    """This one passes warnings to the `energy` logger, and ignores the rest."""

    def say(self, message: str) -> None:
        """Something that the user should know."""
        logging.getLogger("energy").warning(message)

    def doing(self, activity: str, done: int = 0, total: int | None = None) -> None:
        """The current activity, with the windows done and known to be needed."""

    def loading(self, stage: str) -> None:
        """How far the engine has come; empty once it has loaded."""
        if stage:
            self.doing(stage)

    def writing(self, folder: Path) -> None:
        """The run has a folder from now on, however it ends."""

    def planned(self, seconds: Mapping[str, float], finished: int) -> None:
        """A study's runs to measure, each with its expected time, and how many are finished."""

    def starting(self, name: str) -> None:
        """This run of a study has its turn on this machine."""

    def queued(self, states: Mapping[str, int]) -> None:
        """How many of a study's jobs Slurm holds, by their state."""

    def ended(self, name: str, failure: str | None) -> None:
        """This run of a study has finished, or failed for this reason."""
        if failure:
            self.say(f"{name} failed: {failure}")
