"""Measures releases of a package, and records them in its tables.

    python tools/collect.py torch ~/envs/new/bin/python      an interpreter that has it
    python tools/collect.py numpy 'py312-*'                  environments of environments.tsv
    python tools/collect.py transformers --wheels 4.57.6     a wheel's source; nothing is installed

The package is torch, numpy, python, safetensors, or any library in ckptdoctor/libraries. A release
that is already in a table is replaced. tools/experiments says what is measured.
"""

import argparse
import difflib
import importlib
import importlib.util
import json
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from environments import Interpreters, last_line

from ckptdoctor.formats import detect
from ckptdoctor.knowledge import intervals, measuring
from ckptdoctor.knowledge.versions import numbers, spelled
from ckptdoctor.model import plugins
from ckptdoctor.model.plugins import Library
from ckptdoctor.model.source import Memory

TOOLS = Path(__file__).resolve().parent
PICKLES = TOOLS.parent / "tests" / "recorded" / "pickles"
sys.path.append(str(PICKLES))  # some experiments use the samples' values

CORE = ("torch", "numpy", "python", "safetensors")  # their tables are in ckptdoctor/knowledge
# Our folders go last on the path, so that none of their modules hides one of the interpreter's.
START = (
    "import sys; sys.path += sys.argv[1:3]; from experiments import run; run.main(*sys.argv[3:])"
)


class Measurement(NamedTuple):
    table: str  # its path
    release: str
    sections: intervals.Sections


def release_of(version, width=3):
    return spelled(numbers(version)[:width])


def run_experiment(python, experiment, package, names=()):
    """The package's version, and the sections that were measured."""
    arguments = ["-c", START, TOOLS, PICKLES, experiment, package]
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(last_line(python, *arguments, input="\n".join(names), cwd=folder))


def measure_core(package, python):
    if package == "safetensors":
        version, sections = run_experiment(python, "experiments.safetensors", package)
        yield Measurement(intervals.path_of(package, "dtypes"), release_of(version), sections)
        return
    try:
        measured = measuring.collect(python, package)
    except subprocess.CalledProcessError as error:
        sys.exit(f"can't measure {package} in {python}:\n{error.stderr.decode()[-2000:]}")
    version = measured["version"]
    for table, sections in measured["tables"].items():
        yield Measurement(intervals.path_of(package, table), release_of(version), sections)
    if package == "python" and numbers(version) >= (3, 6):
        _, sections = run_experiment(python, "experiments.python", package)
        # Opcodes are the same throughout a minor release.
        yield Measurement(intervals.path_of(package, "opcodes"), release_of(version, 2), sections)


def experiment_for(library):
    own = f"experiments.{library.module.rpartition('.')[2]}"
    return importlib.import_module(own if importlib.util.find_spec(own) else "experiments.general")


def table_of(library):
    if not hasattr(sys.modules[library.module], "__path__"):
        sys.exit(f"{library.module} is one module, and needs a folder to hold a table")
    return str(Path(library.folder, intervals.LIBRARY_TABLE))


def sample_pickles():
    with tarfile.open(PICKLES / "samples.tar.xz") as archive:
        for member in archive:
            if member.name.endswith((".pkl", ".joblib")):
                yield archive.extractfile(member).read()


def pickled_names(library, package, more_pickles):
    """The package's names in the recorded samples, in more pickles, and in its table so far."""
    names = set()
    for data in (*sample_pickles(), *(path.read_bytes() for path in more_pickles)):
        pickle = detect.read(Memory(data)).facts.pickle
        for name, _ in pickle.names if pickle else ():
            if name.package == package:
                names.add(" ".join(name))
    if Path(table_of(library)).exists():
        names.update(intervals.library_table(library).rows("names"))
    if not names:
        sys.exit(f"no recorded pickle names {package}; give some that do with --pickles")
    return sorted(names)


