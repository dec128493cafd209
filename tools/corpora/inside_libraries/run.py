"""Runs in a stack of libraries. Each case gets a forked child, so that none can affect the next.

    python run.py save FOLDER REGEX     saves every matching case whose libraries the stack has
    python run.py use PATH...           really loads and uses each; a path ends in its case's name

The last line of the output is JSON: by path, the `result` or the `error`.
"""

import importlib
import importlib.util
import json
import os
import re
import signal
import sys
import tempfile
import warnings
from pathlib import Path

SECONDS = 120  # for one case

os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    TOKENIZERS_PARALLELISM="false",
    OMP_NUM_THREADS="1",
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    YOLO_CONFIG_DIR=os.getcwd(),
)
warnings.simplefilter("ignore")
sys.path.append(str(Path(__file__).resolve().with_name("user_code")))

from cases import CASES  # noqa: E402


def has_libraries(case):
    return all(importlib.util.find_spec(name) for name in case.needs)


def preload(cases):
    """Imports the libraries once, so that no child has to."""
    for name in sorted({name for case in cases for name in case.needs}):
        importlib.import_module(name)
    if "transformers" in sys.modules:
        importlib.import_module("transformers.trainer")


def answer_of(function, path):
    try:
        return {"result": function(path)}
    except BaseException as error:
        message = " ".join(str(error).split())
        return {"error": f"{type(error).__name__}: {message}"}


def in_child(function, path):
    """The child works in an empty folder of its own."""
    path = os.path.abspath(path)
    reader, writer = os.pipe()
    with tempfile.TemporaryDirectory() as scratch:
        child = os.fork()
        if child == 0:
            try:
                signal.alarm(SECONDS)
                os.chdir(scratch)
                with os.fdopen(writer, "w") as pipe:
                    pipe.write(json.dumps(answer_of(function, path)))
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            text = pipe.read()
        os.waitpid(child, 0)
    return json.loads(text) if text else {"error": "the process died"}


def main(job, *arguments):
    paths = arguments
    if job == "save":
        folder, pattern = arguments
        paths = [f"{folder}/{name}" for name in CASES if re.search(pattern, name)]
    cases = {path: CASES[os.path.basename(path)] for path in paths}
    cases = {path: case for path, case in cases.items() if has_libraries(case)}
    preload(cases.values())
    answers = {}
    for path, case in cases.items():
        answers[path] = in_child(case.make if job == "save" else case.use, path)
    print("\n" + json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
