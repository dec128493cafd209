"""The verdict on each sample is what a real release made of it."""

import json

import pytest
from kit import without_rehearsals
from recorded.folders import samples

import ckptdoctor

OUTCOMES = json.loads(samples.OUTCOMES.read_text())
# The only cases that may be `unknown`: what would settle them is not in the files.
DOUBTS = {"spacy-range", "feature-type", "reader-unknown"}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    top = tmp_path_factory.mktemp("cases")
    return {case: samples.unpack(case, top / str(n)) for n, case in enumerate(samples.cases())}


@pytest.mark.parametrize("target", OUTCOMES)
def test_verdicts_agree_with_real_loads(target, unpacked):
    paths = [unpacked[case] for case in OUTCOMES[target]]
    files = ckptdoctor.inspect(paths, target=samples.pinned(target)).files
    reports = {file.path: without_rehearsals(file) for file in files}
    doubtful = 0
    for case, outcome in OUTCOMES[target].items():
        report = reports[str(unpacked[case])]
        codes = {finding.code for finding in report.findings}
        if report.verdict == "unknown":
            assert {f.code for f in report.findings if f.effect == "unknown"} <= DOUBTS, case
            doubtful += 1
            continue
        assert report.verdict == outcome["real"], (case, codes, outcome)
        if outcome["real"] == "loads":
            assert bool(codes & {"spacy-range", "lock-outdated"}) == ("warnings" in outcome), case
        errors = [finding for finding in report.findings if finding.severity == "error"]
        is_convertible = bool(errors) and all(finding.fixes for finding in errors)
        assert is_convertible == (outcome.get("converted") == "loads"), case
    assert doubtful <= len(paths) / 8
