"""Runs a command with the guard in every Python that it starts."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from ckptdoctor.model.errors import UsageError
from ckptdoctor.runtime import doctor
from ckptdoctor.runtime.errors import printable
from ckptdoctor.runtime.guarding import FIX_VARIABLE, TARGET_VARIABLE

# Names a file that the first guarded Python removes; see `runtime/boot/sitecustomize.py`.
UNSEEN_VARIABLE = "CKPTDOCTOR_UNSEEN"
UNSEEN = (
    "ckptdoctor: could not attach, so the command ran without the guard. It started no Python "
    "that reads PYTHONPATH (-E, -I, -S, sudo and containers don't). Put `ckptdoctor run --` "
    "right before the Python, or `import ckptdoctor.auto` in the script"
)


def _environment(fix: bool, target: str | None) -> dict[str, str]:
    tool = {"command": [sys.executable, "-m", "ckptdoctor"], "pythonpath": doctor.own_pythonpath()}
    entries = filter(None, [doctor.BOOT_FOLDER, os.environ.get("PYTHONPATH")])
    added = {"PYTHONPATH": os.pathsep.join(entries), doctor.TOOL_VARIABLE: json.dumps(tool)}
    if fix:
        added[FIX_VARIABLE] = "1"
    if target:
        added[TARGET_VARIABLE] = os.path.abspath(target) if os.path.isfile(target) else target
    return {**os.environ, **added}


def _deaf_option(command: Sequence[str]) -> str | None:
    """The option, if the command is a Python that is told not to read a `sitecustomize`."""
    if re.match(r"python|pypy", os.path.basename(command[0]), re.IGNORECASE):
        for word in command[1:]:
            if found := re.match(r"-[bBdiOPqsuv]*([EIS])", word):
                return f"-{found[1]}"
            if not re.fullmatch(r"-[bBdiOPqsuv]+", word):
                break
    return None


def _complain_if_unseen(marker: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(marker)
        print(UNSEEN, file=sys.stderr, flush=True)


if sys.platform == "win32":

    def _become(program: str, command: Sequence[str], variables: dict[str, str]) -> int:
        signal.signal(signal.SIGINT, lambda *_: None)  # the console sends it to the command too
        code = subprocess.call([program, *command[1:]], env=variables)
        _complain_if_unseen(variables.get(UNSEEN_VARIABLE, ""))
        return code

else:

    def _watch(marker: str) -> None:
        """Leaves a process that lasts until the guard attaches, or the command ends without it."""
        ended, held_by_command = os.pipe()
        os.set_inheritable(held_by_command, True)
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            os.setsid()
            if (
                not os.fork()
            ):  # a grandchild, so that the command finds no child that it didn't start
                for descriptor in (held_by_command, 0, 1):
                    os.close(descriptor)
                while os.path.exists(marker) and not select.select([ended], [], [], 0.05)[0]:
                    pass
                _complain_if_unseen(marker)
        finally:
            os._exit(0)

    def _become(program: str, command: Sequence[str], variables: dict[str, str]) -> int:
        """The command replaces this process, so no signal or exit code needs passing on."""
        if UNSEEN_VARIABLE in variables:
            _watch(variables[UNSEEN_VARIABLE])
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(program, list(command), variables)


def run(command: Sequence[str], fix: bool = False, target: str | None = None) -> int:
    """Returns the command's exit code on Windows, and elsewhere doesn't return."""
    if not command:
        raise UsageError("name a command, as in: ckptdoctor run -- python train.py")
    name, program = printable(command[0]), shutil.which(command[0])
    if program is None:
        hint = f"; for a script, run `python {name}`" if os.path.isfile(command[0]) else ""
        raise UsageError(f"can't run {name}: there is no such program{hint}")
    if target is not None:  # a misspelt one must not wait for the first save
        from ckptdoctor.environments import declared

        declared.target_of(target)
    variables = _environment(fix, target)
    variables.pop(UNSEEN_VARIABLE, None)
    if option := _deaf_option(command):
        text = f"ckptdoctor: could not attach to a Python with {option}; it runs without the guard"
        print(text, file=sys.stderr, flush=True)
    else:
        with contextlib.suppress(OSError):
            descriptor, variables[UNSEEN_VARIABLE] = tempfile.mkstemp(prefix="ckptdoctor-")
            os.close(descriptor)
    try:
        return _become(program, command, variables)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(variables.get(UNSEEN_VARIABLE, ""))
        raise UsageError(f"can't run {name}: {error.strerror}") from None
