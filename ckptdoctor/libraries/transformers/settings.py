"""The settings of a config that a release ignores, and whether that changes what it computes.

`measured.txt` has each architecture's settings and their defaults, from the source of each release.
A default is neutral: it has to keep the models right that were saved before the setting came.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Release, Version, numbers
from ckptdoctor.libraries.transformers import CONFIG, LIBRARY
from ckptdoctor.libraries.transformers.edits import Respell
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.rule import Rule, Stage

SETTING_IGNORED = Rule(
    "setting-ignored",
    Stage.USE,
    Verdict.UNUSABLE,
    "this transformers ignores a setting, and computes something else",
    "transformers keeps any key of a config, and raises nothing for one that it doesn't read. "
    "Release 5 writes the rotary settings as `rope_parameters`, which release 4 never looks at. "
    "Where it can't be told whether the value matters, the verdict is `unknown`.",
    "`convert` adds the spelling that the release reads, if there is one. Otherwise use the "
    "release that saved the model.",
)
# No model's output depends on these, outside training and generation.
HARMLESS = re.compile(
    r"_.*|\w*_token_id|(torch_)?dtype|transformers_version|architectures|use_cache|\w*dropout\w*"
    r"|\w*(layerdrop|_pdrop|_loss_coef|_jitter_noise)|initializer_\w+|init_std|summary_\w+"
    r"|gradient_checkpointing|pretraining_tp|cache_implementation|output_\w+|\w*max_length"
    r"|forced_decoder_ids|\w*suppress_tokens|n_ctx|task_specific_params|problem_type"
    r"|id2label|label2id|tie_word_embeddings|tokenizer_class|max_position_embeddings"
    r"|image_seq_length"
)
ROTARY = re.compile(
    r"rope_(theta|scaling|parameters|local_base_freq)|\w*rotary_(pct|factor|emb_base)"
)
# Any value of these but the default is known to change the output.
DECISIVE = ("rope_theta", "rope_scaling", "position_embedding_type")
COMPUTED = "?"  # in the table, a default that is no literal
SLIDING, FULL = "sliding_attention", "full_attention"
# Before `layer_types`, these had a full layer after so many. Source: their attention classes.
FULL_EVERY = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4}


class Section(NamedTuple):
    """A config, or one inside it, as the rehearsal saw it."""

    path: tuple[str, ...]
    model_type: str
    given: dict[str, Any]
    ignored: list[str]
    rotary: dict[str, Any]  # the rotary settings that the release has, and their values in effect

    def spell(self, name: str) -> str:
        return ".".join((*self.path, name))

    def respell(self, name: str, value: object) -> Respell:
        return Respell((*self.path, name), json.dumps(value))


def writer_of(config: dict[str, Any]) -> Version:
    version = config.get("transformers_version")
    return numbers(version) if isinstance(version, str) else ()


def _usual_layer_types(section: Section, count: int) -> list[str]:
    given = section.given
    if every := FULL_EVERY.get(section.model_type):
        every = given.get("sliding_window_pattern", every)
        return [FULL if (layer + 1) % every == 0 else SLIDING for layer in range(count)]
    is_sliding = given.get("sliding_window") and given.get("use_sliding_window", True)
    return [] if is_sliding else [FULL] * count


def is_implied(section: Section, name: str) -> bool:
    """Whether the value is what a release without the setting works out from the others."""
    given = section.given
    value, heads = given[name], given.get("num_attention_heads")
    if name == "head_dim" and isinstance(value, int) and isinstance(heads, int):
        return bool(value * heads == given.get("hidden_size"))
    if name == "hidden_activation":
        return bool(value == given.get("hidden_act"))
    if name == "pooler_output_size":
        return bool(value == given.get("hidden_size"))
    if name == "layer_types" and isinstance(value, list):
        return value == _usual_layer_types(section, len(value))
    if name == "rope_scaling" and isinstance(value, dict):
        return bool(value.get("rope_type", value.get("type")) == "default")
    return name == "num_key_value_heads" and value == heads


def defaults_of(section: Section, name: str) -> list[object]:
    """Each default that a measured release has for a setting, unless it computes that."""
    rows = intervals.library_table(LIBRARY).rows(f"settings {section.model_type}")
    return [json.loads(default) for _, default in rows.get(name, ()) if default != COMPUTED]


def changes_nothing(section: Section, name: str) -> bool:
    """Whether a setting is harmless, implied by the others, or at its default."""
    if HARMLESS.fullmatch(name) or is_implied(section, name):
        return True
    rows = intervals.library_table(LIBRARY).rows(f"settings {section.model_type}")
    defaults = {default for _, default in rows.get(name, ())} - {COMPUTED}
    return defaults == {json.dumps(section.given[name])}


def _may_be_ignored(section: Section, name: str, writer: Version, reader: Release) -> bool:
    if writer[:2] == reader.numbers[:2] or changes_nothing(section, name):
        return True
    table = intervals.library_table(LIBRARY)
    rows = table.rows(f"settings {section.model_type}")
    # If no measured release reads it, it is the user's own note, unless a later one wrote it.
    is_measured = bool(rows) and writer[:2] <= numbers(table.releases[-1])[:2]
    return name not in rows and (is_measured or section.given[name] is None)


def ignored_finding(section: Section, name: str, reader: Release, **parts: Any) -> Finding:
    """With `effect=UNKNOWN`, it says that the output may differ."""
    is_sure = parts.pop("effect", None) is not Verdict.UNKNOWN
    fate = "so it computes something else" if is_sure else "which may change what it computes"
    make = SETTING_IGNORED.finding if is_sure else SETTING_IGNORED.doubt
    parts.setdefault("details", ((section.spell(name), json.dumps(section.given[name])),))
    message = f"{reader} ignores {section.spell(name)}, {fate}"
    return make(message, member=CONFIG, evidence=Evidence.REHEARSAL, **parts)


def ignored(section: Section, writer: Version, reader: Release) -> Iterator[Finding]:
    for name in section.ignored:
        is_converted = "rope_parameters" in section.rotary and ROTARY.fullmatch(name)
        if is_converted or name == "rope_parameters":  # rotary.py judges these
            continue
        if _may_be_ignored(section, name, writer, reader):
            continue
        effect = Verdict.UNUSABLE if name in DECISIVE else Verdict.UNKNOWN
        advice = ("use the release that saved the model",)
        yield ignored_finding(section, name, reader, effect=effect, advice=advice)
