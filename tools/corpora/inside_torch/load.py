"""Really loads files, and prints a line of JSON for each. Valid from Python 2.7 on.

    python load.py MODE < paths

    default    torch.load(path)
    trusted    torch.load(path, map_location="cpu", weights_only=False)
    safe       torch.load(path, map_location="cpu", weights_only=True)

A load runs the file, so give it only the corpus. `.pkl` goes to pickle.load, and `.jit` to
torch.jit.load. The outcome is `loads`, `fails`, or `unusable` for a value that loads and then
raises when it is read or, as a model, called.
"""

import json
import os
import pickle
import re
import signal
import sys
import tempfile
import warnings

import lab_models  # noqa: F401  (a user's program has imported its own classes)
import torch
from digest import digest

HAS_WEIGHTS_ONLY = "weights_only" in torch.load.__code__.co_varnames
SECONDS = 60  # for one file


def load(path, mode):
    if path.endswith(".pkl"):
        with open(path, "rb") as stream:
            return pickle.load(stream)
    options = {} if mode == "default" else {"map_location": "cpu"}
    if path.endswith(".jit"):
        return torch.jit.load(path, **options)
    if mode != "default" and HAS_WEIGHTS_ONLY:
        options["weights_only"] = mode == "safe"
    return torch.load(path, **options)


def summary(error):
    """The line of a message that names the cause, without this machine's folders."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    line = next((line for line in lines if "WeightsUnpickler error" in line), lines[0])
    if line.endswith("error:") and line != lines[-1]:
        line += " " + lines[lines.index(line) + 1]
    if line.startswith("Weights only load failed") and "WeightsUnpickler" in line:
        line = line[line.index("WeightsUnpickler") :]
    line = re.sub(r"(?<![\w.])/[\w./+-]+/", ".../", line)
    return "{}: {}".format(type(error).__name__, line[:300])


def run_model(model, path):
    """Calls it for evaluation and for training, and gives some numbers of the first result."""
    shape = (2, 3, 4) if "sequence" in os.path.basename(path) else (2, 3, 4, 4)
    count = torch.ones(*shape).numel()
    batch = (torch.arange(float(count)).sin() * 3).reshape(*shape)
    output = model.eval()(batch)
    model.train()(batch)
    if isinstance(output, tuple):
        output = output[0]
    numbers = output.detach().reshape(-1).tolist()
    return [round(number, 6) for number in numbers[:: 1 + len(numbers) // 24]]


def answer_for(path, mode):
    answer = {"path": path, "outcome": "fails"}
    try:
        value = load(path, mode)
        answer["outcome"] = "unusable"
        answer["digest"] = digest(value)
        if isinstance(value, torch.nn.Module):
            answer["output"] = run_model(value, path)
        answer["outcome"] = "loads"
    except Exception as error:
        answer["error"] = summary(error)
    return answer


def count_torch_modules():
    return sum(name.startswith("torch") for name in sys.modules)


def answer_some(paths, mode, stream):
    """Stops after a load that imports more of torch, as that could help a later file."""
    at_first = count_torch_modules()
    for path in paths:
        signal.alarm(SECONDS)
        stream.write(json.dumps(answer_for(path, mode)) + "\n")
        stream.flush()
        if count_torch_modules() > at_first:
            return


def answer_in_child(paths, mode):
    """The lines for the first paths, at least one. A crash is the answer for its file."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        answer_some(paths, mode, os.fdopen(writer, "w"))
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as stream:
        lines = stream.readlines()
    status = os.waitpid(child, 0)[1]
    if status:
        crash = {"path": paths[len(lines)], "outcome": "fails", "error": "crash: " + str(status)}
        lines.append(json.dumps(crash) + "\n")
    return lines


def main(mode, paths):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.NamedTemporaryFile(suffix=".pt") as file:  # for the imports of every load
        torch.save({"x": torch.ones(1)}, file.name)
        answer_for(file.name, mode)
    while paths:
        lines = answer_in_child(paths, mode)
        sys.stdout.writelines(lines)
        sys.stdout.flush()
        paths = paths[len(lines) :]


if __name__ == "__main__":
    main(sys.argv[1], sys.stdin.read().splitlines())
