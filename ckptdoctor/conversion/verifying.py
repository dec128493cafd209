"""`--verify`: the one place where a file is run, because the user asked for it."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable

from ckptdoctor.model.call import JIT_LOAD, NUMPY_LOAD, TORCH_LOAD, Call
from ckptdoctor.model.errors import Refusal

SECONDS = 3600


def really_load(interpreter: str, path: str, call: Call, code_paths: Iterable[str]) -> None:
    options: dict[str, object] = {}
    if call.map_location and call.loader in (TORCH_LOAD, JIT_LOAD):
        options["map_location"] = call.map_location
    if call.weights_only is not None and call.loader == TORCH_LOAD:
        options["weights_only"] = call.weights_only
    if call.loader == NUMPY_LOAD and call.reads_plain_pickles:
        options["allow_pickle"] = True
    request = {
        "path": os.path.abspath(path),
        "loader": call.loader,
        "options": options,
        "safe_globals": sorted(call.safe_globals),
        "code_paths": [os.path.abspath(folder) for folder in code_paths],
    }
    with open(os.path.join(os.path.dirname(__file__), "trial_load.py"), "rb") as stream:
        program = stream.read()
    try:
        with tempfile.TemporaryDirectory() as empty:
            command = [interpreter, "-B", "-", json.dumps(request)]
            run = subprocess.run(
                command, input=program, cwd=empty, capture_output=True, timeout=SECONDS
            )
    except subprocess.TimeoutExpired:
        raise Refusal(f"a real load in {interpreter} took more than {SECONDS} seconds") from None
    if run.returncode:
        said = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refusal(f"a real load in {interpreter} failed: {said or f'exit {run.returncode}'}")
