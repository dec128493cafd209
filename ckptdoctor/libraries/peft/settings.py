"""Whether the target's PEFT reads an adapter's settings, and whether those that it lacks matter."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ckptdoctor.knowledge.versions import Release, numbers, spelled
from ckptdoctor.libraries.peft import CONFIG
from ckptdoctor.libraries.peft.edits import DropSettings
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.checks.evidence import checked
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

Settings = Mapping[str, Any]
Answer = Mapping[str, Any]  # of the rehearsal's `read_settings`

SETTING_UNKNOWN = Rule(
    "adapter-setting-unknown",
    Stage.NAMES,
    Verdict.FAILS,
    "this PEFT doesn't know a setting of the adapter",
    "PEFT saves every setting that it has, also those that are switched off. Before 0.14 it "
    "refuses one that it doesn't know. Later releases ignore it, which changes the results if it "
    "was switched on.",
    "Upgrade PEFT. `convert` drops the settings that have their neutral value.",
    (
        r"(Lo[RrHK]a|IA3|Vera|OFT|HRA|Poly|FourierFT|Tuning|Prompt|PromptEncoder)Config"
        r"\.__init__\(\) got an unexpected keyword argument",
        r"Unexpected keyword arguments \[.*\] for class \w+Config, these are ignored",
    ),
)
SETTINGS_REFUSED = Rule(
    "adapter-settings-refused",
    Stage.NAMES,
    Verdict.FAILS,
    "this PEFT refuses the kind of adapter, or the value of a setting",
    "`peft_type` names a method, and releases add and remove methods. The method's class then "
    "checks the values of its settings.",
    "Use the release of PEFT that saved the adapter.",
    (r"OFT has been updated since PEFT", r"Unknown initialization init_lora_weights"),
)
METHOD_CHANGED = Rule(
    "adapter-method-changed",
    Stage.USE,
    Verdict.UNUSABLE,
    "this PEFT computes the adapter's method in another way than its writer",
    "PEFT 0.14 began to scale LoKr by `alpha / r`, and 0.18 changed the Cayley-Neumann form of "
    "OFT. On the other side of such a change, the same weights give other results.",
    "Use a release of PEFT from the same side of that change.",
    (r"The cayley-neumann parameterization has been slightly changed",),
)

CAYLEY_CHANGED = (0, 18)  # which also began to save `peft_version`. Source: tuners/oft/config.py.
LOKR_SCALED = (0, 14)  # which also added `rank_dropout_scale`. Source: tuners/lokr/layer.py.
# The value with which a release computes what those without the setting do. null, which means
# "not set" throughout PEFT, is neutral for every setting.
# Source: the config classes in tuners/, from 0.4 to 0.22.
NEUTRAL = {
    "alpha_pattern": {},
    "bias": "none",
    "ensure_weight_tying": False,
    "exclude_modules": [],
    "fan_in_fan_out": False,
    "loftq_config": {},
    "lora_bias": False,
    "modules_to_save": [],
    "rank_dropout_scale": False,
    "rank_pattern": {},
    "target_parameters": [],
    "use_dora": False,
    "use_qalora": False,
    "use_rslora": False,
}
# These are read only while another setting is on.
READ_WITH = {
    "megatron_core": "megatron_config",
    "qalora_group_size": "use_qalora",
}


def is_neutral(name: str, settings: Settings) -> bool:
    value = settings[name]
    if name == "peft_version":  # `_changed_method` reports where the writer's release matters
        return True
    if name in READ_WITH:
        return not settings.get(READ_WITH[name])
    return value is None or (name in NEUTRAL and value == NEUTRAL[name])


def _upgrade(settings: Settings) -> str:
    writer = numbers(settings.get("peft_version") or "")
    return (
        f"use peft>={spelled(writer)}" if writer else "use the peft that saved it, or a newer one"
    )


def _unknown(settings: Settings, answer: Answer, reader: Release) -> Iterator[Finding]:
    unknown = sorted(answer["unknown"])
    active = [name for name in unknown if not is_neutral(name, settings)]
    details = tuple((name, json.dumps(settings[name])[:100]) for name in active[:4])
    if unknown and answer["error"]:
        yield SETTING_UNKNOWN.finding(
            f"{reader} refuses settings that it doesn't know: {wording.some(active or unknown)}",
            member=CONFIG,
            details=details,
            error_text=answer["error"],
            notes=("a setting that may change the results is never dropped",) * bool(active),
            advice=(_upgrade(settings),),
            fixes=() if active else (DropSettings(tuple(unknown)),),
            evidence=Evidence.REHEARSAL,
        )
    elif active:
        yield SETTING_UNKNOWN.doubt(
            f"{reader} ignores settings that may change the results: {wording.some(active)}",
            member=CONFIG,
            details=details,
            advice=(_upgrade(settings),),
            evidence=Evidence.REHEARSAL,
        )
    else:
        but = f", apart from {len(unknown)} with a neutral value" if unknown else ""
        yield checked(f"{reader} reads the adapter's settings{but}", Evidence.REHEARSAL)


def _changed_method(settings: Settings, reader: Release) -> Iterator[Finding]:
    has_patterns = settings.get("rank_pattern") or settings.get("alpha_pattern")
    is_scaled = has_patterns or settings.get("alpha") != settings.get("r")
    if settings.get("use_cayley_neumann"):
        what, change = "use_cayley_neumann", CAYLEY_CHANGED
        is_writer_newer = numbers(settings.get("peft_version") or "") >= change
    elif settings["peft_type"] == "LOKR" and is_scaled:
        what, change = "LoKr's alpha", LOKR_SCALED
        is_writer_newer = "rank_dropout_scale" in settings
    else:
        return
    if is_writer_newer != (reader.numbers >= change):
        yield METHOD_CHANGED.finding(
            f"{reader} applies {what} in another way than the release that saved the adapter",
            advice=(f"use peft{'>=' if is_writer_newer else '<'}{spelled(change)}",),
            evidence=Evidence.TABLE,
        )


def refused(reader: Release, what: str, error: str) -> Finding:
    return SETTINGS_REFUSED.finding(
        f"{reader} refuses {what}",
        member=CONFIG,
        error_text=error,
        advice=("use the peft that saved the adapter",),
        evidence=Evidence.REHEARSAL,
    )


def judge(settings: Settings, answer: Answer, reader: Release) -> Iterator[Finding]:
    kind = settings["peft_type"]
    if not answer["has_kind"]:
        yield refused(reader, f"the kind of adapter {kind}, which it lacks", f"KeyError: {kind!r}")
        return
    is_all_neutral = all(is_neutral(name, settings) for name in answer["unknown"])
    if answer["error_of_known"] and is_all_neutral:
        yield refused(reader, f"the settings of this {kind} adapter", answer["error_of_known"])
        return
    yield from _unknown(settings, answer, reader)
    if is_all_neutral:
        yield from _changed_method(settings, reader)
