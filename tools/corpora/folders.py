"""The folders of datasets, transformers, tokenizers and spaCy: tests/recorded/folders.

A reader is one library of an environment, written as a target: `datasets==2.6.1,pyarrow==10.0.1`.
"""

import json
import os
import re
import tempfile
import zipfile
from pathlib import Path

from environments import last_line
from recorded.folders import samples
from recorded.grading import grade, grade_conversion

import ckptdoctor
from corpora.report import Result

STORE = samples.FOLDER
INSIDE = STORE.with_name("real.py")
# Each library, and the others whose versions decide what it loads.
LIBRARIES = {"datasets": ["pyarrow"], "tokenizers": [], "transformers": ["torch"], "spacy": []}
WARNINGS = {"spacy-range", "lock-outdated"}  # ours for those that real.py looks out for
SECONDS = 300


def ask(python, scratch, *arguments):
    variables = os.environ | {"HF_HOME": str(scratch / "home"), "HF_HUB_OFFLINE": "1"}
    return json.loads(last_line(python, INSIDE, *arguments, env=variables, timeout=SECONDS))


def library_of(reader):
    return reader.partition("==")[0]


class Recording:
    def __init__(self, store, scratch, pattern):
        self.store, self.scratch, self.pattern = store, scratch, pattern
        file = store / samples.OUTCOMES.name
        self.outcomes = json.loads(file.read_text()) if file.exists() else {}
        self.readers = list(self.outcomes)

    def readers_in(self, python):
        have = ask(python, self.scratch, "versions")
        for library, others in LIBRARIES.items():
            if all(name in have for name in (library, *others)):
                yield ",".join(f"{name}=={have[name]}" for name in (library, *others))

    def unpack(self, cases):
        """By case, the path of a fresh copy."""
        top, paths = Path(tempfile.mkdtemp(dir=self.scratch)), {}
        for number, case in enumerate(filter(self.pattern.search, cases)):
            paths[case] = samples.unpack(case, top / str(number), self.store)
        return paths

    def inspect(self, paths, **judging):
        """By case, our report."""
        if not paths:
            return {}
        files = ckptdoctor.inspect(list(paths.values()), **judging).files
        by_path = {file.path: file for file in files}
        return {case: by_path[str(path)] for case, path in paths.items()}

    def load(self, reader, python, paths):
        """By case, the outcome of a real load, with its error and warnings."""
        jobs = self.scratch / "jobs.json"
        jobs.write_text(json.dumps([[library_of(reader), str(path)] for path in paths.values()]))
        outcomes = {}
        for case, answer in zip(paths, ask(python, self.scratch, "load", jobs), strict=True):
            writer, sample, _ = samples.split(case)
            if "error" in answer:
                real = "fails"
            elif answer.pop("value") == samples.expected(writer, self.store)[sample]:
                real = "loads"
            else:
                real = "unusable"
            outcomes[case] = {"real": real} | answer
        return outcomes

    def convert(self, reader, python, cases):
        """For each case whose errors all have a fix, what came of it. A refusal has no outcome."""
        paths, outputs, refusals = self.unpack(cases), {}, {}
        for case, report in self.inspect(paths, python=python).items():
            errors = [finding for finding in report.findings if finding.severity == "error"]
            if errors and all(finding.fixes for finding in errors):
                output = paths[case].parent / "converted" / paths[case].name
                if reason := ckptdoctor.convert(paths[case], output, python=python)[0].reason:
                    refusals[case] = {"real": None, "error": reason}
                else:
                    outputs[case] = output
        return self.load(reader, python, outputs) | refusals

    def verdicts(self, reader, python):
        judging = {"python": python} if python else {"target": samples.pinned(reader)}
        for case, report in self.inspect(self.unpack(self.outcomes[reader]), **judging).items():
            outcome = self.outcomes[reader][case]
            codes = {finding.code for finding in report.findings}
            # Here `fails` and `unusable` must be told apart, and warnings foreseen.
            is_exact = report.verdict == outcome["real"]
            if outcome["real"] == "loads":
                is_exact &= bool(codes & WARNINGS) == ("warnings" in outcome)
            graded = grade(outcome["real"], report.verdict, is_exact)
            detail = f"{outcome}; we say {report.verdict} {sorted(codes)}"
            yield Result(reader, library_of(reader), case, graded, detail)

    def conversions(self, reader, python):
        for case, after in self.convert(reader, python, self.outcomes[reader]).items():
            graded = grade_conversion(after["real"])
            yield Result(reader, library_of(reader), case, graded, str(after))


def add_samples(reader, python, store, scratch):
    archive = store / f"{reader.partition(',')[0].replace('==', '-')}.zip"
    if archive.exists():
        return
    folder = Path(tempfile.mkdtemp(dir=scratch))
    ask(python, scratch, "write", library_of(reader), folder)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            zipped.write(file, file.relative_to(folder).as_posix())


def write_outcomes(file, outcomes):
    """One case on each line, so that a change can be reviewed."""
    blocks = []
    for reader, cases in sorted(outcomes.items()):
        lines = (f"  {json.dumps(case)}: {json.dumps(found)}" for case, found in cases.items())
        blocks.append(f" {json.dumps(reader)}: {{\n" + ",\n".join(lines) + "\n }")
    file.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def record(interpreters, scratch, arguments):
    """A reader loads every sample of its library, with and without faults, and each conversion."""
    store = arguments.store
    store.mkdir(parents=True, exist_ok=True)
    recording = Recording(store, scratch, re.compile(""))
    for python in interpreters:
        for reader in recording.readers_in(python):
            if arguments.add_samples:
                add_samples(reader, python, store, scratch)
            prefix = f"{library_of(reader)}-"
            cases = [case for case in samples.cases(store) if case.startswith(prefix)]
            outcomes = recording.load(reader, python, recording.unpack(cases))
            for case, after in recording.convert(reader, python, cases).items():
                if after["real"]:
                    outcomes[case]["converted"] = after["real"]
            recording.outcomes[reader] = outcomes
            write_outcomes(store / samples.OUTCOMES.name, recording.outcomes)
            print(f"{reader}: {len(outcomes):,} loads", flush=True)
