"""Functions for a new process to call. It could not import them from a test's own file."""

import sys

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
