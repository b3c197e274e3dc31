"""Calling a function in a new process, which reports to this one's observer and ends with it.

`multiprocessing` would run the user's script again there, and close its standard input.
"""

import base64
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from time import sleep
from typing import IO, Any, TypeVar, cast

from energy import errors
from energy.errors import EnergyError, first_line
from energy.sweep.observer import Observer

# Not on the command line, because other users can read that, and a URL may hold a key.
_CALL_VARIABLE = "ENERGY_CALL"
_MARK = b"energy-event:"  # sets our lines apart from what is printed while Python starts
_WATCH_S = 0.2

Argument = TypeVar("Argument")
Result = TypeVar("Result")


def call_in_child(
    function: Callable[[Argument, Observer], Result],
    argument: Argument,
    observer: Observer,
    keep_stdin: bool = False,
    keep_open: Sequence[int] = (),
) -> Result:
    """Returns or raises what `function(argument, observer)` does there.

    With `keep_stdin` the call travels in the environment, so the argument must be small. The
    child inherits the descriptors in `keep_open`, and so holds their locks until it ends.
    """
    call, ending = _encode((function, argument)), {}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {_CALL_VARIABLE: call.decode() if keep_stdin else ""},
        stdin=None if keep_stdin else subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=keep_open,
    ) as child:
        assert child.stdout
        try:
            if child.stdin:
                with suppress(OSError), child.stdin:  # its exit status will say why
                    child.stdin.write(call)
            for line in child.stdout:
                if _MARK in line and line.endswith(b"\n"):  # a kill can cut the last one off
                    event, *arguments = _decode(line.partition(_MARK)[2])
                    if event in ("returned", "raised"):
                        ending[event] = arguments[0]
                    else:
                        getattr(observer, event)(*arguments)
        except BaseException:
            child.stdout.close()  # its sign to stop; Windows has no signal but one that kills
            child.wait()  # it seals its run
            raise
    if "returned" in ending:
        return cast(Result, ending["returned"])
    status = child.returncode
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    raise ending.get("raised") or EnergyError(
        f"The run's process {how}.",
        "See its output above. If there is none, the system most likely ran out of memory.",
    )


def _encode(value: object) -> bytes:
    return base64.b64encode(pickle.dumps(value))


def _decode(text: str | bytes) -> Any:
    return pickle.loads(base64.b64decode(text))


class _Relay(Observer):
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe

    def send(self, *event: object) -> None:
        with suppress(OSError):  # the parent is gone, and the run is about to be sealed
            self._pipe.write(_MARK + _encode(event) + b"\n")
            self._pipe.flush()

    def interrupt_when_unheard(self) -> None:
        """The parent has ended, or wants us to. The empty lines also wake it to see a Ctrl-C."""
        try:
            while True:
                self._pipe.write(b"\n")
                self._pipe.flush()
                sleep(_WATCH_S)
        except ValueError:  # the call has ended
            return
        except OSError:
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:
                os.kill(os.getpid(), signal.SIGTERM)

    def say(self, message: str) -> None:
        self.send("say", message)

    def doing(self, activity: str, done: int = 0, total: int | None = None) -> None:
        self.send("doing", activity, done, total)

    def loading(self, stage: str) -> None:
        self.send("loading", stage)

    def writing(self, folder: Path) -> None:
        self.send("writing", folder)


def _interrupt_once(*_: object) -> None:
    """Ctrl-C reaches us from the terminal and from the parent. The second would spoil the seal."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def portable(error: EnergyError) -> EnergyError:
    """The error as one of the core's, since the parent must not import an engine to read it."""
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return cast(EnergyError, kind(error.cause, error.remedy))


def _main(relay: _Relay) -> None:
    os.dup2(2, 1)  # what libraries print must not mix with the events, nor with the results
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt_once)
        call = os.environ.pop(_CALL_VARIABLE, "") or sys.stdin.read()
        threading.Thread(target=relay.interrupt_when_unheard, daemon=True).start()
        function, argument = _decode(call)
        relay.send("returned", function(argument, relay))
    except KeyboardInterrupt:
        relay.send("raised", KeyboardInterrupt())
    except EnergyError as error:
        relay.send("raised", portable(error))
    except Exception as error:  # a study records the cause, and goes on
        traceback.print_exc()
        cause = f"The run failed with {type(error).__name__}: {first_line(error)}."
        relay.send("raised", EnergyError(cause, "Report this, with the lines above."))


if __name__ == "__main__":
    with suppress(OSError), os.fdopen(os.dup(1), "wb") as events:
        _main(_Relay(events))
