"""Why a model cannot be had from the Hugging Face hub, or loaded, as a cause and a remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from energy.errors import EnergyError, first_line
from energy.specs.revisions import split_revision


@contextmanager
def fetching(model: str) -> Iterator[None]:
    """Turn the failures of downloading and loading a model into an EnergyError."""
    try:
        yield
    except EnergyError:
        raise
    except Exception as error:
        chain = with_causes(error)
        raise _hub_failure(model, chain) or _local_failure(model, chain) from error


def with_causes(error: BaseException) -> list[BaseException]:
    """An error and those behind it: libraries wrap each other's errors in their own."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _has(chain: list[BaseException], *kinds: type[BaseException]) -> bool:
    return any(isinstance(link, kinds) for link in chain)


def _hub_failure(model: str, chain: list[BaseException]) -> EnergyError | None:
    from huggingface_hub import errors  # a tenth of a second, which only a failure should cost

    answers = [link.response for link in chain if isinstance(link, errors.HfHubHTTPError)]
    if _has(chain, errors.GatedRepoError):
        return EnergyError(
            f"{model} is gated: its publisher must grant you access.",
            f"Accept its terms at https://huggingface.co/{split_revision(model)[0]}, "
            "then run `hf auth login`.",
        )
    if _has(chain, errors.HFValidationError):
        return EnergyError(f"{model} is neither a folder nor a hub name.", "Check the spelling.")
    if _has(chain, errors.RevisionNotFoundError):
        return EnergyError(
            f"Hugging Face has no such revision as {model}.",
            "Give a branch, a tag or a commit after @.",
        )
    if _has(chain, errors.RemoteEntryNotFoundError):
        file = answers[-1].url.path.rpartition("/")[2]
        return EnergyError(f"{model} has no file {file}.", "Check the files on Hugging Face.")
    if any(answer.status_code in (401, 403, 404) for answer in answers):
        return EnergyError(
            f"Hugging Face has no model {model} that you can access.",
            "Check the spelling; for a private or gated model, run `hf auth login`.",
        )
    in_transit = errors.HTTPError  # type: ignore[attr-defined]  # of whichever client it uses
    if _has(chain, errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, in_transit):
        return EnergyError(
            f"{model} is not downloaded, and Hugging Face cannot be reached.",
            "Go online, or give the path of a model that is on this machine.",
        )
    return None


def _local_failure(model: str, chain: list[BaseException]) -> EnergyError:
    if "trust_remote_code" in str(chain[0]):
        return EnergyError(
            f"{model} comes with Python code of its own, which runs only if you allow it.",
            "Read that code, then add `--trust-remote-code`.",
        )
    if any(getattr(link, "errno", None) == errno.ENOSPC for link in chain):
        return EnergyError(
            f"The disk has no room for {model}.", "Free some space, or set HF_HOME to another disk."
        )
    if any(type(link).__name__.endswith("MemoryError") for link in chain):  # torch has its own
        return EnergyError(f"{model} does not fit in memory.", "Choose a smaller model.")
    remedy = "Install that package." if _has(chain, ImportError) else "Check the model's files."
    return EnergyError(f"Cannot load {model}: {first_line(chain[0])}.", remedy)
