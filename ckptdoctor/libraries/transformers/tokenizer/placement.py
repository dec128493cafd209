"""What a folder holds in a place where a release doesn't look. This needs no rehearsal.

Source of the boundaries: tokenization_utils_base.py, processing_utils.py and
feature_extraction_utils.py of the releases on both sides of each.
"""

from collections.abc import Iterator
from typing import Any

from ckptdoctor.knowledge.versions import Release, spelled
from ckptdoctor.libraries.transformers.tokenizer import (
    NAMED_TEMPLATES,
    PREPROCESSOR,
    PROCESSOR,
    PROCESSOR_TEMPLATE,
    SETTINGS,
    TEMPLATE,
    TOKENIZER,
    VIDEO_PROCESSOR,
    asking,
    findings,
)
from ckptdoctor.libraries.transformers.tokenizer.edits import restate
from ckptdoctor.libraries.transformers.tokenizer.fields import ROLES
from ckptdoctor.libraries.transformers.tokenizer.findings import CHAT_TEMPLATE, SPECIAL_TOKENS
from ckptdoctor.libraries.transformers.tokenizer.read import Files, PreprocessingRecord, components
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.checks.wrong_fields import FIELD_WRONG

TEMPLATES_FROM, TEMPLATE_LISTS_FROM = (4, 34), (4, 39)
PROCESSOR_TEMPLATE_FROM, TEMPLATE_FILE_FROM, NAMED_TEMPLATES_FROM = (4, 43), (4, 47), (4, 52)
NAMED_TOKENS_FROM, NESTED_FROM, BACKENDS_FROM = (4, 47), (4, 56), (5, 0)
TOKEN_LIST_FROM = (4, 34)  # reads added_tokens_decoder, and then not the two older files
EXTRA, ADDITIONAL = "extra_special_tokens", "additional_special_tokens"
GENERIC_CLASS = "PreTrainedTokenizerFast"
# What TokenizersBackend has, and the class of transformers 4 has not, unless the folder says so.
BACKEND_DEFAULTS = {"model_input_names": ["input_ids", "attention_mask"]}


def _upgrade(first: tuple[int, ...]) -> tuple[str]:
    return (f"use transformers>={spelled(first)}",)


def backend_class(files: Files, reader: Release) -> Iterator[Finding]:
    settings = files.get(SETTINGS, {})
    if settings.get("tokenizer_class") == "TokenizersBackend" and reader.numbers < BACKENDS_FROM:
        unstated = {key: value for key, value in BACKEND_DEFAULTS.items() if key not in settings}
        yield findings.CLASS_MISSING.finding(
            f"{reader} has no class TokenizersBackend, and knows it as {GENERIC_CLASS}",
            member=SETTINGS,
            error_text="Tokenizer class TokenizersBackend does not exist or is not currently "
            "imported.",
            advice=_upgrade(BACKENDS_FROM),
            fixes=(restate(SETTINGS, {"tokenizer_class": GENERIC_CLASS} | unstated),),
        )


def _saved_as_special(files: Files) -> set[str | None]:
    added = files.get(TOKENIZER, {}).get("added_tokens") or []
    listed = files[SETTINGS].get("added_tokens_decoder", {}).values()
    return {asking.text_of(token) for token in (*added, *listed) if token.get("special")}


def listed_tokens(files: Files, reader: Release) -> Iterator[Finding]:
    settings = files.get(SETTINGS, {})
    tokens = settings.get(EXTRA)
    if not isinstance(tokens, list) or reader.numbers >= BACKENDS_FROM:
        return
    present = settings.get(ADDITIONAL) or []
    joined = present + [token for token in tokens if token not in present]
    fix = restate(SETTINGS, {ADDITIONAL: joined}, f"{EXTRA} becomes {ADDITIONAL}", [EXTRA])
    common = {"member": SETTINGS, "advice": _upgrade(BACKENDS_FROM), "fixes": (fix,)}
    if reader.numbers >= NAMED_TOKENS_FROM:
        message = f"{EXTRA} in {SETTINGS} is a list, where transformers needs an object"
        yield FIELD_WRONG.finding(
            message, error_text="'list' object has no attribute 'keys'", **common
        )
    elif not set(map(asking.text_of, tokens)) <= _saved_as_special(files):
        yield SPECIAL_TOKENS.finding(f"{reader} ignores {EXTRA}, and splits those tokens", **common)
    elif joined != present:
        message = f"{reader} ignores {EXTRA}: they keep their ids, but may not be special"
        yield findings.warning(SPECIAL_TOKENS, message, **common)


def named_tokens(files: Files, reader: Release) -> Iterator[Finding]:
    """transformers 5 takes any setting such as `image_token` for a special token."""
    settings = files.get(SETTINGS, {})
    if (
        settings.get("backend") != "tokenizers"
        or not NAMED_TOKENS_FROM <= reader.numbers < BACKENDS_FROM
    ):
        return
    extra = settings.get(EXTRA) if isinstance(settings.get(EXTRA), dict) else {}
    special, unseen = _saved_as_special(files), {}
    for name, text in asking.named_tokens(settings).items():
        if name not in ROLES and name not in extra and text in special:
            unseen[name] = text
    if unseen:
        yield findings.warning(
            SPECIAL_TOKENS,
            f"{reader} makes an attribute of {', '.join(unseen)} only if {EXTRA} names it",
            member=SETTINGS,
            fixes=(restate(SETTINGS, {EXTRA: extra | unseen}),),
        )


