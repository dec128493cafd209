"""What libraries save and read by their own calls: grades verdicts and conversions on it."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path

from recorded.grading import grade, grade_conversion

from ckptdoctor.knowledge.versions import numbers
from corpora.library_loads import INSIDE, STACKS, outcome_of, run_cases, stack_name
from corpora.library_recorder import record as record
from corpora.report import Result
from corpora.torch_recorder import FIRST_WITH_WEIGHTS_ONLY

STORE = Path(__file__).resolve().parents[2] / "build" / "libraries-corpus.tar.xz"
BEST_TO_WORST = ("loads", "unknown", "unusable", "fails")
NOT_CONVERTED = ("scikit-learn",)
# A real error, or the name of a case that loads altered, and what the findings must then mention.
CAUSES = {
    r"unexpected keyword argument '(\w+)'": r"\1",
    r"Tokenizer class (\w+)": r"\1",
    r"Can't get attribute '(\w+)'": r"\1",
    r"no file named (scheduler_config)": r"\1",
    r"'NoneType' and 'int'": "train_batch_size",
    r"'list' object has no attribute 'keys'": "extra_special_tokens",
    r"chat_template is not set": "chat.template",
    r"size mismatch|ignore_mismatched_sizes": "shape|empty",
    r"^altered .*(theta|scaled|neox)": "rope|rotary",
    r"^altered .*compiled_keys": "_orig_mod",
}


def entries_under(entries, path):
    """The report's entries for a file, or for a folder and all that it holds."""
    return [entry for entry in entries if Path(entry["path"]).is_relative_to(path)]


def worst_verdict(entries):
    verdicts = [entry["verdict"] for entry in entries]
    verdicts = [verdict if verdict in BEST_TO_WORST else "unknown" for verdict in verdicts]
    return max(verdicts, key=BEST_TO_WORST.index, default="unknown")


def names_the_cause(findings, path, load):
    if load["outcome"] == "loads":
        return True
    for error, mention in CAUSES.items():
        match = re.search(error, load["error"] or f"altered {path}")
        if match and not re.search(match.expand(mention), json.dumps(findings)):
            return False
    return True


class Recording:
    def __init__(self, store, scratch, pattern):
        with tarfile.open(store) as archive:
            archive.extractall(scratch / "corpus", filter="data")
        truth = json.loads((scratch / "corpus" / "truth.json").read_text())
        self.files, self.loads = truth["files"], truth["loads"]
        self.folder, self.pattern = scratch, pattern
        self.readers = list(self.loads)
        # ckptdoctor gets each case under a number, as its name would give the answer away.
        (scratch / "in").mkdir()
        self.numbered = {}
        for number, path in enumerate(self.files):
            self.numbered[path] = Path("in", f"{number}{Path(path).suffix}")
            (scratch / "corpus" / path).rename(scratch / self.numbered[path])

    def readers_in(self, python):
        return [stack_name(python)]

    def paths(self, reader):
        return [path for path in self.loads[reader] if self.pattern.search(path)]

    def by_flags(self, reader, python, paths):
        """The paths in groups, under the flags that describe the reader and their call."""
        stack, groups = STACKS[reader], defaultdict(list)
        environment = ["--python", python] if python else ["--target", stack.pins_file]
        has_weights_only = numbers(stack.pins()["torch"]) >= FIRST_WITH_WEIGHTS_ONLY
        for path in paths:
            call = self.files[path]["flags"]
            if call == ["--trusted"]:
                call = ["--no-weights-only"] if has_weights_only else []
            flags = (*environment, "--path", INSIDE / "user_code", *call)
            groups[flags].append(path)
        return groups

    def run(self, verb, *arguments):
        """The entries of the command's report."""
        command = [sys.executable, "-m", "ckptdoctor", verb, "--json", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if not done.stdout.startswith("{") or "Traceback (most recent" in done.stderr:
            sys.exit(f"{verb} ended with {done.returncode}:\n{done.stderr[-2000:]}")
        return json.loads(done.stdout)["files"]

    def verdicts(self, reader, python):
        for flags, paths in self.by_flags(reader, python, self.paths(reader)).items():
            report = self.run("inspect", *flags, *(self.numbered[path] for path in paths))
            for path in paths:
                load, entries = self.loads[reader][path], entries_under(report, self.numbered[path])
                verdict = worst_verdict(entries)
                findings = [finding for entry in entries for finding in entry["findings"]]
                graded = grade(load["outcome"], verdict, names_the_cause(findings, path, load))
                codes = sorted({f["code"] for f in findings if f["severity"] == "error"})
                detail = f"we say {verdict} {codes}; {load['error'] or load['outcome']}"
                yield Result(reader, self.files[path]["family"], path, graded, detail)

    def convert(self, flags, paths, kept):
        """Converts the cases as one folder. By path, the verdict on each output that is written.

        An output is moved to its case's path under `kept`, as run.py knows a case by its name.
        """
        work = Path(tempfile.mkdtemp(dir=self.folder))
        (work / "in").mkdir()
        for path in paths:
            source = self.folder / self.numbered[path]
            copy = shutil.copytree if source.is_dir() else shutil.copy
            copy(source, work / "in" / source.name)
        self.run("convert", *flags, work / "in", "--out-dir", work / "out")
        outputs = {path: work / "out" / self.numbered[path].name for path in paths}
        outputs = {path: output for path, output in outputs.items() if output.exists()}
        report = self.run("inspect", *flags, *outputs.values()) if outputs else []
        verdicts = {}
        for path, output in outputs.items():
            verdicts[path] = worst_verdict(entries_under(report, output))
            (kept / path).parent.mkdir(exist_ok=True)
            output.rename(kept / path)
        return verdicts

    def is_curable(self, reader, path):
        """Whether the reader loads the same case when it has saved it itself."""
        own = self.loads[reader].get(f"{reader}/{Path(path).name}", {})
        return own.get("outcome") == "loads" and self.files[path]["family"] not in NOT_CONVERTED

    def conversions(self, reader, python):
        """An output that doesn't work is wrong if we say that it loads, and otherwise a miss."""
        loads, kept, verdicts = self.loads[reader], Path(tempfile.mkdtemp(dir=self.folder)), {}
        failing = [path for path in self.paths(reader) if loads[path]["outcome"] != "loads"]
        for flags, paths in self.by_flags(reader, python, failing).items():
            verdicts |= self.convert(flags, paths, kept)
        answers = run_cases(python, kept, "use", *verdicts)
        for path in failing:
            outcome, detail = None, f"no output; {loads[path]['error'] or 'altered'}"
            if path in verdicts:
                real = outcome_of(answers[path], self.files[path]["expected"])
                detail = (
                    f"we say {verdicts[path]} of the output; {answers[path].get('error', real)}"
                )
                if "loads" in (real, verdicts[path]):
                    outcome = real
            if outcome or self.is_curable(reader, path):
                family = self.files[path]["family"]
                yield Result(reader, family, path, grade_conversion(outcome), detail)
