"""Gives the answers of `rehearsal.py` from the source of the release, where none can be made."""

import functools
import re
from typing import Any

from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    Class,
    Function,
    Instance,
    Raised,
    Undecided,
    Unknown,
)
from ckptdoctor.libraries.common.source_loads import Answer, answer_from, error_text
from ckptdoctor.libraries.transformers.tokenizer import SETTINGS, TOKENIZER, source_steps
from ckptdoctor.libraries.transformers.tokenizer.rehearsal import ATTRIBUTES
from ckptdoctor.libraries.transformers.tokenizer.source_backend import Backend
from ckptdoctor.libraries.transformers.tokenizer.source_library import FILES, Preprocessing

FAST = ("PreTrainedTokenizerFast", "TokenizersBackend")
SUSPECTS = ("add_prefix_space",)  # each costs a load, so only that with a cure is tried


def _class_named(source: Preprocessing, name: Any) -> Class | None:
    if isinstance(name, str) and name.isidentifier() and any(word in name for word in FILES):
        found = source.exported(name)
        return found if type(found) is Class else None
    return None


def _lacks(source: Preprocessing, name: Any) -> bool:
    if not isinstance(name, str):
        return False
    base = name.removesuffix("Fast")
    forms = (name, base, base + "Fast", base.replace("FeatureExtractor", "ImageProcessor"))
    return not any(_class_named(source, form) for form in forms)


def _loads(source: Preprocessing, cls: Class, files: dict[str, Any]) -> bool:
    try:
        source.load(cls, files)
    except (Raised, Undecided):
        return False
    return True


def _failure(source: Preprocessing, error: Raised, cls: Class, member: str) -> Answer:
    answer: Answer = {"error": error_text(error), "culprit": None}
    if source.needs_config and "Unrecognized model" in answer["error"]:
        return answer | {"is_of_config": True}
    files, settings = dict(source.files), source.files.get(member, {})
    for key in set(SUSPECTS) & set(settings):
        others = {name: value for name, value in settings.items() if name != key}
        if _loads(source, cls, files | {member: others}):
            answer["culprit"] = key
    return answer


def _chosen(source: Preprocessing) -> Answer:
    if source.chosen is None:
        return {}
    files = source.attribute(source.chosen, "vocab_files_names").values()
    return {
        "cls": source.chosen.name,
        "is_fast": source.chosen.derives_from(*FAST),
        "vocabulary_files": sorted(filter(None, files)),
    }


def _has_own_methods(source: Preprocessing, cls: Class) -> bool:
    generic = next((each for each in cls.lineage if each.name in FAST), None)
    if generic is None:
        return True
    for each in cls.lineage[: cls.lineage.index(generic)]:
        for name in (*each.scope.names, *each.scope.pending):
            if re.match(r"_|update_post_processor|.*\.", name):
                continue
            member = source.member(each, name)
            if type(member) is Function and source.member(generic, name) is ABSENT:
                if "property" not in member.decorators:
                    return True
    return False


def _describe(source: Preprocessing, loaded: Instance, request: Answer) -> Answer:
    vocabulary, settings = source.call_method(loaded, "get_vocab"), {}
    for name in request["token_settings"]:
        value = source.attribute(loaded, name, None)
        settings[name] = None if value is None else str(value)
    for name in ATTRIBUTES:
        settings[name] = source.attribute(loaded, name, None)
    if any(isinstance(each, Unknown) for each in (vocabulary, *settings.values())):
        raise Undecided("a setting of the tokenizer is computed")
    answer = {
        "has_own_methods": _has_own_methods(source, loaded.cls),
        "settings": settings,
        "added_ids": {token: vocabulary.get(token) for token in request["added_tokens"]},
    }
    if TOKENIZER in request["files"]:
        backend = loaded.attributes.get("_tokenizer")
        backend = backend if isinstance(backend, Backend) else None
        answer["difference"] = source_steps.difference(request["files"][TOKENIZER], backend)
    return answer


def _tokenizer(request: Answer, source: Preprocessing) -> Answer:
    cls = _class_named(source, request["cls"])
    if cls is None:
        return {"error": f"no class {request['cls']}", "lacks_class": True}
    answer = {"lacks_class": _lacks(source, request["named_class"])}
    try:
        loaded = source.load(cls, request["files"])
    except Raised as error:
        return answer | _chosen(source) | _failure(source, error, cls, SETTINGS)
    return answer | _chosen(source) | _describe(source, loaded, request)


def _processor(request: Answer, source: Preprocessing) -> Answer:
    cls = _class_named(source, request["cls"])
    if cls is None:
        return {"error": f"no class {request['cls']}", "lacks_class": True}
    if "Image" in cls.name and not source.has_package("pillow"):
        raise Undecided("it needs pillow")
    answer = {"lacks_class": _lacks(source, request["named_class"])}
    try:
        loaded = source.load(cls, request["files"])
    except Raised as error:
        return answer | _failure(source, error, cls, request["member"])
    if type(loaded) is not Instance:
        raise Undecided("its result is computed")
    words = set(re.findall(r"\w+", " ".join(c.scope.module.text for c in loaded.cls.lineage)))
    return answer | {
        "cls": loaded.cls.name,
        "unread": [k for k in request["keys"] if k not in words],
    }


def tokenizer(surroundings: Surroundings, request: Answer) -> Answer:
    make = functools.partial(Preprocessing, surroundings)
    return answer_from(make, functools.partial(_tokenizer, request))


def processor(surroundings: Surroundings, request: Answer) -> Answer:
    make = functools.partial(Preprocessing, surroundings)
    return answer_from(make, functools.partial(_processor, request))
