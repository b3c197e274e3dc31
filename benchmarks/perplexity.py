"""SmolLM2-135M's perplexity on a page of text, in float32 and in 8 and 4 bits.

The page is the start of the project's licence, fed a token at a time through the very step that a
sweep measures. Beside it stands transformers' own pass over the same weights, unpacked: wrong
packing would set the two apart, whereas rounding costs both alike.
"""

from contextlib import closing
from pathlib import Path

import torch
import transformers
from gguf_export import MODEL
from torch.nn import functional as F

from energy.settings import Settings
from energy_backends.engines.torch import model as models
from energy_backends.engines.torch.engine import TorchEngine
from energy_backends.engines.torch.plan import Plan

TOKENS = 512


def perplexity(logits: torch.Tensor, ids: torch.Tensor) -> float:
    return float(F.cross_entropy(logits, ids[1:]).exp())


@torch.no_grad()
def both(bits: int | None, ids: torch.Tensor) -> tuple[float, float]:
    settings = Settings("cpu", model=MODEL, quantize=bits, prompt_tokens=1, new_tokens=TOKENS)
    with closing(TorchEngine(settings)) as engine:
        engine.load()
        net, position, logits = engine.loop.work._net, torch.zeros(1, dtype=torch.long), []
        step = Plan(net, position, net.empty_cache(1))
        for token in ids[:-1]:
            logits.append(step(token.view(1, 1)).clone())
            position += 1
    plain = models.load_model(models.read_model_info(settings), ids.device, torch.float32, settings)
    return perplexity(torch.cat(logits), ids), perplexity(plain(ids[None, :-1]).logits[0], ids)


def main() -> None:
    text = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())
    ids = torch.tensor(transformers.AutoTokenizer.from_pretrained(MODEL).encode(text)[:TOKENS])
    print(f"Perplexity over {TOKENS} tokens (target: the engine within 2% of transformers)")
    for name, bits in (("float32", None), ("8 bits", 8), ("4 bits", 4)):
        ours, theirs = both(bits, ids)
        print(f"  {name:8} engine {ours:.3f}, transformers {theirs:.3f} ({ours / theirs - 1:+.1%})")


if __name__ == "__main__":
    main()
