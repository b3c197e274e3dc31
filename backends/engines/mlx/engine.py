"""The MLX engine: an mlx-lm model on a Mac's GPU, or on a Linux CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from energy import machine
from energy.backend import Description, Facts, Pace, Target, Visit, Window
from energy.errors import EnergyError, TooLarge, first_line
from energy.settings import Settings, private
from energy.sweep.steady import seconds_of, steady_window, step_seconds
from energy.workloads import workload_of

from ... import mac
from ..prompts.tokenizer import flags_for, prompts_for

try:
    import mlx.core as mx
except ImportError:
    mac.check_python()  # on some Macs, installing it again would not help
    raise

from . import device
from .memory import Footprint
from .weights import check_name, open_weights
from .work import MlxDecode, MlxPrefill, MlxRequest, MlxWork, trunk_and_head

PACE_STEPS = 8
_OUT_OF_MEMORY = ("malloc", "bad_alloc", "Insufficient Memory", "OutOfMemory")


def check_mlx() -> str:
    device.check()
    return f"{device.name()}, MLX {mx.__version__} on {'Metal' if device.on_metal() else 'the CPU'}"


class MlxEngine:
    def __init__(self, settings: Settings) -> None:
        device.check()
        check_name(settings)
        self.target = Target("apple" if device.on_metal() else "cpu")
        self._settings, self._workload = settings, workload_of(settings.workload)
        self._cleanup = ExitStack()
        self._rehearsed: set[int] = set()

    def load(self) -> Description:
        if (limit := device.wire_memory()) is not None:
            self._cleanup.callback(mx.set_wired_limit, limit)
        self._cleanup.callback(mx.clear_cache)
        self.weights = weights = open_weights(self._settings)
        self._cleanup.callback(delattr, self, "weights")
        self._cleanup.callback(mx.synchronize)  # the wired limit must not change under queued work

        if weights.nbytes > (free := device.free_bytes()):
            raise TooLarge(
                f"The weights take {_gb(weights.nbytes)}, but only {_gb(free)} is available.",
                "Use `--quantize 4`, or a smaller model.",
            )
        with _explained("The model"):
            self._footprint = Footprint.of(weights)
            bandwidth_gb_s, tflops = device.probe(weights.dtype)
            for array in weights.arrays():  # one by one, so that unquantised ones never pile up
                mx.eval(array)
                mx.clear_cache()

        columns: Facts = {
            **machine.device_columns([device.name()]),
            "bandwidth_gb_s": bandwidth_gb_s,
            "tflops": tflops,
            "engine": "mlx",
            "kv_bytes_per_token": self._footprint.kv_bytes_per_token,
            **weights.columns(),
        }
        facts: Facts = {"mlx": mx.__version__, "mlx_lm": version("mlx-lm"), **weights.facts()}
        if not self._workload.decode_only:
            facts["prefill_logits"] = "last" if trunk_and_head(weights.model) else "all"
        self._prompts = prompts_for(self._settings, self._footprint.vocabulary)
        facts["prompt_set"] = self._prompts.name
        flags = frozenset(flags_for(self._settings, self._prompts, columns))
        state = mac.conditions()  # with `--meter none`, nothing else records the power mode
        facts |= mac.versions() | state.facts | private.variables("MLX_")
        return Description(columns, flags=flags | (state.flags - {"throttled"}), facts=facts)

    def work(self, batch: int) -> MlxWork:
        """This many different sequences, ready to run. Each is the same in every batch."""
        settings = self._settings
        self._check_room(batch)
        length = settings.prompt_tokens + self._workload.decode_only  # with the first step's input
        tokens = mx.array([self._prompts.ids(row, length) for row in range(batch)], mx.uint32)
        if self._workload.whole_requests:
            return MlxRequest(self.weights.model, tokens, settings.new_tokens)
        if not self._workload.generates:
            return MlxPrefill(self.weights.model, tokens)
        return MlxDecode(self.weights.model, tokens, settings.new_tokens)

    def pace(self, batch: int) -> Pace:
        self._check_room(batch)

        def run(work: MlxWork, steps: int) -> None:
            work.run(steps)
            work.finish()

        with _explained(f"Batch {batch}"):
            model, length = self.weights.model, self._settings.prompt_tokens
            prefill = MlxPrefill(model, mx.array([self._prompts.ids(0, length)], mx.uint32))
            decode = MlxDecode(model, mx.zeros((batch, 2), mx.uint32), PACE_STEPS)
            step_s = step_seconds(partial(run, decode), PACE_STEPS)
            return Pace(seconds_of(partial(run, prefill, 1)), step_s, prefills_per_visit=1)

    def window(self, visit: Visit) -> Window:
        assert visit.batch
        with _explained(f"Batch {visit.batch}"):
            work = self.work(visit.batch)
            if visit.batch not in self._rehearsed and not visit.warming:
                work.warm_up()
                self._rehearsed.add(visit.batch)

            def edge() -> float:
                work.finish()
                return visit.edge()

            window = steady_window(
                replace(visit, edge=edge), work.run, work.segment_steps, work.tokens_per_step
            )
            work.finish()
        return replace(window, flags=mac.conditions().flags)

    def close(self) -> None:
        self._cleanup.close()

    def _check_room(self, batch: int) -> None:
        need = self._footprint.need_bytes(self.weights, self._settings, batch, device.on_metal())
        if need > (free := device.free_bytes()):
            raise TooLarge(
                f"Batch {batch} needs about {_gb(need)} on top of the weights, "
                f"but only {_gb(free)} is available.",
                "Use a smaller batch, fewer tokens or a smaller model.",
            )


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, ValueError, TypeError, LookupError, AttributeError) as error:
        if isinstance(error, MemoryError) or any(word in str(error) for word in _OUT_OF_MEMORY):
            raise TooLarge(
                f"{subject} does not fit in memory.", "Use a smaller batch or model."
            ) from error
        raise EnergyError(
            f"{subject} failed in MLX: {first_line(error)}.",
            "Try `pip install --upgrade mlx mlx-lm`, or another model.",
        ) from error


def _gb(count: int) -> str:
    return f"{max(count, 0) / 1e9:,.1f} GB"
