"""Lists what a program can depend on in the ckptdoctor that is imported."""

import dataclasses
import enum
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import typer.main

import ckptdoctor
from ckptdoctor.cli.main import application

SAMPLES = Path(__file__).parents[2] / "sample_files"
OLD = "torch==1.4.0,python==3.6,numpy==1.19.5,os=linux,device=cpu"
NEW = "torch==2.13.0,python==3.11,numpy==2.4,os=linux,device=cpu"
# Together these print every JSON field, and end with every exit code.
COMMAND_LINES = (
    f"inspect weights.pt --target {NEW} --tensors",
    f"inspect weights.pt checkpoint.pt cut.pt --target {OLD} --baseline {NEW}",
    "inspect gpu_weights.pth --target torch==2.6.0",
    f"inspect cached_train --target {NEW} --no-weights-only",
    f"inspect absent.pt --target {NEW}",
    f"convert weights.pt --target {OLD} -o old.pt",
    f"downgrade weights.pt --target {OLD} -o old.pt",
    f"convert cut.pt --target {OLD} -o none.pt",
    f"repair weights.pt --target {NEW} --out-dir repaired",
    "diff weights.pt old.pt --deep",
    "diff weights.pt checkpoint.pt",
    "shard weights.pt",
    "explain truncated",
    f"env --target {NEW}",
    "env --target torch==1.13.0,numpy==1.23.5,python==3.10",
    f"cache store --target {OLD}",
    f"cache store --target {OLD} --fix --idle 0",
    "cache restore store --idle 0",
    "cache purge store",
)
# The keys under these come from the file or the environment.
OPEN_FIELDS = ("details", "versions", "dtypes", "reads")


def run(*words, folder=None):
    command = [sys.executable, "-m", "ckptdoctor", *words, "--json"]
    done = subprocess.run(command, capture_output=True, cwd=folder)
    return done.returncode, json.loads(done.stdout)


def commands():
    """The flags of each command; the key is empty for the program's own."""
    program = typer.main.get_command(application())
    found = {}
    for name, command in {"": program, **program.commands}.items():
        found[name] = []
        for parameter in command.params:
            spellings = (*parameter.opts, *parameter.secondary_opts)
            found[name] += [word for word in spellings if word.startswith("-")]
    return found


def _export(value):
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        return {
            "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
            "keywords": [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
            "required": [
                p.name
                for p in parameters
                if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            ],
        }
    if issubclass(value, enum.Enum):
        return {"attributes": [f"{member.name}={member.value}" for member in value]}
    if issubclass(value, BaseException):
        return {"attributes": [base.__name__ for base in value.__mro__]}
    names = [field.name for field in dataclasses.fields(value)]
    names += [name for name in vars(value) if not name.startswith("_") and name not in names]
    return {"attributes": names}


def exports():
    return {name: _export(getattr(ckptdoctor, name)) for name in ckptdoctor.__all__}


def codes():
    return sorted(rule["code"] for rule in run("explain")[1]["rules"])


def _fields(value, path=""):
    """Each as its path and the type of its value."""
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(OPEN_FIELDS):
        for key, inner in value.items():
            yield from _fields(inner, f"{path}.{key}")
    else:
        yield f"{path}: {type(value).__name__}"


def answers(folder):
    """The exit code and the JSON fields of each command line, run in an empty folder."""
    for name in ("weights.pt", "checkpoint.pt", "cached_train"):
        shutil.copy(SAMPLES / "torch2.14" / name, folder)
    shutil.copy(SAMPLES / "torch1.4-python2/gpu_weights.pth", folder)
    (folder / "cut.pt").write_bytes((folder / "weights.pt").read_bytes()[:100])
    (folder / "store").mkdir()
    for name in ("weights.pt", "cut.pt"):
        shutil.copy(folder / name, folder / "store")
    found = {}
    for line in COMMAND_LINES:
        code, answer = run(*line.split(), folder=folder)
        found[line] = {"exit": code, "fields": sorted(set(_fields(answer)))}
    return found
