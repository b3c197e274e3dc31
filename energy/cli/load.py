"""`--rate`, for `energy report` and `energy compare` alike."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated

from energy.cli.options import FileGroup, Format, option, refuse_given
from energy.cli.results import show, write_files
from energy.errors import UsageError
from energy.findings.cost import Tariff
from energy.findings.limits import Targets
from energy.findings.load import break_evens
from energy.report.load import load_rows, load_table
from energy.report.text.load import METHOD, SAID_IN_THE_TEXT, summarise_load
from energy.results.formats import to_records
from energy.results.rows import table_of
from energy.settings.batches import PREDICTED_RATES, parse_rates
from energy.sources.origins import with_origins
from energy.sources.runs import folders_of
from energy.sources.services import Requests, parse_idle, services_of
from energy.sources.sides import Side

PLOT = "load"


@dataclass(frozen=True)
class LoadGroup:
    rate: Annotated[
        list[str] | None,
        option("RATES", "Predict for this many requests: 0.5 (a second), 2/min, 100/h, or a list."),
    ] = None
    new_tokens: Annotated[
        int | None, option("N", "With --rate: an answer's length. Default: the run's.")
    ] = None
    prompt_tokens: Annotated[
        int | None, option("N", "With --rate: a prompt's length; 0 leaves prompts out.")
    ] = None
    idle_w: Annotated[
        list[str] | None,
        option(
            "W",
            "Idle power, for --rate or a watch. For several runs give one each, with `own` for the "
            "one that a run recorded: 2.1,own,70.",
        ),
    ] = None

    def __post_init__(self) -> None:
        parse_idle(self.idle_w)
        if not self.rate:
            refuse_given(
                asdict(self.requests), "belongs to --rate.", "Add one, as in --rate 2/min."
            )

    @property
    def requests(self) -> Requests:
        return Requests(self.new_tokens, self.prompt_tokens)

    def check(self, files: FileGroup, **others: object) -> None:
        """`others` are the options that choose loads in another way."""
        if self.rate:
            refuse_given(others, "does not go with --rate.", "Use two commands.")
        if files.kind and (files.kind == PLOT) != bool(self.rate):
            raise UsageError(
                f"--kind {files.kind} {'does not go with' if self.rate else 'needs'} --rate.",
                "Leave out --kind." if self.rate else "Add one, as in --rate 2/min.",
            )


def show_load(
    sides: list[Side],
    given: LoadGroup,
    targets: Targets,
    tariff: Tariff | None,
    files: FileGroup,
    output: Format,
) -> None:
    rates = parse_rates(given.rate or (), PREDICTED_RATES)
    services = services_of(sides, given.requests, given.idle_w)
    rows = load_rows(services, rates, targets, tariff)
    crossings = break_evens(services[0], services[1], targets) if len(services) == 2 else []
    summary = summarise_load(services, rows, crossings, targets, tariff)
    if files.plot or files.html:
        from energy.report.plots.load import draw_load  # seaborn is slow to load

        runs = [run for side in sides for run in side.runs]
        plots = {PLOT: partial(draw_load, services, rates, targets)}
        write_files(files, summary, plots, with_origins(runs), folders_of(runs), METHOD)
    table = load_table(rows)
    more: dict[str, object] = {"at_load": to_records(table)}
    if len(services) == 2:
        more["break_even_rate_per_s"] = crossings[0].rate_per_s if crossings else None
        more["break_evens"] = list(map(asdict, crossings))
    more["notes"] = [f"{label}: {text}" for label, text in summary.details]
    swept = table_of(row for service in services for row in service.rows)
    summary.flags -= SAID_IN_THE_TEXT
    show(summary, table if output is Format.csv else swept, output, None, **more)
