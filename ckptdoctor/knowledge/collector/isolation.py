"""Runs one experiment so that a crash costs one answer."""

import json
import os
import re
import signal

MYPY = False
if MYPY:
    from typing import Any, Callable

SECONDS_PER_EXPERIMENT = 120


def describe(error):
    # type: (BaseException) -> str
    """The line of an error that a user would search for, without this machine's paths."""
    text = str(error).split("WeightsUnpickler error:")[-1]
    line = next((line.strip() for line in text.splitlines() if line.strip()), "")
    line = re.sub(r"\[enforce fail at .*?\] \. ", "", line)
    line = re.sub(r"\(?\w* ?at \"?[\w./+-]*/[\w./+-]+\"?:\d+\)?", "...", line)
    line = re.sub(r"(?<![\w.])/[\w./+-]+", "...", line)
    line = re.sub(r", please report a bug to PyTorch\.| at 0x\w+", "", line)
    line = re.sub(r"-?\d{5,}", "N", line)  # uninitialised memory
    return "{}: {}".format(type(error).__name__, line[:200].strip())


def isolated(experiment, crashed):
    # type: (Callable[[], Any], Any) -> Any
    """The experiment's result, from a forked child where the system can fork."""
    fork = getattr(os, "fork", None)
    if fork is None:
        return experiment()
    receive, send = os.pipe()
    child = fork()
    if child == 0:
        try:
            getattr(signal, "alarm")(SECONDS_PER_EXPERIMENT)  # noqa: B009 (absent on Windows)
            with os.fdopen(send, "w") as answer:
                json.dump(experiment(), answer)
        finally:
            os._exit(0)
    os.close(send)
    with os.fdopen(receive) as answer:
        text = answer.read()
    os.waitpid(child, 0)
    return json.loads(text) if text else crashed


def outcome(load, check=lambda value: True):
    # type: (Callable[[], Any], Callable[[Any], Any]) -> str
    """`ok`, `differs`, `unusable: ERROR` (the check raises) or `fails: ERROR`."""

    def experiment():
        # type: () -> str
        try:
            value = load()
        except Exception as error:
            return "fails: " + describe(error)
        try:
            return "ok" if check(value) else "differs"
        except Exception as error:
            return "unusable: " + describe(error)

    return str(isolated(experiment, "fails: the process crashes"))
