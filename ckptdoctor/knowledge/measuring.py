"""Runs the collector in another interpreter."""

import json
import os
import subprocess
import sys
import tempfile
import zlib
from typing import Any

from ckptdoctor import __version__
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.runtime.atomic import Pending
from ckptdoctor.runtime.own_cache import own_cache

SECONDS = 600
# The folder goes last on the path, so that none of its modules hides one of the interpreter's.
_START = (
    "import sys; sys.path.append(sys.argv[1]); from collector.main import main; main(*sys.argv[2:])"
)


def collect(interpreter: str, package: str) -> Any:
    """`{"version": ..., "tables": ...}`. Raises SubprocessError or OSError if it can't be had."""
    with tempfile.TemporaryDirectory() as folder:
        output = os.path.join(folder, "measured.json")
        command = [interpreter, "-B", "-c", _START, os.path.dirname(__file__), package, output]
        subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS,
            check=True,
            env={k: v for k, v in os.environ.items() if not k.startswith("TORCH_FORCE_")},
        )
        with open(output, encoding="utf-8") as stream:
            return json.load(stream)


def _cache_path(interpreter: str, package: str, version: str) -> str:
    key = zlib.crc32(os.fsencode(f"{interpreter} {version} {__version__}"))
    return str(own_cache() / f"{package}-{key:08x}.json")


def on_the_spot(interpreter: str, package: str, version: str) -> Profile | None:
    """Measures a release that is not shipped, once. None if the collector can't run in it."""
    path = _cache_path(interpreter, package, version)
    try:
        with open(path, encoding="utf-8") as stream:
            return profile.from_measurement(package, version, json.load(stream)["tables"])
    except (OSError, ValueError):
        pass
    if sys.stderr.isatty():
        print(f"Measuring {package} {version}; this is done once.", file=sys.stderr)
    try:
        measured = collect(interpreter, package)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with Pending(path) as pending:
            pending.stream.write(json.dumps(measured).encode())
            pending.publish()
    except OSError:
        pass  # a read-only home costs only time
    return profile.from_measurement(package, version, measured["tables"])
