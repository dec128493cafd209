"""Whether image processors, feature extractors and the processor that holds them can be built."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.transformers import CONFIG
from ckptdoctor.libraries.transformers.tokenizer import (
    LIBRARY,
    PREPROCESSOR,
    PROCESSOR,
    PROCESSOR_FILES,
    SETTINGS,
    TOKENIZER,
    asking,
    findings,
)
from ckptdoctor.libraries.transformers.tokenizer.edits import AddTextVocabularies, restate, restated
from ckptdoctor.libraries.transformers.tokenizer.read import (
    Component,
    Files,
    PreprocessingRecord,
    components,
)
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.runtime import wording

# These say what the file is or where the work is done, and change no value.
BOOKKEEPING = re.compile(
    r"_\w+|\w+_(class|type)|auto_map|transformers_version|chat_template"
    r"|image_processor|feature_extractor|video_processor|device|disable_grouping|return_tensors"
)
VIDEO_PROCESSORS_FROM = (4, 52)  # Source: models/auto of 4.51.3 and 4.52.1.
# A release that doesn't know one of these behaves as with this value, on an RGB image.
NEUTRAL = {"data_format": "channels_first", "default_to_square": True, "do_convert_rgb": True}


def _active_keys(settings: dict[str, Any]) -> list[str]:
    keys = []
    for key, value in settings.items():
        if value and NEUTRAL.get(key) != value and not BOOKKEEPING.fullmatch(key):
            keys.append(key)
    return keys


def _class_key(settings: dict[str, Any], kind: str) -> str:
    if kind == "processor":
        return "processor_class"
    return f"{kind}_type" if f"{kind}_type" in settings else "feature_extractor_type"


def holder(record: PreprocessingRecord, files: Files) -> Component | None:
    """The processor that holds the tokenizer and the components, if the folder has all three."""
    for name in (PROCESSOR, PREPROCESSOR, SETTINGS):
        if record.has_tokenizer and (cls := files.get(name, {}).get("processor_class")):
            settings = files.get(PROCESSOR, {}) | {"processor_class": cls}
            return Component("processor", PROCESSOR if PROCESSOR in files else name, settings)
    return None


@dataclass
class Processors:
    case: Case
    record: PreprocessingRecord
    reader: Release
    files: Files  # with the fixes of earlier findings applied
    cls: str | None

    def _ask(self, part: Component, files: Files) -> tuple[dict[str, Any] | None, str]:
        if part.kind != "processor":
            files = {name: files[name] for name in (CONFIG, *PROCESSOR_FILES) if name in files}
        request = {
            "cls": self.cls or part.auto_class,
            "named_class": part.settings.get(_class_key(part.settings, part.kind)),
            "files": asking.files_to_send(self.record, files),
            "member": part.member,
            "keys": _active_keys(part.settings),
        }
        return ask(self.case, LIBRARY, "processor", request)

    def _slow_class(self, part: Component) -> Finding | None:
        """A release that has no fast form of an image processor may have the slow one."""
        name = part.settings.get("image_processor_type")
        if part.member == PREPROCESSOR and isinstance(name, str) and name.endswith("Fast"):
            fix = restate(PREPROCESSOR, {"image_processor_type": name.removesuffix("Fast")})
            answer, _ = self._ask(part, restated(self.files, [fix]))
            if answer and "error" not in answer:
                self.files = restated(self.files, [fix])
                return findings.class_missing(self.reader, name, part.member, fix)
        return None

    def _refusal(self, part: Component, answer: dict[str, Any]) -> Finding:
        """Some processors hold the slow class of their tokenizer, which reads other files."""
        what = part.kind.replace("_", " ")
        if part.kind == "processor":
            if TOKENIZER in self.files:
                after, _ = self._ask(part, restated(self.files, [AddTextVocabularies()]))
                if after and "error" not in after:
                    return findings.slow_class(self.reader, answer, AddTextVocabularies())
            has_binary = any(name.endswith((".model", ".spm")) for name in self.record.names)
            if has_binary or asking.has_inner_tokenizer(self.record, self.files):
                why = "not all of its tokenizers' files are given to a rehearsal"
                return not_checked(self.case, "whether the processor loads", why)
        return findings.refused(self.reader, what, part.member, answer)

    def _judge(self, part: Component) -> Finding:
        what = part.kind.replace("_", " ")
        question = f"whether the {what} loads"
        answer, why_not = self._ask(part, self.files)
        if answer is None:
            return not_checked(self.case, question, why_not)
        name = self.cls or part.settings.get(_class_key(part.settings, part.kind))
        is_unresolved = answer["lacks_class"] or "error" in answer
        if is_unresolved and asking.has_own_code(self.files, part.auto_class):
            return findings.own_code(what)
        if answer["lacks_class"]:  # an Auto class may then quietly give something else
            return findings.class_missing(self.reader, name or part.auto_class, part.member)
        if answer.get("is_of_config"):
            return not_checked(self.case, question, f"{self.reader} can't build the model's config")
        if "error" in answer:
            return self._slow_class(part) or self._refusal(part, answer)
        if answer["unread"]:
            return findings.SETTING_UNREAD.finding(
                f"{answer['cls']} of {self.reader} doesn't read {wording.some(answer['unread'])}",
                member=part.member,
                advice=(findings.UPGRADE,),
                evidence=Evidence.SOURCE,
            )
        return checked(f"the {what} loads as {answer['cls']}", Evidence.REHEARSAL)

    def findings(self, has_sound_tokenizer: bool) -> Iterator[Finding]:
        whole = holder(self.record, self.files)
        parts = {part.kind: part for part in reversed(components(self.files))}
        if self.cls and whole and not re.search("ImageProc|VideoProc|Extractor", self.cls):
            parts = {}
        elif self.cls:
            whole = None
        if self.reader.numbers < VIDEO_PROCESSORS_FROM:  # the image processor takes videos too
            parts.pop("video_processor", None)
        is_sound = has_sound_tokenizer
        for part in parts.values():
            yield (finding := self._judge(part))
            is_sound &= finding.effect is not Verdict.FAILS or bool(finding.fixes)
        if whole and is_sound:
            yield self._judge(whole)
