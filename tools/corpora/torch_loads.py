"""Real loads of torch's files: how they are made, and what a recording of them says.

An archive holds `corpus/WRITER/FILE` and `truth.json`. In that:

    envs[name]                    the versions of python, torch and numpy
    files[path]                   the value's `digest`, a model's `output`, `damaged` and `lossy`
    loads[reader][mode][path]     the answer of inside_torch/load.py
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from environments import last_line

from ckptdoctor.knowledge.versions import numbers

INSIDE = Path(__file__).resolve().with_name("inside_torch")
TOLERANCE = 3e-5  # for what a model computes, as releases round differently
VERSIONS = """import json, platform, numpy, torch
versions = platform.python_version(), str(torch.__version__), numpy.__version__
print(json.dumps(dict(zip(["python", "torch", "numpy"], versions))))"""


def versions_in(python):
    return json.loads(last_line(python, "-c", VERSIONS))


def name_of(versions):
    """As in environments.tsv: `py36-torch1.4`."""
    return "py{}{}-torch{}.{}".format(*numbers(versions["python"])[:2], *numbers(versions["torch"]))


def load(python, mode, paths, folder):
    """By path, the answer to a real load."""
    command = [python, "-B", INSIDE / "load.py", mode]
    done = subprocess.run(
        command, input="\n".join(paths), cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{python} ended with {done.returncode}:\n{done.stderr[-2000:]}")
    return {answer.pop("path"): answer for answer in map(json.loads, done.stdout.splitlines())}


def value_of(path):
    """The case and the suffix, whatever the writer and the way of saving."""
    return Path(path).name.partition(".")[0], Path(path).suffix


class Truth:
    def __init__(self, folder):
        self.corpus = folder / "corpus"
        recorded = json.loads((folder / "truth.json").read_text())
        self.versions, self.files, self.loads = (recorded[k] for k in ("envs", "files", "loads"))
        # Python 2 has other types of string. By environment, the values that change for it.
        self.incomparable = {name: set() for name in self.versions}
        for name in filter(lambda name: name.startswith("py2"), self.loads):
            for path, answer in self.loads[name]["default"].items():
                if self.outcome(path, answer) == "altered":
                    self.incomparable[name].add(value_of(path))

    def outcome(self, path, answer):
        """A load is `altered` if its values, or what its model computes, are not the writer's."""
        if answer["outcome"] != "loads":
            return answer["outcome"]
        file = self.files[path]
        if answer["digest"] != file["digest"]:
            return "altered"
        for wanted, got in zip(file.get("output") or [], answer.get("output") or [], strict=False):
            if not abs(wanted - got) < TOLERANCE * (1 + abs(wanted)):
                return "altered"
        return "loads"

    def comparable(self, reader, mode):
        """The paths whose outcome is neither luck nor an artefact of the digest."""
        for path, answer in self.loads[reader][mode].items():
            writer = path.partition("/")[0]
            if value_of(path) in self.incomparable[reader] | self.incomparable[writer]:
                continue
            if answer["outcome"] != "fails":
                # A digest can't see into a TorchScript module in every release.
                if path.endswith(".jit") and answer.get("digest") != self.files[path]["digest"]:
                    continue
                # These releases check a legacy sparse tensor before its bytes are read.
                if "sparse" in path and re.search(r"torch1\.[456]$", reader):
                    if not (self.corpus / path).read_bytes().startswith(b"PK"):
                        continue
            yield path

    def exact_value_of(self, path):
        return value_of(path), self.files[path]["digest"]

    def held_values(self, reader, mode):
        """What the reader got from some file: exact values, and kinds of value.

        Under `weights_only`, one release's form of a kind may be allowed and another's not, so
        there only exact values count.
        """
        answers, held = self.loads[reader][mode], set()
        errors = (answer.get("error", "") for answer in answers.values())
        is_restricted = any("Weights" in error and "Unsupported" in error for error in errors)
        for path, answer in answers.items():
            if self.outcome(path, answer) == "loads":
                held.add(self.exact_value_of(path))
                if not is_restricted and not self.files[path].get("lossy"):
                    held.add(value_of(path))
        return held
