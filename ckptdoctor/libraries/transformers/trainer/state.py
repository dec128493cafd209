"""Whether the installed Trainer takes the fields of `trainer_state.json`."""

from collections.abc import Iterator, Mapping
from typing import Any

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.transformers.trainer import STATE
from ckptdoctor.libraries.transformers.trainer.edits import AddControl, CopyArgument, DropField
from ckptdoctor.libraries.transformers.trainer.installed import InstalledTrainer
from ckptdoctor.libraries.transformers.trainer.read import INTERVALS
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.model.fixes import Fix
from ckptdoctor.rules.checks.evidence import checked
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

State = Mapping[str, Any]

TRAINER_STATE = Rule(
    "trainer-state",
    Stage.NAMES,
    Verdict.FAILS,
    "this Trainer refuses a field of the state, or needs one that is not there",
    "Trainer passes all of `trainer_state.json` to a class whose fields grow with the releases. "
    "Newer ones also compute with fields that older ones never saved.",
    "Run `convert`, or resume with the release that saved the checkpoint.",
    (
        r"TrainerState\.__init__\(\) got an unexpected keyword argument",
        r"unsupported operand type\(s\) for //: 'NoneType' and 'int'",
        r"KeyError: 'TrainerControl'",
    ),
)
_WRITER = "resume with the transformers that saved it"


def _why_needless(name: str, state: State) -> str | None:
    """Why a release without the field goes on alike. Source: how trainer.py uses each."""
    value = state[name]
    if value is None or (name == "num_input_tokens_seen" and value == 0):
        return "it was not in use"
    if name in (*INTERVALS, "train_batch_size"):
        return "this release takes it from the training arguments"
    if name == "stateful_callbacks" and set(value) <= {"TrainerControl"}:
        return "it held only the flags of the step that was saved"
    if name == "best_global_step" and str(state.get("best_model_checkpoint")).endswith(f"-{value}"):
        return "best_model_checkpoint names the same step"
    return None


def _unknown(state: State, unknown: list[str], reader: Release) -> Finding:
    fixes = [DropField(name, why) for name in unknown if (why := _why_needless(name, state))]
    in_use = [name for name in unknown if not _why_needless(name, state)]
    return TRAINER_STATE.finding(
        f"the Trainer of {reader} refuses fields that it doesn't know: {wording.some(unknown, 8)}",
        member=STATE,
        error_text=f"TrainerState.__init__() got an unexpected keyword argument {unknown[0]!r}",
        notes=(f"the run used {wording.some(in_use)}, which is never dropped",) * bool(in_use),
        advice=(_WRITER,),
        fixes=() if in_use else tuple(fixes),
        evidence=Evidence.SOURCE,
    )


def _lacking(
    state: State, from_arguments: Mapping[str, int], trainer: InstalledTrainer, reader: Release
) -> Iterator[Finding]:
    lacks_size = trainer.needs_batch_size and state.get("train_batch_size") is None
    callbacks = state.get("stateful_callbacks") or {}
    lacks_control = trainer.needs_control and "TrainerControl" not in callbacks
    if not lacks_size and not lacks_control:
        return
    fixes: list[Fix] = [AddControl()] if lacks_control else []
    for name, value in from_arguments.items():  # without an interval, Trainer would take 500
        if name in trainer.state_fields and state.get(name) is None:
            fixes.append(CopyArgument(name, value))
    is_curable = not lacks_size or "train_batch_size" in from_arguments
    names = ["train_batch_size"] * lacks_size + [
        "stateful_callbacks.TrainerControl"
    ] * lacks_control
    at_start = "TypeError: unsupported operand type(s) for //: 'NoneType' and 'int'"
    yield TRAINER_STATE.finding(
        f"the state lacks {' and '.join(names)}, which the Trainer of {reader} needs",
        member=STATE,
        error_text=at_start if lacks_size else "KeyError: 'TrainerControl'",
        notes=() if lacks_size else ("the run starts, and fails when it next saves",),
        advice=(_WRITER if is_curable else f"add the run's train_batch_size to {STATE}",),
        fixes=tuple(fixes) if is_curable else (),
        evidence=Evidence.SOURCE,
    )


def judge(
    state: State, from_arguments: Mapping[str, int], trainer: InstalledTrainer, reader: Release
) -> list[Finding]:
    findings = list(_lacking(state, from_arguments, trainer, reader))
    if unknown := [name for name in state if name not in trainer.state_fields]:
        findings.append(_unknown(state, unknown, reader))
    what = f"the Trainer of {reader} takes the state of step {state['global_step']}"
    return findings or [checked(what, Evidence.SOURCE)]
