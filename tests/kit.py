"""What the tests of the core share."""

import functools
import sys
from dataclasses import replace
from pathlib import Path

import torch

import ckptdoctor
from ckptdoctor.diagnosis import examination
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.formats import detect
from ckptdoctor.model.source import Memory

ROOT = Path(__file__).parents[1]
INSIDE = ROOT / "tests" / "inside"
SAMPLES = ROOT / "sample_files"
OLD = "torch==1.4.0,python==3.6,numpy==1.19.5,os=linux,device=cpu"
NEW = "torch==2.13.0,python==3.11,numpy==2.4,os=linux,device=cpu"
HERE = {"python": sys.executable, "code_paths": [INSIDE, SAMPLES]}


def inspect(path, target=NEW, **options):
    return ckptdoctor.inspect(path, target=target, **options).files[0]


def convert(path, output="out.pt", target=NEW, **options):
    return ckptdoctor.convert(path, output, target=target, **options)[0]


def converted(path, **options):
    """The value of a conversion's output, by the default load of a real torch."""
    outcome = convert(path, force=True, **options)
    assert outcome.status != "refused", outcome.reason
    return torch.load(outcome.output, weights_only=options.get("weights_only"))


def without_rehearsals(file):
    """What a declared target can tell: the report without the checks that need a real library."""
    return replace(file, findings=tuple(f for f in file.findings if f.code != "not-checked"))


def codes(file, severity="error"):
    return [finding.code for finding in file.findings if finding.severity == severity]


@functools.cache
def _judge():
    return Judge(Options(targets=(NEW,)))


def judge_bytes(data, name="file.pt"):
    reading = detect.read(Memory(bytes(data)))
    return _judge().findings(reading.facts, _judge().call_for(reading.facts, name))


def report_on_bytes(data, name="file.pt"):
    return examination.report_on(detect.read(Memory(bytes(data))), name, _judge(), True)


def assert_same_tensors(got, wanted):
    assert list(got) == list(wanted)
    for key, tensor in wanted.items():
        assert got[key].dtype == tensor.dtype and torch.equal(got[key], tensor), key
