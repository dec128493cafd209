"""The rules about tokenizers and processors, and the findings that both have."""

from typing import Any

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.model.findings import Evidence, Finding, Severity, Verdict
from ckptdoctor.model.fixes import Fix
from ckptdoctor.rules.rule import Rule, Stage

CLASS_MISSING = Rule(
    "preprocessing-class",
    Stage.NAMES,
    Verdict.FAILS,
    "this transformers lacks the class of the tokenizer or processor",
    "The folder's settings name a class, which the Auto classes look up in the installed release. "
    "transformers 5 writes `TokenizersBackend` for what was `PreTrainedTokenizerFast`.",
    "`convert` respells a class that only has another name. Otherwise, upgrade transformers.",
    (
        r"Tokenizer class \S+ does not exist or is not currently imported",
        r"Unrecognized (image processor|feature extractor|processing class) in",
    ),
)
REFUSED = Rule(
    "preprocessing-refused",
    Stage.VALUES,
    Verdict.FAILS,
    "this transformers raises an error when it builds the tokenizer or processor",
    "The class refuses a setting, lacks a file of its vocabulary, or needs a package such as "
    "sentencepiece. transformers 5 saves only `tokenizer.json`, which the slow classes of "
    "transformers 4 don't read.",
    "`convert` writes `vocab.json`, `merges.txt` or `vocab.txt`, or names a class that reads "
    "`tokenizer.json` as it is. Otherwise, correct the setting or install the package.",
    (
        r"Can't load tokenizer for",
        r"Couldn't instantiate the backend tokenizer",
        r"Cannot instantiate this tokenizer from a slow version",
    ),
)
TOKENS_DIFFER = Rule(
    "tokens-differ",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "the tokenizer loads, and gives other tokens than were saved",
    "A class may replace what `tokenizer.json` says. In transformers 4, Llama's adds a BOS token "
    "unless `add_bos_token` is false. transformers 5 ignores that setting, and most of its classes "
    "bring their own normalizer and pre-tokenizer. If only unusual text is split otherwise, the "
    "verdict is `unknown`.",
    "`convert` states the missing setting, or names a class that reads `tokenizer.json` as it is.",
)
SPECIAL_TOKENS = Rule(
    "special-tokens",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "special or added tokens are where this transformers doesn't look",
    "transformers 5 lists special tokens under `extra_special_tokens`, and transformers 4 under "
    "`additional_special_tokens`. From 4.34 on, `special_tokens_map.json` and `added_tokens.json` "
    "are read only if `tokenizer_config.json` has no `added_tokens_decoder`; then they win.",
    "`convert` states the tokens where this release looks.",
    (r"'list' object has no attribute 'keys'", r"Tokenizer\w* has no attribute \w+_token"),
)
CHAT_TEMPLATE = Rule(
    "chat-template",
    Stage.USE,
    Verdict.UNUSABLE,
    "the chat template is where this transformers doesn't look",
    "`chat_template.jinja` is read from 4.47 on, and `additional_chat_templates/` from 4.52 on. "
    "Before that, a tokenizer has its templates in `tokenizer_config.json`, and a processor in "
    "`chat_template.json`. Without one, `apply_chat_template` fails or, before 4.44, uses a "
    "default that gives another prompt.",
    "`convert` copies the templates to where this release looks.",
    (r"chat_template is not set", r"No chat template is set for this processor"),
)
PROCESSOR_NESTED = Rule(
    "processor-nested",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this transformers doesn't look in processor_config.json for the processor's parts",
    "transformers 5 saves the settings of an image processor or a feature extractor inside "
    "`processor_config.json`. Releases before 4.56 read only `preprocessor_config.json`.",
    "`convert` moves the settings into that file.",
    (
        r"does not appear to have a file named preprocessor_config\.json",
        r"Can't load (image processor|feature extractor) for",
    ),
)
SETTING_UNREAD = Rule(
    "preprocessing-setting",
    Stage.VALUES,
    Verdict.UNKNOWN,
    "the tokenizer or processor doesn't use one of its settings",
    "These classes take any setting without an error. One that this release doesn't know, and that "
    "is not switched off, may have changed the inputs that the model was trained on.",
    "Use the release that saved the folder, or remove the setting if it doesn't matter.",
)
UPGRADE = "use the release of transformers that saved it, or a newer one"


def warning(rule: Rule, message: str, **parts: Any) -> Finding:
    """For a difference that leaves the ids as they are."""
    return Finding(rule.code, Severity.WARNING, message, **parts)


def class_missing(reader: Release, name: str, member: str, *fixes: Fix) -> Finding:
    return CLASS_MISSING.finding(
        f"{reader} has no class {name}", member=member, advice=(UPGRADE,), fixes=fixes
    )


def own_code(what: str) -> Finding:
    return CLASS_MISSING.doubt(
        f"the {what} comes with its own code, which is not checked",
        notes=("the load needs trust_remote_code=True, and runs that code",),
    )


def slow_class(reader: Release, answer: dict[str, Any], fix: Fix) -> Finding:
    return REFUSED.finding(
        f"{reader} takes a slow class of the tokenizer, which doesn't read tokenizer.json",
        error_text=answer["error"],
        fixes=(fix,),
        evidence=Evidence.REHEARSAL,
    )


def refused(
    reader: Release, what: str, member: str, answer: dict[str, Any], *fixes: Fix
) -> Finding:
    culprit = answer.get("culprit")
    message = f"refuses the {what}'s setting {culprit}" if culprit else f"can't build the {what}"
    return REFUSED.finding(
        f"{reader} {message}",
        member=member if culprit else None,
        error_text=answer["error"],
        fixes=fixes,
        evidence=Evidence.REHEARSAL,
    )
