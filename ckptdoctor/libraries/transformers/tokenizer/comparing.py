"""Compares the tokenizer that a rehearsal built with what the folder says."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.transformers.tokenizer import (
    ADDED_TOKENS,
    SETTINGS,
    TOKEN_MAP,
    TOKENIZER,
    asking,
    excerpt,
)
from ckptdoctor.libraries.transformers.tokenizer.edits import restate
from ckptdoctor.libraries.transformers.tokenizer.fields import ROLES
from ckptdoctor.libraries.transformers.tokenizer.findings import (
    SETTING_UNREAD,
    SPECIAL_TOKENS,
    TOKENS_DIFFER,
    UPGRADE,
    warning,
)
from ckptdoctor.libraries.transformers.tokenizer.placement import TOKEN_LIST_FROM
from ckptdoctor.libraries.transformers.tokenizer.read import Files
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.fixes import Fix
from ckptdoctor.runtime import wording

Answer = dict[str, Any]  # of the function `tokenizer` in rehearsal.py
TOKENS_SHOWN = 4
UNSURE = "the tokens may still be the same, which a rehearsal would show"
# In transformers 4, these add the tokens that add_bos_token and add_eos_token ask for.
# Source: the classes of 4.57.6 that have `update_post_processor`.
CLASSES_WITH_ENDS = ("Llama", "CodeLlama", "Gemma", "GPTNeoX", "Cohere")
# The settings that override a BertNormalizer's fields.
NORMALIZER_FIELDS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
CLEAN_UP = "clean_up_tokenization_spaces"
SWITCHES = ("split_special_tokens", "sanitize_control_tokens", "padding_side", "truncation_side")


class Difference(NamedTuple):
    what: str
    saved: str
    loaded: str
    doubt: str = ""  # why it may not matter


def _where_they_part(saved: list[str], loaded: list[str]) -> tuple[str, str]:
    start = 0
    while saved[start : start + 1] == loaded[start : start + 1]:
        start += 1
    start = max(start - 1, 0)
    return str(saved[start : start + TOKENS_SHOWN]), str(loaded[start : start + TOKENS_SHOWN])


def difference(files: Files, answer: Answer) -> Difference | None:
    """The gravest one. Slow classes are only compared on ordinary text, as they always differ."""
    if in_steps := answer.get("difference"):  # the source's answer has no splits
        what, saved, loaded, is_sure = in_steps
        return Difference(what, saved, loaded, "" if is_sure else UNSURE)
    rare = None
    for text, (saved, loaded) in zip(
        asking.sample_texts(files), answer.get("splits", ()), strict=False
    ):
        if saved != loaded:
            found = Difference(f"splits {text!r}", *_where_they_part(saved, loaded))
            if text in excerpt.ORDINARY_TEXTS:
                return found
            rare = rare or found._replace(doubt="ordinary sentences get the same tokens")
    if answer.get("moved"):
        return Difference(f"numbers {wording.some(answer['moved'])}", "", "")
    saved, loaded = answer.get("decoded", ("", ""))
    # CLIP's class takes the suffix off by itself, after the decoder.
    if saved != loaded and not files[TOKENIZER]["model"].get("end_of_word_suffix"):
        return Difference("decodes", repr(saved), repr(loaded))
    return rare if answer["is_fast"] else None


def report(reader: Release, cls: str, found: Difference, fixes: tuple[Fix, ...]) -> Finding:
    make = TOKENS_DIFFER.doubt if found.doubt else TOKENS_DIFFER.finding
    return make(
        f"{cls} of {reader} {found.what} otherwise than {TOKENIZER} says",
        member=TOKENIZER,
        details=(("file", found.saved), ("you get", found.loaded)) if found.saved else (),
        notes=(found.doubt,) if found.doubt else (),
        advice=("use the release of transformers that saved it",),
        fixes=fixes,
    )


def _ends(content: dict[str, Any]) -> dict[str, bool] | None:
    """Whether tokenizer.json adds a token at each end. None if that isn't plain to see."""
    step = content.get("post_processor") or {"type": "ByteLevel"}
    if step.get("type") == "ByteLevel":
        return {"add_bos_token": False, "add_eos_token": False}
    for inner in step.get("processors", [step]):
        if inner.get("type") == "TemplateProcessing" and inner.get("single"):
            first, last = inner["single"][0], inner["single"][-1]
            return {
                "add_bos_token": "Sequence" not in first,
                "add_eos_token": "Sequence" not in last,
            }
    return None


