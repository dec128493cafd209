"""What the libraries share whose loader ends in `torch.load`."""

from dataclasses import replace

from ckptdoctor.model.call import TORCH_LOAD, LoadCall
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.weights_only import TRUST_ADVICE

# It has an effect only where the caller leaves `weights_only` out.
BY_VARIABLE = "if you trust the file, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1"


def torch_load(case: Case, map_location: str | None, weights_only: bool | None) -> LoadCall:
    """The call that a library makes. The names that the user allowed stay allowed."""
    call = case.call
    return LoadCall(TORCH_LOAD, "", map_location, weights_only, call.safe_globals, call.memory)


def with_trust_advice(finding: Finding, line: str) -> Finding:
    """For a library to which the user can't pass `weights_only=False`."""
    advice = tuple(line if each == TRUST_ADVICE else each for each in finding.advice)
    return replace(finding, advice=advice)
