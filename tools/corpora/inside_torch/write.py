"""Saves the cases whose paths match, and prints their digests as JSON. Valid from Python 2.7 on.

    python write.py FOLDER REGEX

A file is called CASE.pt, or CASE.WAY.pt. A way is words with dashes between them: a device, a
container, `protoN`, `pickleN` for plain pickle, or `script` or `trace`. What this release can't
build or save is left out.
"""

import contextlib
import json
import os
import pickle
import re
import sys
import warnings

import numpy
import torch
from cases import CASES
from digest import digest

DEVICES = {"cuda": "cuda:0", "mps": "mps:0"}


@contextlib.contextmanager
def tagged(device):
    """Has torch label every storage as it would on that device."""
    entry = (0, lambda storage: device, lambda storage, location: None)
    torch.serialization._package_registry.insert(0, entry)
    try:
        yield
    finally:
        torch.serialization._package_registry.remove(entry)


def save_options(words):
    options = {}
    for word in words:
        if word in ("legacy", "zip"):
            options["_use_new_zipfile_serialization"] = word == "zip"
        elif word.startswith("proto"):
            options["pickle_protocol"] = int(word[-1])
    return options


def save(value, path, way):
    words = way.split("-")
    device = DEVICES.get(words[0], "cpu")
    if way == "script":
        torch.jit.save(torch.jit.script(value), path)
    elif way == "trace":
        torch.jit.save(torch.jit.trace(value, torch.ones(2, 3, 4, 4)), path)
    elif "pickle" in way:
        with open(path, "wb") as stream, tagged(device):
            pickle.dump(value, stream, int(way[-1]))
    else:
        with tagged(device):
            torch.save(value, path, **save_options(words))


def file_name(case, way):
    suffix = "pt"
    if way in ("script", "trace"):
        suffix = "jit"
    elif "pickle" in way:
        suffix = "pkl"
    return ".".join(part for part in (case, way, suffix) if part)


def save_in_child(build, path, way):
    """Gives the value's digest, or nothing if that fails. Some releases crash."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            torch.manual_seed(0)
            numpy.random.seed(0)
            value = build()
            expected = digest(value)
            save(value, path, way)
            os.write(writer, expected.encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as stream:
        expected = stream.read()
    os.wait()
    return expected


def main(folder, pattern):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    digests = {}
    for case, build, ways in CASES:
        for way in ways:
            name = file_name(case, way)
            path = os.path.join(folder, name)
            if not re.search(pattern, path):
                continue
            expected = save_in_child(build, path, way)
            if expected:
                digests[name] = expected
            elif os.path.exists(path):
                os.remove(path)
    print("\n" + json.dumps(digests))


if __name__ == "__main__":
    main(*sys.argv[1:])
