"""Loads a tokenizer or a processor in the target's interpreter, from JSON in a folder of ours."""

from __future__ import annotations

import inspect
import json
import os
import re
import sys
import tempfile
import traceback
from typing import Any

from ckptdoctor.environments.rehearsal.tools import GiveUp, error_text, replaced

MOST_SUSPECTS = 60
OPTIONS = {"local_files_only": True, "trust_remote_code": False}
ATTRIBUTES = (
    "model_input_names",
    "model_max_length",
    "padding_side",
    "truncation_side",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
    "sanitize_control_tokens",
)


def _class_named(name: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    found = getattr(transformers, name, None) if isinstance(name, str) else None
    is_loadable = isinstance(found, type) and re.search("Tokenizer|Processor|Extractor", name)
    return found if is_loadable else None


def _load(cls: Any, files: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            with open(os.path.join(folder, name), "w", encoding="utf-8", newline="") as stream:
                stream.write(content if isinstance(content, str) else json.dumps(content))
        try:
            return cls.from_pretrained(folder, **OPTIONS)
        except Exception as error:
            error.args = tuple(
                each.replace(folder, "FOLDER") if isinstance(each, str) else each
                for each in error.args
            )
            raise


def _error_of(cls: Any, files: dict[str, Any]) -> str | None:
    try:
        _load(cls, files)
    except Exception as error:
        return error_text(error)
    return None


def _failure(error: Exception, cls: Any, files: dict[str, Any], member: str) -> dict[str, Any]:
    """The error, and the setting without which there is none."""
    import transformers

    text = error_text(error)
    paths = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if any("huggingface_hub" in path for path in paths) or "couldn't connect" in text:
        raise GiveUp("its settings name a repository")
    if "config.json" in files and _error_of(transformers.AutoConfig, files) == text:
        return {"error": text, "is_of_config": True}
    settings, culprit = files.get(member, {}), None
    for key in list(settings)[:MOST_SUSPECTS]:
        others = {name: value for name, value in settings.items() if name != key}
        if not key.endswith(("_class", "_type")) and not _error_of(cls, {**files, member: others}):
            culprit = key
            break
    is_in_sentencepiece = any("sentencepiece" in path.split(os.sep) for path in paths)
    return {"error": text, "culprit": culprit, "is_in_sentencepiece": is_in_sentencepiece}


def _lacks(name: Any) -> bool:
    """Whether the release has no form of a class: fast or slow, under its old name or its new."""
    if not isinstance(name, str):
        return False
    base = re.sub("Fast$", "", name)
    forms = (name, base, base + "Fast", base.replace("FeatureExtractor", "ImageProcessor"))
    return not any(_class_named(form) for form in forms)


def _split_by(backend: Any, text: str) -> list[str]:
    """The ids that a post-processor adds are those of the whole vocabulary, not the excerpt's."""
    backend.no_padding()
    backend.no_truncation()
    found = backend.encode(text)
    rows = zip(found.ids, found.tokens, found.special_tokens_mask)
    return [token if is_added else backend.id_to_token(id_) for id_, token, is_added in rows]


def _split(tokenizer: Any, text: str) -> list[str]:
    if tokenizer.is_fast:
        return _split_by(tokenizer.backend_tokenizer, text)
    return list(tokenizer.convert_ids_to_tokens(tokenizer.encode(text)))


def _encodable(backend: Any, text: str) -> str:
    """Without an unknown token, a vocabulary raises for a character that it lacks."""

    def is_taken(piece: str) -> bool:
        try:
            backend.encode(piece)
        except Exception:
            return False
        return True

    return text if is_taken(text) else "".join(filter(is_taken, text))


def _compare(tokenizer: Any, content: Any, request: dict[str, Any]) -> dict[str, Any]:
    """What the tokenizer makes of the texts, and what tokenizers makes of the file alone."""
    import tokenizers

    saved = tokenizers.Tokenizer.from_str(json.dumps(content))
    texts = [_encodable(saved, text) for text in request["texts"]]
    splits = [[_split_by(saved, text), _split(tokenizer, text)] for text in texts]
    if not tokenizer.is_fast:
        return {"splits": splits}
    ids = saved.encode(texts[0], add_special_tokens=False).ids
    vocabulary = tokenizer.get_vocab()
    moved = [token for token, id_ in saved.get_vocab().items() if vocabulary.get(token, id_) != id_]
    return {
        "splits": splits,
        "decoded": [saved.decode(ids).strip(), tokenizer.backend_tokenizer.decode(ids).strip()],
        "moved": sorted(moved)[:10],
    }


def _describe(tokenizer: Any, request: dict[str, Any]) -> dict[str, Any]:
    generic = _class_named("PreTrainedTokenizerFast")
    own = [name for name in dir(type(tokenizer)) if not hasattr(generic, name)]
    methods = [name for name in own if inspect.isfunction(getattr(type(tokenizer), name))]
    vocabulary, settings = tokenizer.get_vocab(), {}
    for name in request["token_settings"]:
        value = getattr(tokenizer, name, None)
        settings[name] = None if value is None else str(value)
    for name in ATTRIBUTES:
        settings[name] = getattr(tokenizer, name, None)
    answer = {
        "is_fast": tokenizer.is_fast,
        "has_own_methods": any(not re.match("_|update_post_processor", name) for name in methods),
        "settings": settings,
        "added_ids": {token: vocabulary.get(token) for token in request["added_tokens"]},
    }
    if "tokenizer.json" in request["files"]:
        answer.update(_compare(tokenizer, request["files"]["tokenizer.json"], request))
    return answer


def tokenizer(request: dict[str, Any]) -> dict[str, Any]:
    from transformers.tokenization_utils_base import PreTrainedTokenizerBase as Base

    cls, files = _class_named(request["cls"]), request["files"]
    if cls is None:
        return {"error": f"no class {request['cls']}", "lacks_class": True}
    answer: dict[str, Any] = {"lacks_class": _lacks(request["named_class"])}
    original = vars(Base)["from_pretrained"].__func__

    def note_class(chosen: Any, *arguments: Any, **keywords: Any) -> Any:
        answer["cls"] = chosen.__name__
        answer["is_fast"] = issubclass(chosen, _class_named("PreTrainedTokenizerFast"))
        answer["vocabulary_files"] = sorted(filter(None, chosen.vocab_files_names.values()))
        return original(chosen, *arguments, **keywords)

    try:
        with replaced(Base, "from_pretrained", classmethod(note_class)):
            loaded = _load(cls, files)
    except Exception as error:
        return {**answer, **_failure(error, cls, files, "tokenizer_config.json")}
    return {**answer, **_describe(loaded, request)}


def _words_in_source(cls: type) -> set[str]:
    words: set[str] = set()
    for module in {base.__module__ for base in cls.__mro__}:
        if module.startswith("transformers."):
            words.update(re.findall(r"\w+", inspect.getsource(sys.modules[module])))
    return words


def processor(request: dict[str, Any]) -> dict[str, Any]:
    """A processor keeps any setting as an attribute, so only its source shows which it reads."""
    cls, files = _class_named(request["cls"]), request["files"]
    if cls is None:
        return {"error": f"no class {request['cls']}", "lacks_class": True}
    answer: dict[str, Any] = {"lacks_class": _lacks(request["named_class"])}
    try:
        loaded = _load(cls, files)
    except Exception as error:
        return {**answer, **_failure(error, cls, files, request["member"])}
    words = _words_in_source(type(loaded))
    unread = [key for key in request["keys"] if key not in words]
    return {**answer, "cls": type(loaded).__name__, "unread": unread}