def _by_name(templates: Any) -> dict[str, Any]:
    if isinstance(templates, list):
        return {str(each.get("name")): each.get("template") for each in templates}
    if isinstance(templates, dict):
        return templates
    return {"default": templates} if templates else {}


def _template_files(record: PreprocessingRecord, files: Files, reader: Release) -> Finding | None:
    """The tokenizer's templates in .jinja files, which win over its settings."""
    saved, stated = dict(record.templates), _by_name(files.get(SETTINGS, {}).get("chat_template"))
    is_single = list(saved) == ["default"]
    first = TEMPLATE_FILE_FROM if is_single else NAMED_TEMPLATES_FROM
    is_hidden = reader.numbers >= TEMPLATE_FILE_FROM and TEMPLATE in record.names
    if not saved or reader.numbers >= first or (stated == saved and not is_hidden):
        return None
    member = TEMPLATE if is_single else NAMED_TEMPLATES
    message = f"{reader} doesn't read {member}"
    if not stated.items() <= saved.items():
        message += f", and takes another chat template from {SETTINGS}"
        advice = (f"remove chat_template from {SETTINGS}, and then convert", *_upgrade(first))
        return CHAT_TEMPLATE.finding(message, member=member, advice=advice)
    listed = [{"name": name, "template": text} for name, text in saved.items()]
    value = saved["default"] if is_single else listed
    fix = restate(SETTINGS, {"chat_template": value}, f"chat_template is copied from {member}")
    can_copy = not is_hidden and (is_single or reader.numbers >= TEMPLATE_LISTS_FROM)
    return CHAT_TEMPLATE.finding(
        f"{message}, so the tokenizer lacks {'its' if is_single else 'a'} chat template",
        member=member,
        advice=_upgrade(first),
        fixes=(fix,) if can_copy else (),
    )


def tokenizer_templates(
    record: PreprocessingRecord, files: Files, reader: Release
) -> Iterator[Finding]:
    stated = files.get(SETTINGS, {}).get("chat_template")
    of_processor = files.get(PROCESSOR_TEMPLATE, {}).get("chat_template")
    if reader.numbers < TEMPLATES_FROM:
        if stated or record.templates:
            message = f"{reader} has no chat templates, so a prompt has to be written by hand"
            yield CHAT_TEMPLATE.doubt(message, advice=_upgrade(TEMPLATES_FROM))
    elif finding := _template_files(record, files, reader):
        yield finding
    elif isinstance(stated, list) and reader.numbers < TEMPLATE_LISTS_FROM:
        message = f"{reader} reads no list of chat templates"
        yield CHAT_TEMPLATE.finding(message, member=SETTINGS, advice=_upgrade(TEMPLATE_LISTS_FROM))
    elif of_processor and not (stated or record.templates or record.has_processor):
        change = f"chat_template is copied from {PROCESSOR_TEMPLATE}"
        yield CHAT_TEMPLATE.finding(
            f"only a processor reads {PROCESSOR_TEMPLATE}, so the tokenizer has no chat template",
            member=PROCESSOR_TEMPLATE,
            fixes=(restate(SETTINGS, {"chat_template": of_processor}, change),),
        )


def processor_templates(record: PreprocessingRecord, reader: Release) -> Iterator[Finding]:
    saved = dict(record.templates)
    has_named = any(name != "default" for name in saved)
    if PROCESSOR_TEMPLATE in record.names:
        if has_named and reader.numbers >= NAMED_TEMPLATES_FROM:
            yield CHAT_TEMPLATE.finding(
                f"a processor of {reader} refuses {PROCESSOR_TEMPLATE} beside {NAMED_TEMPLATES}",
                effect=Verdict.FAILS,
                member=PROCESSOR_TEMPLATE,
                advice=(f"keep its chat template as {TEMPLATE} instead",),
            )
    elif "default" in saved and PROCESSOR_TEMPLATE_FROM <= reader.numbers < TEMPLATE_FILE_FROM:
        values = {"chat_template": saved["default"]}
        fix = restate(PROCESSOR_TEMPLATE, values, f"chat_template is copied from {TEMPLATE}")
        yield CHAT_TEMPLATE.finding(
            f"a processor of {reader} looks for its chat template only in {PROCESSOR_TEMPLATE}",
            member=TEMPLATE,
            fixes=() if has_named else (fix,),  # later releases refuse the two together
        )


def nested_components(files: Files, reader: Release) -> Iterator[Finding]:
    nested = [each for each in components(files) if each.member == PROCESSOR]
    if not nested or reader.numbers >= NESTED_FROM:
        return
    fixes, taken, notes = [], dict(files), []
    named = {key: value for key, value in files[PROCESSOR].items() if key == "processor_class"}
    for kind, _, settings in nested:
        member = VIDEO_PROCESSOR if kind == "video_processor" else PREPROCESSOR
        if named | taken.setdefault(member, settings) != named | settings:
            notes.append(f"it can't be converted: {member} is needed for other settings")
        fixes.append(restate(member, named | settings, f"it gets the {kind} of {PROCESSOR}"))
        fixes.append(restate(PROCESSOR, {}, f"{kind} is moved out", [kind]))
    kinds = " and ".join(each.kind for each in nested)
    yield findings.PROCESSOR_NESTED.finding(
        f"{reader} doesn't read the {kinds} inside {PROCESSOR}",
        member=PROCESSOR,
        notes=tuple(notes),
        advice=_upgrade(NESTED_FROM),
        fixes=() if notes else tuple(fixes),
    )
