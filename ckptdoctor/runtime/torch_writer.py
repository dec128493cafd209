"""How the imported torch's `save` treats its arguments, which differs between releases."""

import inspect
import os
import re
import sys
from typing import Any, Dict


def _mentions(function: Any, name: str) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and name in code.co_names


def writes_zip(kwargs: Dict[str, Any]) -> bool:
    option = "_use_new_zipfile_serialization"
    parameter = inspect.signature(sys.modules["torch"].save).parameters.get(option)
    return bool(kwargs.get(option, parameter and parameter.default))


def is_ascii(path: str) -> bool:
    return all(ord(character) < 128 for character in path)


def opens_in_python(path: str) -> bool:
    """Whether torch opens this path itself, and writes the archive as it would to any open file.

    Newer releases do so for a path that is not ASCII. torch 2.6 opens it without a buffer and
    ignores short writes, so it loses a part of every tensor above 2 GiB.
    """
    if is_ascii(path):
        return False
    writer = getattr(sys.modules.get("torch.serialization"), "_open_zipfile_writer_file", object)
    return _mentions(writer.__init__, "file_stream")


def takes_as(f: object, path: str) -> bool:
    """Whether torch is sure to write to `path`, which is what `os.fspath(f)` gives.

    torch 1.4 knows only `str` and `Path` as paths, and 2.6 asks `str(f)` for the name.
    """
    is_path = getattr(sys.modules.get("torch.serialization"), "_is_path", None)
    if is_path is not None and not is_path(f):
        return False
    return str(f) == path or _mentions(sys.modules["torch"].save, "fspath")


def archive_name(path: str) -> str:
    """The folder inside the archive that torch's own writer makes for a file of this name."""
    name = re.split(r"[\\/]", os.path.basename(path))[-1]
    stem, dot, _ = name.rpartition(".")
    return stem if dot else name
