"""The text files that the user gives us: targets and settings."""

import io
import json
import os
import sys
from typing import Any

from ckptdoctor.model.errors import UsageError

LARGEST_FILE = 50_000_000


def read_text(path: str) -> str:
    """UTF-8 or, as PowerShell writes, UTF-16; with any line ends."""
    try:
        if not os.path.isfile(path):
            reason = "it is a folder or a pipe" if os.path.exists(path) else "it doesn't exist"
            raise UsageError(f"{path} is no text file: {reason}")
        if os.path.getsize(path) > LARGEST_FILE:
            raise UsageError(f"{path} is no text file of at most {LARGEST_FILE:,} bytes")
        with open(path, "rb") as stream:
            data = stream.read()
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from error
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
    if "\0" in text:
        raise UsageError(f"{path} is no text file: it is binary, or mixes UTF-16 with UTF-8")
    return text


def read_toml(text: str, where: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return dict(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not valid TOML: {error}") from None
