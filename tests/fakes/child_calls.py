"""Functions for a new process to call. It could not import them from a test's own file."""

import sys
import time
from pathlib import Path

from energy.errors import UsageError


class EnginesOwn(UsageError):
    def __init__(self, remedy):
        super().__init__("Too long.", remedy)


def count(items, observer):
    observer.say("Counting.")
    print("a library's noise")
    return len(items)


def refuse(remedy, observer):
    raise EnginesOwn(remedy)


def read(prefix, observer):
    return prefix + sys.stdin.read()


def work_until_interrupted(sealed, observer):
    try:
        observer.say("Working.")
        time.sleep(60)
    except KeyboardInterrupt:
        Path(sealed).touch()
        raise
