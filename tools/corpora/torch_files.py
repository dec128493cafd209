"""What torch saves: records the corpus, and grades verdicts and conversions on it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from recorded.grading import grade, grade_conversion

from corpora import torch_loads
from corpora.report import Result
from corpora.torch_loads import INSIDE, Truth, value_of
from corpora.torch_recorder import record as record

STORE = Path(__file__).resolve().parents[2] / "build" / "torch-corpus.tar.xz"
LOADERS = {".pt": "torch.load", ".pkl": "pickle.load", ".jit": "torch.jit.load"}
WEIGHTS_ONLY = {"trusted": "--no-weights-only", "safe": "--weights-only"}
# The error that a failure must get: by a damaged file's name, or else by torch's message.
DAMAGE_CODES = {
    "lfs-pointer": "lfs-pointer",
    "web-page": "html",
    "truncated": "lost-half",
    "wrapped": "gzipped|inside-",
}
MESSAGE_CODES = {
    "archive-too-new": "kMaxSupportedFileFormatVersion|is a zip archive",
    "pickle-protocol": "unsupported pickle protocol",
    "weights-only": "Unsupported (global|class|operand)",
    "device-missing": "CUDA device|tagged with|device not recognized",
    "name-missing": "No module named|Can't get attribute",
}
ABSENT_MODULE = "research_repo"  # no reader has it, which a declared target can't know


class Recording:
    def __init__(self, store, scratch, pattern):
        with tarfile.open(store) as archive:
            archive.extractall(scratch, filter="data")
        self.folder, self.pattern = scratch, pattern
        self.truth = Truth(scratch)
        self.readers = list(self.truth.versions)
        # ckptdoctor gets each file under a number, as its name would give the answer away.
        (scratch / "in").mkdir()
        self.numbered = {}
        for number, path in enumerate(self.truth.files):
            self.numbered[path] = f"in/{number}{Path(path).suffix}"
            os.link(scratch / "corpus" / path, scratch / self.numbered[path])

    def readers_in(self, python):
        return [torch_loads.name_of(torch_loads.versions_in(python))]

    def paths(self, reader, mode):
        return [path for path in self.truth.comparable(reader, mode) if self.pattern.search(path)]

    def flags(self, reader, python, mode):
        """They describe the reader, and the call that inside_torch/load.py makes."""
        pins = [f"{name}=={version}" for name, version in self.truth.versions[reader].items()]
        target = ",".join([*pins, "os=linux", "device=cpu"])
        flags = ["--python", python] if python else ["--target", target]
        flags += ["--path", INSIDE, "--script", INSIDE / "load.py"]
        if mode != "default":
            flags += ["--map-location", "cpu"]
            if "safe" in self.truth.loads[reader]:
                flags.append(WEIGHTS_ONLY[mode])
        return flags

    def run(self, verb, flags, paths):
        """Runs the command once for each loader, and gives the JSON outputs."""
        outputs = []
        for suffix, loader in LOADERS.items():
            files = [self.numbered[path] for path in paths if path.endswith(suffix)]
            if not files:
                continue
            command = [sys.executable, "-m", "ckptdoctor", verb, "--json", "--loader", loader]
            command += [*flags, *files]
            done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
            if done.returncode not in (0, 1, 3) or "Traceback (most recent" in done.stderr:
                sys.exit(f"{verb} ended with {done.returncode}:\n{done.stderr[-2000:]}")
            outputs.append(json.loads(done.stdout))
        return outputs

    def names_the_cause(self, path, mode, answer, errors):
        """Whether the errors have the real cause, where that is known, and no impossible one."""
        if self.truth.files[path].get("damaged"):
            codes, text, impossible = DAMAGE_CODES, path, set()
        else:
            codes, text, impossible = MESSAGE_CODES, answer.get("error", ""), set(DAMAGE_CODES)
        if mode == "trusted":
            impossible |= {"weights-only", "device-missing"}
        if errors & impossible:
            return False
        if self.truth.outcome(path, answer) != "loads":
            for code, pattern in codes.items():
                if re.search(pattern, text):
                    return code in errors
        return True

    def verdicts(self, reader, python):
        for mode, answers in self.truth.loads[reader].items():
            paths, entries = self.paths(reader, mode), {}
            for output in self.run("inspect", self.flags(reader, python, mode), paths):
                entries |= {entry["path"]: entry for entry in output["files"]}
            for path in paths:
                answer, entry = answers[path], entries[self.numbered[path]]
                outcome, verdict = self.truth.outcome(path, answer), entry["verdict"]
                errors = {f["code"] for f in entry["findings"] if f["severity"] == "error"}
                graded = grade(outcome, verdict, self.names_the_cause(path, mode, answer, errors))
                error = answer.get("error", outcome)
                if not python and verdict == "unknown":
                    if re.search(f"No module named '?{ABSENT_MODULE}", error):
                        graded = "right"
                detail = f"{mode}: {error}; we say {verdict} {sorted(errors)}"
                yield Result(reader, LOADERS[Path(path).suffix], path, graded, detail)

    def convert_and_load(self, reader, python, mode, paths):
        """By path, the real load of its output, if one was written."""
        folder, outputs = self.folder / "out", {}
        folder.mkdir()
        self.run("convert", [*self.flags(reader, python, mode), "--out-dir", folder], paths)
        for path in paths:
            output = folder / Path(self.numbered[path]).name
            if output.exists():  # load.py chooses a model's input by the file's name
                outputs[path] = str(output.rename(folder / path.replace("/", "@")))
        answers = torch_loads.load(python, mode, outputs.values(), folder)
        shutil.rmtree(folder)
        return {path: answers[output] for path, output in outputs.items()}

    def conversions(self, reader, python):
        """A file without an output counts only if some file could have given its value there."""
        truth = self.truth
        for mode, answers in truth.loads[reader].items():
            paths = self.paths(reader, mode)
            failing = [path for path in paths if truth.outcome(path, answers[path]) != "loads"]
            outputs = self.convert_and_load(reader, python, mode, failing)
            held = truth.held_values(reader, mode)
            for path in failing:
                answer = outputs.get(path, answers[path])
                outcome = truth.outcome(path, answer)
                is_held = value_of(path) in held or truth.exact_value_of(path) in held
                is_curable = is_held and ".lost-" not in path and not path.endswith(".jit")
                if path in outputs or is_curable:
                    graded = grade_conversion(outcome if path in outputs else None)
                    detail = f"{mode}: {answer.get('error', outcome)}"
                    yield Result(reader, LOADERS[Path(path).suffix], path, graded, detail)
