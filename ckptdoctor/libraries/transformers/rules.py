"""Whether a release of transformers loads a model's folder."""

import re
from collections.abc import Iterator

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Release, numbers, spelled
from ckptdoctor.libraries.common.source_files import from_source
from ckptdoctor.libraries.transformers import LIBRARY, registered_names, rehearsed, weight_files
from ckptdoctor.libraries.transformers.read import ModelRecord
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.facts import PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import TORCH_MISSING
from ckptdoctor.rules.checks.evidence import not_checked
from ckptdoctor.rules.checks.library_files import no_release
from ckptdoctor.rules.conflicts import Conflict
from ckptdoctor.rules.rule import Rule, Stage, check_pickle, check_record, unrelated_error

MODEL_TYPE = Rule(
    "model-type",
    Stage.NAMES,
    Verdict.FAILS,
    "this transformers doesn't know the architecture",
    "`config.json` names a model type, and the Auto classes look it up in a table of the "
    "installed release. Downloading the model again gives the same file.",
    "Upgrade transformers, or import the library that registers the type.",
    (
        r"Transformers does not recognize this architecture",
        r"(?s)configuration_auto\.py.*KeyError",
        r"KeyError: '(llama|mistral|mixtral|qwen|gemma|phi|falcon)\w*'",
    ),
    suggests_pin=True,
)

# By the first release that wants it: the torch below which transformers acts as if there were none.
# Source: "Disabling PyTorch" in utils/import_utils.py of every release from 4.51.3 to 5.27.1.
LEAST_TORCH = {(4, 52): (2, 1), (5, 0): (2, 2), (5, 1): (2, 4), (5, 15): (2, 5), (5, 20): (2, 6)}
TORCH_IGNORED = unrelated_error(
    "transformers-ignores-torch",
    Verdict.FAILS,
    (
        "this transformers ignores this torch",
        "From 4.52 on, transformers has a lowest release of torch, which it doesn't state as a "
        "requirement. With an older one it has no models.",
        "Use a newer torch, or an older transformers.",
    ),
    r"Disabling PyTorch because PyTorch >= ",
)
TORCH_IGNORED_RELEASES = Conflict(
    TORCH_IGNORED,
    ("transformers", "torch"),
    lambda own, torch: any(own >= first and torch < least for first, least in LEAST_TORCH.items()),
    "Disabling PyTorch because PyTorch >= ... is required",
    "utils/import_utils.py in transformers",
)


def _model_type(case: Case, record: ModelRecord, reader: Release) -> Iterator[Finding]:
    name, installation = record.model_type or "", case.environment.installation
    table = intervals.library_table(LIBRARY)
    is_known = None if installation else table.has_at(reader.numbers, "model types", name)
    if is_known is None:
        types = from_source(case.environment, "transformers", registered_names.model_types)
        is_known = None if types is None else name in types
    if is_known is None:
        yield MODEL_TYPE.finding(
            f"whether {reader} has the model type {name} is not known",
            effect=Verdict.UNKNOWN,
            advice=() if installation else ("name the interpreter with --python",),
        )
    elif not is_known and record.has_own_code:
        yield MODEL_TYPE.finding(
            f"the model type {name} comes with its own code, which is not checked",
            effect=Verdict.UNKNOWN,
            notes=("the load needs trust_remote_code=True, and runs that code",),
        )
    elif not is_known:
        message = f"{reader} doesn't know the model type {name}"
        yield MODEL_TYPE.finding(message, member="config.json", advice=(MODEL_TYPE.cure,))


def _old_torch(case: Case, reader: Release) -> Iterator[Finding]:
    for first, least in LEAST_TORCH.items():
        if case.torch and reader.numbers >= first and numbers(case.torch.version) < least:
            wanted = max(each for since, each in LEAST_TORCH.items() if reader.numbers >= since)
            yield TORCH_MISSING.finding(
                f"{reader} ignores torch before {spelled(wanted)}",
                advice=(f"use a newer torch, or transformers<{spelled(first)}",),
            )
            return


@check_pickle
def pickled_model(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    """Without torch, the modules of the models can't be imported."""
    reader = case.environment.release_of("transformers")
    if reader and any(
        re.match(r"transformers\..*modeling_", name.module) for name, _ in pickle.names
    ):
        yield from _old_torch(case, reader)


@parts.reads(ModelRecord)
def files_read(case: Case, record: ModelRecord) -> parts.PartCalls:
    reader = case.environment.release_of("transformers")
    weights = weight_files.chosen(case, record, reader)
    for part in weights.parts_in(case.facts) if weights else ():
        if call := weight_files.call_for(case, part.member or "", reader):
            yield part, call
    for part in case.facts.parts:
        if part.member == "" and part.facts.record:  # its tokenizer or processor
            yield part, LoadCall(part.facts.record.native_loader() or "")


@check_record(ModelRecord)
def model(case: Case, record: ModelRecord) -> Iterator[Finding]:
    reader = case.environment.release_of("transformers")
    yield from weight_files.faults(case, record, reader)
    if reader is None:
        if record.model_type or record.named_weights:
            yield no_release(case, "transformers")
    elif record.model_type:
        obstacles = list(_old_torch(case, reader))
        if (case.call.cls or "Auto").startswith("Auto"):  # any other class knows its own config
            obstacles += _model_type(case, record, reader)
        yield from obstacles
        if not obstacles:
            yield from rehearsed.findings(case, record, reader)
    elif record.config and case.call.cls:
        yield from rehearsed.findings(case, record, reader)
    elif record.config and not record.flaws:
        why = "config.json has no model_type; name the class, as in --loader transformers.BertModel"
        yield not_checked(case, "whether the weights suit a model", why)
