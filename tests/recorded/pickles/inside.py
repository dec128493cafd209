"""Runs in a real installation: saves the samples, and really loads everybody's.

    python inside.py FOLDER     writes FOLDER/<the installation's name>/outcomes.json
    python inside.py            only prints that name

It is valid from Python 3.6 on.
"""

import hashlib
import importlib
import json
import os
import platform
import re
import signal
import sys
import warnings

import values

LIBRARIES = ("numpy", "sklearn", "pandas", "joblib", "dill", "cloudpickle", "safetensors", "torch")
SECONDS = 20  # of processor time, for one load


def versions():
    found = {}
    for module in LIBRARIES:
        try:
            found[module] = importlib.import_module(module).__version__.partition("+")[0]
        except ImportError:
            pass
    return found


def digest(value):
    return hashlib.sha256(values.use(value).encode()).hexdigest()[:12]


def loaders_of(name):
    if name.endswith(".joblib"):
        return ["joblib.load"] + ["pickle.load"] * ("arrays" in name)
    if name.startswith("numpy"):
        return ["numpy.load"] + ["numpy.load trusted"] * ("objects" in name or "long" in name)
    if name.startswith("torch"):
        return ["torch.export.load" if "." in name else "torch.distributed.checkpoint.load"]
    return {
        "pandas": ["pickle.load", "pandas.read_pickle"],
        "dill": ["pickle.load", "dill.load"],
        "safetensors": ["safetensors.numpy.load_file"],
    }.get(name.partition("-")[0], ["pickle.load"])


def load(path, loader):
    module, _, function = loader.split()[0].rpartition(".")
    call = getattr(importlib.import_module(module), function)
    if module == "torch.distributed.checkpoint":
        state = values.training_state()
        for tensor in state["model"].values():
            tensor.zero_()
        state["step"] = 0
        call(state, checkpoint_id=path)
        return state
    if module in ("pickle", "dill"):
        with open(path, "rb") as stream:
            return call(stream)
    return call(path, allow_pickle=True) if loader.endswith("trusted") else call(path)


def said(error):
    text = re.sub(r"'?/[\w./+-]+'?|0x[0-9a-f]{6,}", "...", str(error))
    return f"{type(error).__name__}: {' '.join(text.split())[:110]}"


def try_out(path, loader, expected, report):
    """Reports what holds if the process dies now, and at last what happened."""
    report("fails: crash")
    try:
        value = load(path, loader)
    except BaseException as error:
        return report("fails: " + said(error))
    report("unusable: crash")
    try:
        return report("loads" if digest(value) == expected else "unusable: other values")
    except BaseException as error:
        return report("unusable: " + said(error))


def load_all(jobs):
    """In child processes, as foreign bytecode can crash one or leave it in any state."""
    outcomes = []
    while len(outcomes) < len(jobs):
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            for index in range(len(outcomes), len(jobs)):
                signal.setitimer(signal.ITIMER_PROF, SECONDS)
                try_out(*jobs[index], lambda text: os.write(writer, f"{index} {text}\n".encode()))  # noqa: B023
                if os.path.basename(jobs[index][0]).startswith(("dill", "cloudpickle")):
                    break
            os._exit(0)
        os.close(writer)
        with open(reader, encoding="utf-8") as lines:
            for line in lines:
                index, _, text = line.rstrip("\n").partition(" ")
                outcomes[int(index) :] = [text]
        os.wait()
    return outcomes


def installation_name(have):
    short = [
        package + have[package] for package in ("sklearn", "pandas", "torch") if package in have
    ]
    return "-".join(["py{}.{}".format(*sys.version_info), *short])


def record(folder, have):
    os.chdir(folder)
    own = installation_name(have)
    report = {"versions": dict(have, python=platform.python_version()), "saved": {}}
    os.makedirs(own, exist_ok=True)
    os.chdir(own)
    for package in have:
        if "numpy" in have or package in ("dill", "cloudpickle"):
            for name, value in getattr(values, "save_" + package)():
                report["saved"][name] = digest(value)
    os.chdir(os.pardir)

    jobs = []
    for writer in sorted(os.listdir()):
        saved = report["saved"]
        if writer != own:
            with open(os.path.join(writer, "outcomes.json")) as stream:
                saved = json.load(stream)["saved"]
        for name, expected in sorted(saved.items()):
            package = name.partition("-")[0]
            if package in have and (package != "torch" or "torch-program.pt2" in report["saved"]):
                jobs += [(f"{writer}/{name}", loader, expected) for loader in loaders_of(name)]
    outcomes = iter(load_all(jobs))
    report["loads"] = {f"{path} {loader}": next(outcomes) for path, loader, _ in jobs}
    with open(os.path.join(own, "outcomes.json"), "w") as stream:
        json.dump(report, stream, indent=0, sort_keys=True)


def main():
    warnings.showwarning = lambda *said, **more: None  # a filter would be undone by scikit-learn
    have = versions()
    if sys.argv[1:]:
        record(sys.argv[1], have)
    print("\n" + installation_name(have))


if __name__ == "__main__":
    main()
