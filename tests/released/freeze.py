"""Records a release, for test_released.py: its interface, and one of each thing that it stores.

usage: python tests/released/freeze.py COMMIT ENVIRONMENT

The imported ckptdoctor must be that commit's. ENVIRONMENT is the one that `env --json` describes.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import surface
import torch

import ckptdoctor


def _store(folder, environment):
    weights = {"w": torch.arange(6.0).reshape(2, 3)}
    ckptdoctor.save(weights, folder / "stamped-zip.pt")
    ckptdoctor.save(weights, folder / "stamped-legacy.pt", _use_new_zipfile_serialization=False)
    rows = ({"number": n, "text": f"row {n}" * 40} for n in range(60))
    ckptdoctor.save_shards(rows, folder / "shards", memory=40_000)

    cache = folder / "cache"
    (cache / "inner").mkdir(parents=True)
    torch.save(weights, cache / "inner" / "whole.pt")
    (cache / "cut.pt").write_bytes((cache / "inner" / "whole.pt").read_bytes()[:100])
    shutil.copytree(cache, folder / "cache-before")
    surface.run("cache", "cache", "--fix", "--idle", "0", "--target", surface.OLD, folder=folder)

    described = surface.run("env", "--python", environment)[1]
    (folder / "env.json").write_text(json.dumps(described) + "\n")


def main(commit, environment):
    folder = Path(__file__).parent / commit
    folder.mkdir()
    _store(folder, environment)
    with tempfile.TemporaryDirectory() as empty:
        interface = {
            "commands": surface.commands(),
            "exports": surface.exports(),
            "codes": surface.codes(),
            "answers": surface.answers(Path(empty)),
        }
    (folder / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
