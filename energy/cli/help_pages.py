"""What each `--help` says besides its options' own texts: a summary, examples and headings."""

from typing import NamedTuple


class Page(NamedTuple):
    summary: str
    examples: dict[str, str]  # by what each does; without the leading `energy`
    groups: dict[str, str]  # under each heading, its commands or its options without dashes


_RUN = {
    "Model": "model dtype quantize trust-remote-code",
    "Work": "batch rate workload prompt-tokens new-tokens prompts seed",
    "Hardware and engine": "backend device engine engine-path engine-option mode",
    "Power sensor": "meter gpus prometheus query",
    "A server that is already running": "url timeout precision params",
    "Duration and accuracy": "window repeats tolerance max-time warm-up",
    "GPU settings, restored afterwards": "power-limit gpu-clock",
    "Output": "out label resume format",
}
_TARGETS = {
    "Find the cheapest batch that is fast enough": "max-ms-per-token max-ttft-ms max-latency-s"
}
_RATE = {"Predict the energy at your request rate": "rate new-tokens prompt-tokens idle-w"}
_PRICES = {"Cost and CO2": "price-per-kwh gco2-per-kwh pue"}
_LOG = {
    "If the log's layout is not recognised": (
        "column device devices period time-column time-unit zone dates decimal"
    )
}
_LAPTOP, _SERVER = "m5-pro-qwen2.5-1.5b", "h100-llama3.1-8b"  # shipped runs

