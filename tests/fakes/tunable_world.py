"""The simulated machine of `world.py`, with a GPU of `tunable.py`. The guard is the real one."""

import tempfile
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import energy.tune.runner
from energy.findings.tuning import LIMIT
from energy.settings.options import parse_options
from energy.sources.load import open_source
from energy.sources.shipped import shipped_rows
from energy.sources.tunings import find_tuning, tuning_in
from energy.sweep.observer import Observer
from energy.tune.choice import next_try
from energy.tune.folder import Plan
from fakes import nvml
from fakes.tunable import GPUS
from fakes.world import IDLE_W, OPTIONS, World


class TunableWorld(World):
    def __init__(self, patch, driver, gpu, way="engine", seed=0, drift=0.0, **quirks):
        """`drift` is the share by which the GPU slows in a minute."""
        super().__init__(patch, driver, way, "gpu", seed)
        self.gpu, self.drift, self._speed = GPUS[gpu], drift, 1.0
        self.rest_w = min(IDLE_W, 0.15 * self.gpu.limit_w)
        self.work.values[0] = self.rest_w
        self.visits = []  # the limit and clock of each
        for name, value in nvml.environment(driver, **self.gpu.quirks | quirks).items():
            if name != "FAKE_NVML_LOAD":
                patch.setenv(name, value)
        patch.setattr(tempfile, "tempdir", str(Path.cwd()))

    def tune(self, max_slowdown_pct=None, out="tune", **options):
        way = {"url": "http://localhost:1", "window": 10} if self.way == "url" else {}
        given = {"new_tokens": OPTIONS["new_tokens"], "batch": 1, "warm_up": 0}
        given |= (way or {"backend": "fake", "window": 5}) | options
        job = energy.tune.runner.TuneJob(parse_options(given), Path(out), max_slowdown_pct)
        energy.tune.runner.run_tune(job, Observer())
        return tuning_in(Path(out))

    def _begin_visit(self):
        self.visits.append(nvml.setting())
        self._gain, self._speed = (self.rng.gauss(1, self.noise) for _ in range(2))

    def _draw(self, batch):
        if not batch:
            return self.work.set(self.now(), self.rest_w)
        step_s, watts = self.gpu.at(batch, *self.visits[-1] if self.visits else nvml.setting())
        slowed = 1 + self.drift * (self.now() - self.began_s) / 60
        self.server.behaviour.step_s = step_s * self._speed * slowed
        self.work.set(self.now(), watts * self._gain)


def replay(published):
    """The search on a published sweep by limit: the tuning that it would have ended with."""
    plan = Plan(published.max_slowdown_pct, None, (), None, 0)
    top_w = published.starts[0][LIMIT]
    limits_w = sorted({t.row[LIMIT] for t in published.trials if t.row[LIMIT] < top_w})
    found = replace(published, trials=[])
    while run := next_try(Path("nowhere"), plan, found, limits_w, list):
        plan.runs.append(run)
        found.trials.extend(
            trial
            for trial in published.trials
            if trial.changes == run.changes and trial.row["batch"] in run.batches
        )
    return found


def published_by_limit():
    """Each shipped sweep by limit, under its name and workload."""
    sweeps = {
        (row["run_id"].rpartition("-")[0], row["workload"])
        for row in shipped_rows()
        if row[LIMIT] > 0
    }
    for name, workload in sorted(sweeps):
        yield (
            f"{name}, {workload}",
            find_tuning(name, open_source(name), None, None, workload, None)[0],
        )


@contextmanager
def tunable_world(driver, gpu, **options):
    """In the current folder."""
    with pytest.MonkeyPatch.context() as patch:
        made = TunableWorld(patch, driver, gpu, **options)
        with closing(made.loop), closing(made.server.listener):
            yield made
