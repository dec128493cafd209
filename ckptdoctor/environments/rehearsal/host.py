"""The child process of rehearsals. It reads a question from each line, and answers in one line.

Like every rehearsal script, it runs in the target's interpreter, and is valid from Python 3.7 on.
"""

from __future__ import annotations

import fnmatch
import importlib.util
import json
import os
import runpy
import socket
import sys
import types
import warnings
from typing import Any

TOOLS = "ckptdoctor.environments.rehearsal.tools"
_scripts: dict[str, dict[str, Any]] = {}


def refuse_connections() -> None:
    def refuse(*arguments: object, **keywords: object) -> None:
        raise OSError("a rehearsal opens no connection")

    for name in ("connect", "connect_ex", "sendto"):
        setattr(socket.socket, name, refuse)
    for name in ("getaddrinfo", "gethostbyname"):
        setattr(socket, name, refuse)


def limit_memory(most: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


def load_tools() -> Any:
    """Scripts import `tools.py` by its usual name, though this interpreter lacks ckptdoctor."""
    module = sys.modules[TOOLS] = types.ModuleType(TOOLS)
    path = os.path.join(os.path.dirname(__file__), "tools.py")
    with open(path, "rb") as stream:
        exec(compile(stream.read(), path, "exec"), vars(module))
    return module


def offer_helpers(script: str) -> None:
    """A long script imports the `rehearsal_*.py` beside it by their usual names."""
    folder = os.path.dirname(script)
    package = "ckptdoctor" + folder.rpartition(os.sep + "ckptdoctor")[2].replace(os.sep, ".")
    for file in fnmatch.filter(os.listdir(folder), "rehearsal_*.py"):
        name, path = f"{package}.{file[:-3]}", os.path.join(folder, file)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        importlib.util.LazyLoader(spec.loader).exec_module(sys.modules[name])


def is_all_installed() -> bool:
    """Code from a checkout can change while its version stays, so its answers are not kept."""
    standard = os.path.dirname(os.__file__)
    for name, module in list(sys.modules.items()):
        if "." not in name and name != "__main__" and isinstance(module, types.ModuleType):
            path = vars(module).get("__file__") or standard
            is_package = "__path__" in vars(module)
            if is_package and "-packages" not in path and not path.startswith(standard):
                return False
    return True


def answer(question: dict[str, Any], tools: Any) -> dict[str, Any]:
    script = question["script"]
    try:
        if script not in _scripts:
            offer_helpers(script)
            _scripts[script] = runpy.run_path(script)
        data = _scripts[script][question["task"]](question["request"])
    except tools.GiveUp as reason:
        return {"why_not": str(reason), "is_spent": "memory" in str(reason)}
    except MemoryError:
        return {"why_not": "the rehearsal ran out of memory", "is_spent": True}
    except Exception as error:
        return {"why_not": "the rehearsal stopped with " + tools.error_text(error)}
    return {"data": data, "is_lasting": is_all_installed()}


def main() -> None:
    # Libraries print what they like and may prompt, so they get neither of our two pipes.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:] = [entry for entry in sys.path if entry]  # scripts may write JSON into our folder
    warnings.simplefilter("ignore")
    refuse_connections()
    limit_memory(int(sys.argv[2]))
    tools = load_tools()
    for line in questions:
        answers.write(json.dumps(answer(json.loads(line), tools), default=repr) + "\n")
        answers.flush()


if __name__ == "__main__":
    main()