def measure_library(library, interpreters, more_pickles):
    experiment = experiment_for(library)
    if hasattr(experiment, "read_source"):
        for python in interpreters:
            path = last_line(python, "-I", "-c", "import json, sys; print(json.dumps(sys.path))")
            yield read_source(library, json.loads(path))
        return
    package = library.imports[0] if library.imports else library.name.replace("-", "_")
    names = pickled_names(library, package, more_pickles) if library.imports else ()
    for python in interpreters:
        version, sections = run_experiment(python, experiment.__name__, package, names)
        yield Measurement(table_of(library), release_of(version), sections)


def read_source(library, path):
    installed = next(iter(metadata.distributions(name=library.name, path=path)), None)
    sections = experiment_for(library).read_source(tuple(path))
    if installed is None or not sections:
        sys.exit(f"found no source of {library.name} with its names in {path}")
    return Measurement(table_of(library), release_of(installed.version), sections)


def read_wheels(library, version):
    companions = getattr(experiment_for(library), "companions", lambda version: [])
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
    download += ["--python-version=3.10", "--ignore-requires-python"]
    with tempfile.TemporaryDirectory() as folder:
        wanted = [f"{library.name}=={version}", *companions(version)]
        if subprocess.run([*download, "-d", folder, *wanted]).returncode:
            sys.exit(f"can't download {' '.join(wanted)}")
        source = Path(folder, "source")
        for path in sorted(Path(folder).glob("*.whl")):
            with zipfile.ZipFile(path) as wheel:
                for name in wheel.namelist():
                    if name.endswith((".py", ".pyx", ".txt", "METADATA")):
                        wheel.extract(name, source)
        return read_source(library, [str(source)])


def record(measurement, dry_run):
    path, before, heading, known = Path(measurement.table), "", "releases", {}
    if path.exists():
        before = path.read_text("utf-8")
        table = intervals.Table(before)
        heading, known = table.heading, table.by_release()
    after = intervals.render(known | {measurement.release: measurement.sections}, heading)
    if after == before:
        outcome = "is unchanged"
    else:
        outcome = "differs" if measurement.release in known else "is new"
    print(f"{path.parent.name}/{path.name}: {measurement.release} {outcome}", flush=True)
    if dry_run:
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
        sys.stdout.writelines(difflib.unified_diff(old, new, str(path), str(path), n=0))
    elif after != before:
        path.write_text(after, "utf-8", newline="\n")


def measurements(package, library, interpreters, arguments):
    if package in CORE:
        for python in interpreters:
            yield from measure_core(package, python)
    elif arguments.wheels:
        for version in arguments.wheels:
            yield read_wheels(library, version)
    else:
        yield from measure_library(library, interpreters, arguments.pickles)


def main():
    # A package inside a library has that library's name, and comes after it.
    libraries = {library.name: library for library in reversed(plugins.declared(Library))}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("package", choices=sorted({*CORE, *libraries}))
    add("environments", nargs="*", help="interpreters or names; by default this interpreter")
    add("--wheels", nargs="+", metavar="VERSION", help="download these releases instead")
    add("--pickles", nargs="+", default=[], type=Path, metavar="FILE", help="more names to look up")
    add("--keep", action="store_true", help="keep the environments that get built")
    add("--dry-run", action="store_true", help="print the differences, and write nothing")
    arguments = parser.parse_args()
    package, library = arguments.package, libraries.get(arguments.package)
    if arguments.wheels and arguments.environments:
        parser.error("give environments or --wheels, not both")
    if arguments.wheels and (
        package in CORE or not hasattr(experiment_for(library), "read_source")
    ):
        parser.error(f"{package} is measured by running it, so it needs an interpreter")
    interpreters = Interpreters(arguments.environments or [sys.executable], arguments.keep)
    for measurement in measurements(package, library, interpreters, arguments):
        record(measurement, arguments.dry_run)
    return bool(interpreters.unbuilt)


if __name__ == "__main__":
    sys.exit(main())
