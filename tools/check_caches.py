"""Compares the verdicts on datasets, model folders, tokenizers and spaCy with real loads.

    check_caches.py --python PY...       with interpreters that have some of those libraries
    check_caches.py --boundaries PY38    with temporary installs on both sides of each boundary
    check_caches.py --names DIR          rewrites the table of model types and spaCy functions

Every reader loads every sample, with and without planted faults, and every conversion. With
--record, the samples and outcomes in tests/caches/samples are brought up to date. No argument
means the second form with --record. The interpreter that runs this needs the `test` extra,
datasets and transformers. It exits 1 if anything disagrees.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from recorded.folders import samples  # noqa: E402

import ckptdoctor  # noqa: E402
from ckptdoctor.libraries.spacy import registered_names

LIBRARIES = ("datasets", "tokenizers", "transformers", "spacy")
PIP = ("-m", "pip", "install", "-q", "--no-compile", "--prefer-binary")
OLD_DATASETS = ("1.5.0", "1.6.0", "1.14.0", "1.15.0", "2.5.2", "2.6.1")
NEW_DATASETS = ("4.0.0", "4.4.1", "4.4.2", "5.2.0")
TOKENIZERS = "0.14.0 0.14.1 0.15.0 0.15.2 0.19.0 0.20.0 0.21.1 0.21.2"
TRANSFORMERS = {"4.40.2": "0.19.1", "4.51.3": "0.21.1", "4.52.1": "0.21.1"}  # and its tokenizers
WRITERS = ("datasets==1.14.0", "datasets==2.6.1", "transformers==4.40.2")
NAMES_OF = {
    "transformers": "4.12.5 4.18.0 4.21.3 4.24.0 4.27.4 4.30.2 4.33.3 4.36.2 4.38.2 4.40.2 4.42.4 "
    "4.44.2 4.46.3 4.47.1 4.48.0 4.49.0 4.51.3 4.52.1 4.53.3 4.55.4 4.57.6 5.0.0 5.5.4 5.10.4 "
    "5.16.1 5.22.2 5.27.1",
    "spacy": "3.2.6,thinc==8.0.17 3.3.3,thinc==8.0.17 3.4.4,thinc==8.1.12 3.5.4,thinc==8.1.12 "
    "3.6.1,thinc==8.1.12 3.7.5,thinc==8.2.5 3.8.21,thinc==10.0.0",
}


class Reader(NamedTuple):
    python: str
    libraries: tuple[str, ...] = LIBRARIES
    overlay: Path | None = None  # a folder in front of its search path
    writes: bool = True

    def ask(self, scratch: Path, *arguments: object) -> Any:
        variables = os.environ | {"HF_HOME": str(scratch / "home"), "HF_HUB_OFFLINE": "1"}
        variables |= {"PYTHONPATH": str(self.overlay or "")}
        script = ROOT / "tests" / "recorded" / "folders" / "real.py"
        command = [self.python, script, *map(str, arguments)]
        run = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
        if run.returncode:
            raise RuntimeError(f"{self.python} {arguments}: {run.stderr[-1500:]}")
        return json.loads(run.stdout.splitlines()[-1])


def temporary_readers(python38: str, scratch: Path) -> Iterator[Reader]:
    def install(python: str, *arguments: object) -> None:
        subprocess.run([python, *PIP, *map(str, arguments)], stdout=subprocess.DEVNULL, check=False)

    def overlay(*specs: str) -> Reader:
        shutil.rmtree(folder := scratch / "overlay", ignore_errors=True)
        install(sys.executable, "--no-deps", "--target", folder, *specs)
        return Reader(sys.executable, (specs[0].partition("=")[0],), folder, specs[0] in WRITERS)

    for version, tokenizers in TRANSFORMERS.items():
        reader = overlay(
            f"transformers=={version}", f"tokenizers=={tokenizers}", "huggingface_hub==0.30.2"
        )
        if not reader.writes:
            # transformers asks only the metadata for torch's version, so this stands in for 2.5.
            (stand_in := scratch / "overlay" / "torch-2.5.1.dist-info").mkdir(parents=True)
            (stand_in / "METADATA").write_text("Name: torch\nVersion: 2.5.1\n")
        yield reader
    yield from (overlay(f"tokenizers=={version}") for version in TOKENIZERS.split())
    subprocess.run([python38, "-m", "venv", scratch / "old"], check=True)
    python = str(scratch / "old" / ("Scripts" if os.name == "nt" else "bin") / "python")
    for spec in (f"datasets=={version}" for version in OLD_DATASETS):
        pyarrow = "pyarrow==3.0.0" if "==1." in spec else "pyarrow==10.0.1"
        install(
            python,
            spec,
            pyarrow,
            "numpy<1.20",
            "pandas<1.3",
            "fsspec<2023",
            "packaging<22",
            "huggingface_hub<0.11",
        )
        yield Reader(python, ("datasets",), writes=spec in WRITERS)
    yield from (overlay(f"datasets=={version}") for version in NEW_DATASETS)


def write(reader: Reader, store: Path, scratch: Path) -> None:
    for library, target in usable(reader, scratch).items() if reader.writes else ():
        archive = store / f"{target.partition(',')[0].replace('==', '-')}.zip"
        if not archive.exists():
            folder = Path(tempfile.mkdtemp(dir=scratch))
            reader.ask(scratch, "write", library, folder)
            with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
                for file in sorted(path for path in folder.rglob("*") if path.is_file()):
                    zipped.write(file, file.relative_to(folder).as_posix())


def usable(reader: Reader, scratch: Path) -> dict[str, str]:
    """By library, the target that describes this reader."""
    have = reader.ask(scratch, "versions")
    partners = {"datasets": ["pyarrow"], "transformers": ["torch"]}
    needs = {library: [library, *partners.get(library, [])] for library in reader.libraries}
    return {
        library: ",".join(f"{name}=={have[name]}" for name in names)
        for library, names in needs.items()
        if all(name in have for name in names)
    }


def real_verdict(outcome: dict[str, Any], wanted: str) -> str:
    return "fails" if "error" in outcome else "loads" if outcome["value"] == wanted else "unusable"


def compare(
    reader: Reader, library: str, target: str, store: Path, scratch: Path
) -> dict[str, Any]:
    cases = [case for case in samples.cases(store) if case.startswith(f"{library}-")]
    is_plain = reader.overlay is None and library != "datasets"
    judging: dict[str, Any] = {"python": reader.python} if is_plain else {"target": target}
    paths = [samples.unpack(c, scratch / "cases" / str(n), store) for n, c in enumerate(cases)]
    reports = {file.path: file for file in ckptdoctor.inspect(paths, **judging).files}
    jobs, converted = [str(path) for path in paths], {}
    for case, path in zip(cases, paths, strict=True):
        errors = [f for f in reports[str(path)].findings if f.severity == "error"]
        if errors and all(finding.fixes for finding in errors):
            output = path.parent / "converted" / path.name
            if reason := ckptdoctor.convert(path, output, **judging)[0].reason:
                print(f"REFUSED conversion of {case} for {target}: {reason}")
                continue
            converted[case] = len(jobs)
            jobs.append(str(output))
    (scratch / "jobs.json").write_text(json.dumps([[library, job] for job in jobs]))
    outcomes, found = reader.ask(scratch, "load", scratch / "jobs.json"), {}
    for case, path, outcome in zip(cases, paths, outcomes, strict=False):
        writer, sample, _ = samples.split(case)
        wanted, report = samples.expected(writer, store)[sample], reports[str(path)]
        real, codes = real_verdict(outcome, wanted), {f.code for f in report.findings}
        found[case] = {"real": real} | {k: v for k, v in outcome.items() if k != "value"}
        if case in converted:
            after = outcomes[converted[case]]
            found[case]["converted"] = real_verdict(after, wanted)
            if found[case]["converted"] != "loads":
                print(f"WRONG conversion of {case} for {target}: {after}")
        warns = bool(codes & {"spacy-range", "lock-outdated"})
        is_same = report.verdict == real and (real != "loads" or warns == ("warnings" in outcome))
        found[case]["agreement"] = "same" if is_same else "WRONG"
        if report.verdict == "unknown":
            found[case]["agreement"] = "unknown"
        if not is_same:
            said = f"{report.verdict} {sorted(codes)}"
            print(f"{found[case]['agreement']} {case} in {target}: {said}, really {real} {outcome}")
    return found


def check(reader: Reader, store: Path, scratch: Path) -> bool:
    is_right = True
    for library, target in usable(reader, scratch).items():
        found = compare(reader, library, target, store, scratch)
        tally = Counter(case.pop("agreement") for case in found.values())
        after = Counter(case["converted"] for case in found.values() if "converted" in case)
        print(f"{target}: {len(found)} cases {dict(tally)}; converted {dict(after)}", flush=True)
        record(store / samples.OUTCOMES.name, {target: found})
        is_right &= not tally["WRONG"] and after.keys() <= {"loads"}
    return is_right


def unpacked(spec: str, wheels: Path) -> str:
    """The source files of a release. Nothing is installed or run."""
    if not (folder := wheels / spec.replace("==", "-")).exists():
        with tempfile.TemporaryDirectory() as scratch:
            flags = ["--only-binary=:all:", "--python-version=3.10", "--ignore-requires-python"]
            download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", scratch]
            subprocess.run([*download, *flags, spec], check=True)
            with zipfile.ZipFile(next(Path(scratch).iterdir())) as wheel:
                wanted = (".py", ".pyx", ".txt", "METADATA")
                wheel.extractall(folder, [n for n in wheel.namelist() if n.endswith(wanted)])
    return str(folder)


def write_names(wheels: Path) -> None:
    lines = ["# Written by tools/check_caches.py --names. A + marks a release that has the name."]
    for library, releases in NAMES_OF.items():
        found = {}
        for version, *others in (release.split(",") for release in releases.split()):
            specs = [f"{library}=={version}", *others, *["spacy-legacy==3.0.12"] * bool(others)]
            read = registered_names.spacy_functions if others else registered_names.model_types
            path = tuple(unpacked(spec, wheels) for spec in specs)
            found[version] = read(path) or sys.exit(f"no names in {specs[0]}")
        lines.append(f"{library}\t(releases)\t{' '.join(found)}")
        for name in sorted(set().union(*found.values())):
            marks = "".join("+" if name in names else "." for names in found.values())
            lines.append(f"{library}\t{name}\t{marks}")
    (ROOT / "ckptdoctor/rules/checks/_names.tsv").write_text("\n".join(lines) + "\n", "utf-8")


def record(file: Path, results: dict[str, Any]) -> None:
    """One case on each line, so that a change can be reviewed."""
    known = json.loads(file.read_text()) if file.exists() else {}
    blocks = []
    for target, cases in sorted((known | results).items()):
        lines = (f"  {json.dumps(case)}: {json.dumps(found)}" for case, found in cases.items())
        blocks.append(f" {json.dumps(target)}: {{\n" + ",\n".join(lines) + "\n }")
    file.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--python", nargs="+", default=[], metavar="PY")
    parser.add_argument("--only", nargs="+", default=LIBRARIES, choices=LIBRARIES)
    parser.add_argument("--boundaries", metavar="PY38")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--names", type=Path, metavar="DIR", help="where wheels are unpacked")
    given, is_right = parser.parse_args(), True
    if not (given.python or given.boundaries or given.names):
        pyenv = sorted(Path.home().glob(".pyenv/versions/3.8*/bin/python"))
        given.boundaries = str(pyenv[-1]) if pyenv else shutil.which("python3.8")
        given.record |= not sys.argv[1:]
        if not given.boundaries:
            parser.error("there is no Python 3.8; name one with --boundaries")
    with tempfile.TemporaryDirectory() as folder:
        scratch, store = Path(folder), samples.FOLDER
        if given.names:
            write_names(given.names)
        if not given.record:
            store = shutil.copytree(store, scratch / "samples")
        readers = [Reader(python, tuple(given.only)) for python in given.python]
        for reader in readers:
            write(reader, store, scratch)
        for reader in temporary_readers(given.boundaries, scratch) if given.boundaries else ():
            try:
                write(reader, store, scratch)
                is_right &= check(reader, store, scratch)
            except (RuntimeError, subprocess.SubprocessError) as error:
                print(f"FAILED {error}", flush=True)
                is_right = False
        for reader in readers:
            is_right &= check(reader, store, scratch)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
