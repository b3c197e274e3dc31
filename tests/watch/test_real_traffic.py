"""A real llama-server under OpenAI's own client, counted in every way at once."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from time import perf_counter, sleep

import pytest
from pytest import approx

from energy_backends.address import Address
from energy_backends.meters.prometheus.promql import Prometheus
from fakes.exporter import Exporter
from fakes.openai_server import free_port

pytestmark = pytest.mark.slow

DASHBOARD = Path(__file__).parents[2] / "examples/grafana.json"


@contextmanager
def watching(*options):
    """Gives a function that ends the watch, and returns its JSON."""
    words = [*map(str, options), "--meter=estimate", "--format=json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "energy", "watch", *words], **pipes) as watch:
        try:
            while "Recording to" not in (line := watch.stderr.readline()):
                assert line
            yield lambda: watch.send_signal(signal.SIGINT) or json.loads(watch.communicate()[0])
        finally:
            watch.kill()


def wait_for(prometheus, query):
    deadline_s = perf_counter() + 90
    while not prometheus.now(query):
        assert perf_counter() < deadline_s, query
        sleep(0.2)


def test_every_way_in_counts_the_clients_tokens(program, llama_server, tiny_gguf, cli):
    openai = pytest.importorskip("openai")
    listen, export = free_port(), free_port()
    with ExitStack() as stack:
        options = "--metrics", "--parallel=3", "--threads=1", "--ctx-size=1536", "--port={port}"
        words = [word for option in options for word in option.split("=")]
        url = stack.enter_context(program([llama_server, "-m", tiny_gguf, *words], "/health"))
        gpus = stack.enter_context(closing(Exporter("localhost", {"GPU-a": 0}, lambda _: 80, 0.5)))
        ports = url.rpartition(":")[2], gpus.port, export
        job = {
            "job_name": "all",
            "static_configs": [{"targets": [f"127.0.0.1:{p}" for p in ports]}],
        }
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
        Path("config.yml").write_text(json.dumps(config))
        command = [
            "prometheus",
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:{port}",
        ]
        past = stack.enter_context(program(command, "/-/ready"))
        scraped = stack.enter_context(watching("--url", url, "--out=scraped"))
        passed = stack.enter_context(watching("--url", url, "--listen", listen, "--export", export))
        prometheus = Prometheus(past)
        wait_for(prometheus, "count(count_over_time(up[1m]) > 5) == 3")
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{listen}/v1", api_key="none")

        def ask(number):
            asked = {"model": "tiny", "prompt": "a b " * number, "max_tokens": 40 + 9 * number}
            asked["extra_body"] = {"ignore_eos": True, "cache_prompt": False}
            sleep(0.4)
            if number % 2:
                return client.completions.create(**asked).usage
            usage = {"include_usage": True}
            return list(client.completions.create(**asked, stream=True, stream_options=usage))[
                -1
            ].usage

        with ThreadPoolExecutor(4) as pool:
            usages = list(pool.map(ask, range(1, 25)))
        tokens = [
            sum(getattr(u, name) for u in usages) for name in ("completion_tokens", "prompt_tokens")
        ]
        wait_for(prometheus, f"abs(sum(energy_watch_output_tokens_total) - {tokens[0]}) < 0.01")
        sleep(2)
        for panel in json.loads(DASHBOARD.read_text())["panels"]:
            query = re.sub(r"\$__\w+", "5m", panel["targets"][0]["expr"]).replace("$model", ".*")
            assert prometheus.now(query), panel["title"]
        page = Address.parse(f"127.0.0.1:{export}", "", "").fetch("/metrics", timeout_s=30)[1]
        subprocess.run(["promtool", "check", "metrics"], input=page, check=True)
        history = json.loads(
            cli("watch", "--prometheus", past, "--since=24h", "--format=json").stdout
        )
        for found in (history, scraped(), passed()):
            assert [found["output_tokens"], found["prompt_tokens"]] == tokens
        assert history["joules"] == approx(80 * history["seconds"], rel=0.05)
