"""Asks a library in the target's interpreter what it would build.

A question names a script of ours and one of its functions, and carries JSON that was parsed here.
It never holds a path into the user's folder, a pickle, or a template. One child process answers
all the questions of a run, and the answers are kept on disk. `host.py` is the child's side.
"""

import atexit
import contextlib
import functools
import hashlib
import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ckptdoctor.environments import installed
from ckptdoctor.environments.environment import Environment
from ckptdoctor.model.errors import LeftToParent
from ckptdoctor.runtime.atomic import Pending
from ckptdoctor.runtime.own_cache import own_cache

SECONDS = 300  # for one question, with the imports that it needs
IDLE_SECONDS = 30  # after which the child's memory is given back
MEMORY_BYTES = 4 << 30
OLDEST_PYTHON = (3, 7)
FOLDER = Path(__file__).parent
# With `python host.py`, our folder would come first on the path, and hide the library's modules.
_START = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "USE_TF": "0",
    "USE_FLAX": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
# Libraries keep their caches and settings under these, which lead into the child's empty folder.
_FOLDER_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "TRANSFORMERS_CACHE", "YOLO_CONFIG_DIR")


class Rehearsed(NamedTuple):
    data: Any = None  # what the script's function returned; None if there is no answer
    why_not: str = ""


class _Child:
    def __init__(self, interpreter: str) -> None:
        self.interpreter, self.lock = interpreter, threading.RLock()
        self.process: subprocess.Popen[bytes] | None = None
        self.timer: threading.Timer | None = None
        self.is_late = False
        self.scripts: set[str] = set()  # those that the present process has run
        atexit.register(self.stop)

    def _start(self) -> "subprocess.Popen[bytes]":
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        variables = installed.child_variables() | _VARIABLES
        variables |= dict.fromkeys(_FOLDER_VARIABLES, self.folder.name)
        return subprocess.Popen(
            [self.interpreter, "-B", "-c", _START, FOLDER / "host.py", str(MEMORY_BYTES)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self.folder.name,
            env=variables,
        )

    def _set_timer(self, seconds: float, action: Any) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = threading.Timer(seconds, action)
        self.timer.daemon = True
        self.timer.start()

    def _end_late_answer(self) -> None:
        self.is_late = True
        if process := self.process:
            process.kill()

    def stop(self) -> None:
        with self.lock:
            process, self.process, self.scripts = self.process, None, set()
            if process:
                with contextlib.suppress(OSError), process:
                    process.kill()
                self.folder.cleanup()

    def _exchange(self, question: str) -> bytes:
        self.process = self.process or self._start()
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(question.encode() + b"\n")
        self.process.stdin.flush()
        return self.process.stdout.readline()

    def ask(self, script: str, question: str) -> dict[str, Any]:
        """One library can break the import of another, as by loading an older C++ runtime first."""
        with self.lock:
            is_shared = bool(self.scripts - {script})
            self.scripts.add(script)
            answer = self._ask_once(question)
            if is_shared and re.search(
                r"ImportError|Failed to import|Could not import", str(answer)
            ):
                self.stop()
                return self.ask(script, question)
            return answer

    def _ask_once(self, question: str) -> dict[str, Any]:
        with self.lock:
            self.is_late = False
            self._set_timer(SECONDS, self._end_late_answer)
            try:
                answer: dict[str, Any] = json.loads(self._exchange(question))
            except (OSError, ValueError):
                self.stop()
                late = f"the rehearsal took more than {SECONDS} seconds"
                return {"why_not": late if self.is_late else "the rehearsal's process ended early"}
            except BaseException:  # after Ctrl-C, the next question would get this one's answer
                self.stop()
                raise
            finally:
                self._set_timer(IDLE_SECONDS, self.stop)
            if answer.get("is_spent"):
                self.stop()
            return answer


_children: dict[tuple[str, str], _Child] = {}
_answers: dict[str, Rehearsed] = {}
_is_worker = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_children.clear)


def leave_to_parent() -> None:
    """From now on, a question without a stored answer raises LeftToParent."""
    global _is_worker
    _is_worker = True


@functools.cache
def _source_digest(script: str) -> str:
    helpers = sorted(Path(script).parent.glob("rehearsal_*.py"))
    paths = (Path(script), *helpers, *sorted(FOLDER.glob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _stored(path: Path) -> Rehearsed | None:
    try:
        return Rehearsed(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None


def _store(path: Path, data: Any) -> None:
    with contextlib.suppress(OSError):  # a read-only home costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        with Pending(str(path)) as pending:
            pending.stream.write(json.dumps(data).encode())
            pending.publish()


def ask(environment: Environment, script: str, task: str, request: Mapping[str, Any]) -> Rehearsed:
    installation = environment.installation
    if installation is None:
        return Rehearsed(why_not="a declared target has no library to ask")
    if environment.python.minor < OLDEST_PYTHON:
        return Rehearsed(why_not="a rehearsal needs Python 3.7 or newer")
    question = json.dumps({"script": script, "task": task, "request": request})
    setting = json.dumps([installation.path, sorted(environment.libraries().items())])
    text = "\n".join((installation.interpreter, setting, _source_digest(script), question))
    key = hashlib.sha256(text.encode()).hexdigest()
    path = own_cache() / "rehearsals" / f"{key}.json"
    if known := _answers.get(key) or _stored(path):
        return known
    if _is_worker:
        raise LeftToParent
    place = installation.interpreter, setting
    if place not in _children:
        _children[place] = _Child(installation.interpreter)
    answer = _children[place].ask(script, question)
    _answers[key] = Rehearsed(answer.get("data"), answer.get("why_not", ""))
    if answer.get("is_lasting"):
        _store(path, answer["data"])
    return _answers[key]
