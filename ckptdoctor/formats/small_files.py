"""Reads the small files of a folder as their library does, and collects what is wrong."""

import contextlib
import importlib
import json
import os
from collections.abc import Iterator
from typing import Any

from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import limits, tree
from ckptdoctor.model.errors import LimitExceeded
from ckptdoctor.model.facts import Facts, Format, Part
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord, WrongField
from ckptdoctor.model.source import File
from ckptdoctor.runtime import wording

LFS_POINTER = b"version https://git-lfs"
# What looking into JSON of an unexpected shape raises.
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)


class FlawError(Exception):
    def __init__(self, fault: FlawKind, what: str) -> None:
        super().__init__(what)
        self.fault = fault


class WrongFieldsError(ValueError):
    def __init__(self, fields: list[WrongField]) -> None:
        super().__init__(fields)
        self.fields = fields


class Flaws(list[Flaw]):
    """The damage in a folder and, kept apart from it, the wrong fields of its JSON."""

    wrong_fields: tuple[WrongField, ...] = ()

    @contextlib.contextmanager
    def noting(self, member: str, is_needed: bool = True) -> Iterator[None]:
        """Catches the block's first error, and records it for `member`.

        Lookup, type, value and attribute errors count as malformed content: keep the block small.
        """
        try:
            yield
        except FlawError as error:
            self.append(Flaw(error.fault, member, str(error), is_needed))
        except WrongFieldsError as error:
            self.wrong_fields += tuple(wrong._replace(member=member) for wrong in error.fields)
        except LimitExceeded as error:
            self.append(Flaw(FlawKind.LIMIT, member, str(error), is_needed))
        except _MISSHAPEN as error:
            lacks = f"it lacks {error}" if isinstance(error, KeyError) else ""
            what = lacks or "its content isn't laid out as its library writes it"
            self.append(Flaw(FlawKind.CORRUPT, member, what, is_needed))

    def with_missing_as_one(self) -> tuple[Flaw, ...]:
        """For a set that may have hundreds of files: one flaw stands for all that are missing."""
        missing = [flaw for flaw in self if flaw.fault is FlawKind.MISSING]
        if len(missing) < 2:
            return tuple(self)
        others = wording.some(flaw.member for flaw in missing[1:])
        first = missing[0]._replace(what=f"{missing[0].what}, which also lacks {others}")
        return (first, *(flaw for flaw in self if flaw.fault is not FlawKind.MISSING))


def extra(module: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise FlawError(FlawKind.EXTRA, f"ckptdoctor[{name}]") from None


def require(path: str) -> None:
    """Raises FlawError unless there is a file with content of its own at the path."""
    if os.path.islink(path) and not os.path.exists(path):
        raise FlawError(FlawKind.LINK, f"it links to {os.readlink(path)}, which is gone")
    if not os.path.exists(path):
        raise FlawError(FlawKind.MISSING, "it is not in the folder")
    if not os.path.isfile(path):
        raise FlawError(FlawKind.CORRUPT, "it is no regular file")
    with File.open(path) as file:
        if file.read(0, len(LFS_POINTER)) == LFS_POINTER:
            raise FlawError(FlawKind.POINTER, "it is a Git LFS pointer, not the file itself")
        if not file.size:
            raise FlawError(FlawKind.CUT, "it is empty")


def text(path: str) -> str:
    """These libraries read UTF-8 and nothing else."""
    require(path)
    with File.open(path) as file:
        limits.DESCRIPTION.check(file.size)
        data = file.read()
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        is_cut = error.reason == "unexpected end of data"
        raise FlawError(
            FlawKind.CUT if is_cut else FlawKind.CORRUPT, "it is not UTF-8 text"
        ) from None


def json_value(path: str) -> Any:
    content = text(path)
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        if content[0] in "{[" and (content.rstrip()[-1] not in "}]" or error.pos >= len(content)):
            raise FlawError(FlawKind.CUT, "its JSON doesn't end") from None
        raise FlawError(FlawKind.CORRUPT, f"it is not JSON: {error}") from None


def json_object(path: str) -> dict[str, Any]:
    value = json_value(path)
    if not isinstance(value, dict):
        raise FlawError(FlawKind.CORRUPT, "it holds no JSON object")
    return value


def member_of(path: str, folder: str) -> str:
    return os.path.relpath(path, folder).replace(os.sep, "/")


def reading(
    path: str, record: LibraryRecord, parts: tuple[Part, ...] = (), follow_links: bool = True
) -> Reading:
    kind = Format.FOLDER if os.path.isdir(path) else Format.OTHER
    return Reading(
        Facts(kind, tree.size_of(os.path.realpath(path), follow_links), record, parts=parts)
    )
