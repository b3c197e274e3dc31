"""Spellings of time, midnight, zones and daylight saving."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from pytest import approx

START = datetime(2025, 7, 28, 23, 59, 30)
BERLIN = ZoneInfo("Europe/Berlin")


def ramp(spell, start=START, step_s=10, header="time;power_w"):
    """Seven readings from 100 W to 160 W, whose mean is 130 W."""
    moments = (start + timedelta(seconds=step_s * i) for i in range(7))
    text = (lambda moment: moment.strftime(spell)) if isinstance(spell, str) else spell
    return header + "\n" + "".join(f"{text(m)};{100 + 10 * i}\n" for i, m in enumerate(moments))


def unix(moment):
    return int(moment.replace(tzinfo=UTC).timestamp())


def in_berlin(spelling):
    return lambda moment: moment.replace(tzinfo=UTC).astimezone(BERLIN).strftime(spelling)


@pytest.mark.parametrize(
    "spell",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M:%S,000",
        "%Y%m%dT%H%M%S",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%y %H:%M:%S",
        lambda moment: f"{moment:%m/%d/%Y, %I:%M:%S}\u202f{moment:%p}",
        "%d %b %Y %H:%M:%S",
        "%B %d, %Y %I:%M:%S %p",
        "%a %b %d %H:%M:%S UTC %Y",
        in_berlin("%Y-%m-%dT%H:%M:%S%z"),
        in_berlin("%Y-%m-%d %H:%M:%S %Z"),
        unix,
        lambda moment: unix(moment) * 1000,
        lambda moment: unix(moment) * 10**9,
    ],
)
def test_spellings_of_a_moment_agree_across_midnight(integrate, spell):
    result = integrate(ramp(spell))
    assert (result["joules"], result["flags"]) == (approx(7800), [])
    assert datetime.fromisoformat(result["from"]) in (START, START.replace(tzinfo=UTC))


@pytest.mark.parametrize("spell", ["%d.%m.%Y %H:%M:%S,%f", "%I:%M:%S.%f %p", "%F %T.%f CEST"])
def test_many_stamps_of_few_minutes(integrate, spell):
    moments = (START + timedelta(seconds=0.75 * i) for i in range(201))
    log = "time;power_w\n" + "".join(f"{m:{spell}};{i}\n" for i, m in enumerate(moments))
    assert integrate(log)["joules"] == approx(150 * 100)


def test_a_stamp_without_the_zone_of_the_others_is_refused(refusal):
    log = ramp(in_berlin("%Y-%m-%dT%H:%M:%S%z")).replace("+0200;120", ";120")
    assert "line 4: its time lacks a zone" in refusal(log)


def test_a_second_that_no_minute_has_is_no_time(integrate):
    result = integrate(ramp("%Y-%m-%d %H:%M:%S").replace(":59:50", ":59:75"))
    assert (result["joules"], result["flags"]) == (approx(7800), ["dropped_readings"])


def test_times_of_day_run_on_past_midnight(integrate, refusal):
    log = ramp("%H:%M:%S")
    assert integrate(log)["joules"] == approx(7800)
    assert integrate(log, "--from", "23:59:50", "--to", "00:00:10")["joules"] == approx(2600)
    assert "no dates" in refusal(log, "--from", "2025-07-28 23:59:50")


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (20, 40),
        ("20s", "-20"),
        ("23:59:50", "00:00:10"),
        ("11:59:50 PM", "2025-07-29 00:00:10"),
        ("2025-07-29T01:59:50+02:00", "00:00:10Z"),
        (unix(START) + 20, (unix(START) + 40) * 1000),
    ],
)
def test_a_window_is_given_by_the_clock_or_in_seconds(integrate, start, end):
    result = integrate(ramp("%Y-%m-%d %H:%M:%S"), "--from", start, "--to", end)
    assert (result["joules"], result["seconds"]) == approx((2600, 20))


def test_a_window_beyond_the_log_is_refused_with_the_logs_extent(refusal):
    log = ramp("%Y-%m-%d %H:%M:%S")
    assert "2025-07-28 23:59:30" in refusal(log, "--to", 100)
    assert "does not cover" in refusal(log, "--from", "12:00:00")


def test_the_zone_joins_a_logs_clock_to_an_absolute_time(integrate, refusal, machine_zone):
    log, window = ramp(in_berlin("%Y-%m-%d %H:%M:%S")), ("--from", unix(START) + 30)
    assert "--zone" in refusal(log, *window)
    assert integrate(log, *window, "--zone", "Europe/Berlin")["joules"] == approx(4350)
    machine_zone("Europe/Berlin")
    result = integrate(log, *window)
    assert result["joules"] == approx(4350) and "this machine's zone" in result["notes"][0]


@pytest.mark.parametrize(
    "start", [datetime(2025, 3, 30, 0, 59, 30), datetime(2025, 10, 26, 0, 59, 30)]
)
def test_daylight_saving_neither_adds_nor_loses_an_hour(integrate, refusal, machine_zone, start):
    log = ramp(in_berlin("%Y-%m-%d %H:%M:%S"), start)
    message = refusal(log)
    assert "line 5" in message and "daylight saving" in message and "--zone" in message
    assert integrate(log, "--zone", "Europe/Berlin")["joules"] == approx(7800)
    assert integrate(ramp(in_berlin("%Y-%m-%dT%H:%M:%S%z"), start))["joules"] == approx(7800)
    machine_zone("Europe/Berlin")
    assert integrate(log)["joules"] == approx(7800)


def test_a_clock_time_that_comes_twice_must_be_written_in_full(integrate, refusal):
    log = ramp(in_berlin("%Y-%m-%d %H:%M:%S"), datetime(2025, 10, 26, 0, 10), step_s=1200)
    zone = ("--zone", "Europe/Berlin")
    assert "occurs 2 times" in refusal(log, *zone, "--from", "02:30")
    assert integrate(log, *zone, "--from", "02:30+01:00")["seconds"] == approx(2400)


def test_day_or_month_first_is_asked_where_it_matters(integrate, refusal):
    log = ramp("%d/%m/%Y %H:%M:%S", datetime(2025, 2, 1, 23, 59, 30))
    assert "--dates day-first" in refusal(log)
    assert integrate(log, "--dates", "day-first")["joules"] == approx(7800)
    one_day = ramp("%d/%m/%Y %H:%M:%S", datetime(2025, 2, 1, 12))
    result = integrate(one_day)
    assert result["joules"] == approx(7800) and "--dates" in result["notes"][0]
    assert "--dates" in refusal(one_day, "--from", "2025-02-01 12:00:10")
    assert "line 2: its date does not exist" in refusal(ramp("31/02/2025 12:%M:%S"))


@pytest.mark.parametrize(
    ("spell", "unit", "seconds"),
    [
        (lambda m: (m - START).seconds * 1000, "ms", 360),
        (lambda m: f"{25569 + unix(m) / 86400:.9f}", "day", 360),
        (lambda m: f"0:{(m - START).seconds // 60:02}", "min", 360),
        (lambda m: f"0:{(m - START).seconds // 60:02}", "s", 6),
    ],
)
def test_an_unclear_unit_of_time_is_asked_for(integrate, refusal, spell, unit, seconds):
    log = ramp(spell, step_s=60)
    assert f"--time-unit {unit}" in refusal(log)
    assert integrate(log, "--time-unit", unit)["seconds"] == approx(seconds)


def test_the_header_or_the_cells_give_the_unit_of_time(integrate):
    assert integrate("Time (ms),Power (mW)\n0,1000\n500,3000\n")["joules"] == approx(1)
    assert integrate("time,power\n0 min,1 kW\n2 min,3 kW\n")["joules"] == approx(240_000)
    assert integrate("time,power\nms,mW\n0,1000\n500,3000\n")["joules"] == approx(1)


def test_newest_first_is_read_and_two_recordings_are_refused(integrate, refusal):
    header, *rows = ramp("%Y-%m-%d %H:%M:%S").splitlines(keepends=True)
    assert integrate("".join([header, *rows[::-1]]), "--to", 10)["joules"] == approx(1050)
    assert "line 9: the time goes back by 60 s" in refusal("".join([header, *rows, *rows]))
