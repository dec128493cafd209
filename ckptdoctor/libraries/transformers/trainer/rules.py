"""Whether `Trainer.train(resume_from_checkpoint=folder)` goes on where the run stopped."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.knowledge.versions import Release, spelled
from ckptdoctor.libraries import peft
from ckptdoctor.libraries.transformers.trainer import (
    LOADER,
    OPTIMIZER,
    RANDOM_STATE,
    SCALER,
    SCHEDULER,
    STATE,
    calls,
    fit,
    state,
)
from ckptdoctor.libraries.transformers.trainer.installed import (
    InstalledTrainer,
)
from ckptdoctor.libraries.transformers.trainer.read import CheckpointRecord
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.model.fixes import AddPickledWeights
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Amendment, Case
from ckptdoctor.rules.checks.evidence import not_checked
from ckptdoctor.rules.checks.library_files import no_release, report_flaw
from ckptdoctor.rules.checks.weights_only import TRUST_ADVICE
from ckptdoctor.rules.checks.wrong_fields import report_wrong_field
from ckptdoctor.rules.rule import Rule, Stage, check_record
from ckptdoctor.runtime import wording

RESUME_INCOMPLETE = Rule(
    "resume-incomplete",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the checkpoint lacks something that the run resumes from",
    "Trainer saves the model first and its state last, so a save that died leaves only the first "
    "files. `save_only_model` leaves the optimizer out on purpose. Unless both `optimizer.pt` and "
    "`scheduler.pt` are there, Trainer starts both afresh, and says nothing.",
    "Resume from an earlier checkpoint. `from_pretrained` may still load the model in this one.",
    (r"No such file or directory: .*trainer_state\.json", r"Can't find a valid checkpoint at"),
)
RESUME_REFUSED = Rule(
    "resume-refused",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this Trainer won't read a file of the checkpoint",
    "Older releases resume from neither safetensors nor an adapter. Newer ones read the optimizer "
    "only with torch 2.6 or newer, and read `scaler.pt` even in a run that has no scaler.",
    "Upgrade. For weights in safetensors, `convert` adds a copy that older releases read.",
    (r"'NoneType' object has no attribute 'load_state_dict'",),
)
RANDOM_STATE_MISSING = Rule(
    "random-state-missing",
    Stage.USE,
    Verdict.LOADS,
    "the run resumes with other random numbers",
    "One process reads `rng_state.pth`, and each of several reads `rng_state_RANK.pth`. Without "
    "its file a process goes on, but its dropout differs from that of an unbroken run.",
    "Nothing has to be done, unless the run must be repeatable.",
    (r"Didn't find an RNG file",),
)

QUESTION = "whether the run resumes"
# What each file's `load_state_dict`, or `_load_rng_state`, looks up.
NEEDED_KEYS = {
    OPTIMIZER: ("state", "param_groups"),
    SCHEDULER: ("last_epoch",),
    SCALER: ("scale",),
}
RANDOM_KEYS = ("python", "numpy", "cpu")


@parts.reads(CheckpointRecord)
def files_read(case: Case, record: CheckpointRecord) -> parts.PartCalls:
    is_resumed = case.call.loader == LOADER
    for part in case.facts.parts:
        if part.member == "" and not is_resumed:
            yield part, case.call
        elif part.member == "" and record.inner and record.inner.loaded_weight_files():
            yield calls.without_tokenizer(part), LoadCall(record.inner.loader)
        elif part.member and is_resumed and (call := calls.call_for(case, part.member, record)):
            yield part, call


def _missing_files(record: CheckpointRecord, trainer: InstalledTrainer | None) -> Iterator[Finding]:
    missing = [name for name in (OPTIMIZER, SCHEDULER) if name not in record.names]
    missing = [] if record.engine else missing
    effect, fate = Verdict.UNUSABLE, "the optimizer and the schedule silently start afresh"
    if STATE not in record.names:
        missing.append(STATE)
        fate = "the run can't go on from its step"
        effect = Verdict.FAILS if trainer and trainer.needs_state else effect
    if not (record.weights or record.adapter_folders or record.engine):
        missing.insert(0, "weights under a name that Trainer reads")
        effect, fate = Verdict.FAILS, "Trainer refuses it"
    advice = "resume from an earlier checkpoint"
    if inside := [name for name in record.names if re.fullmatch(r"checkpoint-[0-9]+", name)]:
        newest = max(inside, key=lambda name: (len(name), name))
        advice = f"this is a run's output folder; name a checkpoint in it, such as {newest}"
    if missing:
        yield RESUME_INCOMPLETE.finding(
            f"the checkpoint lacks {', '.join(missing)}, so {fate}",
            effect=effect,
            advice=(advice,),
            evidence=Evidence.FILE,
        )
        return
    found = [match for match in map(RANDOM_STATE.fullmatch, record.names) if match]
    ranks = {int(match[1]) for match in found if match[1]}
    if gaps := [
        f"rng_state_{rank}.pth" for rank in range(max(ranks, default=0)) if rank not in ranks
    ]:
        yield RANDOM_STATE_MISSING.finding(f"the checkpoint lacks {wording.some(gaps)}")
    elif not found:
        yield RANDOM_STATE_MISSING.finding("the checkpoint has no random state")


def _missing_keys(record: CheckpointRecord) -> Iterator[Finding]:
    for name, keys in record.saved_keys:
        if missing := [key for key in NEEDED_KEYS.get(name, RANDOM_KEYS) if key not in keys]:
            is_sure = name not in (SCHEDULER, SCALER) and not record.engine  # a class of one's own
            report = RESUME_INCOMPLETE.finding if is_sure else RESUME_INCOMPLETE.doubt
            message = f"{name} is not what Trainer saves there: it lacks {wording.some(missing)}"
            yield report(message, member=name, evidence=Evidence.FILE)


def _refused_weights(
    record: CheckpointRecord, trainer: InstalledTrainer, reader: Release, inside: list[Finding]
) -> Iterator[Finding]:
    name = record.weights.name if record.weights else ""
    is_adapter = name in peft.WEIGHTS or (not name and record.adapter_folders)
    is_said = any(AddPickledWeights() in finding.fixes for finding in inside)
    has_pickled = any(each.startswith("pytorch_model.bin") for each in record.names)
    if is_adapter and not trainer.reads_adapters:
        what, fixes = "an adapter", False
    elif ".safetensors" in name and not (trainer.reads_safetensors or has_pickled or is_said):
        what, fixes = "safetensors", True
    else:
        return
    yield RESUME_REFUSED.finding(
        f"the Trainer of {reader} doesn't resume from {what}",
        error_text="ValueError: Can't find a valid checkpoint",
        advice=("use a newer transformers",),
        fixes=(AddPickledWeights(),) if fixes else (),
        evidence=Evidence.SOURCE,
    )


def _refused_states(
    case: Case, record: CheckpointRecord, trainer: InstalledTrainer, reader: Release
) -> Iterator[Finding]:
    if trainer.optimizer.demands_safe_torch and case.torch and not calls.has_safe_torch(case):
        yield RESUME_REFUSED.finding(
            f"the Trainer of {reader} refuses to read {OPTIMIZER} with {case.torch}",
            error_text="we now require users to upgrade torch to at least v2.6",
            advice=(f"use torch>={spelled(calls.SAFE_TORCH)}",),
            evidence=Evidence.SOURCE,
        )
    if trainer.scaler and SCALER in record.names and case.environment.devices("cuda") == 0:
        yield RESUME_REFUSED.doubt(
            f"{SCALER} is read into the scaler of an fp16 run, and this machine has no cuda device",
            advice=(f"without fp16, move {SCALER} out of the folder",),
            evidence=Evidence.SOURCE,
        )
    if trainer.has_own_adam and record.optimizer and record.optimizer.is_torch_adam:
        yield fit.OPTIMIZER_STATE.doubt(
            f"the optimizer is torch's AdamW, which is not the default of {reader}",
            error_text="KeyError: 'correct_bias'",
            advice=('pass optim="adamw_torch" to TrainingArguments',),
            evidence=Evidence.SOURCE,
        )


def _weights(case: Case, record: CheckpointRecord, inside: list[Finding]) -> Iterator[Finding]:
    headers = record.weights.headers_in(case.facts) if record.weights else None
    # One cause gives one finding. A conversion's result is judged again, and then gets here.
    if record.weights is None or any(f.effect in (Verdict.FAILS, Verdict.UNUSABLE) for f in inside):
        return
    if headers is None:
        if not record.weights.flaws:
            yield not_checked(case, fit.QUESTION, f"{record.weights.name} is no dict of tensors")
    elif not record.adapter_folders:
        yield from fit.judge(case, record, headers, record.weights.name in peft.WEIGHTS)


@check_record(CheckpointRecord)
def resuming(case: Case, record: CheckpointRecord) -> Iterator[Finding]:
    if case.call.loader != LOADER:
        return
    reader, trainer = case.environment.release_of("transformers"), calls.installed_trainer(case)
    yield from map(report_flaw, record.resume_flaws)
    yield from (report_wrong_field(case, wrong) for wrong in record.resume_fields)
    if record.weights and not record.inner:
        yield from map(report_flaw, record.weights.flaws)
    yield from _missing_files(record, trainer)
    yield from _missing_keys(record)
    if reader is None:
        yield no_release(case, "transformers")
        return
    if trainer is None:
        why = f"the source of the Trainer of {reader} was not read"
        if case.environment.package("transformers") is None:
            why = case.environment.why_no_package("transformers")
        yield not_checked(case, QUESTION, why)
        return
    if record.state is not None:
        stored = json.loads(record.state)
        yield from state.judge(stored, dict(record.from_arguments), trainer, reader)
    yield from _refused_states(case, record, trainer, reader)
    if record.engine:
        why = f"{record.engine} reads its own files, which depend on the run's settings and ranks"
        yield not_checked(case, QUESTION, why)
        return
    inside = []
    for part, call in parts.read_by_call(case):
        if part.member == "":
            inside += parts.judge(case, part, call)
    yield from _refused_weights(record, trainer, reader, inside)
    yield from _weights(case, record, inside)


@Amendment
def amend(case: Case, finding: Finding) -> Finding:
    """Trainer has no argument for `weights_only`."""
    if case.call.loader != LOADER:
        return finding
    return replace(finding, advice=tuple(line for line in finding.advice if line != TRUST_ADVICE))
