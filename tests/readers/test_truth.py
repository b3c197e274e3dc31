"""Logs and sweeps written in many ways from a known truth give that truth, or are refused.

For the shares in a long run: python tests/readers/test_truth.py 20000
"""

import gzip
import json
import logging
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

import numpy as np
import pytest

from energy.errors import EnergyError
from energy.readers.logs.integrate import find_window, integrate_log
from energy.readers.logs.options import LogOptions
from energy.readers.logs.read import read_log
from energy.readers.sweeps.read import read_table

WATTS = {"W": 1, "watts": 1, "Watt": 1, "mW": 1e-3, "milliwatt": 1e-3, "milli-watts": 1e-3}
WATTS |= {"kW": 1e3, "kilowatts": 1e3, "KW": 1e3, "µW": 1e-6, "uW": 1e-6, "MW": 1e6}
JOULES = {"J": 1, "Joules": 1, "mJ": 1e-3, "kJ": 1e3, "MJ": 1e6, "µJ": 1e-6, "Wh": 3600}
JOULES |= {"W·h": 3600, "kWh": 3.6e6, "mWh": 3.6, "watt-hours": 3600}
FORMS = ["{} ({})", "{} [{}]", "{}_{}", "{} in {}"]
TITLES = [[], [], ["Measured on rack 3"], ["# power and batch size", ""], ["Lab notes, 28 July"]]
STAMPS = ["%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S.%fZ", "%d.%m.%Y %H:%M:%S.%f", "%H:%M:%S.%f"]
STAMPS += ["%m/%d/%Y %I:%M:%S.%f %p", "%d %b %Y %H:%M:%S.%f", "%Y/%m/%d %H:%M:%S.%f"]
IDS = {
    "gpu": str,
    "GPU index": str,
    "index": str,
    "uuid": "GPU-{:08x}-aa".format,
    "gpu_id": str,
    "card": str,
    "device": "cuda:{}".format,
    "PSU": str,
    "sensor": "probe {}".format,
    "Quelle": "Gerät {}".format,
}


def save(rng, folder, tables):
    """Write (title, header, rows) tables as people and programs do. Floats get the file's mark."""
    path = folder / "file.csv"
    if len(tables) == 1 and rng.random() < 0.1:
        _, header, rows = tables[0]
        records = [dict(zip(header, row, strict=True)) for row in rows]
        lines = "".join(json.dumps(record) + "\n" for record in records)
        path.write_text(rng.choice([lines, json.dumps(records, indent=1)]))
        return path
    separator = rng.choice([",", ",", ", ", ";", "\t", " | "])
    mark = rng.choice(".,") if separator in ";\t" else "."
    case = rng.choice([str, str, str, str.upper, str.title])

    def cell(value):
        if isinstance(value, float):
            return np.format_float_positional(value, 14, fractional=False, trim="-").replace(
                ".", mark
            )
        return "" if value is None else str(value)

    def name(text):  # other capitals would turn mega into milli
        return text if case is str.title and "M" in text else case(text).replace("\u039c", "µ")

    lines = []
    for title, header, rows in tables:
        lines += [*title, separator.join(map(name, header))]
        for row in rows:
            lines += [separator.join(map(cell, row)), *([""] if rng.random() < 0.02 else [])]
    text = rng.choice(["\n", "\r\n"]).join([*lines, *rng.choice([[""], [""], []])])
    data = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    if rng.random() < 0.05:
        path, data = folder / "file.csv.gz", gzip.compress(data)
    path.write_bytes(data)
    return path


def time_column(rng):
    start = datetime(2025, rng.choice([2, 7]), rng.choice([3, 28]), rng.choice([8, 23]), 59, 50)
    unix_s, stamp = 1_753_689_600, rng.choice(STAMPS)
    return rng.choice(
        [
            ("time_s", float),
            ("Elapsed (ms)", lambda t: round(1000 * t)),
            ("timestamp", lambda t: round(unix_s + t, 3)),
            ("ts", lambda t: round(1000 * (unix_s + t))),
            *[("Time", lambda t: (start + timedelta(seconds=t)).strftime(stamp))] * 3,
        ]
    )


