"""Counts what `pin` fetches for a file, against the size of all wheels of a library.

    python benchmarks/pin_cost.py FILE LIBRARY      as in: whole_model.pt timm

It uses the package index that pip or uv is set up with, and a cache that starts empty.
"""

import argparse
import os
import tempfile
import time
from unittest import mock

import ckptdoctor
from ckptdoctor.remote.index import IndexSettings
from ckptdoctor.remote.index.package_index import PackageIndex


def measure(path):
    opened, start_index = [], PackageIndex.__init__

    def noting(index, settings):
        start_index(index, settings)
        opened.append(index)

    with mock.patch.object(PackageIndex, "__init__", noting):
        start = time.perf_counter()
        found = ckptdoctor.pin(path, weights_only=False)
        seconds = time.perf_counter() - start
    if found.verdict != "loads":
        raise SystemExit(f"the verdict is {found.verdict}: {found.reason}")
    requests = sum(index.requests for index in opened)
    return found, seconds, requests, sum(index.bytes_fetched for index in opened)


def wheel_sizes(library):
    sizes = []
    for release in PackageIndex(IndexSettings()).releases(library):
        if wheels := [file for file in release.files if file.name.endswith(".whl")]:
            sizes.append(max(file.size or 0 for file in wheels))
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("library")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CKPTDOCTOR_CACHE"] = cache
        runs = {"an empty cache": measure(arguments.file), "again": measure(arguments.file)}
        sizes = wheel_sizes(arguments.library)
    print(runs["again"][0].pins)
    print(f"The wheels of {len(sizes)} releases come to {sum(sizes) / 1e6:.1f} MB.")
    print("| | Seconds | Requests | MB | Share of the wheels |\n|---|---|---|---|---|")
    for name, (_, seconds, requests, size) in runs.items():
        share = f"{size / sum(sizes):.2f}" if sum(sizes) else "the index gives no sizes"
        print(f"| {name} | {seconds:.1f} | {requests} | {size / 1e6:.1f} | {share} |")


if __name__ == "__main__":
    main()
