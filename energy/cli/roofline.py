"""`energy roofline`."""

import math
from dataclasses import dataclass
from typing import Annotated

import pandas as pd
import typer

from energy.cli import options
from energy.cli.options import Format, option, positive, switch, with_groups
from energy.cli.printing import emit
from energy.cli.results import print_summary, write_plot
from energy.errors import UsageError
from energy.flags import join_flags
from energy.report.text.grids import Grid, Summary
from energy.report.text.roofline import summarise_roofline
from energy.report.text.roofline_options import RoofOptions, roofline_from
from energy.results.formats import to_csv, to_json
from energy.results.roofs import flag_above_roof, roof_shares
from energy.results.rows import flags_of, known, measured, rows_of
from energy.results.sweeps import one_sweep
from energy.sources.load import open_run
from energy.specs.devices import FORMATS, devices
from energy.words import count, figure

_FIGURES = (
    *("ridge_flops_per_byte", "critical_batch", "critical_batch_with_kv"),
    *("critical_batch_all_experts", "max_tokens_per_s_batch1", "max_tokens_per_s_compute"),
    *("max_tokens_per_s_kv", "bandwidth_gb_s", "tflops", "n_devices", "params_b"),
    *("active_params_b", "weight_bytes", "kv_bytes_per_token", "context"),
)


@dataclass(frozen=True)
class RoofGroup(RoofOptions):
    device: Annotated[str | None, option("NAME", "A device from --list.")] = None
    devices: Annotated[
        int | None, positive("N", "How many devices share the model. Default: 1.")
    ] = None
    bandwidth: Annotated[float | None, positive("GB/S", "One device's memory bandwidth.")] = None
    tflops: Annotated[float | None, positive("N", "One device's dense TFLOP/s.")] = None
    compute: Annotated[
        str | None, option("FORMAT", "Use --device's fp32, bf16, fp8 or fp4 figure.")
    ] = None
    model: Annotated[
        str | None, option("NAME", "A Hugging Face name, a folder, a GGUF file, or random:NAME.")
    ] = None
    params: Annotated[float | None, positive("BILLIONS", "The model's parameter count.")] = None
    active_params: Annotated[
        float | None,
        positive("BILLIONS", "The parameters that each token uses, in a mixture of experts."),
    ] = None
    bits: Annotated[
        float | None, positive("N", "Bits per weight. Default: the model's, or 16.")
    ] = None
    kv_bytes_per_token: Annotated[
        float | None, positive("N", "The KV cache's bytes for each token.")
    ] = None
    context: Annotated[
        int | None, positive("TOKENS", "Tokens in each sequence. Default: the run's, or 1024.")
    ] = None


@with_groups
def roofline(
    *,
    source: Annotated[
        str | None,
        typer.Argument(
            help="A run, to use its device and model and show how close it came to their limits."
        ),
    ] = None,
    run: options.RunOption = None,
    given: RoofGroup,
    tokens_per_s: Annotated[
        float | None, positive("N", "Show the smallest batch that could reach this speed.")
    ] = None,
    list_devices: Annotated[bool, switch("--list", "List the known devices.")] = False,
    plot: options.PlotOption = None,
    output: options.FormatOption = Format.table,
) -> None:
    """Also the critical batch: the size at which compute, not memory, starts to limit speed."""
    if list_devices:
        return _list_devices(output)
    if not (source or given.device or given.bandwidth):
        raise UsageError(
            "A roofline needs a device.", "Give --device NAME, --bandwidth GB/S, or a run."
        )
    if run and not source:
        raise UsageError("--run chooses among a source's runs.", "Name the source too.")
    sweep = one_sweep(open_run(source, run).results) if source else None
    roofs, heading = roofline_from(given, [] if sweep is None else rows_of(sweep))
    rows = [] if sweep is None else measured(rows_of(flag_above_roof(sweep, roofs)))
    unbatched = [r for r in rows if not known(r["batch"]) and not known(r["achieved_batch"])]
    speed = tokens_per_s or max((row["tokens_per_s"] for row in unbatched), default=math.nan)
    flags = {"above_roof"} if (tokens_per_s or 0) > roofs.max_tokens_per_s_compute else set()
    flags |= flags_of(*rows) - {"estimated", "noisy"}  # which speak of energy
    summary = summarise_roofline(roofs, heading, rows, speed, flags)
    if plot:
        from energy.report.plots.roofline import draw_roofline  # matplotlib is slow to load

        about = "; ".join(text for label, text in summary.heading if label != "Assumed") + "."
        write_plot(plot, None, {"roofline": lambda: draw_roofline(roofs, rows, about)})
    if output is Format.table:
        return print_summary(summary)
    document = {name: getattr(roofs, name) for name in _FIGURES}
    document |= {"min_implied_batch": roofs.min_implied_batch(speed), "flags": join_flags(flags)}
    shares = [
        {name: row[name] for name in ("batch", "rate_per_s", "tokens_per_s", "flags")}
        | dict(zip(("bandwidth_share", "compute_share"), roof_shares(row, roofs), strict=True))
        for row in rows
    ]
    if output is Format.json:
        emit(to_json(document | {"assumed": roofs.assumed, "shares": shares}))
    else:
        emit(to_csv(pd.DataFrame([document | share for share in shares] or [document])))


def _list_devices(output: Format) -> None:
    rows = [
        [d.name, d.bandwidth_gb_s, *map(d.tflops.get, FORMATS), d.memory_gb, d.power_w, d.source]
        for d in devices()
    ]
    figures = ["bandwidth_gb_s", *(f"{name}_tflops" for name in FORMATS), "memory_gb", "power_w"]
    table = pd.DataFrame(rows, columns=["device", *figures, "source"])
    if output is Format.json:
        emit(to_json({"devices": table.to_dict("records")}))
    elif output is Format.csv:
        emit(to_csv(table))
    else:
        cells = [
            [name, *map(figure, roofs), count(memory_gb), count(power_w)]
            for name, *roofs, memory_gb, power_w, _ in table.to_numpy()
        ]
        grid = Grid(["Device", "GB/s", *FORMATS, "GB", "W"], cells, labelled=True)
        note = "From secondary sources: bandwidth, dense TFLOP/s by format, memory and rated power."
        print_summary(Summary("Devices", [], [grid], note))
