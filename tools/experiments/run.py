"""Runs one experiment in the interpreter under study. The names come on the standard input."""

import importlib
import json
import platform
import sys
import warnings


def main(experiment, package):
    warnings.showwarning = lambda *said, **more: None  # a filter would be undone by scikit-learn
    if package == "python":
        version = platform.python_version()
    else:
        version = str(importlib.import_module(package).__version__)
    sections = importlib.import_module(experiment).measure(sys.stdin.read().splitlines())
    print("\n" + json.dumps([version, sections]))
