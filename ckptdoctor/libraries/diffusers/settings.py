"""What models, schedulers and pipelines share: a class, and settings that it may ignore."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Release, numbers, spelled
from ckptdoctor.libraries.diffusers import LIBRARY
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.checks.evidence import checked
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

CLASS = Rule(
    "diffusers-class",
    Stage.NAMES,
    Verdict.FAILS,
    "this diffusers lacks the class of a pipeline or a component",
    "`model_index.json` names the pipeline's class, and a library and a class for each component. "
    "The class is newer than the reader, has moved, or needs a package that is not installed.",
    "`convert` renames a class that the reader has under another name. Otherwise use the release "
    "that `_diffusers_version` names.",
    (
        r"module '?diffusers[\w.]*'? has no attribute '?[A-Z]",
        r"has no attribute '?CLIPFeatureExtractor",
        r"has no class `\w+`\. The component was declared",
    ),
)
REFUSED = Rule(
    "diffusers-setting",
    Stage.VALUES,
    Verdict.FAILS,
    "this diffusers refuses the settings",
    "The class raises when it is built from its config, as for a kind of block or a schedule that "
    "came with a later release.",
    "Use the release that `_diffusers_version` names, or correct the config.",
    (r"\w+Block\w* does not exist", r"is not implemented for <class 'diffusers"),
)
IGNORED = Rule(
    "diffusers-setting-ignored",
    Stage.VALUES,
    Verdict.UNKNOWN,
    "this diffusers ignores a setting",
    "A class takes only the settings that its constructor names, and at most warns of the others. "
    "That is harmless where a setting has the default with which it was introduced. With any "
    "other value, the results may differ from those of the release that saved it.",
    "Use the release that `_diffusers_version` names.",
    (r"The config attributes .* were passed to \w+, but are not expected",),
)
# The state of the averaging, which no model reads. Source: `EMAModel.save_pretrained`.
AVERAGING = frozenset(
    [
        "decay",
        "min_decay",
        "optimization_step",
        "update_after_step",
        "use_ema_warmup",
        "inv_gamma",
        "power",
    ]
)


def _writer(config: Mapping[str, Any]) -> tuple[int, ...]:
    version = config.get("_diffusers_version")
    return numbers(version) if isinstance(version, str) else ()


def use_writer(config: Mapping[str, Any], reader: Release) -> tuple[str, ...]:
    """The advice, if a later release saved the config."""
    writer = _writer(config)
    return (f"use diffusers>={spelled(writer)}",) if writer[:2] > reader.numbers[:2] else ()


def _is_neutral(cls: str, key: str, config: Mapping[str, Any], reader: Release) -> bool | None:
    """None if no measured release has the setting for this class."""
    table = intervals.library_table(LIBRARY)
    rows = table.rows(cls).get(key)
    if not rows:
        return None
    is_later = reader.numbers < numbers(table.releases[rows[0][0].start])
    _, default = rows[0] if is_later else rows[-1]
    return default != "computed" and bool(json.loads(default) == config[key])


def report_ignored(
    cls: str, ignored: Mapping[str, bool], config: Mapping[str, Any], reader: Release, member: str
) -> Iterator[Finding]:
    """`ignored` says of each setting whether a related class has it.

    A scheduler that was made from another's config keeps that one's settings, and never read them.
    """
    newest = numbers(intervals.library_table(LIBRARY).releases[-1])
    is_writer_known = _writer(config)[:2] <= max(newest, reader.numbers)[:2]
    doubtful = []
    for key, is_of_relative in sorted(ignored.items()):
        is_neutral = _is_neutral(cls, key, config, reader)
        if is_neutral is None:
            is_neutral = key in AVERAGING or (is_of_relative and is_writer_known)
        if not is_neutral and config[key] != [None, None]:  # a component that was left out
            doubtful.append(key)
    if not doubtful:
        yield checked(f"{cls} reads each setting that matters", Evidence.REHEARSAL)
        return
    values = (f"{key}={json.dumps(config[key])[:60]}" for key in doubtful)
    yield IGNORED.finding(
        f"{cls} of {reader} ignores {wording.some(values)}",
        member=member,
        advice=use_writer(config, reader),
        evidence=Evidence.REHEARSAL,
    )


def report_error(
    rule: Rule, message: str, error: str, config: Mapping[str, Any], reader: Release, member: str
) -> Finding:
    """For an error that the library raised in a rehearsal."""
    return rule.finding(
        message,
        member=member,
        error_text=error,
        advice=use_writer(config, reader),
        evidence=Evidence.REHEARSAL,
    )
