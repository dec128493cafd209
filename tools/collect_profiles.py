"""Measures one release and merges it into the shipped profiles.

    python tools/collect_profiles.py torch ~/envs/new/bin/python

The package is torch, numpy or python. A release that is already there is replaced.
"""

import argparse
import os
from pathlib import Path

from ckptdoctor.knowledge import intervals, measuring, versions


def merge(package, measurements):
    for name in measurements[0]["tables"]:
        path = Path(intervals.path_of(package, name))
        known = intervals.Table(path.read_text("utf-8")).by_release() if path.exists() else {}
        for measured in measurements:
            release = ".".join(map(str, versions.numbers(measured["version"])[:3]))
            known[release] = measured["tables"][name]
        path.write_text(intervals.render(known), "utf-8", newline="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("package", choices=("torch", "numpy", "python"))
    parser.add_argument("interpreters", nargs="+", type=os.path.abspath)
    arguments = parser.parse_args()
    measurements = [measuring.collect(path, arguments.package) for path in arguments.interpreters]
    merge(arguments.package, measurements)


if __name__ == "__main__":
    main()
