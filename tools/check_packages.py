"""Installs the built packages into clean environments without torch, and does the main job.

python tools/check_packages.py [--only wheel|sdist|git] [PYTHON...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "sample_files" / "torch2.14" / "weights.pt"
TARGET = ("--target", "torch==1.4.0,python==3.6")


def verdict(program, *arguments, folder):
    run = subprocess.run([program, *arguments, *TARGET, "--json"], cwd=folder, capture_output=True)
    return json.loads(run.stdout)["files"][0]["verdict"]


def works(python, package):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([python, "-m", "venv", folder], check=True)
        programs = Path(folder, "Scripts" if os.name == "nt" else "bin")
        subprocess.run([programs / "python", "-m", "pip", "install", "-q", package], check=True)
        steps = ("inspect", SAMPLE), ("convert", SAMPLE, "-o", "old.pt"), ("inspect", "old.pt")
        verdicts = [verdict(programs / "ckptdoctor", *step, folder=folder) for step in steps]
    return verdicts == ["fails", "loads", "loads"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("wheel", "sdist", "git"))
    parser.add_argument("pythons", nargs="*", default=[sys.executable])
    arguments, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as built:
        subprocess.run(
            [sys.executable, "-m", "build", "-o", built, ROOT],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        packages = {
            "wheel": next(Path(built).glob("*.whl")),
            "sdist": next(Path(built).glob("*.tar.gz")),
            "git": f"git+{ROOT.as_uri()}",
        }
        for python in arguments.pythons:
            for kind in [arguments.only] if arguments.only else packages:
                results.append(works(python, packages[kind]))
                print(f"{kind} on {python}: {'works' if results[-1] else 'FAILS'}", flush=True)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
