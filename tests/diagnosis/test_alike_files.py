"""Files that are alike are judged once, and must still each get their own report."""

import os
from dataclasses import replace

import pytest
import torch

import ckptdoctor
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.model.facts import Footprint

NEW = "torch==2.6.0,python==3.12,numpy==2.2"


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_file_gets_the_same_report_among_others_as_alone(jobs):
    os.mkdir("alike")
    for number in range(36):
        value = {"key" * (number % 2 + 1): range(3), "w": torch.ones(30_000 if number % 3 else 9)}
        torch.save(value, f"alike/{number:02}.pt")
    together = ckptdoctor.inspect("alike", jobs=jobs, target=NEW, memory=100_000).files
    for file in together[-6:]:
        assert (file,) == ckptdoctor.inspect(file.path, target=NEW, memory=100_000).files
    assert len({file.findings for file in together}) == 4


def test_equal_facts_with_another_footprint_are_judged_anew():
    torch.save(torch.ones(2), "a.pt")
    small = ckptdoctor.inspect("a.pt", target=NEW).files[0].facts
    large = replace(small, pickle=replace(small.pickle, footprint=Footprint(objects=10**10)))
    judge = Judge(Options(targets=(NEW,), memory=10**9))
    call = judge.call_for(small, "a.pt")
    assert small == large
    assert judge.findings(small, call)[0].code != judge.findings(large, call)[0].code
