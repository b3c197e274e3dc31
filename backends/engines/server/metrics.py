"""A server's own counters, from its /metrics page."""

from prometheus_client.parser import text_string_to_metric_families

from energy.errors import EnergyError


class Metrics:
    def __init__(self, page: str) -> None:
        try:
            self._samples = [s for f in text_string_to_metric_families(page) for s in f.samples]
        except ValueError:
            raise _unconfirmed("The server's /metrics is not in Prometheus's format") from None

    def has(self, name: str) -> bool:
        return any(sample.name == name for sample in self._samples)

    def total(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels. A missing counter is never zero.

        The parser adds `_total` to the name of a counter that lacks it.
        """
        found = [s for s in self._samples if s.name == name and labels.items() <= s.labels.items()]
        if not found:
            raise _unconfirmed(f"The server has no counter {name}")
        return sum(sample.value for sample in found)


def _unconfirmed(cause: str) -> EnergyError:
    return EnergyError(f"{cause}, so its work cannot be confirmed.", "Update it.")
