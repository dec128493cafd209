"""Holds ckptdoctor against what real releases do. docs/accuracy.md defines the figures.

    python tools/accuracy.py record CORPUS [ENVIRONMENT...]     saves and really loads the samples
    python tools/accuracy.py score CORPUS [READER...]           grades the verdicts under --target
    python tools/accuracy.py score CORPUS [ENVIRONMENT...] --real              ... under --python
    python tools/accuracy.py convert CORPUS [ENVIRONMENT...]    converts, and loads the outputs

    torch      what torch saves; `record` writes a new build/torch-corpus.tar.xz
    pickles    other libraries' files; `record` updates tests/recorded/pickles
    folders    libraries' folders; `record` updates tests/recorded/folders
    libraries  what libraries read by their own calls; `record` writes a new
               build/libraries-corpus.tar.xz

An environment is an interpreter's path, or a name in environments.tsv, which is built if it is
missing. A reader is a name in the report. Names can be patterns, and the default is all of the
corpus. It needs the `test` extra, and Linux.

It exits 1 on a false "loads", a wrong output, an environment that can't be built, or if false
alarms and wrong causes reach 0.2%.
"""

import argparse
import fnmatch
import re
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path += [str(TESTS), str(TESTS / "recorded" / "pickles")]

import environments  # noqa: E402
from corpora import folders, libraries, pickles, report, torch_files  # noqa: E402
from recorded.grading import CONVERSION_GRADES, VERDICT_GRADES  # noqa: E402

CORPORA = {"torch": torch_files, "pickles": pickles, "folders": folders, "libraries": libraries}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("job", choices=("record", "score", "convert"))
    add("corpus", choices=CORPORA)
    add("names", nargs="*", help="environments or readers")
    add("--real", action="store_true", help="score under --python, in the environments")
    add("--store", type=Path, help="another archive, or for `folders` another folder")
    add("--files", default="", type=re.compile, metavar="REGEX", help="only samples that match")
    add("--add-samples", action="store_true", help="`record folders` also saves new samples")
    add("--keep", action="store_true", help="keep the environments that get built")
    add("--show", type=int, default=25, metavar="COUNT", help="how many kinds of fault to list")
    arguments = parser.parse_intermixed_args()
    task = arguments.job, arguments.corpus
    arguments.store = (arguments.store or CORPORA[arguments.corpus].STORE).absolute()
    if task == ("convert", "pickles"):
        parser.error("conversions are measured on the corpora `torch`, `folders` and `libraries`")
    if arguments.files.pattern and task in (("record", "pickles"), ("record", "folders")):
        parser.error("this corpus is recorded whole, so --files doesn't apply")
    if arguments.add_samples and task != ("record", "folders"):
        parser.error("--add-samples goes with `record folders`")
    if arguments.job != "record" and not arguments.store.exists():
        parser.error(f"there is no {arguments.store}; `record {arguments.corpus}` writes it")
    return arguments


def declared_verdicts(recording, patterns):
    for pattern in patterns:
        if not fnmatch.filter(recording.readers, pattern):
            sys.exit(f"no reader is called {pattern}; there are {' '.join(recording.readers)}")
    for reader in recording.readers:
        if any(fnmatch.fnmatch(reader, pattern) for pattern in patterns):
            yield from recording.verdicts(reader, None)


def in_each(interpreters, recording, job):
    """The results of a job, for the recorded readers that the interpreters are."""
    for python in interpreters:
        for reader in recording.readers_in(python):
            if reader in recording.readers:
                yield from job(reader, python)
            else:
                print(f"skipped {reader}, which is not recorded", file=sys.stderr)


def chosen_interpreters(arguments):
    names = arguments.names or environments.names_for(arguments.corpus)
    return environments.Interpreters(names, arguments.keep)


def main():
    arguments = parse_arguments()
    corpus = CORPORA[arguments.corpus]
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.job == "record":
            interpreters = chosen_interpreters(arguments)
            corpus.record(interpreters, Path(scratch), arguments)
            return bool(interpreters.unbuilt)
        recording = corpus.Recording(arguments.store, Path(scratch), arguments.files)
        if arguments.job == "score" and not arguments.real:
            results = declared_verdicts(recording, arguments.names or ["*"])
            return not report.show(results, VERDICT_GRADES, arguments.show)
        interpreters = chosen_interpreters(arguments)
        if arguments.job == "score":
            job, grades = recording.verdicts, VERDICT_GRADES
        else:
            job, grades = recording.conversions, CONVERSION_GRADES
        passed = report.show(in_each(interpreters, recording, job), grades, arguments.show)
        return not passed or bool(interpreters.unbuilt)


if __name__ == "__main__":
    sys.exit(main())
