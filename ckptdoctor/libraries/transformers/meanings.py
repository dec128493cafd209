"""Settings that the target reads, and that the release which saved the model took otherwise."""

import json
from collections.abc import Iterator

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Release, Version, spelled
from ckptdoctor.libraries.transformers import CONFIG, LIBRARY
from ckptdoctor.libraries.transformers.settings import Section, changes_nothing
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.rule import Rule, Stage

MEANING_CHANGED = Rule(
    "setting-changed",
    Stage.USE,
    Verdict.UNKNOWN,
    "the release that saved the model took a setting otherwise",
    "The target computes what the config says, but the model may have been trained under a release "
    "that ignored the setting, or applied it in other layers. The config doesn't show whether "
    "somebody added the setting on purpose afterwards.",
    "Compare the outputs of both releases on one input, or use the release that saved the model.",
)
# The last release whose default attention was seen to leave out the cap on its logits, and the
# first that was seen to apply it. Source: `_supports_sdpa` in modeling_gemma2.py.
CAP_LEFT_OUT_UNTIL, CAP_APPLIED_FROM = (5, 16, 1), (5, 22, 2)


def _doubt(section: Section, name: str, message: str, *advice: str) -> Finding:
    return MEANING_CHANGED.finding(
        message,
        member=CONFIG,
        details=((section.spell(name), json.dumps(section.given[name])),),
        advice=advice or (MEANING_CHANGED.cure,),
        evidence=Evidence.TABLE,
    )


def findings(section: Section, writer: Version, reader: Release) -> Iterator[Finding]:
    if not writer or writer[:2] == reader.numbers[:2]:
        return
    given, saver = section.given, f"transformers {spelled(writer)}, which saved it,"
    table, rows = intervals.library_table(LIBRARY), f"settings {section.model_type}"
    is_measured = all(table.sections_at(writer, rows))  # that release had the architecture
    for name in ("rope_scaling", "rope_theta") if is_measured and writer < (5,) else ():
        is_newly_read = name in given and name not in section.ignored
        is_newly_read &= table.has_at(writer, rows, name) is False and name in table.rows(rows)
        if is_newly_read and not changes_nothing(section, name):
            yield _doubt(section, name, f"{reader} applies {name}, and {saver} ignored it")
    if given.get("use_sliding_window") and given.get("sliding_window"):
        if not all(table.has_at(each, rows, "layer_types") for each in (writer, reader.numbers)):
            message = f"{reader} and {saver} may apply the sliding window in different layers"
            yield _doubt(section, "use_sliding_window", message)
    older, newer = sorted((writer, reader.numbers))
    is_across = older < CAP_APPLIED_FROM and newer > CAP_LEFT_OUT_UNTIL
    if given.get("attn_logit_softcapping") and is_across:
        message = f"by default, only one of {reader} and {saver} caps the attention's logits"
        advice = 'pass attn_implementation="eager" in both, which applies the cap'
        yield _doubt(section, "attn_logit_softcapping", message, advice)
