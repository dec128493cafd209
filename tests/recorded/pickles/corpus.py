"""Files that real releases saved, what real releases made of them, and our verdicts on them.

`tools/accuracy.py record pickles` writes the archive. In it, each installation has a folder with
the files that it saved and `outcomes.json`, which says how it loaded everybody's.
"""

import functools
import json
import tarfile
from pathlib import Path

from ckptdoctor.diagnosis import inputs
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.findings import verdict_of

ARCHIVE = Path(__file__).with_name("samples.tar.xz")
DISTRIBUTIONS = {"sklearn": "scikit-learn"}


def unpack(folder, source=ARCHIVE):
    with tarfile.open(source) as archive:
        for member in archive:
            path = Path(folder, member.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())


def outcomes(folder, reader):
    return json.loads(Path(folder, reader, "outcomes.json").read_text())


def target_of(versions):
    """Pins torch even where there was none, so that the target is one environment."""
    pins = {"torch": "2.13.0", "numpy": "2.4.6"} | versions
    named = (f"{DISTRIBUTIONS.get(name, name)}=={version}" for name, version in pins.items())
    return ",".join((*named, "os=linux", "device=cpu"))


def facts_of(path):
    with inputs.opened(str(path)) as (reading, _):
        return reading.facts


def compare(folder, reader, python=None, facts_of=facts_of):
    """For each real load: the file and loader, the outcome, the verdict and its findings."""
    recorded = outcomes(folder, reader)
    judge = Judge(Options(python, () if python else (target_of(recorded["versions"]),)))
    findings_for = functools.cache(judge.findings)
    for job, outcome in recorded["loads"].items():
        name, loader, *trusted = job.split()
        path = Path(folder, name)
        call = LoadCall(loader, path.suffix, weights_only=False if trusted else None)
        findings = findings_for(facts_of(path), call)
        yield job, outcome, verdict_of(findings).value, findings
