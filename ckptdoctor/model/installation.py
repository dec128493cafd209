"""The command that adds an extra to this installation of ckptdoctor.

The project is on no package index, so the command never asks an index for its name. It names the
place that the installer recorded in `direct_url.json` or, failing that, the extra's own packages.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from ckptdoctor.model.text_files import read_text, read_toml
from ckptdoctor.runtime.quoting import command_line

NAME = "ckptdoctor"
CHECKOUT = Path(__file__).resolve().parents[2]
# These lie at the top of an environment that pipx or `uv tool` manages.
PIPX_RECORD, UV_RECEIPT = "pipx_metadata.json", "uv-receipt.toml"


def _from_source(record: dict[str, Any], extras: str) -> list[str] | None:
    """The installer's arguments for a `direct_url.json`; None if it names no place that exists."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    url = record.get("url")
    if url is None:
        return None
    folder, vcs = record.get("subdirectory"), record.get("vcs_info")
    if url.startswith("file:"):
        path = Path(url2pathname(urlsplit(url).path))
        if not path.exists():
            return None
        if "dir_info" in record:
            option = ["--editable"] if record["dir_info"].get("editable") else []
            return [*option, f"{path / (folder or '')}[{extras}]"]
    if vcs:
        url = f"{vcs['vcs']}+{url}"
        if revision := vcs.get("requested_revision"):
            url += f"@{revision}"
    if folder:
        url += f"#subdirectory={folder}"
    return [f"{NAME}[{extras}] @ {url}"]


def _packages(requirements: list[str], extra: str) -> list[str]:
    """The requirements that belong to the extra alone, without their markers."""
    from packaging.requirements import Requirement

    packages = []
    for requirement in map(Requirement, requirements):
        marker, requirement.marker = requirement.marker, None
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            packages.append(str(requirement))
    return packages


def _extras_of_uv_tool() -> list[str] | None:
    """The extras that it has; None if this is no uv tool, or one that was given other packages."""
    path = os.path.join(sys.prefix, UV_RECEIPT)
    if not os.path.isfile(path):
        return None
    match read_toml(read_text(path), path).get("tool", {}).get("requirements"):
        case [dict(only)]:
            return list(only.get("extras", ()))
    return None


def _words(extra: str) -> list[str]:
    from importlib import metadata

    pip = [sys.executable, "-m", "pip", "install"]
    try:
        installed = metadata.distribution(NAME)
    except metadata.PackageNotFoundError:  # it runs from a clone, through PYTHONPATH
        return [*pip, "--editable", f"{CHECKOUT}[{extra}]"]
    record = json.loads(installed.read_text("direct_url.json") or "{}")

    # `uv tool install` removes whatever it is not asked for again.
    if (earlier := _extras_of_uv_tool()) is not None:
        if source := _from_source(record, ",".join(sorted({*earlier, extra}))):
            python = f"{sys.version_info.major}.{sys.version_info.minor}"
            return ["uv", "tool", "install", "--python", python, *source]

    wanted = _from_source(record, extra) or _packages(installed.requires or [], extra)
    if os.path.isfile(os.path.join(sys.prefix, PIPX_RECORD)):
        return ["pipx", "runpip", os.path.basename(sys.prefix), "install", *wanted]
    if (installed.read_text("INSTALLER") or "").strip() == "uv":  # its environments have no pip
        return ["uv", "pip", "install", "--python", sys.executable, *wanted]
    return [*pip, *wanted]


def install_command(extra: str) -> str:
    """A line to paste into this system's shell."""
    return command_line(_words(extra))


def missing_extra(extra: str) -> str:
    """The end of a sentence such as "remote files need ...", with the command."""
    return f"the extra {NAME}[{extra}]; to install it, run: {install_command(extra)}"
