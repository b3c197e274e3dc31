"""Readings that are impossible, lost, held or among other metrics."""

from datetime import UTC, datetime
from pathlib import Path

import openpyxl
import pytest
from pytest import approx


def table(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def history(*rows):
    """Home Assistant's, from each entity's name, state and second."""
    stamped = [
        (f"sensor.{name}", state, datetime.fromtimestamp(1773478800 + t, UTC).isoformat())
        for name, state, t in rows
    ]
    return table("entity_id,state,last_changed", stamped)


@pytest.mark.parametrize("header", ["time_s,Power (W)", "time_s,power", "time_s,GPU power [W]"])
@pytest.mark.parametrize("mark", [65535, 6553.5, 2147483632, 140737488355328.0, 1e300])
@pytest.mark.parametrize("times", [{5}, {2, 3, 4, 6, 7, 8, 9}])
def test_a_mark_for_no_reading_is_not_integrated(integrate, header, mark, times):
    result = integrate(table(header, [(t, mark if t in times else 300 + t) for t in range(12)]))
    assert result["power_w"] == approx(305.5) and "dropped_readings" in result["flags"]


def test_a_racks_load_is_possible_and_65535_is_not(integrate):
    watts = [2000 + t if t < 90 else 14000 + t for t in range(100)]
    assert integrate(table("time_s,Power (W)", enumerate(watts)))["flags"] == []
    rack = [(t, 65535 if t == 5 else 14000 + t) for t in range(11)]
    assert integrate(table("time_s,Power (W)", rack))["power_w"] == approx(14005)


@pytest.mark.parametrize("mark", [0, 9223372036854775794])
def test_a_mark_in_a_counter_is_no_energy(integrate, mark):
    counts = [(t, mark if t == 9 else 10**9 + 300 * t + t % 2) for t in range(31)]
    result = integrate(table("time_s,energy_j", counts))
    assert result["joules"] == approx(9000, abs=3) and result["flags"] == ["dropped_readings"]


def test_a_counter_that_catches_up_keeps_its_energy(integrate):
    counts = [(t, 200 * t if t < 40 or t > 150 else 7800) for t in range(200)]
    assert integrate(table("time_s,energy_j", counts))["joules"] == approx(39800)


def test_a_long_step_with_a_restart_is_a_gap(integrate):
    counts = [(t + 900 * (t > 19), 100 * (t % 20) + t % 2) for t in range(40)]
    result = integrate(table("time_s,energy_j", counts))
    assert result["seconds"] == 38 and "gap" in result["flags"]


def test_tokens_are_not_spread_over_part_of_their_energy(integrate, refusal):
    log = table("time_s,power_w", [(t + 100 * (t > 10), 100 + t % 2) for t in range(21)])
    assert "gap" in integrate(log)["flags"] and "some of the tokens" in refusal(log, "--tokens", 9)
    assert integrate(log, "--to", 10, "--tokens", 10)["j_per_token"] == approx(100.5)
    rows = [(t, gpu, 100 + t) for t in range(30) for gpu in (0, 1) if t < 10 or not gpu]
    assert "some of the tokens" in refusal(table("time_s,gpu_id,power_w", rows), "--tokens", 9)


def test_a_sensor_that_fails_does_not_end_the_log(integrate, refusal):
    log = table("time_s,power_w", [(t, 100 + t if t < 10 else "N/A") for t in range(30)])
    assert integrate(log)["flags"] == ["gap"] and "the tokens" in refusal(log, "--tokens", 9)


def test_without_times_a_missing_reading_lasts_a_period_and_an_empty_row_none(integrate):
    log = '"Power (W)"\n"100 W"\n"N/A"\n  \n"300 W"\n'
    assert integrate(log, "--period", 1)["joules"] == 400


def test_a_unix_time_is_found_under_a_name_in_capitals(integrate):
    rows = [(0, (1773478800 + t) * 10**6, 100 + t) for t in range(5)]
    assert integrate(table("GPUID,TIMESTAMPUS,WATTS", rows))["joules"] == approx(408)


def test_a_change_holds_until_the_next_however_long(integrate):
    changes = [(60, 0), (400, 3600), (405, 3605), (400, 3610), (60, 3615), (61, 9000)]
    log = history(*(("plug_power", *change) for change in changes))
    result = integrate(log, "--from", 3000, "--to", 4000, "--tokens", 1)
    assert (result["joules"], result["flags"]) == (approx(985 * 60 + 6025), [])
    assert (result["meter"], result["boundary"]) == ("Home Assistant", "wall")


def test_nothing_holds_while_an_entity_is_unavailable(integrate):
    changes = [(100, 0), ("unavailable", 10), (200, 50), (90, 60)]
    result = integrate(history(*(("plug_power", *change) for change in changes)))
    assert (result["joules"], result["seconds"], result["flags"]) == (3000, 20, ["gap"])


def test_of_a_plugs_entities_the_power_counts(integrate, refusal):
    values = {"power_strip_voltage": 230, "power_strip_energy": 12, "power_strip_power": 100}
    rows = [(name, value + t, 10 * t) for name, value in values.items() for t in range(3)]
    assert integrate(history(*rows))["joules"] == 2010
    assert "(kWh)" in refusal(history(*rows), "--device", "sensor.power_strip_energy")
    two = history(*rows, *(("desk_power", 50, 10 * t) for t in range(3)))
    assert "--device" in refusal(two)
    both = ("--device", "sensor.desk_power", "--device", "sensor.power_strip_power")
    assert integrate(two, "--column", "state", *both)["joules"] == 3010


def test_an_entity_may_name_its_unit_and_a_bare_counter_is_not_watts(integrate, refusal):
    def log(name):
        return history(*((name, 12 + t / 100, 90 * t) for t in range(6)))

    assert integrate(log("rig_kwh"))["joules"] == approx(180000)
    assert "only counts up" in refusal(log("rig"), "--column", "state")
    assert "--column" in refusal(log("rig"))


def test_a_column_of_units_tells_the_rows_of_power(integrate, refusal):
    units = {"V": 230, "kW": 2, "kWh": 90}
    rows = [(t, value + t, unit) for t in range(3) for unit, value in units.items()]
    assert integrate(table("time_s,Value,Unit", rows))["joules"] == approx(6000)
    mixed = [(t, name, 5, unit) for t in range(3) for name, unit in (("a", "W"), ("b", "mW"))]
    log = table("time_s,metric,value,unit", mixed)
    assert "different units" in refusal(log)
    assert integrate(log, "--device", "b")["joules"] == approx(0.01)


def test_rocm_smis_cards_add_up(integrate):
    header = "device,Temperature (Sensor edge) (C),Max Graphics Package Power (W),"
    header += "Current Socket Graphics Package Power (W),GPU use (%)"
    rounds = ([(f"card{n}", 50 + t, 750, 100 * n + t, 9) for n in (1, 2)] for t in range(5))
    result = integrate("\n".join(table(header, rows) for rows in rounds), "--period", 2)
    assert (result["joules"], result["boundary"]) == (approx(8 * 304), "gpu")


@pytest.mark.parametrize("first", [0, 40])
def test_times_cut_to_minutes_give_the_energy_of_the_whole_times(integrate, refusal, first):
    rows = [(t, 100 + t) for t in range(first, 400, 5)]
    log = table("time,Power (W)", [(f"3/14/2026 9:{t // 60:02}", watts) for t, watts in rows])
    assert "whole minutes" in refusal(log)
    whole = integrate(table("time_s,Power (W)", rows))
    assert integrate(log, "--devices", 1)["joules"] == approx(whole["joules"])


def test_a_figure_that_steps_with_a_flicker_is_no_device(integrate):
    rows = [(t, 100 + t, 31 + (t > 21 or t == 20)) for t in range(41)]
    assert integrate(table("time_s,power_w,Motherboard", rows))["joules"] == approx(4800)


def test_a_workbooks_other_sheet_is_no_part_of_the_log(integrate):
    book = openpyxl.Workbook()
    for row in (("hour", "kWh"), (1, 500), (2, 600)):
        book.active.append(row)
    for title, rows in (
        ("log", [("time_s", "Power (W)"), *((t, 100 + t) for t in range(5))]),
        ("pivot", [("n", "x"), (5, 900), (6, 900)]),
    ):
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book["Sheet"]["A1"] = "phase"
    book.save("x.xlsx")
    assert integrate(Path("x.xlsx"))["joules"] == approx(408)


ROWS = table("time_s,name,power_w,temp", [(t, "a", 100 + t, 50) for t in range(40)])


@pytest.mark.parametrize(
    "log",
    ["\0" * 4096 + ROWS[100:], "\0" * 300_000 + ROWS, ROWS + "\0" * 2_200_000],
    ids=["no header", "no text in sight", "endless line"],
)
def test_a_block_of_nul_bytes_is_named_as_the_cause(refusal, log):
    assert "NUL bytes" in refusal(log)


def test_what_lies_around_a_block_of_nul_bytes_is_no_reading(integrate):
    result = integrate(ROWS.replace(",110,50\n11,a,", ",11" + "\0" * 4096).replace("111", "1"))
    assert result["flags"] == ["dropped_readings"] and result["power_w"] == approx(119.5)
