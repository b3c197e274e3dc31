"""The fake backend for studies: the model's name says how a run fails.

If FAKE_STUDY_LOG names a file, each process adds to it what it does, as lines of JSON.
"""

import json
import os
from dataclasses import replace
from pathlib import Path
from time import sleep, time

import psutil

from energy.errors import EnergyError, TooLarge, UsageError
from fakes.backend import FAKE, FakeEngine

HOLD = Path("hold")  # while it exists, the model `held` stays in its second window
FREEZE = Path("freeze")  # while it exists, no window ends, so a process must be told to


def events(log):
    lines = Path(log).read_text().splitlines() if Path(log).exists() else []
    return [json.loads(line) for line in lines]


def until(condition, limit_s=180):
    deadline_s = time() + limit_s
    while not (found := condition()):
        assert time() < deadline_s
        sleep(0.05)
    return found


def _log(event, settings, **more):
    if path := os.environ.get("FAKE_STUDY_LOG"):
        record = {"event": event, "model": settings.model, "pid": os.getpid(), "time": time()}
        with Path(path).open("a") as file:
            file.write(json.dumps(record | more) + "\n")


class StudyEngine(FakeEngine):
    def __init__(self, settings):
        if settings.prompt_tokens > 4096:
            raise UsageError("--prompt-tokens is past the model's context.", "Lower it.")
        if settings.model == "no-program":
            raise EnergyError("Its program is not installed.")
        if settings.model == "crashing":
            psutil.Process().kill()
        super().__init__(settings)
        self.settings, self.windows = settings, 0

    def load(self):
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        _log("load", self.settings, offline=os.environ.get("HF_HUB_OFFLINE"), gpus=gpus)
        if self.settings.model == "missing":
            raise EnergyError("There is no such model.", "Check its name.")
        if self.settings.model == "killed":
            psutil.Process().kill()
        return super().load()

    def window(self, visit):
        if visit.batch > {"huge": 0, "large": 1}.get(self.settings.model, visit.batch):
            raise TooLarge(f"Batch {visit.batch} does not fit in memory.")
        self.windows += 1
        _log("window", self.settings, batch=visit.batch)
        held = self.settings.model == "held" and self.windows == 2
        while FREEZE.exists() or (held and HOLD.exists()):
            sleep(0.02)
        return super().window(visit)


def _fetch(settings):
    _log("fetch", settings)
    if settings.model == "missing":
        raise EnergyError("There is no such model.", "Check its name.")


BACKEND = replace(
    FAKE,
    name="fake-study",
    engine=StudyEngine,
    options=frozenset({"engine_option", "url", "device", "prompts"}),
    fetch=_fetch,
)
