"""The one family of errors that reaches users as a message."""

QUOTED_LINE = "\n  "  # in a cause, it starts each line quoted from another program's log


class EnergyError(Exception):
    """Something could not be measured or read. Says why, and the way out."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class UsageError(EnergyError):
    """The options are wrong, whatever the machine."""

    exit_status = 2


class NotHere(UsageError):
    """The options name a file, program or device that this machine lacks. Another may have it."""


class NoSensor(EnergyError):
    """The machine lacks this sensor, as against having one that fails."""


class TooLarge(EnergyError):
    """A batch size does not fit in memory. The engine still serves smaller ones."""


class TunedPathFailed(EnergyError):
    """An engine's fast path is wrong or broken here. Only a new process can take over safely."""

    def __init__(self, cause: str, remedy: str = "", next_mode: str = "plain") -> None:
        super().__init__(cause, remedy)
        self.next_mode = next_mode


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__
