"""The kinds of work, each with what the rest of the core needs to know of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    name: str
    meaning: str
    item: str = "token"  # what it counts as its tokens
    member: str = "sequence"  # what a batch is made of
    has_prompt: bool = True  # a language model does the work, so the roofs apply
    generates: bool = True  # it counts generated tokens, and reads the weights for each step
    whole_requests: bool = False  # its energy covers prefill and decode
    served: bool = False  # requests come and go, so that a batch is not in lock-step
    watched: bool = False  # it is the users' own, so no run makes it

    @property
    def decode_only(self) -> bool:
        return self.generates and not self.whole_requests


DECODE = Workload("decode", "sequences decode in lock-step, without their prefill")
PREFILL = Workload("prefill", "prompts alone", item="prompt token", generates=False)
CLASSIFY = Workload(
    "classify",
    "a ResNet, as the compute-bound control",
    item="image",
    member="image",
    has_prompt=False,
    generates=False,
)
SERVE = Workload("serve", "requests come and go on a server", whole_requests=True, served=True)
REQUEST = Workload("request", "requests start together, prefill included", whole_requests=True)
TRAFFIC = Workload(
    "traffic",
    "a server's own requests, by the batch achieved",
    whole_requests=True,
    served=True,
    watched=True,
)
WORKLOADS = {one.name: one for one in (DECODE, PREFILL, CLASSIFY, SERVE, REQUEST, TRAFFIC)}


def workload_of(name: object) -> Workload:
    """A table may state no workload, and a plug-in may have its own. Those count as decoding."""
    text = name if isinstance(name, str) else ""
    return WORKLOADS.get(text) or Workload(text, "")
