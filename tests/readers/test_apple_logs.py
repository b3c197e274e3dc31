"""The powermetrics and macmon parsers, on samples written here and on real captures."""

import csv
import json
from datetime import UTC, datetime, timedelta

import pytest

from energy.errors import EnergyError
from energy.readers.logs.programs import macmon, powermetrics
from fakes.mac import macmon_line, plist

START = datetime(2026, 3, 1, 12, 0, 0, 370_000, UTC)
MILLIJOULES = {"cpu": 100, "gpu": 300, "ane": 0}
WATTS = {"cpu": 1.0, "gpu": 3.0, "ane": 0.0, "dram": 0.5, "system": 12.0}


def after(seconds):
    return START + timedelta(seconds=seconds)


def stream(count, seconds=0.107, start_s=0.0):
    ends = (after(start_s + seconds * (i + 1)) for i in range(count))
    return b"\0".join(plist(MILLIJOULES, seconds, end) for end in ends)


def joules(capture, boundary="chip"):
    return sum(s.joules(rail) for s in capture.samples for rail in capture.boundaries[boundary])


def text(body, kind="Sampled", clock="13:00:01", ms=1000):
    heading = f"*** {kind} system activity (Sun Mar  1 {clock} 2026 +0100) ({ms:.2f}ms elapsed) ***"
    return [heading, "", *body.split(", ")]


MODERN = "CPU Power: 1000 mW, GPU Power: 3000 mW, ANE Power: 0 mW, GPU Power: 3100 mW"


def test_a_plist_sample_is_given_as_soon_as_its_last_byte_comes():
    reader, record = powermetrics.PlistStream(), stream(1)
    assert not any(reader.feed(record[i : i + 1]) for i in range(len(record) - 2))
    (sample,) = reader.feed(b">")
    assert sample.joules("gpu") == pytest.approx(0.3)  # not the GPU section's second reading
    assert sample.thermal_pressure == "nominal"


def test_whole_second_stamps_are_refined_to_the_true_times():
    capture = powermetrics.parse_plist([stream(100)])
    assert capture.samples[0].end_utc_s == pytest.approx(after(0.107).timestamp(), abs=0.02)
    assert joules(capture) == pytest.approx(40)
    assert capture.boundaries == {"chip": ("cpu", "gpu", "ane")}


def test_a_cut_off_record_is_skipped_and_a_later_recording_keeps_its_own_time():
    capture = powermetrics.parse_plist([stream(21)[:-5000], stream(20, start_s=60)[:-9]])
    assert (len(capture.samples), capture.skipped) == (39, 2)
    assert capture.samples[20].end_utc_s == pytest.approx(after(60.107).timestamp(), abs=0.06)


def test_an_unescaped_process_name_does_not_lose_the_record():
    tasks = b"<key>tasks</key><array><string>AT&T <b></string></array><key>processor"
    capture = powermetrics.parse_plist([stream(1).replace(b"<key>processor", tasks)])
    assert joules(capture) == pytest.approx(0.4)


def test_a_plist_summary_is_not_added_to_its_samples():
    summary = plist({"cpu": 500, "gpu": 1500, "ane": 0}, 0.535, after(0.535))
    capture = powermetrics.parse_plist([stream(5), summary.replace(b"<true/>", b"<false/>")])
    assert joules(capture) == pytest.approx(2)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (stream(1)[:900], "no complete sample"),
        (plist({"cpu": 0, "gpu": 9, "ane": 0}, 1, START), "sensor is dead"),
        (stream(1).replace(b"cpu_energy", b"package_joules"), "Intel Mac"),
        (stream(1).replace(b"_energy", b"_other"), "no sample with CPU"),
        (stream(3, start_s=60) + stream(3), "backwards"),
    ],
    ids=["cut", "dead", "intel", "no power", "backwards"],
)
def test_a_plist_log_that_cannot_give_a_figure_is_refused(data, reason):
    with pytest.raises(EnergyError, match=reason):
        powermetrics.parse_plist([data])


def test_text_takes_the_first_gpu_line_and_the_logs_own_time_zone():
    capture = powermetrics.parse_text(text(MODERN))
    assert joules(capture) == 4
    assert (
        0 <= capture.samples[0].end_utc_s - START.replace(second=1, microsecond=0).timestamp() < 1
    )


def test_text_pasted_from_a_web_page_reads_the_same(integrate):
    pasted = ["  " + line.replace(" ", "\xa0") for line in text(MODERN)]
    assert integrate("\n".join(pasted))["joules"] == pytest.approx(4)


def test_text_of_macos_11_names_the_cpu_differently_and_has_memory():
    old = (
        "E-Cluster Power: 400 mW, ANE Power: 0 mW, DRAM Power: 500 mW, "
        "Clusters Total Power: 1000 mW, GPU Power: 3000 mW, Package Power: 4700 mW"
    )
    capture = powermetrics.parse_text(text(old))
    assert (joules(capture), joules(capture, "module")) == (4, 4.5)


