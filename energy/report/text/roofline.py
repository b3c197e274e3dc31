"""What is said of a roofline, as text."""

import math

from energy.report.text.grids import Grid, Lines, Summary, by_load
from energy.results.roofs import Roofline, roof_shares, roofline_of
from energy.results.rows import Row, flags_of, known, measured
from energy.results.sweeps import load_name
from energy.words import bounded, capital, count, figure, item, listed, percent
from energy.workloads import workload_of


def roof_share_lines(rows: list[Row]) -> Lines:
    """For a run's report: how close its smallest and its fastest load come to each roof."""
    timed = measured(rows, "tokens_per_s")
    if not timed or not workload_of(timed[0]["workload"]).has_prompt:
        return []
    roofs = roofline_of(timed[0])
    fastest = max(timed, key=lambda row: row["tokens_per_s"])
    parts = []
    for row in [fastest] if fastest is timed[0] else [timed[0], fastest]:
        shares = zip(roof_shares(row, roofs), ("bandwidth", "compute"), strict=True)
        if reached := [f"{percent(100 * s)} of the {name} limit" for s, name in shares if known(s)]:
            parts.append(f"{load_name(row)} reaches {listed(reached)}")
    texts = [f"{capital('; '.join(parts))}."] if parts else []
    if workload_of(fastest["workload"]).generates:
        if not known(fastest["batch"]) and not known(fastest["achieved_batch"]):
            texts.append(_implied(roofs, fastest["tokens_per_s"]))
        if known(roofs.critical_batch):
            texts.append(f"Compute becomes the limit at batch {figure(roofs.critical_batch)}.")
    if any(texts) and roofs.assumed:
        texts.append(f"This assumes {listed(roofs.assumed.values())}.")
    return [("Roofline", " ".join(filter(None, texts)) or _needs(roofs))]


def summarise_roofline(
    roofs: Roofline, heading: Lines, rows: list[Row], tokens_per_s: float, flags: set[str]
) -> Summary:
    """`rows` are a run's, if there is one; `tokens_per_s` is a speed to explain, or NaN."""
    lines = {
        "Bandwidth": _each(roofs, roofs.bandwidth_gb_s, "GB/s"),
        "Compute": _each(roofs, roofs.tflops, "TFLOP/s"),
        "Weights": _weights(roofs),
        "Assumed": listed(roofs.assumed.values()) if roofs.assumed else "",
    }
    heading = heading + [(label, text) for label, text in lines.items() if text]
    finding = " ".join(filter(None, [_verdict(roofs), _implied(roofs, tokens_per_s)]))
    if tokens_per_s > roofs.max_tokens_per_s_compute:
        finding += " But no batch gives that speed: it is above the compute limit."
    grids = [_shares(roofs, rows)] if measured(rows, "tokens_per_s") else []
    return Summary("Roofline", heading, grids, finding, _details(roofs), flags)


def _needs(roofs: Roofline) -> str:
    names = ("bandwidth_gb_s", "tflops", "params_b", "weight_bytes")
    missing = [name for name in names if not known(getattr(roofs, name))]
    return f"Needs {listed(missing or ['batch'])}."


def _each(roofs: Roofline, value: float, unit: str) -> str:
    many = f" on each of {count(roofs.n_devices)} devices" if roofs.n_devices > 1 else ""
    return f"{figure(value)} {unit}{many}" if known(value) else ""


def _weights(roofs: Roofline) -> str:
    if not known(roofs.weight_bytes):
        return ""
    text = f"{figure(roofs.weight_bytes / 1e9)} GB"
    if known(roofs.params_b):
        text += f", {figure(roofs.params_b)} billion parameters"
    if roofs.step_bytes < roofs.weight_bytes:
        active = f"{figure(roofs.active_params_b)} billion ({figure(roofs.step_bytes / 1e9)} GB)"
        text += f"; {active} are active"
    return text


def _verdict(roofs: Roofline) -> str:
    texts = []
    if known(roofs.max_tokens_per_s_batch1):
        texts.append(
            f"bandwidth allows one sequence {figure(roofs.max_tokens_per_s_batch1)} tokens/s"
        )
    if roofs.critical_batch <= 1:
        texts.append("computing limits speed at every batch size")
    elif known(roofs.critical_batch):
        texts.append(f"reading the weights limits speed up to batch {figure(roofs.critical_batch)}")
    if not texts:
        return "A speed limit needs a bandwidth and the model: --model, or --params and --bits."
    return f"By calculation, {listed(texts)}."


def _implied(roofs: Roofline, tokens_per_s: float) -> str:
    least = roofs.min_implied_batch(tokens_per_s)
    if not known(least):
        return ""
    sequences = f"{bounded(least, 'at least')} sequence{'s' if least >= 1.1 else ''}"
    return f"{figure(tokens_per_s)} tokens/s implies {sequences} at once."


def _details(roofs: Roofline) -> Lines:
    lines = []
    if known(roofs.max_tokens_per_s_batch1):
        lines.append(("Batch-1 limit", f"{figure(roofs.max_tokens_per_s_batch1)} tokens/s"))
    if known(roofs.max_tokens_per_s_compute):
        lines.append(("Compute limit", f"{figure(roofs.max_tokens_per_s_compute)} tokens/s"))
    if not known(roofs.ridge_flops_per_byte):
        lacking = "FLOP/s (--tflops)" if known(roofs.bandwidth_gb_s) else "bandwidth (--bandwidth)"
        lines.append(("Ridge point", f"Needs {lacking}, and so does the critical batch."))
    else:
        lines.append(("Ridge point", f"{figure(roofs.ridge_flops_per_byte)} FLOPs per byte"))
    if known(roofs.critical_batch):
        text = f"{figure(roofs.critical_batch)} without the KV cache"
        if roofs.step_bytes < roofs.weight_bytes:
            text += f"; {figure(roofs.critical_batch_all_experts)} once every expert is read"
        lines.append(("Critical batch", text))
    if known(roofs.max_tokens_per_s_batch1):
        lines.append(("With KV cache", _with_cache(roofs)))
    return lines


def _with_cache(roofs: Roofline) -> str:
    if not known(roofs.kv_bytes_per_token):
        return "Needs --model or --kv-bytes-per-token."
    if not known(roofs.context):
        return "Needs --context."
    at = f"At {count(roofs.context)} tokens of context"
    if known(roofs.critical_batch_with_kv):
        return f"{at}, the critical batch is {figure(roofs.critical_batch_with_kv)}."
    never = "there is no critical batch: " if roofs.critical_batch_with_kv == math.inf else ""
    most = figure(roofs.max_tokens_per_s_kv)
    return f"{at}, {never}bandwidth holds every batch below {most} tokens/s."


def _shares(roofs: Roofline, rows: list[Row]) -> Grid:
    return by_load(
        measured(rows, "tokens_per_s"),
        {
            f"{capital(item(rows[0]['workload']))}s/s": lambda row: figure(row["tokens_per_s"]),
            "Of bandwidth limit": lambda row: percent(100 * roof_shares(row, roofs)[0]),
            "Of compute limit": lambda row: percent(100 * roof_shares(row, roofs)[1]),
            "Notes": lambda row: "above_roof" if "above_roof" in flags_of(row) else "",
        },
    )
