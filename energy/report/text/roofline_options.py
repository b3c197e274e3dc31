"""A roofline from the options of `energy roofline`. What the user gives outranks a run's own."""

import math
from dataclasses import dataclass, replace

from energy.errors import UsageError
from energy.report.text.grids import Lines
from energy.report.text.subject import summary_line
from energy.results.roofs import Roofline, roofline_of
from energy.results.rows import Row, first_known, measured
from energy.specs.devices import choose_device
from energy.specs.gguf import open_gguf
from energy.specs.gguf_files import is_gguf
from energy.specs.models import model_size, precision_bits
from energy.sweep.apps import find_app_model
from energy.words import count, listed
from energy.workloads import workload_of

USUAL_BITS, USUAL_CONTEXT = 16, 1024


@dataclass(frozen=True)
class RoofOptions:
    """The options of `energy roofline`. None is one that was not given."""

    device: str | None = None
    devices: int | None = None
    bandwidth: float | None = None
    tflops: float | None = None
    compute: str | None = None
    model: str | None = None
    params: float | None = None  # billions
    active_params: float | None = None
    bits: float | None = None
    kv_bytes_per_token: float | None = None
    context: int | None = None


def roofline_from(given: RoofOptions, rows: list[Row]) -> tuple[Roofline, Lines]:
    """The roofline, and a heading that names what it is of. `rows` are a run's, or empty."""
    if given.model and given.params:
        raise UsageError("--model and --params both give the model's size.", "Leave one out.")
    if given.compute and (not given.device or given.tflops):
        raise UsageError(
            "--compute picks one of a --device's published FLOP/s.", "Give --device, not --tflops."
        )
    if given.bits and given.bits > 64:
        raise UsageError(f"No weight has {given.bits:g} bits.", "Give --bits as 4, 8, 16 or so.")
    roofs, heading = Roofline(), []
    if rows:
        row = (measured(rows) or rows)[0]
        if not workload_of(row["workload"]).has_prompt:
            raise UsageError(
                "The roofline is for language models, and this run classifies images.",
                "Put it beside a run of decoding with `energy compare`.",
            )
        roofs, heading = roofline_of(row), [("Run", summary_line(row))]
    roofs = _with_model(roofs, given, bool(rows))
    if given.device:
        roofs, about = _with_device(roofs, given, given.device)
        heading.append(("Device", about))
    if given.model:
        origin = "config" if "weight_bytes" in roofs.assumed and not given.bits else "files"
        heading.append(("Model", f"{given.model}, sized from its {origin}"))
    overruled = {"bandwidth_gb_s": given.bandwidth, "tflops": given.tflops}
    assumed = {name: text for name, text in roofs.assumed.items() if not overruled.get(name)}
    return replace(
        roofs,
        bandwidth_gb_s=given.bandwidth or roofs.bandwidth_gb_s,
        tflops=given.tflops or roofs.tflops,
        n_devices=given.devices or roofs.n_devices,
        kv_bytes_per_token=given.kv_bytes_per_token or roofs.kv_bytes_per_token,
        context=given.context or (roofs.context if rows else USUAL_CONTEXT),
        assumed=assumed,
    ), heading


def _with_model(roofs: Roofline, given: RoofOptions, of_run: bool) -> Roofline:
    of_app = find_app_model(given.model) if given.model else None
    in_file = bool(of_app or (given.model and is_gguf(given.model)))
    if given.model and in_file:
        roofs = _with_gguf(roofs, of_app.gguf_file() if of_app else given.model)
    elif given.model:
        size = model_size(given.model)
        in_file = size.stored_bytes is not None
        if not (given.bits or size.bits or in_file):
            raise UsageError(
                f"{given.model} does not say how many bits a weight has.", "Give --bits."
            )
        bits = given.bits or size.bits or 8 * (size.stored_bytes or 0) / size.params
        roofs = replace(
            roofs,
            bits=bits,
            params_b=size.params / 1e9,
            active_params_b=(size.active_params or math.nan) / 1e9,
            weight_bytes=size.stored_bytes or math.nan,
            assumed={name: text for name, text in roofs.assumed.items() if name != "weight_bytes"},
            # Quantising the weights leaves the cache at 16 bits.
            kv_bytes_per_token=(size.kv_values_per_token or math.nan) * max(bits, 16) / 8,
        )
    elif given.params:
        roofs = replace(roofs, params_b=given.params, active_params_b=math.nan)
    if given.bits or (not in_file and (given.model or given.params or not of_run)):
        bits = given.bits or first_known(roofs.bits, USUAL_BITS)
        assumed = {**roofs.assumed, "weight_bytes": f"weights of {count(bits)} bits each"}
        roofs = replace(
            roofs, bits=bits, weight_bytes=1e9 * roofs.params_b * bits / 8, assumed=assumed
        )
    if given.active_params:
        if not given.active_params <= roofs.params_b:
            raise UsageError("--active-params is a part of --params.", "Give both, in billions.")
        roofs = replace(roofs, active_params_b=given.active_params)
    return roofs


def _with_gguf(roofs: Roofline, name: str) -> Roofline:
    model = open_gguf(name)
    return replace(
        roofs,
        bits=precision_bits(model.precision) or 8 * model.weight_bytes / model.params,
        weight_bytes=model.weight_bytes,
        params_b=model.params / 1e9,
        active_params_b=(model.active_params or math.nan) / 1e9,
        kv_bytes_per_token=model.kv_values_per_token * USUAL_BITS / 8 or math.nan,
        assumed={field: text for field, text in roofs.assumed.items() if field != "weight_bytes"},
    )


def _with_device(roofs: Roofline, given: RoofOptions, name: str) -> tuple[Roofline, str]:
    device = choose_device(name)
    if not (device.bandwidth_gb_s or given.bandwidth):
        raise UsageError(
            f"There is no verified bandwidth for the {device.name}.",
            "Give it with --bandwidth GB/S.",
        )
    kind = given.compute or device.compute_format(first_known(roofs.bits, USUAL_BITS))
    if given.compute and kind not in device.tflops:
        has = f"Choose {listed(device.tflops, 'or')}, or give" if device.tflops else "Give"
        raise UsageError(f"There is no {kind} figure for the {device.name}.", f"{has} --tflops.")
    assumed = {name: text for name, text in roofs.assumed.items() if name != "tflops"}
    assumed["bandwidth_gb_s"] = "the published bandwidth"
    if kind in device.tflops:
        assumed["tflops"] = f"the published {kind} FLOP/s"
    about = f"{device.name}. {device.note}" if device.note else device.name
    return replace(
        roofs,
        bandwidth_gb_s=device.bandwidth_gb_s or math.nan,
        tflops=device.tflops.get(kind, math.nan),
        assumed=assumed,
    ), about
