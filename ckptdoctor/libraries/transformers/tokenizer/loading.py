"""Whether the tokenizer can be built, and is then the one that was saved. Cures are rehearsed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.transformers.tokenizer import (
    ADDED_TOKENS,
    LIBRARY,
    SETTINGS,
    TOKEN_MAP,
    TOKENIZER,
    asking,
    comparing,
    findings,
)
from ckptdoctor.libraries.transformers.tokenizer.comparing import Answer
from ckptdoctor.libraries.transformers.tokenizer.edits import AddTextVocabularies, restate, restated
from ckptdoctor.libraries.transformers.tokenizer.placement import (
    BACKENDS_FROM,
    GENERIC_CLASS,
    TOKEN_LIST_FROM,
)
from ckptdoctor.libraries.transformers.tokenizer.read import Files, PreprocessingRecord
from ckptdoctor.model.findings import CHECKED_CODE, Evidence, Finding, Verdict
from ckptdoctor.model.fixes import Fix
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.rules.checks.library_files import PART_MISSING, report_flaw

QUESTION = "whether the tokenizer loads as it was saved"
AUTO = "AutoTokenizer"
# A class takes these in place of the vocabulary that it names.
OTHER_VOCABULARIES = ("tokenizer.model", "tiktoken.model", "tekken.json")
WHISPER_SPELLINGS = "normalizer.json"  # which has no say in the tokens


@dataclass
class Loading:
    case: Case
    record: PreprocessingRecord
    reader: Release
    files: Files  # with the fixes of earlier findings applied
    cls: str = AUTO

    def _ask(self, *fixes: Fix) -> tuple[Answer | None, str]:
        request = asking.tokenizer_request(self.record, restated(self.files, fixes), self.cls)
        return ask(self.case, LIBRARY, "tokenizer", request)

    def _cures(self, *fixes: Fix) -> bool:
        answer, _ = self._ask(*fixes)
        if answer is None or "error" in answer:
            return False
        return comparing.difference(restated(self.files, fixes), answer) is None

    def _generic_class(self, before: Answer) -> tuple[Fix, ...]:
        """Names the class that takes tokenizer.json as it is, and states the old one's defaults."""
        if TOKENIZER not in self.files or self.cls != AUTO or before.get("has_own_methods", True):
            return ()
        values: dict[str, Any] = {"tokenizer_class": GENERIC_CLASS}
        after, _ = self._ask(restate(SETTINGS, values))
        for key, value in after.get("settings", {}).items() if after else ():
            if before["settings"][key] != value:
                values[key] = before["settings"][key]
        fix = restate(SETTINGS, values)
        return (fix,) if self._cures(fix) else ()

    def _error(self, answer: Answer) -> Finding:
        name = asking.named_class(self.files) if self.cls == AUTO else self.cls
        if answer.get("is_of_config"):
            return not_checked(self.case, QUESTION, f"{self.reader} can't build the model's config")
        if name == "RagTokenizer":
            return not_checked(self.case, QUESTION, "its parts are in two subfolders")
        if answer["lacks_class"] and "cls" not in answer:
            return findings.class_missing(self.reader, str(name), SETTINGS)
        if TOKENIZER in self.files and answer.get("is_fast") is False:
            after, _ = self._ask(AddTextVocabularies())
            if after and "error" not in after:
                return findings.slow_class(self.reader, answer, AddTextVocabularies())
        fixes: tuple[Fix, ...] = ()
        if answer.get("culprit") == "add_prefix_space":
            # It makes some classes convert a sentencepiece model, though tokenizer.json has it.
            without, _ = self._ask(restate(SETTINGS, {}, removed=["add_prefix_space"]))
            fixes = self._generic_class(without or {})
        return findings.refused(self.reader, "tokenizer", SETTINGS, answer, *fixes)

    def _vocabulary(self, answer: Answer) -> Iterator[Finding]:
        """The faults of the files that the chosen class reads, and those that it wasn't given."""
        wanted = answer.get("vocabulary_files", [])
        if TOKENIZER in self.files and answer.get("is_fast"):
            if not answer.get("is_in_sentencepiece"):
                return
        elif flaws := [flaw for flaw in self.record.spare_flaws if flaw.member in wanted]:
            yield from map(report_flaw, flaws)
            return
        if not wanted or answer.get("error", "").startswith("ImportError"):
            return
        present = sorted(self.record.names & {*wanted, *OTHER_VOCABULARIES})
        sent = asking.files_to_send(self.record, self.files)
        unsent = [name for name in present if name not in sent and name != WHISPER_SPELLINGS]
        environment = self.case.environment
        has_reader = {"sentencepiece", "tiktoken"} & set(environment.libraries())
        if unsent and unsent[0].endswith(".model") and environment.installation and not has_reader:
            yield findings.REFUSED.finding(
                f"{self.reader} reads {unsent[0]} with sentencepiece, which the interpreter lacks",
                member=unsent[0],
                advice=("install sentencepiece and protobuf",),
            )
        elif unsent:
            yield not_checked(self.case, QUESTION, f"{unsent[0]} is not read here")
        elif not present and TOKENIZER not in self.files:
            yield PART_MISSING.finding(
                f"the tokenizer has no vocabulary: {answer['cls']} reads {', '.join(wanted)}",
                effect=Verdict.FAILS if "error" in answer else Verdict.UNUSABLE,
                advice=("get the tokenizer's other files, or save it again",),
            )

    def _splitting(self, answer: Answer) -> Iterator[Finding]:
        settings = self.files.get(SETTINGS, {})
        if self.reader.numbers >= BACKENDS_FROM:
            if finding := comparing.ignored_ends(self.files, self.reader):
                yield finding
                return
        difference = comparing.difference(self.files, answer)
        if difference is None:
            return
        fixes: tuple[Fix, ...] = ()
        implied = comparing.implied_settings(self.files)
        stated = {key: value for key, value in implied.items() if key in settings}
        unstated = {key: value for key, value in implied.items() if key not in settings}
        if stated and self._cures(restate(SETTINGS, stated)):
            return  # the settings ask for this difference
        if unstated and self._cures(restate(SETTINGS, implied)):
            for key in list(unstated):  # state no more than is needed
                fewer = {name: value for name, value in unstated.items() if name != key}
                if self._cures(restate(SETTINGS, stated | fewer)):
                    unstated = fewer
            fixes = (restate(SETTINGS, unstated),)
        else:
            fixes = self._generic_class(answer)
        yield comparing.report(self.reader, answer["cls"], difference, fixes)

    def _older_files(self) -> Iterator[Finding]:
        has_list = "added_tokens_decoder" in self.files.get(SETTINGS, {})
        if not has_list or self.reader.numbers < TOKEN_LIST_FROM:
            for flaw in self.record.spare_flaws:
                if flaw.member in (TOKEN_MAP, ADDED_TOKENS):
                    yield report_flaw(flaw)

    def findings(self) -> Iterator[Finding]:
        yield from self._older_files()
        answer, why_not = self._ask()
        if answer is None:
            yield not_checked(self.case, QUESTION, why_not)
            return
        is_unresolved = answer["lacks_class"] or "cls" not in answer
        if is_unresolved and asking.has_own_code(self.files, AUTO):
            yield findings.own_code("tokenizer")
            return
        found = list(self._vocabulary(answer))
        if not found and "error" in answer:
            found.append(error := self._error(answer))
            if error.fixes:  # they were seen to cure it, and what lies behind it needs fixes too
                cured = replace(self, files=restated(self.files, error.fixes))
                found += [each for each in cured.findings() if each.code != CHECKED_CODE]
        elif not found:
            found += self._splitting(answer)
            found += comparing.tokens_and_settings(self.files, answer, self.reader)
            found = [replace(finding, evidence=Evidence.REHEARSAL) for finding in found]
        yield from found
        if not found:
            compared = f", and splits sample texts as {TOKENIZER} does" * ("splits" in answer)
            compared += f", with the steps of {TOKENIZER}" * ("difference" in answer)
            yield checked(f"the tokenizer loads as {answer['cls']}{compared}", Evidence.REHEARSAL)
