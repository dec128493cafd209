"""Confirms the rules for other libraries' files on real releases.

    python tools/check_libraries.py                 installs the releases that are not recorded yet
    python tools/check_libraries.py --again         installs every release of the table in turn
    python tools/check_libraries.py PYTHON...       uses interpreters that are there

Each installation saves the samples and really loads those of all the others. The tool then says
where `--python` gives another verdict, and updates tests/libraries/samples.tar.xz and the tables
in ckptdoctor/rules/measured. It exits 1 on a false "loads". An installation sees only the samples
that are there by its turn, so follow a new release with `--again`.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from ckptdoctor.formats import detect
from ckptdoctor.knowledge import intervals, versions
from ckptdoctor.model.source import File

ROOT = Path(__file__).resolve().parent.parent
TESTS = ROOT / "tests" / "recorded" / "pickles"
MEASURED = ROOT / "ckptdoctor" / "rules" / "measured"
sys.path.insert(0, str(TESTS))

import corpus  # noqa: E402

# A Python, and what is installed into one environment of it, a line at a time. numpy 1 lets the
# old releases get past the arrays in the new ones' files.
INSTALLATIONS = [
    ("3.9", [
        "numpy==1.22.4 scipy==1.10.1 pandas==1.3.5 scikit-learn==1.0.2 joblib==1.2.0 "
        "dill==0.3.5.1 cloudpickle==2.2.1 safetensors==0.4.0",
    ]),
    ("3.11", [
        "numpy==1.26.4 scipy==1.13.1 pandas==3.0.6 scikit-learn==1.4.2 joblib==1.4.2 "
        "dill==0.3.6 cloudpickle==3.0.0 safetensors==0.4.1",
        "pandas==1.5.3 scikit-learn==1.8.0 joblib==1.5.3 dill==0.3.7 safetensors==0.5.3",
        "pandas==2.3.3 scikit-learn==1.6.1 dill==0.4.0 safetensors==0.6.1",
        "pandas==2.0.3 scikit-learn==1.5.2 safetensors==0.7.0",
        "pandas==2.2.3 scikit-learn==1.7.2",
        "pandas==2.1.3 scikit-learn==1.3.0",
    ]),
    ("3.12", ["dill==0.4.0 cloudpickle==3.1.1"]),
    ("3.13", ["dill==0.4.0 cloudpickle==3.1.1"]),
    ("3.7", ["dill==0.3.4 cloudpickle==1.6.0"]),
    ("3.8", [
        "numpy==1.19.5 scipy==1.5.4 pandas==1.4.4 scikit-learn==1.1.3 joblib==1.1.0 "
        "dill==0.3.4 cloudpickle==2.1.0 safetensors==0.3.3",
        "pandas==1.3.5 scikit-learn==0.24.2 joblib==1.0.1 dill==0.3.3 cloudpickle==1.5.0",
        "pandas==1.2.5 scikit-learn==0.23.2 joblib==0.17.0 cloudpickle==1.4.1",
        "pandas==1.0.5 scikit-learn==0.22.2.post1",
    ]),
]  # fmt: skip


def find_python(minor):
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    found = sorted(pyenv.glob(f"versions/{minor}.*/bin/python"))
    return found[-1] if found else shutil.which(f"python{minor}")


def pending(minor, steps, recorded):
    """The steps that no recorded installation matches, each with the pins of those before it."""
    pins = {}
    for step in steps:
        pins = pins | dict(pin.split("==") for pin in step.split())
        wanted = {name: version for name, version in pins.items() if name != "scipy"}
        if not any(
            have["python"].startswith(f"{minor}.") and wanted.items() <= have.items()
            for have in recorded
        ):
            yield " ".join(map("==".join, pins.items()))


def installed(recorded):
    for minor, steps in INSTALLATIONS:
        if not (steps := list(pending(minor, steps, recorded))):
            continue
        if (base := find_python(minor)) is None:
            print(f"skipped: there is no Python {minor}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([base, "-m", "venv", folder], check=True)
            python = os.path.join(folder, "bin", "python")
            install = [python, "-m", "pip", "install", "-q", "--no-compile", "--no-cache-dir"]
            for step in steps:
                if subprocess.run([*install, "--only-binary=:all:", *step.split()]).returncode:
                    print(f"skipped: can't install {step}")
                else:
                    yield python


def names_in(folder):
    names = set()
    for path in Path(folder).glob("*/*.pkl"):
        with File.open(str(path)) as file:
            pickle = detect.read(file).facts.pickle
        names.update(" ".join(name) for name, _ in (pickle.names if pickle else ()))
    return "\n".join(sorted(names))


def merge(measured):
    for package, sections in measured["tables"].items():
        path = MEASURED / f"{corpus.DISTRIBUTIONS.get(package, package)}.txt"
        known = intervals.Table(path.read_text("utf-8")).by_release() if path.exists() else {}
        release = versions.numbers(measured["versions"][package])[: 2 if package == "python" else 3]
        known[".".join(map(str, release))] = sections
        path.write_text(intervals.render(known), "utf-8", newline="\n")


def pack(folder):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz", preset=3) as archive:
        for path in sorted(filter(Path.is_file, Path(folder).rglob("*")), key=lambda p: p.name):
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))
    corpus.ARCHIVE.write_bytes(packed.getvalue())


def visit(python, folder):
    """Whether no verdict was a false "loads"."""
    command = [python, TESTS / "inside.py", folder]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    before = set(os.listdir(folder))
    run = subprocess.run(
        command, input=names_in(folder), stdout=subprocess.PIPE, text=True, env=variables
    )
    if run.returncode:
        for unfinished in set(os.listdir(folder)) - before:
            shutil.rmtree(os.path.join(folder, unfinished))
        return False
    measured = json.loads(run.stdout.splitlines()[-1])
    merge(measured)
    if corpus.ARCHIVE.exists():  # another run may have added to it
        corpus.unpack(folder, without=measured["name"])
    pack(folder)
    # In a process of its own, which reads the tables as they are now.
    judging = [sys.executable, corpus.__file__, folder, measured["name"], python]
    return subprocess.run(judging).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("interpreters", nargs="*", type=os.path.abspath)
    parser.add_argument("--again", action="store_true", help="also install the recorded releases")
    arguments, start = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        if corpus.ARCHIVE.exists():
            corpus.unpack(folder)
        readers = () if arguments.again else os.listdir(folder)
        versions = (corpus.outcomes(folder, reader)["versions"].items() for reader in readers)
        recorded = [{corpus.DISTRIBUTIONS.get(k, k): v for k, v in have} for have in versions]
        passed = [visit(python, folder) for python in arguments.interpreters or installed(recorded)]
    print(f"{sum(passed)} of {len(passed)} passed in {time.monotonic() - start:.0f} s")
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