def log_example(rng, folder):
    """The file, and a test of what was read from it."""
    count, step_s = rng.choice([1, 1, 2, 2, 3, 4, 8]), rng.choice([0.1, 0.5, 1, 5])
    order = rng.choice(["together", "staggered", "threads", "blocks", "columns"])
    counter, rounds = rng.random() < 0.2, rng.randint(8, 25)
    unit, size = rng.choice(list((JOULES if counter else WATTS).items()))
    form, (time_name, spell) = rng.choice(FORMS), time_column(rng)
    level, readings, joules = rng.choice([None, 300]), [], 0.0
    numbers = rng.sample(range(16), count)
    for place, number in enumerate(numbers):
        first = rng.randint(1, rounds - 4) if place and rng.random() < 0.2 else 0
        lags = {"staggered": lambda place=place: place / count, "threads": rng.random}
        times = [
            round(step_s * (i + 0.9 * lags.get(order, int)()), 3) for i in range(first, rounds)
        ]
        base = level or rng.uniform(20, 600)
        watts = [round(base * rng.uniform(0.9, 1.1), rng.choice([0, 2])) for _ in times]
        used = np.diff(times) * (np.array(watts[1:]) + watts[:-1]) / 2
        joules += used.sum()
        values = 5000 + np.r_[0, used.cumsum()] if counter else watts
        readings += [(t, number, float(v / size)) for t, v in zip(times, values, strict=True)]
    if order != "blocks":
        readings.sort(key=lambda reading: reading[0])
    quantity = "energy" if counter else rng.choice(["Power", "power draw", "pwr"])
    if order == "columns":
        header = [time_name, *(form.format(f"gpu{n} {quantity}", unit) for n in numbers)]
        by_place = {(t, n): value for t, n, value in readings}
        times = sorted({t for t, _, _ in readings})
        rows = [[spell(t), *(by_place.get((t, n)) for n in numbers)] for t in times]
    else:
        id_name, spell_id = rng.choice(list(IDS.items()))
        header = [time_name, id_name, form.format(quantity, unit)]
        rows = [[spell(t), spell_id(n), value] for t, n, value in readings]
    others = {
        "temperature": lambda i: rng.choice([60, 61]),
        "Power limit (W)": lambda i: 700,
        "phase": lambda i: "idle" if i < len(rows) / 3 else "load",
        "step": int,
    }
    for name in rng.sample(list(others), rng.randint(0, 2)):
        at = rng.randint(1, len(header))
        header.insert(at, name)
        for i, row in enumerate(rows):
            row.insert(at, others[name](i))
    path = save(rng, folder, [(rng.choice(TITLES), header, rows)])

    def read(*devices):
        options = LogOptions(device=devices)
        log = read_log(path, options)
        found = integrate_log(log, find_window(log, None, None, options))
        assert found.joules == pytest.approx(joules, rel=1e-4)

    if order == "columns":
        return read, None
    return read, lambda: read(*map(spell_id, numbers))


