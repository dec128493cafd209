"""Whether a release of PEFT loads an adapter, for a base model that the program supplies."""

import json
from collections.abc import Iterator, Sequence

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.peft import (
    LIBRARY,
    LOADER,
    THROUGH_TRANSFORMERS,
    fit,
    keys,
    prompts,
    settings,
)
from ckptdoctor.libraries.peft.read import AdapterRecord
from ckptdoctor.libraries.peft.settings import Answer
from ckptdoctor.model.call import SAFETENSORS_LOAD, TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import TensorHeader
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.model.fixes import RenameKeys
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.damage import LIMIT
from ckptdoctor.rules.checks.evidence import not_checked
from ckptdoctor.rules.checks.library_files import no_release
from ckptdoctor.rules.checks.weight_fit import WEIGHTS_SHAPE
from ckptdoctor.rules.rule import Rule, Stage, check_record
from ckptdoctor.runtime import wording

ADAPTER_KEYS = Rule(
    "adapter-keys",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "the adapter's keys are spelled so that PEFT finds no place for them",
    "PEFT looks for `base_model.model.LAYER.lora_A.weight`. A wrapper such as `torch.compile` adds "
    "a step to that. A plain `state_dict()` leaves the adapter's name in it, which only the newest "
    "releases take. PEFT skips other keys, so the model computes as if it had no adapter.",
    "`convert` renames the keys.",
    (r"unexpected adapter keys: \[.*(_orig_mod\.|\.default\.default\.)",),
)

OLDEST_READ = (0, 4)
WEIGHTS_ONLY_FROM = (0, 13)  # Source: `load_peft_weights` in utils/save_and_load.py.
COUNTS, LARGEST_COUNT = ("r", "init_r", "n_frequency", "num_layers"), 1_000_000


@parts.reads(AdapterRecord)
def files_read(case: Case, record: AdapterRecord) -> parts.PartCalls:
    reader = case.environment.release_of("peft")
    for part in record.weights.parts_in(case.facts) if record.weights else ():
        if (part.member or "").endswith(".safetensors"):
            yield part, LoadCall(SAFETENSORS_LOAD, ".safetensors")
        elif reader and reader.numbers >= WEIGHTS_ONLY_FROM:
            yield part, parts.restricted_load(case, ".bin")
        else:
            yield part, LoadCall(TORCH_LOAD, ".bin", "cpu")
    for part in case.facts.parts:
        if part.member == "" and part.facts.record:  # a tokenizer, or a whole model
            loader = part.facts.record.native_loader() or ""
            yield part, case.call if loader == case.call.loader else LoadCall(loader)


def _empty_weights(headers: Sequence[TensorHeader]) -> Finding | None:
    again = ("save the adapter again, with weights that are gathered from all ranks",)
    if not headers:
        message = "the adapter's file is empty: it holds no weights"
        return fit.ADAPTER_WEIGHTS.finding(message, advice=again, evidence=Evidence.FILE)
    if empty := [header.key for header in headers if header.shape == (0,)]:
        return WEIGHTS_SHAPE.finding(
            f"the file holds {wording.count(len(empty), 'weight')} of the adapter empty",
            details=(("such as", min(empty)),),
            advice=again,
            evidence=Evidence.FILE,
        )
    return None


def _misspelled(saved: dict[str, str], takes_full_keys: bool) -> Iterator[Finding]:
    pairs = tuple((old, new) for old, new in saved.items() if old != new)
    if takes_full_keys and all(old.replace(".default", "", 1) == new for old, new in pairs):
        return
    is_distinct = len(set(saved.values())) == len(saved)
    if pairs:
        yield ADAPTER_KEYS.finding(
            f"PEFT finds no place for {wording.count(len(pairs), 'weight')}, as they are spelled",
            details=(("stored", min(pairs)[0]), ("expected", min(pairs)[1])),
            notes=() if is_distinct else ("several keys stand for the same weight",),
            advice=() if is_distinct else ("save each adapter with save_pretrained",),
            fixes=(RenameKeys(pairs),) if is_distinct else (),
            evidence=Evidence.FILE,
        )


def _ask_reader(case: Case, stored: settings.Settings, reader: Release) -> Answer | Finding:
    """The answer of the rehearsal's `read_settings`, or the reason why there is none."""
    for name in COUNTS:
        if isinstance(stored.get(name), int) and stored[name] > LARGEST_COUNT:
            return LIMIT.finding(f"{name} is {stored[name]:,}, and the limit is {LARGEST_COUNT:,}")
    question = f"whether {reader} reads the adapter"
    if reader.numbers < OLDEST_READ:
        return not_checked(case, question, "the release is older than any whose source was read")
    answer = ask(case, LIBRARY, "read_settings", {"settings": stored})
    return answer.data or not_checked(case, question, answer.why_not)


def _against_settings(
    case: Case, stored: settings.Settings, shapes: fit.Shapes, answer: Answer, reader: Release
) -> Iterator[Finding]:
    kind = stored["peft_type"]
    if kind in prompts.KINDS:
        yield from prompts.judge(stored, shapes)
    elif kind == "ADAPTION_PROMPT":
        yield from prompts.judge_adaption(stored, shapes)
    elif answer["prefix"] and kind not in ("XLORA", "SHADOW"):  # these load further models
        known = {name: value for name, value in stored.items() if name not in answer["unknown"]}
        yield from fit.judge(case, known, shapes, answer["prefix"], reader)
    else:
        why = f"a {kind} adapter can't be built without its base model"
        yield not_checked(case, fit.QUESTION, why)


def _adapter(
    case: Case, record: AdapterRecord, headers: Sequence[TensorHeader]
) -> Iterator[Finding]:
    saved, takes_full_keys = keys.as_saved([header.key for header in headers]), None
    reader = case.environment.release_of("peft")
    if reader is None:
        yield no_release(case, "peft")
    elif record.settings is not None:
        stored = json.loads(record.settings)
        answer = _ask_reader(case, stored, reader)
        if isinstance(answer, Finding):
            yield answer
        else:
            findings = list(settings.judge(stored, answer, reader))
            yield from findings
            takes_full_keys = answer["takes_full_keys"]
            if headers and all(each.fixes or each.effect is Verdict.LOADS for each in findings):
                shapes = {saved[header.key]: header.shape for header in headers}
                yield from _against_settings(case, stored, shapes, answer, reader)
    yield from _misspelled(saved, takes_full_keys is not False)  # unasked, that stays open


@check_record(AdapterRecord)
def adapter(case: Case, record: AdapterRecord) -> Iterator[Finding]:
    files = record.weights.parts_in(case.facts) if record.weights else []
    headers = record.weights.headers_in(case.facts) if record.weights else None
    if headers is None:
        if any(not part.facts.damage for part in files):
            yield not_checked(case, fit.QUESTION, "the file holds no dict of tensors")
    elif fault := _empty_weights(headers):
        yield fault
        headers = None
    yield from _adapter(case, record, headers or ())
    if case.call.loader == THROUGH_TRANSFORMERS:
        why = f"the adapter only names it; {LOADER} is the call for a model that you supply"
        yield not_checked(case, "whether the base model loads", why)
