"""What a prediction at a rate rests on, and how its runs differ."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations

from energy.findings import caveats
from energy.findings.limits import Targets
from energy.findings.load import AtLoad, predict_load
from energy.findings.selection import some_of
from energy.findings.service import Service
from energy.findings.setups import with_facts
from energy.report.text import subject
from energy.report.text.grids import Lines
from energy.results.columns import DEVICE_SETTINGS, LOADS
from energy.results.rows import first_known, flags_of, known
from energy.words import capital, count, figure, listed, rate_text
from energy.workloads import workload_of

WORTH_SAYING_PCT = 5  # of the working time
FAR = 2  # times the context that was measured...
LONG_CONTEXT = 1000  # ...and this many tokens from it, where the KV cache starts to count
OF_THE_WORK = ("workload", "prompt_tokens", "new_tokens", "meter", *LOADS)
_SHOWN = ("device", "n_devices", *DEVICE_SETTINGS, *OF_THE_WORK)


def basis(services: Sequence[Service], rates: Sequence[float], targets: Targets) -> Lines:
    """Of `rates`, it says how far each rests on batch sizes that were not measured."""
    firsts = [one.rows[0] for one in services]
    lines = []
    if services[1:]:
        known_bias = caveats.favoured_by_boundary(combinations(firsts, 2))
        seen = by_text(services, _boundary)
        lines.append(("Covers", " ".join([seen and f"{capital(seen)}.", *known_bias])))
        if names := caveats.unlike_names(with_facts(firsts), _SHOWN):
            text = capital(listed(map(caveats.spelled, names)))
            if "model" in names or "precision" in names:
                text += "; the answers' quality is not compared"
            lines.append(("Differ in", f"{text}."))
    texts: dict[str, Callable[[Service], str]] = {
        "Idle power": _idle,
        "Prefill": _prefill,
        "Unmeasured": lambda one: _unmeasured(one, [predict_load(one, r, targets) for r in rates]),
        "Context": _context,
    }
    for label, describe in texts.items():
        if text := by_text(services, describe):
            lines.append((label, f"{capital(text)}.{_favoured(services) * (label == 'Prefill')}"))
    for text, rows in caveats.biases(firsts).items() if services[1:] else ():
        lines.append(("Caveat", f"{listed(row['run_id'] for row in rows)} {text}"))
    return [(label, text) for label, text in lines if text]


def by_text(services: Sequence[Service], describe: Callable[[Service], str]) -> str:
    """Each text once, after the runs that it is true of, unless that is all of them."""
    runs = defaultdict(list)
    for one in services:
        runs[describe(one)].append(one.name)
    if len(runs) == 1:
        return next(iter(runs))
    return "; ".join(f"{listed(names)} {text}" for text, names in runs.items() if text)


def _boundary(service: Service) -> str:
    return subject.coverage(service.rows[0]) if known(service.idle_w) else ""


def _idle(service: Service) -> str:
    if not known(service.idle_w):
        return ""
    unloaded = "no model loaded" if "idle_unloaded" in flags_of(*service.rows) else ""
    return subject.noted(
        f"{figure(service.idle_w)} W", "given" if service.idle_is_given else unloaded
    )


def _prefill(service: Service) -> str:
    first, prefill, tokens = service.rows[0], service.prefill, service.prompt_tokens
    if tokens == 0 and service.knows_prefill:
        return "none: decode alone"
    if prefill:
        at = prefill.prompt_tokens
        scaled = f" at {count(at)}" if known(at) and at != tokens else ""
        return f"{count(round(tokens))} tokens, from {prefill.origin}{scaled}"
    if workload_of(first["workload"]).decode_only:
        return "left out (not measured)"
    own = first["prompt_tokens"] / (first["new_tokens"] or 1) * service.new_tokens
    if not known(own):
        return "as measured (length unknown)" if known(tokens) else "as measured"
    asked = f", not {count(tokens)}" if abs(own - tokens) > 0.05 * own else ""
    return f"{count(round(own))} tokens, scaled with the answer{asked}"


def _favoured(services: Sequence[Service]) -> str:
    """Those whose prefill is left out, where another's is not."""
    alone = [one for one in services if workload_of(one.rows[0]["workload"]).decode_only]
    without = [one.name for one in alone if not one.knows_prefill]
    return f" That favours {listed(without)}." if 0 < len(without) < len(services) else ""


def _unmeasured(service: Service, loads: list[AtLoad]) -> str:
    least, most = service.rows[0]["batch"], service.sizes[-1]
    full = f"requests queue at batch {count(most)}, "
    full += (
        "the largest measured" if most == service.rows[-1]["batch"] else "as a larger one is slower"
    )
    texts = {
        "extrapolated_pct": f"extrapolated below batch {count(least)}",
        "interpolated_pct": "interpolated between batch sizes",
        "queued_pct": full,
    }
    found = []
    for name, text in texts.items():
        resting = [load for load in loads if getattr(load, name) >= WORTH_SAYING_PCT]
        if resting and len(loads) == 1:
            found.append(f"{text} ({getattr(resting[0], name):.0f}% of its work)")
        elif resting:
            at = (rate_text(load.rate_per_s, 2, short=True) for load in resting)
            found.append(f"{text} (at {some_of(at, 3)})")
    return ", ".join(found)


def _context(service: Service) -> str:
    first = service.rows[0]
    own = first_known(first["prompt_tokens"], 0) + first["new_tokens"] / 2
    asked = first_known(service.prompt_tokens, 0) + service.new_tokens / 2
    low, high = sorted((own, asked))
    if not (known(own) and high > FAR * low and high - low > LONG_CONTEXT):
        return ""
    effect = "cost more" if asked > own else "cost less"
    return f"measured at about {count(round(own))} tokens, and {count(round(asked))} will {effect}"
