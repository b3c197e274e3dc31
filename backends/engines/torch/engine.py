"""The torch engine: loads a model on one code path, and measures windows on it."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import perf_counter

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from energy import machine
from energy.backend import Description, Facts, Pace, Visit, Window
from energy.errors import EnergyError, TooLarge, first_line
from energy.settings import Settings, private
from energy.sweep.steady import seconds_of, steady_window, step_seconds
from energy.workloads import workload_of

from ..prompts.tokenizer import flags_for
from . import choice, device, model, probe
from .check import Reference
from .classify import Classify
from .cpu import move_to_huge_pages
from .loop import Loop
from .plain import ForwardPass, PlainDecode, PlainPrefill, PlainRequest
from .transformer import Transformer
from .tuned import TunedDecode, TunedPrefill, TunedRequest
from .work import Text, Work

# cuDNN plans each new length of a growing cache, for up to half a second.
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# The environment variables that a run records. The fact `threads` stands for their number.
_TUNED_BY = "PYTORCH_|TORCH_|OMP_(?!NUM_THREADS)|MKL_(?!NUM_THREADS)|ONEDNN_|DNNL_|CUBLAS|ATEN_"


class TorchEngine:
    loop: Loop

    def __init__(self, settings: Settings) -> None:
        self._settings, self._workload = settings, workload_of(settings.workload)
        self.device = device.choose(settings.backend, settings.device)
        self.target = device.target(settings.backend, self.device)
        self._info = model.read_model_info(settings)
        self._path_name = choice.path_name(settings, self._info, self.device)
        self._ran_out = False

    def load(self) -> Description:
        settings, info = self._settings, self._info
        dtype = device.choose_dtype(self.device, settings.dtype)
        prompts = None
        with self._on_device(EnergyError, "The model does not fit in memory."):
            loaded = model.load_model(info, self.device, dtype, settings)
            columns: Facts = {
                **machine.device_columns([device.name(self.device)]),
                "precision": model.precision(info, loaded, settings.quantize),
                "params_b": info.params / 1e9,
                "active_params_b": info.active_params and info.active_params / 1e9,
                "weight_bytes": model.weight_bytes(loaded),
            }
            if self._workload.has_prompt:
                text = self._set_up_text(loaded)
                columns["kv_bytes_per_token"], prompts = text.kv_bytes, text.source
            else:
                work = Classify(loaded, settings.seed)
                path = choice.choose_path(self._path_name, settings, loaded, 0)
                self.loop = Loop(work, path, Reference.of(work, None))
            del loaded
            columns["engine"] = f"torch/{self.loop.path.mode}"
            copy_gb_s, read_gb_s = probe.bandwidth_gb_s(self.device)
            columns["bandwidth_gb_s"] = round(max(copy_gb_s, read_gb_s), 2)
            columns["tflops"] = float(f"{probe.tflops(self.device, dtype):.4g}")
        facts: Facts = {
            "torch": str(torch.__version__),
            "cuda": torch.version.cuda,
            "hip": torch.version.hip,
            "transformers": transformers.__version__,
            "threads": torch.get_num_threads(),
            "model_revision": model.revision(info),
            "compute_precision": device.PRECISIONS[dtype],
            "copy_gb_s": round(copy_gb_s, 2),
            **private.variables(_TUNED_BY),
        }
        flags = {"plain_path"} if self._path_name == "plain" else set()
        if prompts:
            facts["prompt_set"] = prompts.name
            flags |= flags_for(settings, prompts, columns)
        return Description(columns, self.loop.path.mode, frozenset(flags), facts)

    def pace(self, batch: int) -> Pace | None:
        if not self._workload.has_prompt:
            return None
        with self.holding(batch) as loop:
            work, decodes = loop.work, self._workload.decode_only
            if not decodes:  # a first step is the prefill
                prefill_s = seconds_of(lambda: loop.run(1))
                steps = min(work.segment_steps, 8)
                rest_s = max(seconds_of(lambda: loop.run(steps)) - prefill_s, 0)
                return Pace(prefill_s / batch, rest_s / max(steps - 1, 1))
            step_s = step_seconds(loop.run, work.segment_steps)
            loop.release()
            work.clear()
            began_s = perf_counter()
            work.prepare(1)
            device.synchronise(self.device)
            prefill_s = perf_counter() - began_s
        return Pace(prefill_s, step_s, prefills_per_visit=int(self._path_name == "plain"))

    def window(self, visit: Visit) -> Window:
        assert visit.batch
        with self.holding(visit.batch) as loop:
            steps, tokens = loop.work.segment_steps, visit.batch * loop.work.tokens_per_sequence
            if self._workload.whole_requests:
                # Part of a request draws other power than the whole, and a sensor lags.
                return steady_window(visit, lambda _: loop.run(steps), 1, steps * tokens)
            return steady_window(visit, loop.run, steps, tokens)

    @contextmanager
    def holding(self, batch: int) -> Iterator[Loop]:
        """Make the loop serve this batch; afterwards, confirm the steps that it ran."""
        with self._on_device(TooLarge, f"Batch {batch} does not fit in memory."):
            self.loop.release()
            if self._ran_out:  # what the failed batch did get would crowd the smaller ones out
                self.loop.work.clear()
                gc.collect()
                self._ran_out = False
            need, free = self.loop.work.bytes_needed(batch), device.free_bytes(self.device)
            if need > 0.95 * free:
                raise TooLarge(
                    f"Batch {batch} needs about {need / 1e9:.3g} GB more memory, "
                    f"and {free / 1e9:.3g} GB is free.",
                    "Use a smaller batch, model or context.",
                )
            self.loop.prepare(batch)
            yield self.loop
            self.loop.confirm()

    def close(self) -> None:
        with suppress(RuntimeError):  # the device may be lost, or its context broken
            if "loop" in vars(self):
                vars(self).pop("loop").release()
        gc.collect()
        with suppress(RuntimeError):
            device.free_bytes(self.device)  # hands cached memory back

    def _set_up_text(self, loaded: model.Model) -> Text:
        settings, forward = self._settings, ForwardPass(loaded)
        text = Text.of(loaded, settings, *forward.cache_sizes())
        work: Work = (PlainDecode if text.new_tokens else PlainPrefill)(forward, text)
        reference = Reference.of(work, text, quantised=bool(settings.quantize))
        if self._path_name == "plain" and isinstance(work, PlainDecode):
            reference.check_cache(work, forward, text)
        work.release()
        path = choice.choose_path(self._path_name, settings, loaded, text.length)
        if path.name != "plain":
            net = Transformer(loaded, text.length, path)
            if path.planned:
                move_to_huge_pages(net.linears())
            decode = TunedRequest if self._workload.whole_requests else TunedDecode
            work = (decode if text.new_tokens else TunedPrefill)(net, text)
        elif self._workload.whole_requests:
            work = PlainRequest(forward, text)
        self.loop = Loop(work, path, reference)
        return text

    @contextmanager
    def _on_device(self, full: type[EnergyError], cause: str) -> Iterator[None]:
        """Work on the chosen device, with torch's failures turned into ours."""
        try:
            with torch.no_grad(), model.quiet(), ExitStack() as stack:
                if self.device.type == "cuda":
                    stack.enter_context(torch.cuda.device(self.device))
                if self._path_name == "plain":
                    stack.enter_context(sdpa_kernel(_WITHOUT_CUDNN))
                yield
        except Exception as error:
            if device.is_out_of_memory(error):
                self._ran_out = True
                raise full(cause, "Use a smaller batch, model or context.") from error
            if isinstance(error, EnergyError):
                raise
            raise EnergyError(
                f"The model failed on {self.device}: {first_line(error)}.",
                "Check the device with `energy doctor`, or try another --model or --dtype.",
            ) from error
