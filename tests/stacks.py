"""Two real interpreters with libraries: one of 2024, and one of 2026.

A test that needs one is skipped unless its variable names it. `.ci/run` builds both.
"""

import json
import os
import subprocess
import textwrap
from typing import NamedTuple

import pytest

import ckptdoctor

QUIET = {"HF_HUB_OFFLINE": "1", "YOLO_OFFLINE": "true", "OMP_NUM_THREADS": "1"}


class Stack(NamedTuple):
    python: str

    def run(self, code, cwd=None):
        """Runs a program, and returns the JSON that it prints last, if it prints any.

        A start costs seconds, so one program should save or load all that a test module needs.
        """
        command = [self.python, "-W", "ignore", "-c", textwrap.dedent(code)]
        variables = os.environ | QUIET
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        last = done.stdout.strip().rpartition("\n")[2]
        return json.loads(last) if last.startswith(("{", "[")) else None

    def inspect(self, path, **options):
        return ckptdoctor.inspect(path, python=self.python, **options).files[0]

    def convert(self, path, output, **options):
        return ckptdoctor.convert(path, output, python=self.python, **options)[0]


def _stack(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to an interpreter with libraries; .ci/run shows how")
    return Stack(os.environ[variable])


@pytest.fixture(scope="session")
def old_stack():
    """transformers 4.44.2 on torch 2.6."""
    return _stack("CKPTDOCTOR_OLD_STACK")


@pytest.fixture(scope="session")
def new_stack():
    """transformers 5.27.1 on torch 2.8."""
    return _stack("CKPTDOCTOR_NEW_STACK")
