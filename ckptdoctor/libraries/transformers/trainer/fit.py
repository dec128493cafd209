"""Whether the weights and the optimizer's state suit the model that Trainer resumes.

Trainer calls `load_state_dict`, so none of the renaming that `from_pretrained` does takes place.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.transformers.request import QUANTIZATION, Cleaned
from ckptdoctor.libraries.transformers.trainer import LIBRARY, OPTIMIZER
from ckptdoctor.libraries.transformers.trainer.read import CheckpointRecord, Optimizer
from ckptdoctor.model.errors import LimitExceeded
from ckptdoctor.model.facts import TensorHeader
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

RESUME_KEYS = Rule(
    "resume-keys",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "Trainer doesn't find some of the model's weights under their names",
    "`from_pretrained` renames the keys of other releases, and `save_pretrained` in transformers "
    "5 writes the older names. Trainer takes the keys as they are, and only logs what it misses. "
    "Those weights keep the values that the model had before the run.",
    "Build the model with `from_pretrained(checkpoint)`, so that it has the weights already.",
    (r"There were missing keys in the checkpoint model loaded",),
)
OPTIMIZER_STATE = Rule(
    "optimizer-state",
    Stage.VALUES,
    Verdict.FAILS,
    "the optimizer's state doesn't suit the model, or this Trainer's optimizer",
    "The state lists its parameters by position, in groups. It may be of another run, or this "
    "release may order the parameters, or choose those with weight decay, in another way.",
    "Resume with the release that saved it, or pass Trainer an optimizer like the one it had.",
    (
        r"loaded state dict (contains a parameter group that doesn't match|has a different number)",
        r"KeyError: 'correct_bias'",
    ),
)
QUESTION = "whether Trainer finds the model's weights"
# An adapter that stores these saves other shapes than it trains.
_RESHAPED = ("prompt_embeddings", ".lora_E")


def _among_weights(optimizer: Optimizer, shapes: Iterable[Sequence[int]]) -> Finding:
    moments = Counter(shape for group in optimizer.groups for shape in group if shape is not None)
    if not moments:
        what = "the optimizer has none of Adam's moments, so only its layout was checked"
        return checked(what, Evidence.FILE)
    if strays := moments - Counter(map(tuple, shapes)):
        return OPTIMIZER_STATE.finding(
            f"the optimizer has a state for {wording.count(strays.total(), 'weight')} of a shape "
            "that the model lacks",
            member=OPTIMIZER,
            details=(("such as", str(list(min(strays)))),),
            advice=(f"restore the {OPTIMIZER} of this run, and use the release that saved it",),
            evidence=Evidence.FILE,
        )
    return checked("the optimizer's moments have the shapes of the weights", Evidence.FILE)


def _is_in_order(optimizer: Optimizer, groups: Sequence[Sequence[Sequence[int]]]) -> bool:
    for stored, expected in zip(optimizer.groups, groups, strict=True):
        if len(stored) != len(expected):
            return False
        for moment, shape in zip(stored, expected, strict=True):
            if moment not in (None, tuple(shape)):
                return False
    return True


def _against_model(optimizer: Optimizer, model: Mapping[str, Any]) -> Finding:
    groups = model["groups"]
    finding = _among_weights(optimizer, model["shapes"])
    is_whole = sum(map(len, optimizer.groups)) == sum(map(len, groups))  # nothing was frozen
    if finding.effect is not Verdict.LOADS or not is_whole or not optimizer.is_split_by_decay:
        return finding
    if _is_in_order(optimizer, groups):
        return checked("the optimizer's groups are those that Trainer makes", Evidence.REHEARSAL)
    return OPTIMIZER_STATE.finding(
        "this Trainer groups or orders the parameters in another way than the stored optimizer",
        member=OPTIMIZER,
        details=(
            ("stored groups", " and ".join(str(len(group)) for group in optimizer.groups)),
            ("expected", " and ".join(str(len(group)) for group in groups)),
        ),
        advice=("use the release that saved it, or pass Trainer an optimizer with those groups",),
        evidence=Evidence.REHEARSAL,
    )


def _model(case: Case, record: CheckpointRecord, stored: set[str]) -> Iterator[Finding]:
    config = json.loads(record.config or "{}")
    if config.get(QUANTIZATION):
        yield not_checked(case, QUESTION, "the model is quantized, which takes other packages")
        return
    try:
        request = {"config": Cleaned(config).config}
    except LimitExceeded as error:
        yield not_checked(case, QUESTION, str(error))
        return
    model, why_not = ask(case, LIBRARY, "build_model", request)
    if model is None:
        yield not_checked(case, QUESTION, why_not)
        return
    name = model["name"]
    if missing := [keys[0] for keys in model["keys"] if stored.isdisjoint(keys)]:
        yield RESUME_KEYS.finding(
            f"Trainer finds no key for {wording.count(len(missing), 'weight')} of {name}",
            details=(("missing", wording.some(missing, 2)),),
            advice=("build the model with from_pretrained(checkpoint) before you resume",),
            evidence=Evidence.REHEARSAL,
        )
    else:
        yield checked(f"Trainer finds every weight of {name}", Evidence.REHEARSAL)
    if record.optimizer:
        yield _against_model(record.optimizer, model)


def judge(
    case: Case, record: CheckpointRecord, headers: Sequence[TensorHeader], is_adapter: bool
) -> Iterator[Finding]:
    if record.config is not None and not is_adapter:
        yield from _model(case, record, {header.key for header in headers})
        return
    if not is_adapter:
        what = "the folder has weights, but no config to compare their keys with"
        yield checked(what, Evidence.FILE)
    if record.optimizer and not any(header.key.endswith(_RESHAPED) for header in headers):
        yield _among_weights(record.optimizer, [header.shape for header in headers])
