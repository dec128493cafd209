import functools
import sys
from pathlib import Path

import pytest

from ckptdoctor.diagnosis import examination
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth, Options

sys.path.insert(0, str(Path(__file__).parent))

import corpus


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The folder of files that real releases saved."""
    folder = tmp_path_factory.mktemp("samples")
    corpus.unpack(folder)
    return folder


@pytest.fixture(scope="session")
def saved_by(samples):
    """A sample, by a part of the name of the installation that saved it."""
    return lambda writer, name: next(iter(sorted(samples.glob(f"*{writer}*/{name}"))))


@pytest.fixture(scope="session")
def judged():
    """The report on a path. Python is 3.11, numpy 2.4 and torch 2.13 unless they are given."""

    @functools.cache
    def judge(target, loader, weights_only):
        return Judge(Options(targets=(target,), loader=loader, weights_only=weights_only))

    def report(path, loader=None, weights_only=None, deep=False, **versions):
        target = corpus.target_of({"python": "3.11"} | versions)
        return examination.examine(str(path), judge(target, loader, weights_only), Depth(deep=deep))

    return report
