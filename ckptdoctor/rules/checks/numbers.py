"""What `--values` finds in the numbers of a file. No environment or call has a say in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.model.values import Counted, Unread, Values
from ckptdoctor.rules.checks.evidence import checked
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

NAN_VALUES = Rule(
    "nan-values",
    Stage.FILE,
    Verdict.UNUSABLE,
    "tensors hold NaN",
    "The file loads, but NaN spreads to whatever is computed from it. Usually the run diverged "
    "before this save. Only `inspect --values` looks for it.",
    "No conversion brings the numbers back. Go on from an earlier checkpoint, which "
    "`inspect --values` on the run's folder finds.",
    (r"probability tensor contains either `inf`, `nan` or element < 0",),
)
MISSING_VALUES = Rule(
    "missing-values",
    Stage.USE,
    Verdict.LOADS,
    "a table has missing entries",
    "In a table such as a DataFrame, NaN marks a missing entry and is no fault.",
    "Nothing has to be done.",
    is_note=True,
)
INFINITE_VALUES = Rule(
    "infinite-values",
    Stage.USE,
    Verdict.LOADS,
    "tensors hold infinity",
    "Attention masks, running minima and best scores hold it on purpose. In a weight it comes "
    "from an overflow, as in a cast to float16.",
    "If the tensor is a weight, go on from an earlier checkpoint or one in a wider dtype.",
    is_note=True,
)
ZERO_WEIGHTS = Rule(
    "zero-weights",
    Stage.USE,
    Verdict.LOADS,
    "a weight matrix is all zeros",
    "Such a layer ignores its input. Its weights may not have been gathered or initialised before "
    "the save, or a download left a hole in the file. Biases, optimizer state, and layers that are "
    "known to start as zeros, such as LoRA's B, don't count.",
    "Unless the layer is meant to start so, save or download the file again.",
)
VALUES_UNREAD = Rule(
    "values-unread",
    Stage.USE,
    Verdict.UNKNOWN,
    "some values could not be read",
    "`--values` was asked for, and these tensors are in a format or a dtype that it doesn't "
    "decode, have no stored values, or are past a limit. They may hold NaN.",
    "Load the file with its own library, and check those tensors there.",
)
MOST_LISTED = 8
# The last step in the key of a weight.
WEIGHT = (
    r"(?i)(^|[./])(\w*weights?(_(v|orig|[ih]h(_l\d+\w*)?))?|kernel|w[qkvo]?\d*|\w+_proj|embedding)"
    r"""("\])?$"""
)
# Layers that start as zeros, so that they change nothing at first, and an optimizer's state.
STARTS_AS_ZEROS = (
    r"(?i)lora[._]?(b|up|e|embedding_a)(?![a-z])|lora\w*\.up\b|lokr_|hada_|oft_|adapter\w*[._]up"
    r"|zero_?(conv|linear|init|proj|module)|controlnet_\w*(block|conv_out|embed)|middle_block_out"
    r"|input_hint_block|modulation|adaln|final_layer\.linear|norm(1|1_context|_out)\.linear"
    r"|(^|\.)proj_out(_\d)?\.|out_layers\.3\.|(^|\.)out\.2\.|conv_offset|sampling_offsets"
    r"|attention_weights\.|optim|exp_avg|momentum|(^|[._])grads?[._]"
)


def zero_weights(values: Values) -> list[Counted]:
    weights = [each for each in values.zero_matrices if re.search(WEIGHT, each.key)]
    return [each for each in weights if not re.search(STARTS_AS_ZEROS, each.key)]


def _name(key: str | None) -> str:
    return key or "(the value)"


def _counted(rule: Rule, what: str, found: Sequence[Counted], values: Values) -> Finding:
    details = [(_name(key), f"{count:,} of {total:,}") for key, count, total in found[:MOST_LISTED]]
    more = f"--json lists {wording.count(len(found) - MOST_LISTED, 'more tensor')}"
    return rule.finding(
        f"{what} in {len(found):,} of {wording.count(values.tensors, 'tensor')}",
        details=tuple(details),
        notes=(more,) if len(found) > MOST_LISTED else (),
        key_path=found[0].key or None,
        evidence=Evidence.FILE,
    )


def _unread(unread: Sequence[Unread]) -> Iterator[Finding]:
    by_reason: dict[str, list[str | None]] = {}
    for key, reason in unread:
        by_reason.setdefault(reason, []).append(key)
    for reason, keys in by_reason.items():
        which = (
            "the values" if keys == [None] else f"the values of {wording.some(map(_name, keys))}"
        )
        yield VALUES_UNREAD.finding(f"{which} were not checked: {reason}", key_path=keys[0] or None)


def _of_one_file(values: Values, is_damaged: bool) -> Iterator[Finding]:
    if values.nan:
        total = sum(each.found for each in values.nan)
        finding = _counted(NAN_VALUES, wording.count(total, "NaN value"), values.nan, values)
        yield replace(
            finding, advice=("go on from an earlier checkpoint; no conversion cures NaN",)
        )
    if values.missing:
        yield _counted(MISSING_VALUES, "NaN marks missing entries", values.missing, values)
    if values.inf:
        total = sum(each.found for each in values.inf)
        yield _counted(INFINITE_VALUES, wording.count(total, "infinite value"), values.inf, values)
    if zeros := zero_weights(values):
        yield _counted(ZERO_WEIGHTS, "the weights are all zeros", zeros, values)
    if not is_damaged:  # then the damage is the cause, and has its own finding
        yield from _unread(values.unread)


def findings(values: Values, is_damaged: bool) -> list[Finding]:
    """With a `checked` one, if every number was read and none is NaN."""
    found = list(_of_one_file(values, is_damaged))
    for member, part in values.parts:
        found += [replace(each, member=member) for each in _of_one_file(part, is_damaged)]
    files = [values, *(part for _, part in values.parts)]
    tensors, elements = sum(f.tensors for f in files), sum(f.elements for f in files)
    if not is_damaged and not any(file.nan or file.missing or file.unread for file in files):
        what = (
            f"no NaN among {wording.count(elements, 'value')} of {wording.count(tensors, 'tensor')}"
        )
        found.append(checked(what if tensors else "it holds no tensor with values", Evidence.FILE))
    return found
