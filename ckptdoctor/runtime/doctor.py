"""Asks the rest of ckptdoctor, by running its command line as a child process with `--json`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from typing import Any, Dict, List, Optional, Sequence, Tuple

from ckptdoctor.runtime.file_identity import absolute
from ckptdoctor.runtime.program_state import ProgramState
from ckptdoctor.runtime.quoting import command_line
from ckptdoctor.runtime.wording import printable

# Set by `ckptdoctor run`: JSON with the `command` that starts the tool, its `pythonpath`, and the
# `path` of the user's shell.
TOOL_VARIABLE = "CKPTDOCTOR_TOOL"
BOOT_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
INSPECT_SECONDS = 600
MOST_FINDINGS = 8


class NoAnswer(Exception):
    """The tool could not be asked, or did not accept the question."""


def _is_command(line: str) -> bool:
    return re.search(r"ckptdoctor(\.exe)?['\"]? ", line, re.IGNORECASE) is not None


class ToolReport:
    """The tool's report on one file."""

    def __init__(self, report: Dict[str, Any]) -> None:
        self.verdict: str = report["verdict"]
        self.findings: List[Dict[str, Any]] = report["findings"]
        self.format: Optional[str] = report.get("format")
        self.imports: List[str] = report.get("imports", [])
        self.errors = [finding for finding in self.findings if finding["severity"] == "error"]
        self.is_bad = self.verdict in ("fails", "unusable")
        self.has_more = any(finding["code"] == "trailing-bytes" for finding in self.findings)

    def after_loading(self) -> "ToolReport":
        """The report on a file that did load: only the errors that make it unusable are kept."""
        kept = [finding for finding in self.errors if finding.get("effect") == "unusable"]
        return ToolReport({"verdict": "unusable" if kept else "loads", "findings": kept})

    def offers_command(self) -> bool:
        """Whether the help for an error has a command, which repeats the question's flags."""
        lines = [line for finding in self.errors for line in finding.get("help", ())]
        return any(_is_command(line) for line in lines)

    def describe(self, commands: bool = True) -> str:
        """Indented lines for the errors or, where there are none, for the other findings."""
        shown = self.errors or [f for f in self.findings if f["severity"] == "warning"]
        shown = shown or (self.findings if self.verdict == "unknown" else [])
        lines: List[str] = []
        helps: List[str] = []
        for finding in shown[:MOST_FINDINGS]:
            lines.append("{severity}[{code}]: {message}".format(**finding))
            helps += [f"help: {line}" for line in finding.get("help", ())]
        if len(shown) > MOST_FINDINGS:
            lines.append(f"and {len(shown) - MOST_FINDINGS} more")
        lines += [
            line
            for index, line in enumerate(helps)
            if line not in helps[:index] and (commands or not _is_command(line))
        ]
        return "".join(f"\n  {printable(line)}" for line in lines)


def _tool() -> Tuple[List[str], Optional[str]]:
    """The command that starts the tool, and the PYTHONPATH that it needs."""
    if TOOL_VARIABLE in os.environ:
        tool = json.loads(os.environ[TOOL_VARIABLE])
        return tool["command"], tool["pythonpath"]
    import importlib.util

    if sys.version_info[:2] >= (3, 10) and importlib.util.find_spec("typer"):
        return [sys.executable, "-m", "ckptdoctor"], own_pythonpath()
    program = shutil.which("ckptdoctor")
    if program is None:
        raise NoAnswer("no `ckptdoctor` is on PATH; start the program with `ckptdoctor run --`")
    return [os.path.abspath(program)], own_pythonpath()


def own_pythonpath() -> Optional[str]:
    """This process's PYTHONPATH, valid in any folder and without the guard."""
    entries = [os.path.abspath(e) for e in os.environ.get("PYTHONPATH", "").split(os.pathsep) if e]
    return os.pathsep.join(entry for entry in entries if entry != BOOT_FOLDER) or None


def environment(pythonpath: Optional[str]) -> Dict[str, str]:
    """The variables for a child process of the guard, without the program's PYTHONWARNINGS."""
    dropped = ("PYTHONPATH", "PYTHONWARNINGS")
    variables = {name: value for name, value in os.environ.items() if name not in dropped}
    return dict(variables, PYTHONPATH=pythonpath) if pythonpath else variables


def _tool_environment(pythonpath: Optional[str]) -> Dict[str, str]:
    """The tool calls itself by a short name if PATH has it, so it gets the PATH of the shell."""
    variables = environment(pythonpath)
    shell_path = json.loads(os.environ.get(TOOL_VARIABLE, "{}")).get("path")
    if shell_path and sys.platform != "win32":  # where the program's PATH also leads to its DLLs
        variables["PATH"] = shell_path
    return variables


def spell(arguments: Sequence[str]) -> str:
    """A command of the tool, to paste into the user's shell."""
    try:
        program = _tool()[0]
    except NoAnswer:
        program = ["ckptdoctor"]
    return command_line([*program, *arguments])


def _is_installed(folder: str) -> bool:
    """Whether the tool finds this folder by itself. As a `--path`, it would shadow its torch."""
    for prefix in (sys.prefix, sys.base_prefix):
        if folder.startswith(os.path.join(prefix, "")):
            parts = os.path.relpath(folder, prefix).lower().split(os.sep)
            if {"lib", "lib64", "dlls"}.intersection(parts):
                return True
    holds = (
        os.path.isfile(os.path.join(folder, name, "version.py")) for name in ("torch", "numpy")
    )
    return any(holds) or folder == getattr(sys.modules.get("site"), "USER_SITE", None)


def own_code(program: ProgramState) -> List[str]:
    """Flags for what this program can import and a bare interpreter can't."""
    flags: List[str] = []
    for index, folder in enumerate(map(program.absolute, program.import_path)):
        if os.path.exists(folder) and folder not in flags and not (index and _is_installed(folder)):
            flags += ["--path", folder]
    script = program.script and program.absolute(program.script)
    if script and os.path.isfile(script):
        flags += ["--script", script]
    return flags


def ask(command: str, flags: Sequence[str], path: str) -> ToolReport:
    """Runs `inspect` or `convert` on one file. Paths among the flags must be absolute."""
    try:
        tool, pythonpath = _tool()
        # In the program's folder, its `random.py` or `typer.py` would be imported by the tool.
        with tempfile.TemporaryDirectory(prefix="ckptdoctor-") as empty:
            done = subprocess.run(
                [*tool, command, "--json", *flags, "--", absolute(path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=empty,
                env=_tool_environment(pythonpath),
                timeout=INSPECT_SECONDS if command == "inspect" else None,
            )
    except (OSError, ValueError, MemoryError, subprocess.TimeoutExpired) as error:
        raise NoAnswer(f"ckptdoctor did not run: {printable(error) or 'out of memory'}") from None
    try:
        return ToolReport(json.loads(done.stdout.decode("utf-8"))["files"][0])
    except (ValueError, LookupError, TypeError):
        said = done.stderr.decode("utf-8", "replace").strip().splitlines()
        raise NoAnswer(printable(said[-1]) if said else f"exit code {done.returncode}") from None
