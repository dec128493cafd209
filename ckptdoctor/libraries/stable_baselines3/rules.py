"""Whether an algorithm's `load` reads an agent's zip.

Source of the boundaries: common/save_util.py, common/base_class.py and dqn/policies.py, in the
wheels from 1.0 to 2.9.2.
"""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.knowledge.versions import Release, numbers
from ckptdoctor.libraries.common import torch_calls
from ckptdoctor.libraries.stable_baselines3 import DATA, LIBRARY, LOAD, POLICY, entries
from ckptdoctor.libraries.stable_baselines3.read import ENTRY_PREFIX, AgentRecord
from ckptdoctor.model.facts import Global, Part
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.model.fixes import FixPart, UseEquivalents
from ckptdoctor.rules import parts, registry
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import WRONG_LOADER
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.rules.checks.loaders import undecided
from ckptdoctor.rules.checks.names import OUTSIDE_CODE
from ckptdoctor.rules.checks.weights_only import WEIGHTS_ONLY, names_without_equal_form
from ckptdoctor.rules.rule import Rule, Stage, check_record

INCOMPLETE = Rule(
    "sb3-incomplete",
    Stage.VALUES,
    Verdict.FAILS,
    "an agent's zip lacks a part that `load` needs",
    "It needs `data` with the policy's class and both spaces, the policy's weights, and the state "
    "of its optimizers.",
    "Save the agent again, without excluding these parts.",
    (
        r"No data found in the saved file|The observation_space and action_space were not given",
        r"Names of parameters do not match agents' parameters",
    ),
)
OTHER_RELEASE = Rule(
    "sb3-release",
    Stage.VALUES,
    Verdict.FAILS,
    "this Stable-Baselines3 builds the agent in another way",
    "Release 2.0 went from Gym's spaces to Gymnasium's, and reads the old ones only with shimmy. "
    "From 2.4 on, DQN's optimizer leaves out the target network, which earlier releases expect.",
    "Use the release that saved the agent, or a later one. For Gym's spaces, install shimmy.",
    (r"Missing shimmy installation", r"parameter group that doesn't match the size of optimizer"),
)

OLDEST_READ, NEWEST_READ = (1, 0), (2, 9)
FIRST_WITH_GYMNASIUM = (2, 0)
FIRST_WITH_SMALL_DQN_OPTIMIZER = (2, 4)
# By the first release that passes it: `weights_only`, for the .pth members.
WEIGHTS_ONLY_FROM = {(2, 3, 0): True, (2, 3, 2): False, (2, 8): True}
NEEDED_ENTRIES = ("policy_class", "observation_space", "action_space")
BUNDLE_FLAGS = ("--cast", "--plain")


def _imports(case: Case, key: str) -> list[Global]:
    pickles = [part.facts.pickle for part in case.facts.parts if part.member == ENTRY_PREFIX + key]
    return [name for pickle in pickles if pickle for name, _ in pickle.names]


def _lacking(case: Case, record: AgentRecord) -> Iterator[str]:
    if record.keys is None:
        yield f"member {DATA}"
    else:
        yield from (f"entry {key}" for key in NEEDED_ENTRIES if key not in record.keys)
    members = {part.member for part in case.facts.parts}
    needed = [POLICY]
    if any(name.package == "stable_baselines3" for name in _imports(case, "policy_class")):
        of_two = ["actor.optimizer.pth", "critic.optimizer.pth"]
        needed += of_two if members.intersection(of_two) else ["policy.optimizer.pth"]
    yield from (f"member {name}" for name in needed if name not in members)


