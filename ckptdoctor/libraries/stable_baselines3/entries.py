"""What becomes of an agent when a cloudpickled entry of its `data` can't be unpickled.

`json_to_data` catches some errors, warns, and goes on without the entry. `load` then keeps the
value that the algorithm's constructor gave it. Source: common/save_util.py and
common/base_class.py, in the wheels from 1.0 to 2.9.2.
"""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.knowledge.versions import Release, numbers
from ckptdoctor.libraries.stable_baselines3.read import ENTRY_PREFIX, AgentRecord
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.facts import Part
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import StoreNumber
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.loaders import with_effect
from ckptdoctor.rules.checks.names import SIGNATURE_CHANGED
from ckptdoctor.rules.rule import Rule, Stage

ENTRY_SKIPPED = Rule(
    "sb3-entry-skipped",
    Stage.USE,
    Verdict.LOADS,
    "Stable-Baselines3 leaves out a setting that it can't unpickle",
    "It warns, and uses the algorithm's default instead. The agent predicts as before, but further "
    "training has another schedule, buffer or noise than the saved one.",
    "Pass the value in `custom_objects`. `convert` stores a constant schedule as its number.",
    (r"Could not deserialize object \w+",),
)

FIRST_TO_SKIP = (1, 7)  # before, an entry that fails raises, or gets the value of the previous one
FOREIGN_BYTECODE = "foreign-bytecode"
# Without these there is no policy, or another one than was saved.
FOR_THE_POLICY = ("policy_class", "policy_kwargs", "observation_space", "action_space")
MADE_AFRESH = ("lr_schedule", "exploration_schedule")  # by `_setup_model`, from other entries


def _is_caught(finding: Finding) -> bool:
    """Whether the unpickler raises an AttributeError or a TypeError for it."""
    is_type_error = finding.code in (FOREIGN_BYTECODE, SIGNATURE_CHANGED.code)
    return is_type_error or (finding.error_text or "").startswith("AttributeError")


def _skipped(record: AgentRecord, member: str, errors: list[Finding]) -> Finding:
    key, constant = member.removeprefix(ENTRY_PREFIX), dict(record.constants).get(member)
    fixes = tuple(fix for error in errors for fix in error.fixes)
    if not all(error.fixes for error in errors):
        fixes = () if constant is None else (StoreNumber(constant),)
    value = "..." if constant is None else constant
    return ENTRY_SKIPPED.finding(
        f"{key} is left out, so further training doesn't use it: {errors[0].message}",
        advice=(f'pass custom_objects={{"{key}": {value}}} to load',),
        fixes=fixes,
    )


def judge(
    case: Case, record: AgentRecord, release: Release | None, part: Part
) -> Iterator[Finding]:
    member = part.member or ""
    key = member.removeprefix(ENTRY_PREFIX)
    findings = parts.judge(case, part, LoadCall("cloudpickle.load"))
    if numbers(record.python) == case.environment.python.minor:  # the pickle doesn't say this
        doubt = FOREIGN_BYTECODE, Verdict.UNKNOWN
        findings = [finding for finding in findings if (finding.code, finding.effect) != doubt]
    errors = [finding for finding in findings if finding.effect is Verdict.FAILS]
    errors.sort(key=lambda finding: finding.offset or 0)  # the first one ends the unpickling
    can_skip = key not in FOR_THE_POLICY and (release is None or release.numbers >= FIRST_TO_SKIP)
    if errors and can_skip and _is_caught(errors[0]):
        yield from (finding for finding in findings if finding.effect is Verdict.LOADS)
        if key not in MADE_AFRESH:
            yield _skipped(record, member, errors)
        return
    for finding in findings:
        is_code = finding.code == FOREIGN_BYTECODE
        if is_code and key not in (*FOR_THE_POLICY, "learning_rate"):  # `load` doesn't call it
            finding = with_effect(finding, Verdict.UNKNOWN)
        if finding.effect is not Verdict.LOADS and not finding.fixes:
            by_hand = f'pass custom_objects={{"{key}": ...}} to load'
            finding = replace(finding, advice=(*finding.advice, by_hand))
        yield finding
