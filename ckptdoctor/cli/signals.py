"""Lets a command that writes clean up when it is told to end."""

import signal
import sys

ENDING = ("SIGTERM", "SIGHUP", "SIGBREAK")  # each system has two of them


def exit_cleanly() -> None:
    """An exit, unlike the default action, removes hidden files and undoes half a change."""
    numbers = [getattr(signal, name) for name in ENDING if hasattr(signal, name)]

    def leave(number: int, frame: object) -> None:
        for each in numbers:  # a closing terminal sends SIGHUP twice
            signal.signal(each, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in numbers:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as it is under nohup
            signal.signal(number, leave)
