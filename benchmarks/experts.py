"""How many of a mixture's experts a decode step calls on, with each kind of prompt.

python benchmarks/experts.py [PROMPT_TOKENS NEW_TOKENS]

Our prompts stand beside random tokens, and beside the same requests whole and in the model's chat
template. The count is the mean over layers, steps and seeds, at batch 8.
"""

import sys
from statistics import fmean

import torch
import transformers

from energy.settings import Settings
from energy_backends.engines.prompts.text import Texts
from energy_backends.engines.prompts.tokenizer import prompts_for
from energy_backends.engines.prompts.tokens import RandomTokens

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
BATCH, SEEDS, TARGET = 8, 12, 25


@torch.no_grad()
def experts_a_step(model, ids: torch.Tensor, mask: torch.Tensor, steps: int) -> float:
    counts = []

    def note(router, inputs, _) -> None:
        hidden = inputs[0].flatten(0, -2)
        if len(hidden) == BATCH:  # a step, and not the prefill
            chosen = (hidden @ next(router.parameters()).T).topk(model.config.num_experts_per_tok)
            counts.append(len(chosen.indices.unique()))

    routers = [module for name, module in model.named_modules() if name.endswith(".router")]
    hooks = [router.register_forward_hook(note) for router in routers]
    options = {"do_sample": False, "max_new_tokens": steps + 1, "min_new_tokens": steps + 1}
    model.generate(ids, attention_mask=mask, **options)
    for hook in hooks:
        hook.remove()
    assert len(counts) == steps * model.config.num_hidden_layers
    return fmean(counts)


def main(prompt_tokens: int = 32, new_tokens: int = 32) -> None:
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    vocabulary = model.config.vocab_size

    def of(prompts):
        ids = torch.tensor([prompts.ids(row, prompt_tokens) for row in range(BATCH)])
        return ids, torch.ones_like(ids)

    def chat(seed: int):
        texts = (" ".join(Texts(seed).words(row, 45)) for row in range(BATCH))
        turns = [[{"role": "user", "content": text}] for text in texts]
        options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
        encoded = tokenizer.apply_chat_template(turns, return_dict=True, **options)
        return encoded["input_ids"], encoded["attention_mask"]

    kinds = {
        "our prompts": lambda seed: of(prompts_for(Settings(model=MODEL, seed=seed), vocabulary)),
        "random tokens": lambda seed: of(RandomTokens(vocabulary, seed)),
        "chat template": chat,
    }
    print(f"Experts of {model.config.num_local_experts}, {prompt_tokens} + {new_tokens} tokens")
    for name, prompts in kinds.items():
        counts = [experts_a_step(model, *prompts(seed), new_tokens) for seed in range(SEEDS)]
        each = ", ".join(f"{count:.1f}" for count in counts)
        print(f"  {name:14} {fmean(counts):.1f} (seeds: {each})", flush=True)
    print(f"Target for our prompts: {TARGET} or more")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
