"""The prometheus meter, against a real Prometheus that scrapes two stand-in exporters."""

import json
import shlex
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter, sleep
from types import SimpleNamespace

import pytest
from pytest import approx

import energy
from energy.backend import Target
from energy.errors import EnergyError
from energy.settings import Settings
from energy.store.folder import read_windows
from energy.sweep.runner import Runner
from energy_backends.meters.prometheus import meter as prometheus
from energy_backends.meters.prometheus.promql import Prometheus
from fakes.exporter import Exporter
from fakes.openai_server import MockServer

pytestmark = pytest.mark.slow

OLD, NEW = "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_BOARD_POWER_WATTS"
UPDATE_S, SCRAPE_S = 0.5, 0.2
IDLE_W = {"GPU-aaaa": 50, "GPU-bbbb": 60, "GPU-cccc": 70}
BUSY_W = {"GPU-aaaa": 300, "GPU-bbbb": 350, "GPU-cccc": 400}


@pytest.fixture(scope="module")
def running_cluster(program, tmp_path_factory):
    """Two hosts. The second runs exporter 4.9, and has one board, cut into three MIG slices."""
    with ExitStack() as stack:
        server = stack.enter_context(closing(MockServer()))

        def watts(uuid):
            busy = server.steps and perf_counter() - server.steps[-1][0] < 0.2
            return (BUSY_W if busy else IDLE_W)[uuid]

        hosts = {"node-one": {"GPU-aaaa": 0, "GPU-bbbb": 0}, "node-two": {"GPU-cccc": 3}}
        exporters = [
            stack.enter_context(
                closing(Exporter(host, boards, watts, UPDATE_S, host == "node-two"))
            )
            for host, boards in hosts.items()
        ]
        targets = [f"127.0.0.1:{exporter.port}" for exporter in exporters]
        job = {"job_name": "dcgm", "scrape_interval": f"{1000 * SCRAPE_S:.0f}ms"}
        config = tmp_path_factory.mktemp("prometheus") / "config.yml"
        config.write_text(
            json.dumps({"scrape_configs": [job | {"static_configs": [{"targets": targets}]}]})
        )
        options = [f"--config.file={config}", f"--storage.tsdb.path={config.parent / 'data'}"]
        command = ["prometheus", *options, "--web.listen-address=127.0.0.1:{port}"]
        url = stack.enter_context(program(command, "/-/ready"))
        wait_for(url, "count(changes(rack_watts[1m]) > 5) == 2")
        yield SimpleNamespace(url=url, server=server, exporters=exporters)


@pytest.fixture
def cluster(running_cluster):
    """The cluster, once it has come to rest after the test before."""
    at_rest = f"abs(sum(max by (UUID) ({OLD} or {NEW})) - 180) < 1"
    wait_for(running_cluster.url, at_rest)
    return running_cluster


def wait_for(url, query):
    deadline_s = perf_counter() + 60
    while not Prometheus(url).now(query):
        assert perf_counter() < deadline_s
        sleep(0.05)


def meter(url, **settings):
    return closing(prometheus.PrometheusMeter(Target("any"), Settings(prometheus=url, **settings)))


def poll_until_it_fails(started):
    for _ in range(600):
        started.poll()
        sleep(0.05)


def first_watts(started):
    return sum(dict(reading[::2] for reading in started.poll()).values())


@pytest.mark.parametrize(
    ("settings", "boundary", "watts"),
    [
        ({"query": prometheus.DEFAULT_QUERY}, "gpu", 180),
        ({"query": prometheus.DEFAULT_QUERY, "gpus": ("0",)}, "gpu", 120),
        ({"gpus": ("1",)}, "gpu", 60),
        ({"gpus": ("GPU-bbbb",)}, "gpu", 60),
        ({"query": NEW + '{hostname="node-two"} # one host'}, "gpu", 70),
        ({"query": OLD + r'{Hostname=~`node-\w+`,instance=~"127\\.0.*"}'}, "gpu", 110),
        ({"query": f"avg_over_time({OLD}[1s])"}, "gpu", 110),
        ({"query": "sum(ipmi_dcmi_power_consumption_watts)"}, "wall", 1800),
        ({"query": "system=rack_watts / 2"}, "system", 2000),
    ],
)
def test_each_device_counts_once_at_the_exporters_own_period(cluster, settings, boundary, watts):
    with meter(cluster.url, **settings) as started:
        sensor = started.sensor()
        assert first_watts(started) == approx(watts, abs=0.5)
    assert list(sensor.boundaries) == [boundary]
    assert "assumed_boundary" not in sensor.flags
    assert sensor.update_s == approx(UPDATE_S, rel=0.25)
    assert sensor.lag_s > UPDATE_S + SCRAPE_S


@pytest.mark.parametrize(
    ("query", "watts"),
    [
        ("rate(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION[2s]) / 1000", 110),
        ("rate(DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL[2s])", 70),
    ],
)
def test_the_energy_counter_serves_as_a_rate_and_its_span_is_waited_for(cluster, query, watts):
    with meter(cluster.url, query=query) as started:
        assert first_watts(started) == approx(watts, rel=0.3)  # four updates, give or take one
        assert started.sensor().lag_s > 2 + UPDATE_S
        assert "assumed_boundary" not in started.sensor().flags