def sweep_example(rng, folder):
    count, rounds = rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2, 3])
    batches = sorted(
        rng.sample([1, 2, 4, 8, 16, 64], rng.randint(2, 5)), reverse=rng.random() < 0.2
    )
    apart = rng.choice(["title", "header", "Model", "params_b", "limit_w", "tp", "Karte"])
    watt, watt_size = rng.choice(list(WATTS.items()))
    joule, joule_size = rng.choice(list(JOULES.items()))
    form = rng.choice(FORMS)
    figures = rng.choice(
        [
            {"tok/s": lambda b, s, w: s, form.format("Power", watt): lambda b, s, w: w / watt_size},
            {"tokens_per_s": lambda b, s, w: s, f"power_w [{watt}]": lambda b, s, w: w / watt_size},
            {"tok/s per user": lambda b, s, w: s / b, "Watts": lambda b, s, w: w},
            {f"{joule}/token": lambda b, s, w: w / s / joule_size},
            {f"j_per_token ({joule})": lambda b, s, w: w / s / joule_size},
            {f"Energy per token ({joule})": lambda b, s, w: w / s / joule_size},
            {f"{joule} per 1M tokens": lambda b, s, w: 1e6 * w / s / joule_size},
            {f"tokens/{joule}": lambda b, s, w: s / w * joule_size},
        ]
    )
    serial = iter(range(1, 1000))
    others = {
        "run_id": lambda b, r: next(serial),
        "trial": lambda b, r: r,
        "output_tokens": lambda b, r: 128 * b,
        "Temperature": lambda b, r: rng.randint(60, 63),
    }
    extra = {name: others[name] for name in rng.sample(list(others), rng.randint(0, 2))}
    column = [] if apart in ("title", "header") else [apart]
    header = [*column, rng.choice(["batch", "Batch size", "bs", "concurrency"]), *extra, *figures]
    tables, truth = [], []
    for setup in range(count):
        speed, watts, rows, sweep = rng.uniform(20, 200), rng.uniform(30, 300), [], []
        label = f"model {'abc'[setup]}" if apart in ("Model", "Karte") else 2 ** (setup + 1)
        loads = [(b, r) for b in batches for r in range(1, rounds + 1)]
        for b, r in sorted(loads, key=lambda load: load[1]) if rng.random() < 0.5 else loads:
            s, w = speed * b**0.9 * rng.uniform(0.98, 1.02), watts * b**0.1
            own = [*(f(b, r) for f in extra.values()), *(f(b, s, w) for f in figures.values())]
            rows.append([*[label] * len(column), b, *own])
            sweep.append((b, w / s))
        truth.append(sorted(sweep))
        tables.append(([f"Llama {8 * (setup + 1)}B"] if apart == "title" else [], header, rows))
    if column:
        rows = [row for _, _, rows in tables for row in rows]
        tables = [
            (
                rng.choice(TITLES),
                header,
                rng.sample(rows, len(rows)) if rng.random() < 0.3 else rows,
            )
        ]
    path = save(rng, folder, tables)

    def read():
        table = read_table(path)
        if "j_per_token" not in table:
            table["j_per_token"] = table["power_w"] / table["tokens_per_s"]
        runs = [
            sorted(run[["batch", "j_per_token"]].values.tolist())
            for _, run in table.groupby("run_id")
        ]
        assert len(runs) == count
        for found, right in zip(sorted(runs), sorted(truth), strict=True):
            assert np.array(found) == pytest.approx(np.array(right), rel=1e-6)

    return read, None


def outcome(seed, folder):
    """Anything but the truth or a refusal raises. Asked which devices, we name them all."""
    read, remedy = (sweep_example if seed % 2 else log_example)(Random(seed), folder)
    try:
        read()
        return "the truth"
    except EnergyError as error:
        if remedy and "--device ID" in error.remedy:
            with suppress(EnergyError):
                remedy()
                return "refused, and the truth with the remedy"
        return "refused"


def test_every_file_gives_the_truth_or_a_refusal(tmp_path):
    outcomes = Counter(outcome(seed, tmp_path) for seed in range(120))
    assert outcomes["the truth"] >= 90 and outcomes["refused"] <= 15


if __name__ == "__main__":
    logging.disable()
    shares = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(*map(int, sys.argv[1:])):
            try:
                shares[outcome(seed, Path(scratch))] += 1
            except Exception as error:
                shares["WRONG"] += 1
                print(seed, repr(error)[:200])
    for result, number in shares.most_common():
        print(f"{result}: {number:,} ({number / shares.total():.1%})")
