"""What is said about an exception that no part of ckptdoctor expected."""

import sys
from pathlib import Path

from ckptdoctor import __version__

INTERNAL_ERROR = "internal-error"
HOW_TO_REPORT = (
    "This is a bug in ckptdoctor, and says nothing about your files. Please report it, with "
    "this output and the command, to the repository that you got ckptdoctor from."
)
PACKAGE = Path(__file__).parent.parent
MOST_PLACES = 5


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _places(error: BaseException) -> list[str | None]:
    """Each frame of the traceback, the innermost first. None stands for other people's code."""
    import traceback

    places: list[str | None] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = Path(frame.f_code.co_filename)
        if file.is_relative_to(PACKAGE):
            places.append(f"{file.relative_to(PACKAGE).as_posix()}:{line}")
        else:
            places.append(None)
    return places[::-1]


def was_raised_by_us(error: BaseException) -> bool:
    """Whether a line of ckptdoctor raised it, and not a library that such a line called."""
    return any(_places(error)[:1])


def details(error: BaseException) -> tuple[tuple[str, str], ...]:
    """The rows that a maintainer needs. They name no folder of the user's."""
    python = sys.version.split()[0]
    rows = [("version", f"ckptdoctor {__version__}, Python {python} on {sys.platform}")]
    if places := [place for place in _places(error) if place]:
        rows.append(("raised at", ", from ".join(places[:MOST_PLACES])))
    return tuple(rows)
