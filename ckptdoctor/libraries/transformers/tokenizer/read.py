"""The files of a tokenizer and of processors, as one record."""

import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import Flaws
from ckptdoctor.libraries import tokenizers
from ckptdoctor.libraries.common import json_fields
from ckptdoctor.libraries.transformers import CONFIG, LOADER
from ckptdoctor.libraries.transformers.tokenizer import (
    ADDED_TOKENS,
    NAMED_TEMPLATES,
    PREPROCESSOR,
    PROCESSOR,
    PROCESSOR_FILES,
    PROCESSOR_TEMPLATE,
    SETTINGS,
    TEMPLATE,
    TEXT_VOCABULARIES,
    TOKEN_MAP,
    TOKENIZER,
    VIDEO_PROCESSOR,
    VOCABULARY,
    excerpt,
    fields,
)
from ckptdoctor.model import limits, tree
from ckptdoctor.model.facts import Facts, Format, Part
from ckptdoctor.model.library_records import Flaw, LibraryRecord, TrialLoad

Files = dict[str, Any]  # by name: parsed JSON, or the text of a vocabulary
# Of a model's config, only these have a say in which class is loaded.
CLASS_SETTINGS = re.compile(
    r"(model|image_processor|feature_extractor)_type|(tokenizer|processor)_class"
    r"|model_name|transformers_version|auto_map"
)
# Constructors make this many tokens or filters.
COUNTS = re.compile(r"extra_ids|offset|feature_size|n_fft|num_\w+|\w+_bins")
MOST_COUNTED = 100_000
DEPTH = limits.Limit("levels of nesting in settings", 50)
# Image processors used to be called feature extractors, so the class's name doesn't tell.
IMAGE_SETTINGS = ("image_processor_type", "image_mean", "do_resize", "size")


@dataclass(frozen=True)
class PreprocessingRecord(LibraryRecord):
    names: frozenset[str] = frozenset()  # of all that is in the folder
    # JSON of `Files`, in which tokenizer.json is an excerpt. As text, it can be hashed.
    contents: str = "{}"
    has_tokenizer: bool = False
    has_processor: bool = False
    is_without_its_model: bool = False  # a config lies beside it, but no weights of transformers
    templates: tuple[tuple[str, str], ...] = ()  # the name and text of each .jinja file
    spare_flaws: tuple[Flaw, ...] = ()  # in files that only some classes or releases open

    def all_flaws(self) -> tuple[Flaw, ...]:
        return self.flaws + self.spare_flaws

    def files(self) -> Files:
        parsed: Files = json.loads(self.contents)
        return parsed


class Component(NamedTuple):
    """An image processor, a feature extractor or a video processor."""

    kind: str
    member: str
    settings: dict[str, Any]

    @property
    def auto_class(self) -> str:
        return "Auto" + self.kind.title().replace("_", "")


def components(files: Files) -> list[Component]:
    """Those that processor_config.json holds come first."""
    found = []
    for kind in ("image_processor", "feature_extractor", "video_processor"):
        if isinstance(files.get(PROCESSOR, {}).get(kind), dict):
            found.append(Component(kind, PROCESSOR, files[PROCESSOR][kind]))
    if PREPROCESSOR in files:
        settings = files[PREPROCESSOR]
        is_image = any(key in settings for key in IMAGE_SETTINGS)
        kind = "image_processor" if is_image else "feature_extractor"
        found.append(Component(kind, PREPROCESSOR, settings))
    if VIDEO_PROCESSOR in files:
        found.append(Component("video_processor", VIDEO_PROCESSOR, files[VIDEO_PROCESSOR]))
    return found


def _check_limits(value: Any, key: str = "", depth: int = 0) -> None:
    DEPTH.check(depth)
    if isinstance(value, dict):
        for name, inner in value.items():
            _check_limits(inner, name, depth + 1)
    elif isinstance(value, list):
        for inner in value:
            _check_limits(inner, key, depth + 1)
    elif isinstance(value, int) and COUNTS.fullmatch(key):
        limits.Limit(key, MOST_COUNTED).check(value)


