"""Writes a simulated run folder at once, with power and speed that are known in closed form."""

import json
import shutil
from contextlib import closing
from pathlib import Path
from time import time

from pydantic import TypeAdapter

from energy.power.sensor import Reading, Sensor
from energy.results.formats import to_csv
from energy.store.derive import read_results
from energy.store.folder import checksum
from energy.store.identity import run_uid
from energy.store.manifest import Manifest, Part
from energy.store.seal import seal_of
from energy.store.writer import RunWriter

IDLE_W = 20.0
WINDOW_S = 5.0
LEAD_IN_S = 1.5


def watts(batch):
    return 100.0 + 5 * batch


def tokens_per_s(batch):
    return 50.0 * batch


def write_run(
    folder: Path,
    batches=(1, 2, 4),
    sensors=None,
    status="complete",
    poll_s=0.5,
    facts=None,
    cost=lambda batch: 1.0,
    **columns,
) -> Path:
    """Three rounds, at 99%, 100% and 101% of `watts` times `cost`. Every rail reads the same."""
    sensors = sensors or [Sensor("nvml", {"gpu": ("board",)}, poll_s)]
    columns = {
        "device": "GPU X",
        "n_devices": 1,
        "model": "model-y",
        "workload": "decode",
    } | columns
    manifest = Manifest(
        folder.name, "2026-01-02", {"tolerance": 5.0}, columns, facts or {}, "tuned"
    )
    manifest.parts.append(Part(1, 0.0, time(), sensors))
    visits = [({"kind": "idle"}, IDLE_W)]
    for number, scale in ((1, 0.99), (2, 1.01), (3, 1.0)):
        for batch in batches:
            work = {"kind": "work", "round": number, "batch": batch}
            work["tokens"] = tokens_per_s(batch) * WINDOW_S
            visits.append((work, watts(batch) * scale * cost(batch)))

    folder.mkdir(parents=True)
    visit_s = LEAD_IN_S + WINDOW_S + poll_s
    with closing(RunWriter(folder, manifest)) as writer:
        for index, (window, power_w) in enumerate(visits):
            times_s = [index * visit_s + step * poll_s for step in range(round(visit_s / poll_s))]
            for sensor in sensors:
                readings = (Reading(r, t, power_w) for t in times_s for r in sorted(sensor.rails))
                writer.add_readings(1, sensor.meter, readings)
            start_s = index * visit_s + LEAD_IN_S
            writer.add_window(window | {"part": 1, "start_s": start_s, "end_s": start_s + WINDOW_S})
        manifest.status = status
        if status == "running":
            writer.save_manifest()
        else:
            writer.seal(to_csv(read_results(folder, manifest)))
    return folder


def write_like(template: Path, folder: Path) -> None:
    """Another run with the same samples, far quicker than `write_run`. Its name stands for the
    template's wherever that was.
    """
    shutil.copytree(template, folder)
    document = json.loads((folder / "run.json").read_text().replace(template.name, folder.name))
    old = run_uid(TypeAdapter(Manifest).validate_python(document))
    document["parts"][0]["unix_s"] = time()
    new = run_uid(TypeAdapter(Manifest).validate_python(document))
    results = folder / "results.csv"
    results.write_text(results.read_text().replace(template.name, folder.name).replace(old, new))
    document["sha256"]["results.csv"] = checksum(results)
    document["seal"] = seal_of(json.dumps(document))
    (folder / "run.json").write_text(json.dumps(document))
