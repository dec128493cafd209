"""Which files of weights a release of transformers reads, and which it refuses.

Sources: `from_pretrained`, `_get_resolved_checkpoint_files` and `load_state_dict` in
modeling_utils.py of the releases on both sides of each boundary.
"""

from collections.abc import Iterator

from ckptdoctor.formats.safetensors import SafetensorsRecord
from ckptdoctor.knowledge.versions import Release, numbers, spelled
from ckptdoctor.libraries.common.weights import Weights
from ckptdoctor.libraries.transformers.read import ModelRecord
from ckptdoctor.model.call import SAFETENSORS_LOAD, TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import Facts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import AddPickledWeights, AddSafetensors, Repack
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.library_files import report_flaw
from ckptdoctor.rules.checks.weight_fit import WEIGHTS_MISSING
from ckptdoctor.rules.checks.wrong_fields import report_wrong_field
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

WEIGHTS_REFUSED = Rule(
    "weights-refused",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this transformers won't read the weights in their format",
    "From 4.52 on, transformers reads `.bin` weights only with torch 2.6 or newer, because of "
    "CVE-2025-32434. Releases before 4.23 read no safetensors. Those before 5.0 want the file's "
    "metadata to name a `format` that they know, though from 4.48 on it may have no metadata.",
    "`convert` adds the weights in the other format beside them, or adds the metadata. Or upgrade.",
    (
        r"we now require users to upgrade torch to at least v2\.6",
        r"CVE-2025-32434",
        r"Error no file named pytorch_model\.bin",
        r"The safetensors archive passed at .* does not contain the valid metadata",
    ),
)
WEIGHTS_NAME = Rule(
    "weights-name",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this transformers doesn't find the weights under their name",
    "From 4.52 on, `transformers_weights` in the config names the weights: safetensors or their "
    "index, and from 5.14 on only inside the folder. Earlier releases ignore it. A variant, such "
    "as `model.fp16.safetensors`, is found from 4.27 on.",
    "Upgrade transformers, or give the weights their usual name.",
    (r"The transformers file in the config seems to be incorrect", r"`transformers_weights` must"),
)
WEIGHTS_VARIANT = Rule(
    "weights-variant",
    Stage.CONTAINER,
    Verdict.LOADS,
    "the folder holds only a variant of the weights",
    "`from_pretrained` reads a file such as `model.fp16.safetensors` only if it is given that "
    "variant. The verdict is for that call; without the argument, it finds no weights.",
    'Pass the variant, as in `from_pretrained(folder, variant="fp16")`.',
)
SAFETENSORS_FROM, SAFETENSORS_REQUIRED_FROM = (4, 23), (4, 30)
WEIGHTS_ONLY_FROM = (4, 37)
METADATA_OPTIONAL_FROM, METADATA_IGNORED_FROM = (4, 48), (5, 0)
VARIANTS_FROM, INDEX_KEYS_IGNORED_FROM = (4, 27), (5, 0)
NAMED_WEIGHTS_FROM, NAMED_ADAPTER_FROM, NAMED_INSIDE_FROM = (4, 52), (5, 0), (5, 14)
NAMED_SUFFIXES, NAMED_ADAPTER = (".safetensors", ".safetensors.index.json"), "adapter_model.bin"
# The values of `format` in the metadata of safetensors, and the first release that takes each.
FORMATS_ADDED = {"pt": SAFETENSORS_FROM, "tf": (4, 35), "flax": (4, 35), "mlx": (4, 39)}
# A single file in one of these formats goes through a converter, which imports that library.
CONVERTED_WITH = {"tf": "tensorflow", "flax": "jax"}
PICKLES_CHECKED_FROM, SAFE_TORCH = (4, 52), (2, 6)


def _converted(case: Case, member: str, name: str, reader: Release) -> Finding:
    needed, environment = CONVERTED_WITH[name], case.environment
    is_listed = any(library.startswith(needed) for library in environment.libraries())
    is_absent = bool(environment.installation) and not is_listed
    fate = "the interpreter lacks" if is_absent else "is not checked"
    return WEIGHTS_REFUSED.finding(
        f"{reader} reads weights in the format {name!r} through {needed}, which {fate}",
        effect=Verdict.FAILS if is_absent else Verdict.UNKNOWN,
        member=member,
        advice=(f"install {needed}",) * (not is_listed),
    )


def _metadata(
    case: Case, weights: Weights, member: str, facts: Facts, reader: Release
) -> Iterator[Finding]:
    if not isinstance(facts.record, SafetensorsRecord) or reader.numbers >= METADATA_IGNORED_FROM:
        return
    stated = dict(facts.record.metadata)
    name, added = stated.get("format"), METADATA_IGNORED_FROM
    if name is not None:
        added = FORMATS_ADDED.get(name, METADATA_IGNORED_FROM)
    elif not stated and member not in weights.with_empty_metadata:
        added = METADATA_OPTIONAL_FROM
    if reader.numbers < added:
        what = "needs a `format`" if name is None else f"refuses the format {name!r}"
        yield WEIGHTS_REFUSED.finding(
            f"{reader} {what} in the metadata of safetensors",
            member=member,
            advice=(f"use transformers>={spelled(added)}",),
            fixes=(Repack(),) if name is None else (),
        )
    elif name in CONVERTED_WITH and not weights.is_sharded:
        yield _converted(case, member, name, reader)