def _class_settings(config: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in config.items():
        if CLASS_SETTINGS.fullmatch(key):
            kept[key] = value
        elif key in ("encoder", "decoder") and isinstance(value, dict):
            kept[key] = _class_settings(value)
    return kept


class _Folder:
    def __init__(self, path: str, names: Collection[str]) -> None:
        self.path, self.names = path, names
        self.flaws, self.spare = Flaws(), Flaws()
        self.files: Files = {}

    def read_json(self, name: str, expected: json_fields.Field, flaws: Flaws) -> None:
        if name in self.names:
            with flaws.noting(name):
                content = small_files.json_value(os.path.join(self.path, name))
                if isinstance(content, dict):
                    self.files[name] = content
                json_fields.check(content, expected, fields.READER)

    def read_settings(self) -> None:
        self.read_json(SETTINGS, fields.TOKENIZER_CONFIG, self.flaws)
        self.read_json(TOKEN_MAP, fields.SPECIAL_TOKENS_MAP, self.spare)
        self.read_json(ADDED_TOKENS, fields.ADDED_TOKENS, self.spare)
        self.read_json(PROCESSOR_TEMPLATE, fields.TEMPLATE, self.spare)
        for name in PROCESSOR_FILES:
            self.read_json(name, fields.ANY_OBJECT, self.flaws)
        with Flaws().noting(CONFIG):  # its faults are the model's
            config = small_files.json_object(os.path.join(self.path, CONFIG))
            self.files[CONFIG] = _class_settings(config)
        for name in list(self.files):
            content = self.files.pop(name)
            with self.flaws.noting(name):
                _check_limits({} if name == ADDED_TOKENS else content)
                self.files[name] = content

    def read_tokenizer(self) -> tuple[Part, ...]:
        if TOKENIZER in self.names:
            with self.flaws.noting(TOKENIZER):
                if part := tokenizers.read_part(self.path):
                    content = small_files.json_object(os.path.join(self.path, TOKENIZER))
                    self.files[TOKENIZER] = excerpt.of_tokenizer(content, self.files)
                    return (part,)
        return ()

    def read_text_vocabularies(self) -> None:
        """Beside a tokenizer.json, they hold the same tokens, and are only looked at for damage."""
        for name in TEXT_VOCABULARIES:
            if name in self.names:
                with self.spare.noting(name):
                    read = small_files.json_object if name == VOCABULARY else small_files.text
                    content = read(os.path.join(self.path, name))
                    if TOKENIZER not in self.files:
                        self.files[name] = content

    def read_templates(self) -> tuple[tuple[str, str], ...]:
        members = {"default": TEMPLATE} if TEMPLATE in self.names else {}
        inner = os.path.join(self.path, NAMED_TEMPLATES)
        for name in tree.names_in(inner) if os.path.isdir(inner) else ():
            if name.endswith(".jinja"):
                members[name.removesuffix(".jinja")] = f"{NAMED_TEMPLATES}/{name}"
        templates = []
        for name, member in sorted(members.items()):
            with self.flaws.noting(member):
                text = small_files.text(os.path.join(self.path, member))
                templates.append((name, re.sub(r"\r\n?", "\n", text)))  # as `open` reads it
        return tuple(templates)


def _trial(files: Files, has_tokenizer: bool, has_processor: bool) -> TrialLoad:
    """AutoProcessor loads a tokenizer too, if the folder names a class that holds both."""
    is_joined = any("processor_class" in files.get(name, ()) for name in PROCESSOR_FILES)
    if has_tokenizer:
        auto = "AutoProcessor" if has_processor and is_joined else "AutoTokenizer"
    else:
        auto = next((each.auto_class for each in components(files)), "AutoProcessor")
    options = (("local_files_only", True), ("trust_remote_code", False))
    return TrialLoad((f"transformers.{auto}.from_pretrained",), options, needs="transformers")


def _read(path: str, names: Collection[str]) -> tuple[PreprocessingRecord, tuple[Part, ...]]:
    folder = _Folder(path, names)
    folder.read_settings()
    parts = folder.read_tokenizer()
    has_tokenizer = SETTINGS in names or bool(parts and folder.files.get(CONFIG))
    has_processor = any(name in names for name in PROCESSOR_FILES)
    if has_tokenizer:
        folder.read_text_vocabularies()
    templates = folder.read_templates()
    record = PreprocessingRecord(
        "processor folder" if has_processor else "tokenizer folder",
        LOADER,
        tuple(folder.flaws),
        wrong_fields=folder.flaws.wrong_fields + folder.spare.wrong_fields,
        trial=_trial(folder.files, has_tokenizer, has_processor),
        names=frozenset(names),
        contents=json.dumps(folder.files),
        has_tokenizer=has_tokenizer,
        has_processor=has_processor,
        templates=templates,
        spare_flaws=tuple(folder.spare),
    )
    return record, parts


def read(folder: str) -> Reading:
    names = tree.names_in(folder)
    record, parts = _read(folder, names)
    return small_files.reading(folder, replace(record, is_without_its_model=CONFIG in names), parts)


def read_parts(folder: str, names: Collection[str]) -> list[Part]:
    if not any(name in names for name in (SETTINGS, TOKENIZER, TOKEN_MAP, *PROCESSOR_FILES)):
        return []
    record, parts = _read(folder, names)
    return [Part("", Facts(Format.FOLDER, 0, record, parts=parts))]