# By command. Each is the function of that name in the file of that name; its docstring follows the
# summary.
PAGES = {
    "": Page(
        "Measure what one LLM token costs in joules, and what batching saves.",
        {
            "Start here: see what this machine can measure": "doctor",
            "Then measure it": "run",
            "Or read a published run, with no hardware needed": f"report {_LAPTOP}",
            "Every command has options and examples of its own": "run --help",
        },
        {
            "Measure": "doctor run study measure",
            "Watch and tune a server": "watch tune",
            "Read results": "report compare table plot roofline integrate",
            "Publish": "share dataset",
        },
    ),
    "doctor": Page(
        "Show what this machine can measure, and the command to run.",
        {
            "Check this machine": "doctor",
            "Also try a cluster's power readings": "doctor --prometheus http://localhost:9090",
        },
        {"Power from another machine": "prometheus query", "Output": "format"},
    ),
    "run": Page(
        "Measure the energy per token at several batch sizes.",
        {
            "A small model from Hugging Face, at batch sizes 1 to 8": "run",
            "A model that Ollama or LM Studio already has": "run --model llama3.2:3b",
            "A running server": "run --url http://localhost:8000 --batch 1..8,16..256x2",
        },
        _RUN,
    ),
    "study": Page(
        "Measure a grid of settings from a file, here or on Slurm.",
        {
            "List the runs, and their duration": "study grid.toml --out runs/grid --dry-run",
            "Measure them, or continue": "study grid.toml --out runs/grid",
        },
        {"How to run it": "dry-run slurm remeasure", "Output": "out format"},
    ),
    "measure": Page(
        "Measure the energy that any command uses.",
        {"A script that generates 1000 tokens": "measure --tokens 1000 -- python generate.py"},
        {"Power sensor": "meter boundary gpus prometheus query", "Output": "tokens format"},
    ),
    "watch": Page(
        "Measure the energy per token of a server's real traffic.",
        {
            "A running server, for 30 minutes": "watch --url http://localhost:8000 --duration 30m",
            "Ollama, which has no token counters: point its clients at port 11435": (
                "watch --url http://localhost:11434 --listen 11435"
            ),
            "Last week, from Prometheus": "watch --prometheus http://localhost:9090 --since 7d",
        },
        {
            "A running server": "url duration listen export",
            "Past traffic": "prometheus since until model log power-log",
            "Power sensor": "meter gpus boundary query idle-w",
            **_PRICES,
            "Output": "out label plot kind html format",
            **_LOG,
        },
    ),
    "tune": Page(
        "Find the GPU power limit or clock that uses the least energy.",
        {
            "At batch size 8": "tune --batch 8 --out runs/tune",
            "Accept at most 5% less speed": "tune --batch 8 --max-slowdown 5 --out runs/tune",
        },
        {"Goal": "max-slowdown", **_RUN},
    ),
    "report": Page(
        "Show one run in full: its savings, limits and plots.",
        {
            "A published run; `energy dataset list` shows the others": f"report {_LAPTOP}",
            "Your own run, as a page with plots": "report runs/my-run --html my-run.html",
            "At two requests a minute": f"report {_LAPTOP} --rate 2/min --new-tokens 500",
        },
        {
            "Which part of the source": "run boundary workload",
            **_TARGETS,
            **_RATE,
            "More findings": "predict max-slowdown methods",
            **_PRICES,
            "Output": "plot kind html format",
            "Add a wall meter's log": "power-log out offset",
            **_LOG,
        },
    ),
    "compare": Page(
        "Put runs side by side, and explain the difference.",
        {
            "Two GPUs at batch size 64": f"compare {_SERVER} b200-llama3.1-8b --at 64",
            "Fail a build that uses over 5% more energy": "compare old/ new/ --fail-above 5",
        },
        {
            "What to compare": "run at where boundary",
            **_TARGETS,
            **_RATE,
            **_PRICES,
            "Output": "plot kind html format fail-above",
        },
    ),
    "table": Page(
        "Put many runs in one table, averaging repeated runs.",
        {
            "Two published runs": f"table {_LAPTOP} m5-pro-qwen2.5-7b --where batch=1,2,8",
            "A study, for a paper": "table runs/grid --rows model,precision --format latex",
        },
        {
            "Which results": "where boundary",
            "Layout": "rows columns value baseline",
            "Output": "format",
        },
    ),
    "plot": Page(
        "Draw many runs in one figure, averaging repeated runs.",
        {
            "Two published runs": f"plot {_LAPTOP} {_SERVER} --out two.png",
            "A study, for a paper": "plot runs/grid --hue precision --paper --out figure.pdf",
        },
        {
            "Which results": "where boundary",
            "Layout": "x y hue col row",
            "Output": "out paper size dpi",
        },
    ),
    "roofline": Page(
        "Calculate a model's top speed on a device, without running it.",
        {
            "A 70B model in 4 bits": "roofline --device B200 --params 70 --bits 4",
            "How close a run came to its limits": f"roofline {_SERVER} --context 1000",
        },
        {
            "Hardware": "device list devices bandwidth tflops compute",
            "Model": "model params active-params bits kv-bytes-per-token context",
            "A measured speed": "run tokens-per-s",
            "Output": "plot format",
        },
    ),
    "integrate": Page(
        "Add up the energy in another program's power log.",
        {
            "A whole log": "integrate nvidia-smi.csv",
            "One minute of it, per token": "integrate plug.csv --from 30 --to 90 --tokens 5000",
        },
        {"Which part of the log": "from to", "Output": "tokens boundary plot format", **_LOG},
    ),
    "share": Page(
        "Check a run, and pack it into a zip to send to this project.",
        {"Write my-run.zip, to attach to an issue": "share runs/my-run"},
        {"Output": "out"},
    ),
    "dataset": Page(
        "List the published runs; build and check CSV datasets.",
        {
            "See which runs come with this tool": "dataset list",
            "Make a dataset of your runs": "dataset build runs/grid --out my-dataset",
        },
        {"Commands": "list build check"},
    ),
    "dataset list": Page(
        "Show the published runs that come with this tool.",
        {
            "Who measured them": "dataset list",
            "The runs on an H100": 'dataset list --where "device=*H100*"',
        },
        {"Which runs": "where all", "Output": "format"},
    ),
    "dataset build": Page(
        "Combine runs into one CSV, with its schema and documentation.",
        {
            "Two published runs": f"dataset build {_LAPTOP} {_SERVER} --out two-runs",
            "A study with its samples": "dataset build runs/grid --include-raw --out my-dataset",
        },
        {
            "What to include": "include-rounds include-raw include-estimated",
            "Credit": "title creator license",
            "Output": "out",
        },
    ),
    "dataset check": Page(
        "Recompute figures from their samples, and list every problem.",
        {
            "A dataset, before you publish it": "dataset check my-dataset",
            "A run that someone sent": "dataset check their-run.zip",
        },
        {"Output": "format"},
    ),
}
