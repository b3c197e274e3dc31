"""Reading a power query and its history, and an address that is not Prometheus."""

import socket

import pytest
from pytest import approx

from energy.backend import Target
from energy.errors import EnergyError, UsageError
from energy.settings import Settings
from energy_backends.meters.prometheus.meter import PrometheusMeter
from energy_backends.meters.prometheus.promql import parse_query, timing


def meter(url):
    return PrometheusMeter(Target("any"), Settings(prometheus=url))


def test_an_address_that_is_not_prometheus(mock):
    with pytest.raises(EnergyError, match="not an exporter's"):
        meter(mock().url)
    with pytest.raises(EnergyError, match="status 401"):
        meter(mock(authorization="Basic other").url)
    with socket.socket() as closed, pytest.raises(EnergyError, match="Cannot reach Prometheus"):
        closed.bind(("127.0.0.1", 0))
        meter(f"127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(UsageError, match="--prometheus URL"):
        meter(None)


@pytest.mark.parametrize(
    ("scrape_s", "update_s"), [(1, 30), (15, 30), (20, 30), (30, 30), (60, 60)]
)
def test_dcgms_30_seconds_are_found_whatever_the_scrape_interval(scrape_s, update_s):
    samples = [(time, str(time // 30)) for time in range(0, 600, scrape_s)]
    assert timing([samples]) == (scrape_s, approx(update_s, rel=0.03))


def test_a_value_that_repeats_by_chance_does_not_lengthen_the_period():
    values = [1, 2, 3, 3, 3, 3, 3, 3, 2, 1, 2, 3, 1, 1, 1, 1, 2, 3]
    assert timing([[(5 * i, str(value)) for i, value in enumerate(values)]]) == (5, 5)
    assert timing([[(time, "70") for time in range(9)]]) == (1, None)


def test_the_series_behind_an_expression_are_found():
    query = parse_query('max by (UUID) (rate(a:b{x=~"}|c"}[1m30s])) / 1e3 and on(job) up offset 5m')
    assert (query.selectors, query.average_s) == (['a:b{x=~"}|c"}', "up{}"], 90)


@pytest.mark.parametrize(
    ("text", "selectors", "average_s"),
    [
        ("SUM BY (host) (a)", ["a{}"], 0),
        ("a * on (host) group_left b < Inf", ["a{}", "b{}"], 0),
        ("avg_over_time(a[1w])", ["a{}"], 7 * 86_400),
        (r"""a{x=~`\d`, y!='"'}""", [r'a{x=~"\\d",y!="\""}'], 0),
    ],
)
def test_keywords_ranges_and_escapes_are_not_misread(text, selectors, average_s):
    query = parse_query(text)
    assert (query.selectors, query.average_s) == (selectors, average_s)


def test_each_side_of_an_or_is_checked_for_staleness_by_itself():
    assert parse_query('a or b{c="d"}').alternatives == ["a{}", 'b{c="d"}']
    assert parse_query("a or on (c) b").alternatives == ["a or on (c) b"]