def _refusals(
    case: Case, record: ModelRecord, weights: Weights, reader: Release
) -> Iterator[Finding]:
    version, torch = reader.numbers, case.torch
    # Added safetensors get the usual names, which a load of other names would not see.
    has_usual_name = weights is record.usual_weights and not weights.variant
    for member, part in zip(weights.files, weights.parts_in(case.facts), strict=True):
        if not member.endswith(".safetensors"):
            if torch and version >= PICKLES_CHECKED_FROM and numbers(torch.version) < SAFE_TORCH:
                yield WEIGHTS_REFUSED.finding(
                    f"{reader} refuses .bin weights with {torch}",
                    error_text="we now require users to upgrade torch to at least v2.6",
                    advice=(f"use torch>={spelled(SAFE_TORCH)}",),
                    fixes=(AddSafetensors(),) if has_usual_name else (),
                )
        elif not _reads_safetensors(case, reader):
            is_old = version < SAFETENSORS_FROM
            upgrade = f"use transformers>={spelled(SAFETENSORS_FROM)}"
            install = (
                "install safetensors"
                if case.environment.installation
                else "add safetensors to the target"
            )
            yield WEIGHTS_REFUSED.finding(
                f"{reader} reads no safetensors" + " without that package" * (not is_old),
                error_text="OSError: Error no file named pytorch_model.bin, ... found in directory",
                advice=(upgrade if is_old else install,),
                fixes=(AddPickledWeights(),) if has_usual_name else (),
            )
        else:
            yield from _metadata(case, weights, member, part.facts, reader)


def _accepts_name(name: str, reader: Release | None) -> bool:
    if name == NAMED_ADAPTER:
        return reader is None or reader.numbers >= NAMED_ADAPTER_FROM
    return name.endswith(NAMED_SUFFIXES)


def _named_weights(record: ModelRecord, named: Weights, reader: Release) -> Iterator[Finding]:
    version, usual, name = reader.numbers, record.usual_weights, named.name
    upgrade = (f"use transformers>={spelled(NAMED_WEIGHTS_FROM)}",)
    if version < NAMED_WEIGHTS_FROM:
        message = f"{reader} ignores that the config names the weights {name!r}"
        if usual is None:
            yield WEIGHTS_NAME.finding(message, advice=upgrade)
        elif named.files and usual.name != name:
            message = f"{message}, and reads {usual.name}, whose values may differ"
            yield WEIGHTS_NAME.finding(message, effect=Verdict.UNKNOWN, advice=upgrade)
    elif not _accepts_name(name, reader):
        yield WEIGHTS_NAME.finding(
            f"{reader} refuses {name!r} as transformers_weights: it wants safetensors or an index",
            member="config.json",
        )
    elif named.is_outside:
        is_refused = version >= NAMED_INSIDE_FROM
        fate = f"which {reader} refuses" if is_refused else "and is not checked"
        yield WEIGHTS_NAME.finding(
            f"the config names the weights {name!r}: that is outside the folder, {fate}",
            effect=Verdict.FAILS if is_refused else Verdict.UNKNOWN,
            member="config.json",
        )


def _variant(weights: Weights, reader: Release | None) -> Finding:
    if reader and reader.numbers < VARIANTS_FROM:
        return WEIGHTS_NAME.finding(
            f"{reader} reads no variant, and the folder has only {weights.name}",
            advice=(f"use transformers>={spelled(VARIANTS_FROM)}",),
        )
    return WEIGHTS_VARIANT.finding(
        f"the folder has only a variant of the weights: {weights.name}",
        advice=(f"pass variant={weights.variant!r} to from_pretrained",),
    )


def _reads_safetensors(case: Case, reader: Release | None) -> bool:
    """Early releases read it only if its package happens to be installed."""
    if reader is None:
        return True
    if reader.numbers >= SAFETENSORS_REQUIRED_FROM and case.environment.installation is None:
        return True
    return reader.numbers >= SAFETENSORS_FROM and case.environment.gets("safetensors")


def chosen(case: Case, record: ModelRecord, reader: Release | None) -> Weights | None:
    named = record.named_weights
    if named is None or (reader and reader.numbers < NAMED_WEIGHTS_FROM):
        is_pickled = record.pickled_weights and not _reads_safetensors(case, reader)
        return record.pickled_weights if is_pickled else record.usual_weights
    return named if _accepts_name(named.name, reader) else None


def call_for(case: Case, member: str, reader: Release | None) -> LoadCall | None:
    """None for a file in a format that this release doesn't open."""
    if member.endswith(".safetensors"):
        is_read = _reads_safetensors(case, reader)
        return LoadCall(SAFETENSORS_LOAD, ".safetensors") if is_read else None
    if reader and reader.numbers >= WEIGHTS_ONLY_FROM:
        return parts.restricted_load(case, ".bin")
    return LoadCall(TORCH_LOAD, ".bin", "cpu")


def faults(case: Case, record: ModelRecord, reader: Release | None) -> Iterator[Finding]:
    weights = chosen(case, record, reader)
    if weights:
        yield from map(report_flaw, weights.flaws)
        yield from (report_wrong_field(case, wrong) for wrong in weights.wrong_fields)
        if weights.variant:
            yield _variant(weights, reader)
        if weights.unlisted and reader and reader.numbers < INDEX_KEYS_IGNORED_FROM:
            yield WEIGHTS_MISSING.doubt(
                f"the index leaves out {wording.some(weights.unlisted)}, "
                f"which {reader} may start at random",
                member=weights.name,
                advice=("add them to its weight_map, or use transformers>=5",),
            )
    if record.named_weights and reader:
        yield from _named_weights(record, record.named_weights, reader)
    if weights and record.model_type and reader:
        yield from _refusals(case, record, weights, reader)
