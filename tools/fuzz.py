"""Feeds changed bytes to the readers, the rules and the rewriter. Any exception is a fault.

    python tools/fuzz.py sweep CHANGES      every cut of each seed, and that many changes of each
    python tools/fuzz.py grafts COUNT       valid pickles with values out of place
    python tools/fuzz.py guided SECONDS     coverage-guided; needs `pip install atheris`

The seeds are those of tests/hostile.py, and docs/accuracy.md lists the formats that they lack.
Inputs that raise are saved in the current folder.
"""

import argparse
import collections
import hashlib
import importlib
import pkgutil
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / folder) for folder in ("tests", "tests/inside", "sample_files")]
FUZZED = ("pickles", "formats", "conversion")
SLOW_SECONDS = 2
faults = collections.Counter()


def attempt(data, name):
    from hostile import convert_bytes
    from kit import judge_bytes

    started, findings, fault = time.process_time(), [], None
    try:
        findings = judge_bytes(data, name)
        convert_bytes(data, name, random.Random(data))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        fault = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    if fault or time.process_time() - started > SLOW_SECONDS:
        record(fault or "slow", data, name)
    return findings


def record(fault, data, name):
    faults[fault] += 1
    if faults[fault] == 1:
        saved = Path(f"fault-{hashlib.sha1(data).hexdigest()[:8]}-{name}")
        saved.write_bytes(data)
        print(f"{fault}: {saved}", flush=True)


def sweep(changes):
    from hostile import mutated, seeds

    tried = collections.Counter()
    for name, data in seeds().items():
        generator = random.Random(name)
        for end in range(len(data.rstrip(b"\0") if "tar" in name else data)):
            tried["cuts"] += 1
            if not any(finding.effect == "fails" for finding in attempt(data[:end], name)):
                record(f"a cut {name} doesn't fail", data[:end], name)
        for _ in range(changes):
            tried["changes"] += 1
            attempt(mutated(data, generator), name)
    print(dict(tried), dict(faults))


def grafts(count):
    from hostile import grafted, has_a_graph, seeds

    graphs = {name: data for name, data in seeds().items() if has_a_graph(data)}
    for name, data in graphs.items():
        generator = random.Random(name)
        for _ in range(count):
            attempt(grafted(data, generator), name)
    print({"grafts": count * len(graphs)}, dict(faults))


def guided(seconds):
    import atheris

    with atheris.instrument_imports(include=["ckptdoctor"]):
        for part in FUZZED:
            package = importlib.import_module(f"ckptdoctor.{part}")
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
    from hostile import seeds

    from ckptdoctor.formats import torch_zip

    torch_zip.bad_checksums = lambda members: iter(())  # or no changed zip reaches the rewriter
    with tempfile.TemporaryDirectory() as corpus:
        for name, data in seeds().items():
            Path(corpus, name).write_bytes(data)
        options = [
            f"-max_total_time={seconds}",
            "-timeout=20",
            "-rss_limit_mb=2000",
            "-verbosity=0",
        ]
        options += ["-print_final_stats=1", corpus]
        atheris.Setup([sys.argv[0], *options], lambda data: (attempt(data, "input"), None)[1])
        atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("way", choices=("sweep", "grafts", "guided"))
    parser.add_argument("amount", type=int)
    arguments = parser.parse_args()
    {"sweep": sweep, "grafts": grafts, "guided": guided}[arguments.way](arguments.amount)
    sys.exit(bool(faults))
