"""Whether a release of transformers loads a model's folder.

Sources: `load_state_dict` in modeling_utils.py of the releases on both sides of each boundary.
"""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.environments.tables import numbers
from ckptdoctor.model.call import SAFETENSORS_LOAD, TORCH_LOAD, Call
from ckptdoctor.model.facts import Facts, SafetensorsRecord
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.library_records import Edit, LibraryEdit, ModelRecord
from ckptdoctor.rules import table
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import TORCH_MISSING
from ckptdoctor.rules.checks.library_folders import (
    Release,
    has_name,
    no_release,
    release_of,
    spelled,
)
from ckptdoctor.rules.rule import RULES, Rule, Stage, check_record

WEIGHTS_REFUSED = Rule(
    "weights-refused",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this transformers won't read the weights in their format",
    "From 4.52 on, transformers reads `.bin` weights only with torch 2.6 or newer, because of "
    "CVE-2025-32434. Releases before 4.23 read no safetensors, and those before 4.48 want the "
    "file's metadata to name its `format`.",
    "For `.bin` weights, `convert` adds safetensors beside them. Or upgrade.",
    (r"we now require users to upgrade torch to at least v2\.6", r"CVE-2025-32434"),
)
MODEL_TYPE = Rule(
    "model-type",
    Stage.NAMES,
    Verdict.FAILS,
    "this transformers doesn't know the architecture",
    "`config.json` names a model type, and the Auto classes look it up in a table of the "
    "installed release. Downloading the model again gives the same file.",
    "Upgrade transformers, or import the library that registers the type.",
    (r"Transformers does not recognize this architecture",),
)

SAFETENSORS_FROM = (4, 23)
WEIGHTS_ONLY_FROM = (4, 37)
METADATA_OPTIONAL_FROM, METADATA_IGNORED_FROM = (4, 48), (5, 0)
PICKLES_CHECKED_FROM, SAFE_TORCH = (4, 52), (2, 6)
# Below a certain torch, transformers acts as if there were none. Each row has the last release
# that was seen to accept less, the first that was seen to want that torch, and the torch.
# Source: "Disabling PyTorch" in utils/import_utils.py.
LEAST_TORCH = (
    ((5, 16, 1), (5, 22, 2), (2, 6)),
    ((5, 10, 4), (5, 16, 1), (2, 5)),
    ((5, 0, 0), (5, 5, 4), (2, 4)),
    ((4, 57, 6), (5, 0, 0), (2, 2)),
    ((4, 51, 3), (4, 52, 1), (2, 1)),
)


def _model_type(case: Case, record: ModelRecord, reader: Release) -> Iterator[Finding]:
    name, installation = record.model_type or "", case.environment.installation
    if installation:
        from ckptdoctor.caches import provided

        types = provided.model_types(installation.path)
        is_known = None if types is None else name in types
    else:
        is_known = has_name(reader, name)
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
    for before, first, least in LEAST_TORCH[::-1]:
        if case.torch and reader.numbers > before and numbers(case.torch.version) < least:
            is_sure = reader.numbers >= first
            yield TORCH_MISSING.finding(
                f"{reader} {'ignores' if is_sure else 'may ignore'} torch before {spelled(least)}",
                effect=Verdict.FAILS if is_sure else Verdict.UNKNOWN,
                advice=(f"use a newer torch, or transformers<={spelled(before)}",),
            )
            return


def _refusals(case: Case, record: ModelRecord, reader: Release) -> Iterator[Finding]:
    version, torch = reader.numbers, case.torch
    for member, facts in record.weights:
        if not member.endswith(".safetensors"):
            if torch and version >= PICKLES_CHECKED_FROM and numbers(torch.version) < SAFE_TORCH:
                yield WEIGHTS_REFUSED.finding(
                    f"{reader} refuses .bin weights with {torch}",
                    error_text="we now require users to upgrade torch to at least v2.6",
                    advice=(f"use torch>={spelled(SAFE_TORCH)}",),
                    fixes=(LibraryEdit(Edit.ADD_SAFETENSORS),),
                )
        elif version < SAFETENSORS_FROM:
            yield WEIGHTS_REFUSED.finding(
                f"{reader} reads no safetensors",
                effect=Verdict.UNKNOWN if record.has_pickled_weights else Verdict.FAILS,
                notes=("it reads the .bin weights: inspect those",) * record.has_pickled_weights,
                advice=(f"use transformers>={spelled(SAFETENSORS_FROM)}",),
            )
        elif isinstance(facts.record, SafetensorsRecord) and version < METADATA_IGNORED_FROM:
            stated = dict(facts.record.metadata)
            if "format" not in stated and (stated or version < METADATA_OPTIONAL_FROM):
                added = METADATA_IGNORED_FROM if stated else METADATA_OPTIONAL_FROM
                yield WEIGHTS_REFUSED.finding(
                    f"{reader} needs a `format` in the metadata of safetensors",
                    member=member,
                    advice=(f"use transformers>={spelled(added)}",),
                )


def _of_weights(case: Case, member: str, facts: Facts, reader: Release | None) -> Iterator[Finding]:
    """What is wrong with a weight file, under the call that transformers makes."""
    call = Call(SAFETENSORS_LOAD, ".safetensors")
    if not member.endswith(".safetensors"):
        has_argument = case.torch and case.torch.section("loading", "weights_only")
        is_restricted = has_argument and reader and reader.numbers >= WEIGHTS_ONLY_FROM
        call = Call(TORCH_LOAD, ".bin", "cpu", True if is_restricted else None)
    for finding in table.apply(replace(case, facts=facts, call=call)):
        is_damage = RULES[finding.code].stage is Stage.FILE
        if finding.effect is not Verdict.LOADS and (is_damage or reader or case.torch):
            is_curable = finding.fixes or finding.flags
            yield replace(
                finding,
                member=None if finding.code == "torch-missing" else member,
                offset=None,
                fixes=(),
                flags=(),
                advice=(f"inspect {member} itself for its cure",) if is_curable else finding.advice,
            )


@check_record(ModelRecord)
def model(case: Case, record: ModelRecord) -> Iterator[Finding]:
    if not record.weights and not record.model_type:
        return
    reader = release_of(case, "transformers")
    for member, facts in record.weights:
        yield from _of_weights(case, member, facts, reader)
    if record.model_type and reader:
        yield from _model_type(case, record, reader)
        yield from _old_torch(case, reader)
        yield from _refusals(case, record, reader)
    elif record.model_type:
        yield no_release(case, "transformers")