def implied_settings(files: Files) -> dict[str, Any]:
    """The values with which a class leaves the steps of tokenizer.json as they are."""
    content = files[TOKENIZER]
    implied: dict[str, Any] = dict(_ends(content) or {})
    normalizer, splitter = content.get("normalizer") or {}, content.get("pre_tokenizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        implied |= {key: normalizer.get(field) for key, field in NORMALIZER_FIELDS.items()}
    if splitter.get("type") == "ByteLevel":
        adds_space = bool(splitter.get("add_prefix_space"))
        if adds_space or files.get(SETTINGS, {}).get("add_prefix_space"):  # it is off by default
            implied["add_prefix_space"] = adds_space
    return implied


def _ends_processor(ends: dict[str, str], ids: dict[str, int]) -> dict[str, Any]:
    """The post-processor that transformers 4 makes for the tokens at the ends."""

    def sequence(name: str, type_id: int) -> list[dict[str, Any]]:
        tokens = {key: [{"SpecialToken": {"id": ends[key], "type_id": type_id}}] for key in ends}
        middle = {"Sequence": {"id": name, "type_id": type_id}}
        return [*tokens.get("bos_token", ()), middle, *tokens.get("eos_token", ())]

    return {
        "type": "TemplateProcessing",
        "single": sequence("A", 0),
        "pair": sequence("A", 0) + sequence("B", 1),
        "special_tokens": {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in ends.values()},
    }


def ignored_ends(files: Files, reader: Release) -> Finding | None:
    """Beside a tokenizer.json, transformers 5 ignores add_bos_token and add_eos_token."""
    settings = files.get(SETTINGS, {})
    family = (asking.named_class(files) or "").partition("Tokenizer")[0]
    saved = _ends(files[TOKENIZER]) if TOKENIZER in files and family in CLASSES_WITH_ENDS else None
    if saved is None:
        return None
    asked = {key: bool(settings.get(key, value)) for key, value in saved.items()}
    if asked == saved:
        return None
    named = asking.named_tokens(settings)
    ends = {key[4:]: named.get(key[4:], "") for key in asked if asked[key]}
    ids = {token["content"]: token["id"] for token in files[TOKENIZER].get("added_tokens", ())}
    ignored = " and ".join(key for key in asked if asked[key] != saved[key])
    fixes = []
    if all(text in ids for text in ends.values()):
        values = {"post_processor": _ends_processor(ends, ids)}
        fixes.append(restate(TOKENIZER, values, f"post_processor follows {ignored}"))
    return TOKENS_DIFFER.finding(
        f"{reader} ignores {ignored}, and follows the post_processor of {TOKENIZER}",
        member=SETTINGS,
        advice=("use transformers<5",),
        fixes=tuple(fixes),
    )


def _special_tokens(files: Files, answer: Answer, reader: Release) -> Iterator[Finding]:
    settings, in_effect = files.get(SETTINGS, {}), answer["settings"]
    stated, mapped = asking.named_tokens(settings), asking.named_tokens(files.get(TOKEN_MAP, {}))
    unseen, overridden = {}, []
    for role in ROLES:
        if role in mapped and role not in settings and in_effect[role] != mapped[role]:
            unseen[role] = mapped[role]
        elif role in stated and stated[role] != in_effect[role] == mapped.get(role):
            overridden.append(role)
    if unseen:
        yield SPECIAL_TOKENS.finding(
            f"{reader} doesn't read {wording.some(unseen)} from {TOKEN_MAP}",
            member=TOKEN_MAP,
            fixes=(restate(SETTINGS, unseen),),
        )
    if overridden and "backend" in settings:  # transformers 5 wrote these, and writes no such map
        yield SPECIAL_TOKENS.finding(
            f"{TOKEN_MAP} is left from an earlier save, and overrides {wording.some(overridden)}",
            member=TOKEN_MAP,
            advice=(f"remove {TOKEN_MAP}",),
        )


def _added_tokens(files: Files, answer: Answer, reader: Release) -> Iterator[Finding]:
    listed, lost = asking.added_tokens(files), []
    for token, found in answer["added_ids"].items():
        if found is None or (TOKENIZER not in files and found != listed[token]):
            lost.append(token)  # an excerpt has ids of its own
    if not lost:
        return
    fixes = []
    if "added_tokens_decoder" in files.get(SETTINGS, {}) and reader.numbers < TOKEN_LIST_FROM:
        fixes.append(restate(ADDED_TOKENS, listed, "it gets the tokens of added_tokens_decoder"))
    yield SPECIAL_TOKENS.finding(
        f"in {reader}, these added tokens are absent or get other ids: {wording.some(lost)}",
        advice=("add them with add_tokens, and save the tokenizer again",),
        fixes=() if TOKENIZER in files else tuple(fixes),
    )


def tokens_and_settings(files: Files, answer: Answer, reader: Release) -> Iterator[Finding]:
    yield from _special_tokens(files, answer, reader)
    yield from _added_tokens(files, answer, reader)
    settings = files.get(SETTINGS, {})
    if "backend" in settings and CLEAN_UP not in settings and answer["settings"][CLEAN_UP]:
        message = f"unlike the release that saved it, {reader} decodes ' .' as '.' by default"
        fix = restate(SETTINGS, {CLEAN_UP: False})
        yield warning(TOKENS_DIFFER, message, member=SETTINGS, fixes=(fix,))
    unread = [k for k in SWITCHES if settings.get(k) and settings[k] != answer["settings"][k]]
    if unread:
        message = f"{answer['cls']} of {reader} doesn't follow {wording.some(unread)}"
        yield SETTING_UNREAD.finding(message, member=SETTINGS, advice=(UPGRADE,))
