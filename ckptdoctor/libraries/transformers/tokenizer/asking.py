"""The questions for a rehearsal, without anything that names code, a path or a template."""

import re
from typing import Any

from ckptdoctor.libraries.transformers import CONFIG
from ckptdoctor.libraries.transformers.tokenizer import (
    ADDED_TOKENS,
    PROCESSOR,
    PROCESSOR_FILES,
    PROCESSOR_TEMPLATE,
    SETTINGS,
    TOKEN_MAP,
    TOKENIZER,
    excerpt,
)
from ckptdoctor.libraries.transformers.tokenizer.fields import ROLES
from ckptdoctor.libraries.transformers.tokenizer.read import Files, PreprocessingRecord

LEFT_OUT = re.compile(
    r"auto_map|custom_pipelines|trust_remote_code|init_inputs|fast_tokenizer_files"
    r"|audio_tokenizer|\w*template|response_schema"
)
PATHS = re.compile(r"\w*(_file|_path|_dir|_option)|vocab|merges|subfolder")
NO_SUCH_PATH = "a-path-that-is-not-in-the-folder"


def _harmless(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in settings.items():
        if LEFT_OUT.fullmatch(key):
            continue
        if isinstance(value, dict):
            value = _harmless(value)
        elif value and isinstance(value, str) and PATHS.fullmatch(key):
            value = NO_SUCH_PATH
        kept[key] = value
    return kept


def files_to_send(record: PreprocessingRecord, files: Files) -> Files:
    sent = {name: content for name, content in files.items() if name != PROCESSOR_TEMPLATE}
    for name in (CONFIG, SETTINGS, TOKEN_MAP, *PROCESSOR_FILES):
        if name in sent:
            sent[name] = _harmless(sent[name])
    if TOKENIZER in files:
        for name, content in excerpt.text_vocabularies(files[TOKENIZER]).items():
            if name in record.names:
                sent[name] = content
    return sent


def has_inner_tokenizer(record: PreprocessingRecord, files: Files) -> bool:
    """Whether a subfolder or another repository holds one, which a rehearsal doesn't get."""
    names = (*record.names, *files.get(PROCESSOR, ()))
    return any(name.removesuffix("_config.json").endswith("_tokenizer") for name in names)


def has_own_code(files: Files, auto_class: str) -> bool:
    for name in (CONFIG, SETTINGS, *PROCESSOR_FILES):
        named = files.get(name, {}).get("auto_map")
        if isinstance(named, list):  # the old form, which only a tokenizer has
            named = {"AutoTokenizer": named}
        if isinstance(named, dict) and auto_class in named:
            return True
    return False


def text_of(token: Any) -> str | None:
    """A token is written as its text, or as an object with flags."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def named_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """The tokens that have a name, such as `eos_token` or `image_token`."""
    extra = settings.get("extra_special_tokens")
    found = {}
    for key, token in (settings | (extra if isinstance(extra, dict) else {})).items():
        if key.endswith("_token") and (text := text_of(token)):
            found[key] = text
    return found


def added_tokens(files: Files) -> dict[str, int]:
    """The ids of the added tokens that the folder lists outside tokenizer.json."""
    found = dict(files.get(ADDED_TOKENS, {}))
    for number, token in files.get(SETTINGS, {}).get("added_tokens_decoder", {}).items():
        if (text := text_of(token)) and re.fullmatch(r"[0-9]{1,18}", number):
            found[text] = int(number)
    return found


def named_class(files: Files) -> str | None:
    name = files.get(SETTINGS, {}).get("tokenizer_class")
    name = name or files.get(CONFIG, {}).get("tokenizer_class")
    return name if isinstance(name, str) else None


def sample_texts(files: Files) -> list[str]:
    texts = [*excerpt.ORDINARY_TEXTS, *excerpt.RARE_TEXTS]
    added = files.get(TOKENIZER, {}).get("added_tokens")
    if added and not files.get(SETTINGS, {}).get("split_special_tokens"):
        texts.append(f"the{added[0]['content']}dog {added[-1]['content']} a")
    return texts


def tokenizer_request(record: PreprocessingRecord, files: Files, cls: str) -> dict[str, Any]:
    own = {name: content for name, content in files.items() if name not in PROCESSOR_FILES}
    return {
        "cls": cls,
        "named_class": named_class(files),
        "files": files_to_send(record, own),
        "texts": sample_texts(files),
        "token_settings": sorted({*ROLES, *named_tokens(files.get(SETTINGS, {}))}),
        "added_tokens": list(added_tokens(files)),
    }
