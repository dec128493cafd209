"""A spaCy pipeline: `meta.json`, `config.cfg`, the vocabulary, and a folder for each component."""

import configparser
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptdoctor.formats import detect, small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import FlawError, Flaws
from ckptdoctor.model import tree
from ckptdoctor.model.library_records import FlawKind, LibraryRecord, TrialLoad
from ckptdoctor.model.source import File

META, CONFIG = "meta.json", "config.cfg"
# What spaCy's own components read in `from_disk`.
_TRAINED = "tagger morphologizer senter tok2vec textcat textcat_multilabel spancat span_finder"
COMPONENT_FILES = {
    **dict.fromkeys(_TRAINED.split(), ("cfg", "model")),
    **dict.fromkeys(("spancat_singlelabel", "trainable_lemmatizer"), ("cfg", "model")),
    **dict.fromkeys(("ner", "parser", "beam_ner", "beam_parser"), ("cfg", "model", "moves")),
}
JSON_FILES = ("cfg", "strings.json", "vectors.cfg")
VOCABULARY = ("strings.json", "vectors", "vectors.cfg", "key2row", "lookups.bin")


class Function(NamedTuple):
    """A name that spaCy looks up in one of its registries."""

    registry: str
    name: str
    section: str


@dataclass(frozen=True)
class PipelineRecord(LibraryRecord):
    has_config: bool = False
    spacy_range: str | None = None
    requirements: tuple[str, ...] = ()
    functions: tuple[Function, ...] = ()
    package_code: tuple[str, ...] = ()  # Python files of the package around the pipeline

    has_unread_values = True


def _check_msgpack(path: str) -> None:
    small_files.require(path)
    msgpack = small_files.extra("msgpack", "spacy")
    with File.open(path) as file:
        unpacker = msgpack.Unpacker(file.stream(), max_buffer_size=max(file.size, 1 << 20))
        try:
            unpacker.skip()
        except msgpack.OutOfData:
            raise FlawError(FlawKind.CUT, "its msgpack doesn't end") from None
        if unpacker.tell() != file.size:
            raise FlawError(FlawKind.CORRUPT, "it is not one msgpack value")


def _check_array(path: str) -> None:
    small_files.require(path)
    with File.open(path) as file:
        for damage in detect.read(file).facts.damage:
            raise FlawError(
                FlawKind.CUT if damage.harm == "truncated" else FlawKind.CORRUPT, damage.what
            )


def _check(folder: str, member: str, flaws: Flaws) -> None:
    path, name = os.path.join(folder, member), member.rpartition("/")[2]
    with flaws.noting(member):
        if name in JSON_FILES:
            small_files.json_value(path)
        else:
            (_check_array if name == "vectors" else _check_msgpack)(path)


def _sections(path: str) -> dict[str, dict[str, Any]]:
    """An INI file whose values are JSON or, failing that, text."""
    parser = configparser.ConfigParser(interpolation=None)
    vars(parser)["optionxform"] = str
    try:
        parser.read_string(small_files.text(path))
    except configparser.Error as error:
        raise FlawError(FlawKind.CORRUPT, str(error).partition("\n")[0]) from None

    def value(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            return text

    return {name: {k: value(v) for k, v in parser[name].items()} for name in parser.sections()}


def _references(section: str, value: Any) -> Iterator[Function]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        if key.startswith("@") and isinstance(inner, str):
            yield Function(key[1:], inner, section)
        yield from _references(section, inner)


def _functions(sections: dict[str, dict[str, Any]]) -> Iterator[Function]:
    """A load resolves `[nlp]` and the pipeline's components. The rest serves training."""
    roots = ["nlp", *(f"components.{name}" for name in sections["nlp"]["pipeline"])]
    yield Function("languages", str(sections["nlp"]["lang"]), "nlp")
    for root in roots[1:]:
        if "source" not in sections[root]:
            yield Function("factories", str(sections[root]["factory"]), root)
    for name, section in sections.items():
        if any(f"{name}.".startswith(f"{root}.") for root in roots):
            yield from _references(name, section)


def _needed(functions: tuple[Function, ...]) -> Iterator[str]:
    for registry, name, section in functions:
        if name == "spacy.Tokenizer.v1":
            yield "tokenizer"
        for file in COMPONENT_FILES.get(name, ()) if registry == "factories" else ():
            yield f"{section.partition('.')[2]}/{file}"


def _package_code(folder: str) -> tuple[str, ...]:
    """`spacy package` puts a pipeline's own functions beside its folder, and imports them."""
    outer = os.path.dirname(os.path.abspath(folder))
    if not all(os.path.isfile(os.path.join(outer, name)) for name in ("__init__.py", META)):
        return ()
    return tuple(os.path.join(outer, n) for n in tree.names_in(outer) if n.endswith(".py"))


def read(folder: str) -> Reading:
    flaws, has_config = Flaws(), os.path.lexists(os.path.join(folder, CONFIG))
    spacy_range, requirements = None, tuple[str, ...]()
    functions: tuple[Function, ...] = ()
    needed: list[str] = []
    with flaws.noting(META):
        meta = small_files.json_object(os.path.join(folder, META))
        if lacking := [key for key in ("lang", "name", "version") if not meta.get(key)]:
            raise FlawError(FlawKind.CORRUPT, f"it has no {lacking[0]} (E054)")
        if "spacy_version" in meta:
            spacy_range = meta["spacy_version"][0] + meta["spacy_version"][1:].strip()
        requirements = tuple(map(str, meta.get("requirements") or ()))
        if not has_config:
            trained = [name for name in meta.get("pipeline") or () if name in COMPONENT_FILES]
            needed = [f"{name}/model" for name in trained]
    if has_config:
        with flaws.noting(CONFIG):
            functions = tuple(dict.fromkeys(_functions(_sections(os.path.join(folder, CONFIG)))))
            needed = list(_needed(functions))
    vocabulary = [f"vocab/{name}" for name in VOCABULARY]
    present = [name for name in vocabulary[1:] if os.path.lexists(os.path.join(folder, name))]
    for member in (*needed, vocabulary[0], *present):
        _check(folder, member, flaws)
    record = PipelineRecord(
        "spaCy pipeline",
        "spacy.load",
        tuple(flaws),
        has_config,
        spacy_range,
        requirements,
        functions,
        _package_code(folder),
        trial=TrialLoad(("spacy.load",)),
    )
    return small_files.reading(folder, record)
