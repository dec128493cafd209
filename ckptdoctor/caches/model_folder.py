"""A folder for `from_pretrained`: `config.json`, weights in one file or in shards, a tokenizer."""

import os
from collections.abc import Iterator

from ckptdoctor.caches import parts, tokenizer
from ckptdoctor.caches.model_files import INDEXES, WEIGHTS
from ckptdoctor.caches.parts import Flaws
from ckptdoctor.formats import detect
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model.facts import Facts, Format, OtherRecord
from ckptdoctor.model.library_records import Fault, Flaw, LibraryRecord, ModelRecord
from ckptdoctor.model.source import File

CONFIG = "config.json"
LOADER = "from_pretrained"


def shards_of(index: str) -> list[str]:
    content = parts.json_object(index)
    dict(content["metadata"])  # a reader adds to it
    return sorted({os.fspath(name) for name in content["weight_map"].values()})


def _weights(folder: str, name: str, flaws: Flaws) -> Iterator[tuple[str, Facts]]:
    """The file of this name or, for an index, its shards."""
    members = [] if name.endswith(INDEXES) else [name]
    if not members:
        with flaws.of(name):
            members = shards_of(os.path.join(folder, name))
    for member in members:
        path = os.path.join(folder, member)
        if os.path.isfile(path):
            with File.open(path) as file:
                yield member, detect.read(file).facts
        elif os.path.lexists(path):
            with flaws.of(member):
                parts.require(path)
        else:
            flaws.append(Flaw(Fault.MISSING, member, f"{name} names this shard"))


def read(folder: str) -> Reading:
    names, flaws = parts.names_in(folder), Flaws()
    config, described = {}, None
    with flaws.of(CONFIG):
        config = parts.json_object(os.path.join(folder, CONFIG))
    if tokenizer.NAME in names:
        with flaws.of(tokenizer.NAME):
            described = tokenizer.describe(os.path.join(folder, tokenizer.NAME), tokenizer.NAME)
    present = [name for name in WEIGHTS if name in names]
    if not present:
        flaws.append(Flaw(Fault.MISSING, "", "there are shards, but no index of them"))
    model_type, own_code = config.get("model_type"), config.get("auto_map")
    weights = tuple(_weights(folder, present[0], flaws)) if present else ()
    record = ModelRecord(
        "model folder",
        LOADER,
        tuple(flaws),
        model_type if isinstance(model_type, str) else None,
        isinstance(own_code, dict) and "AutoConfig" in own_code,
        weights,
        any(".bin" in name for name in present),
        described,
    )
    return parts.reading(folder, record)


def read_tokenizer(path: str) -> Reading:
    flaws, described = Flaws(), None
    with flaws.of(""):
        described = tokenizer.describe(path, "")
    if described is None and not flaws:
        other = OtherRecord("JSON that tokenizers didn't write", "the library that wrote it")
        return Reading(Facts(Format.OTHER, parts.size_of(path, follow_links=True), other))
    loader = "tokenizers.Tokenizer.from_file"
    return parts.reading(path, ModelRecord("tokenizer", loader, tuple(flaws), tokenizer=described))


def read_index(path: str) -> Reading:
    folder, name = os.path.split(path)
    flaws = Flaws()
    weights = tuple(_weights(folder, name, flaws))
    own = tuple(flaw._replace(member="") if flaw.member == name else flaw for flaw in flaws)
    record: LibraryRecord = ModelRecord("index of shards", LOADER, own, weights=weights)
    return parts.reading(path, record)