@pytest.mark.parametrize("gpus", [(), ("0",)])
def test_several_hosts_are_listed_with_a_query_that_picks_one(cluster, gpus):
    with pytest.raises(energy.EnergyError, match="2 hosts: node-one, node-two") as refusal:
        meter(cluster.url, gpus=gpus)
    query = shlex.split(refusal.value.remedy.partition("--query")[2])[0]
    with meter(cluster.url, query=query) as started:
        assert first_watts(started) == approx(70, abs=0.5)


def test_an_engines_own_gpus_are_metered_alone_and_identified(cluster):
    target = Target("cuda", gpu_uuids=("GPU-aaaa", "cccc"))
    with closing(prometheus.PrometheusMeter(target, Settings(prometheus=cluster.url))) as started:
        assert first_watts(started) == approx(120, abs=0.5)
        assert sorted(started.conditions().cards) == ["GPU-aaaa", "GPU-cccc"]


def test_an_unknown_metrics_boundary_is_flagged_as_assumed(cluster):
    with meter(cluster.url, query="rack_watts") as started:
        assert "assumed_boundary" in started.sensor().flags


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"query": "no_such_watts"}, "no recent values"),
        ({"query": "rack_watts < 0"}, "no recent values"),
        ({"query": "sum(rack_watts"}, "not PromQL"),
        ({"query": "rack_watts + on (job) rack_watts"}, "cannot run the query"),
        ({"query": NEW + '{Hostname="node-two"}'}, "`Hostname` is `hostname`"),
        ({"query": "rate(DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL[2s]) / 1e3"}, "not millijoules"),
        ({"query": "rack_watts[1m]"}, "one current value"),
        ({"query": "1000 * DCGM_FI_DEV_POWER_USAGE"}, "impossible as watts"),
        ({"query": "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"}, "counts energy"),
        ({"gpus": ("0", "7")}, "no power for 1 of the GPUs"),
    ],
)
def test_a_query_that_gives_no_power_is_refused(cluster, settings, message):
    with pytest.raises(EnergyError, match=message):
        meter(cluster.url, **settings)


def test_a_sweep_gets_the_exporters_known_energy_and_resumes_only_with_its_query(
    cluster, sweep, cli, monkeypatch
):
    url = cluster.url.replace("//", "//someone:hush@")
    power, gpus = ("--prometheus", url, "--query", f"{OLD} or {NEW}"), ("GPU-aaaa", "GPU-cccc")
    done = sweep(cluster.server.url, *power, "--gpus", ",".join(gpus), "--new-tokens", 20)
    assert done.returncode == 0, done.stderr
    row = energy.load("run").iloc[0]
    window = read_windows(Path("run"))[-2]  # the last is idle
    seconds = window["end_s"] - window["start_s"]
    tokens = cluster.server.tokens_between(window["start_s"], window["end_s"])
    assert row.j_per_token == approx(sum(map(BUSY_W.get, gpus)) * seconds / tokens, rel=0.02)
    assert row.idle_w == approx(sum(map(IDLE_W.get, gpus)), rel=0.02)
    assert seconds > 3 * UPDATE_S  # though --window asked for 0.05
    assert (row.device, row.n_devices, row.meter) == ("Simulated GPU", 2, "prometheus")
    stored = "".join(path.read_text() for path in Path("run").iterdir() if path.suffix != ".png")
    for personal in ("node-one", "GPU-aaaa", "hush"):
        assert personal not in stored + done.stdout + done.stderr

    resume = ("run", "--resume", "run", "--repeats", 2, "--gpus", "GPU-bbbb,GPU-cccc")
    refused = cli(*resume, "--query", OLD)
    assert (refused.returncode, "another --query" in refused.stderr) == (2, True)
    monkeypatch.setattr(Runner, "run", lambda _: None)  # the cards are compared before any window
    assert cli(*resume, *power).returncode == 0
    assert "other_card" in energy.load("run")["flags"][0]


def test_a_host_that_drops_out_is_an_error_and_never_a_smaller_sum(cluster, monkeypatch):
    monkeypatch.setattr(prometheus, "OUTAGE_S", 0.5)
    with meter(cluster.url, query=f"{OLD} or {NEW}") as started, monkeypatch.context() as patch:
        patch.setattr(cluster.exporters[1], "up", False)
        with pytest.raises(EnergyError, match="only 2 of the 3 devices"):
            poll_until_it_fails(started)


def test_a_device_that_joins_is_an_error_and_never_a_larger_sum(cluster, monkeypatch):
    with meter(cluster.url, query=f"({OLD} or {NEW}) < 65") as started:
        monkeypatch.setitem(IDLE_W, "GPU-cccc", 40)
        with pytest.raises(EnergyError, match="another device"):
            poll_until_it_fails(started)
