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
from pathlib import Path

from ckptdoctor.model.errors import UsageError
from ckptdoctor.runtime import doctor
from ckptdoctor.runtime.guarding import FIX_VARIABLE, TARGET_VARIABLE
from ckptdoctor.runtime.wording import printable

# Names a file that the first guarded Python removes; see `runtime/boot/sitecustomize.py`.
UNSEEN_VARIABLE = "CKPTDOCTOR_UNSEEN"
UNSEEN = (
    "ckptdoctor: could not attach, so the command ran without the guard. It started no Python "
    "that reads PYTHONPATH (-E, -I, -S, sudo and containers don't). Put `ckptdoctor run --` "
    "right before the Python, or `import ckptdoctor.auto` in the script"
)


def _inherited_variables() -> dict[str, str]:
    """The shell's variables. In the C locale, this Python has given itself another `LC_CTYPE`."""
    variables = dict(os.environ)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
            variables.pop("LC_CTYPE", None)
            for entry in at_start:
                if entry.startswith("LC_CTYPE="):
                    variables["LC_CTYPE"] = entry.partition("=")[2]
    return variables


def _environment(fix: bool, target: str | None) -> dict[str, str]:
    tool = {
        "command": [sys.executable, "-m", "ckptdoctor"],
        "pythonpath": doctor.own_pythonpath(),
        "path": os.environ.get("PATH"),
    }
    entries = filter(None, [doctor.BOOT_FOLDER, os.environ.get("PYTHONPATH")])
    added = {"PYTHONPATH": os.pathsep.join(entries), doctor.TOOL_VARIABLE: json.dumps(tool)}
    if fix:
        added[FIX_VARIABLE] = "1"
    if target:
        added[TARGET_VARIABLE] = os.path.abspath(target) if os.path.isfile(target) else target
    return {**_inherited_variables(), **added}


def _option_that_skips_the_guard(command: Sequence[str]) -> str | None:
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
    from ckptdoctor.runtime.windows import end_with_this_process

    def _execute(program: str, command: Sequence[str], variables: dict[str, str]) -> int:
        for sent_to_the_command_too in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(sent_to_the_command_too, lambda *_: None)
        with subprocess.Popen([program, *command[1:]], env=variables) as child:
            end_with_this_process(child.pid)
        _complain_if_unseen(variables.get(UNSEEN_VARIABLE, ""))
        # Python exits with a signed 32-bit number, and a crash's code is above 2**31.
        return child.returncode - 2**32 if child.returncode >= 2**31 else child.returncode

else:
    import fcntl

    _HIGH_DESCRIPTOR = 200  # the program's own files get the numbers that they would have got

    def _watch(marker: str) -> None:
        """Leaves a process that lasts until the guard attaches, or the command ends without it."""
        ended, writing_end = os.pipe()
        held_by_command = fcntl.fcntl(writing_end, fcntl.F_DUPFD, _HIGH_DESCRIPTOR)
        os.close(writing_end)
        if child := os.fork():
            with contextlib.suppress(ChildProcessError):  # SIGCHLD is ignored
                os.waitpid(child, 0)
            return
        try:
            os.setsid()
            # A grandchild watches, so that the command finds no child that it didn't start.
            if not os.fork():
                for descriptor in {held_by_command, 0, 1} - {ended}:
                    with contextlib.suppress(OSError):
                        os.close(descriptor)
                while os.path.exists(marker) and not select.select([ended], [], [], 0.05)[0]:
                    pass
                _complain_if_unseen(marker)
        finally:
            os._exit(0)

    def _execute(program: str, command: Sequence[str], variables: dict[str, str]) -> int:
        """The command replaces this process, so no signal or exit code needs passing on."""
        if UNSEEN_VARIABLE in variables:
            with contextlib.suppress(OSError):  # the command matters more than the complaint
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
    if option := _option_that_skips_the_guard(command):
        text = f"ckptdoctor: could not attach to a Python with {option}; it runs without the guard"
        print(text, file=sys.stderr, flush=True)
    elif os.getpid() != 1:  # a container's first process would become the watcher's parent
        with contextlib.suppress(OSError):
            descriptor, variables[UNSEEN_VARIABLE] = tempfile.mkstemp(prefix="ckptdoctor-")
            os.close(descriptor)
    try:
        return _execute(program, command, variables)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(variables.get(UNSEEN_VARIABLE, ""))
        raise UsageError(f"can't run {name}: {error.strerror}") from None