def _check_release(case: Case, record: AgentRecord, release: Release) -> Iterator[Finding]:
    if not OLDEST_READ <= release.numbers[:2] <= NEWEST_READ:
        yield from undecided(case, LIBRARY.name, "each release reads the zip in its own way")
    spaces = {name.package for name in _imports(case, "observation_space")}
    if release.numbers < FIRST_WITH_GYMNASIUM and "gymnasium" in spaces:
        message = f"{release} takes Gym's spaces, and the agent has Gymnasium's"
        yield OTHER_RELEASE.finding(message, advice=(f"use {LIBRARY.name} 2.0 or newer",))
    elif release.numbers >= FIRST_WITH_GYMNASIUM and "gym" in spaces:
        message = f"the agent has Gym's spaces, which {release} reads only with shimmy"
        if case.lacks_package("shimmy"):
            yield OTHER_RELEASE.finding(message, advice=("install shimmy",))
        elif case.environment.declared and not case.environment.declares("shimmy"):
            yield OTHER_RELEASE.doubt(message, advice=("add shimmy to the target",))
    is_dqn = any(
        n.module == "stable_baselines3.dqn.policies" for n in _imports(case, "policy_class")
    )
    if is_dqn and release.numbers < FIRST_WITH_SMALL_DQN_OPTIMIZER <= numbers(record.version):
        yield OTHER_RELEASE.finding(
            f"DQN's optimizer in {release} has twice the parameters of the saved one",
            member="policy.optimizer.pth",
            error_text="ValueError: loaded state dict contains a parameter group that doesn't "
            "match the size of optimizer's group",
            advice=(f"use {LIBRARY.name} 2.4 or newer",),
        )


def _weights_only_in(release: Release | None) -> bool | None:
    """Without a known release it is the most lenient, and the verdict stays open."""
    if release is None:
        return False
    passed = [value for first, value in WEIGHTS_ONLY_FROM.items() if release.numbers >= first]
    return passed[-1] if passed else None


def _judge_torch_file(
    case: Case, record: AgentRecord, release: Release | None, part: Part
) -> Iterator[Finding]:
    call = torch_calls.torch_load(case, "cpu", _weights_only_in(release))
    call = replace(call, made_by=LOAD.name)
    trust = f"if you trust the file, use {LIBRARY.name} 2.3.2 to 2.7"
    remainder = dict(record.remainders).get(part.member or "")
    for finding in parts.judge(case, part, call):
        if finding.code == WEIGHTS_ONLY.code and not finding.fixes and remainder is not None:
            if not remainder & names_without_equal_form(replace(case, facts=part.facts, call=call)):
                finding = replace(finding, fixes=(UseEquivalents(),), flags=())
        yield torch_calls.with_trust_advice(
            finding, trust if call.weights_only else torch_calls.BY_VARIABLE
        )


def _judge_parts(case: Case, record: AgentRecord, release: Release | None) -> list[Finding]:
    """A fault that several parts have is one finding, with the fixes for all of them."""
    found: dict[tuple[str, Verdict], Finding] = {}
    for part in case.facts.parts:
        member = part.member or ""
        is_entry = member.startswith(ENTRY_PREFIX) and not member.endswith(".pth")
        for finding in (entries.judge if is_entry else _judge_torch_file)(
            case, record, release, part
        ):
            fixes = tuple(FixPart(member, fix) for fix in finding.fixes)
            flags = finding.flags if finding.flags[:1] and finding.flags[0] in BUNDLE_FLAGS else ()
            own = replace(finding, member=member, offset=None, fixes=fixes, flags=flags)
            first = found.setdefault((finding.message, finding.effect), own)
            if first is not own:
                merged = (*first.fixes, *fixes) if first.fixes and fixes else ()
                found[finding.message, finding.effect] = replace(first, fixes=merged)
    return [finding for finding in found.values() if finding.code != OUTSIDE_CODE.code]


@check_record(AgentRecord)
def agent(case: Case, record: AgentRecord) -> Iterator[Finding]:
    if case.call.loader != LOAD.name:
        message = f"this is an agent of Stable-Baselines3, which {case.call.loader} doesn't read"
        yield WRONG_LOADER.finding(message, advice=(f"use --loader {LOAD.name}",))
        return
    if lacking := next(_lacking(case, record), None):
        yield INCOMPLETE.finding(f"the zip has no {lacking}", advice=(INCOMPLETE.cure,))
    release = case.environment.release_of(LIBRARY.name)
    findings = _judge_parts(case, record, release)
    if case.lacks_package("stable_baselines3"):
        yield from (f for f in findings if registry.rule_of(f.code).stage is Stage.FILE)
        return  # the rest follows from the missing library, which has a finding of its own
    if release:
        findings += _check_release(case, record, release)
    yield from findings
    if release is None:
        what = "whether Stable-Baselines3 has the agent's classes"
        yield not_checked(case, what, f"the target pins no {LIBRARY.name}")
    elif all(finding.effect is Verdict.LOADS for finding in findings):
        yield checked("the agent's settings and torch files can be unpickled", Evidence.SOURCE)