def test_a_text_summary_counts_only_where_it_stands_alone():
    summary = text(MODERN, "Summary", ms=9000)
    assert joules(powermetrics.parse_text(text(MODERN) + summary)) == 4
    assert joules(powermetrics.parse_text(summary)) == 36


def test_a_text_record_that_lacks_a_rail_is_skipped_rather_than_read_as_less():
    cut = text("CPU Power: 1000 mW, GPU Power: 30", clock="13:00:02")
    capture = powermetrics.parse_text(text(MODERN) + cut)
    assert (joules(capture), capture.skipped) == (4, 1)


def test_text_from_an_intel_mac_is_refused():
    with pytest.raises(EnergyError, match="Intel Mac"):
        powermetrics.parse_text(text("Intel energy model derived package power (CPUs): 4.87W"))


def test_macmon_intervals_come_from_its_stamps_and_a_pause_is_left_as_a_gap():
    capture = macmon.parse(macmon_line(WATTS, after(s)) for s in (0, 0.5, 1.1, 1.6, 60, 60.4))
    assert [s.seconds for s in capture.samples] == pytest.approx([0.5, 0.6, 0.5, 0.4], abs=1e-5)
    figures = [joules(capture, boundary) for boundary in ("chip", "module", "system")]
    assert figures == pytest.approx([8, 9.02, 24], rel=1e-5)  # with the GPU's SRAM


@pytest.mark.parametrize(
    ("changes", "boundaries"),
    [
        ({"dram": 0.0}, ["chip", "system"]),
        ({"system": 0.0}, ["chip", "module"]),
        ({"system": 4.0}, ["chip", "module"]),  # merely raised to the chip's figure
        ({"cpu": 0.0}, ["system"]),
    ],
)
def test_a_source_that_macmon_lacks_gives_no_boundary(changes, boundaries):
    capture = macmon.parse(macmon_line(WATTS | changes, after(s)) for s in range(3))
    assert list(capture.boundaries) == boundaries


@pytest.mark.parametrize(("every_s", "counted"), [(2, True), (10, False)])
def test_a_counter_that_moves_in_leaps_counts_only_if_they_are_frequent(every_s, counted):
    leaps = (WATTS | {"dram": 0.0 if s % every_s else 0.5 * every_s} for s in range(21))
    capture = macmon.parse(macmon_line(watts, after(s)) for s, watts in enumerate(leaps))
    assert ("module" in capture.boundaries) == counted


def test_damaged_and_impossible_macmon_records_are_skipped():
    lines = [macmon_line(WATTS, after(s)) for s in range(6)]
    lines[2], lines[5] = lines[2][:40], macmon_line(WATTS | {"cpu": 9e4}, after(5))
    capture = macmon.parse(lines)
    assert (joules(capture), capture.skipped) == (8, 2)


def test_macmon_without_stamps_is_refused():
    with pytest.raises(EnergyError, match="timestamp"):
        macmon.parse([macmon_line(WATTS, None)] * 3)


def test_real_captures_give_the_expected_figures_or_are_refused(corpus):
    with (corpus / "expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["file"].startswith("apple/")]
    assert {row["file"] for row in rows} == {f"apple/{p.name}" for p in corpus.glob("apple/*")}
    for row in rows:
        data = (corpus / row["file"]).read_bytes()
        if "batteryonly" in row["file"]:
            with pytest.raises(EnergyError, match="no sample with CPU, GPU and ANE power"):
                powermetrics.parse_plist([data])
            continue
        if powermetrics.is_plist(data[:4096].decode()):
            capture = powermetrics.parse_plist([data])
        else:
            capture = powermetrics.parse_text(data.decode().splitlines())
        first, last = capture.samples[0], capture.samples[-1]
        assert len(capture.samples) == int(row["samples"])
        spanned_s = last.end_utc_s - first.end_utc_s + first.seconds
        assert spanned_s == pytest.approx(float(row["seconds"]), rel=1e-3), row["file"]
        if row["joules"]:
            found = sum(
                s.joules(rail) for s in capture.samples for rail in row["series"].split("+")
            )
            assert found == pytest.approx(float(row["joules"]), rel=1e-3), row["file"]
        else:
            assert "chip" not in capture.boundaries


def test_the_gpus_clock_utilisation_and_temperature_are_read():
    record = plist({"cpu": 1, "gpu": 1, "ane": 0}, 0.25, datetime(2026, 1, 1))
    clock = b"<key>freq_hz</key><real>1398</real><key>gpu_energy</key><integer>3<"
    record = record.replace(b"<key>gpu_energy</key><integer>3<", clock)
    assert powermetrics.PlistStream().feed(record)[0].gpu == (None, 1398, None, 50)
    fields = {"cpu_power": 1, "gpu_power": 1, "ane_power": 0, "timestamp": "2026-01-01T00:00:00Z"}
    fields |= {"temp": {"gpu_temp_avg": 48.5}, "gpu_usage": [1398, 0.4]}
    assert macmon.parse_line(json.dumps(fields)).gpu == (48.5, 1398, None, None)
