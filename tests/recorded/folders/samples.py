"""Files that real releases wrote, faults to plant in them, and what real readers made of each.

`samples/<library>-<version>.zip` come from real.py, and `samples/outcomes.json` from
`tools/accuracy.py record folders`. A case is `<writer>/<sample>`, perhaps with `+<fault>`.
"""

import json
import re
import shutil
import zipfile
from pathlib import Path

FOLDER = Path(__file__).with_name("samples")
OUTCOMES = FOLDER / "outcomes.json"


def pinned(target):
    """A recorded reader, with enough pins to be one environment."""
    torch = "" if "torch==" in target else ",torch==2.13.0"
    return f"{target}{torch},python==3.11,numpy==1.26,os=linux,device=cpu"


def first(path, pattern):
    return path if path.is_file() else min(path.glob(pattern))


def cut(file, lost=None):
    data = file.read_bytes()
    file.write_bytes(data[: -(lost or len(data) // 3)])


def cut_between_messages(file):
    import pyarrow

    source = pyarrow.BufferReader(data := file.read_bytes())
    pyarrow.ipc.open_stream(source).read_next_batch()
    file.write_bytes(data[: source.tell()])


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text("utf-8")) | changes), "utf-8")


def replace(file, pattern, new):
    text, count = re.subn(pattern, new, file.read_text("utf-8"))
    assert count, f"{file} has no {pattern}"
    file.write_text(text, "utf-8")


def recode(file, encoding):
    file.write_bytes(file.read_text("utf-8").encode(encoding))


# By sample, the faults that are planted in it.
FAULTS = {
    "batches": {
        "boundary": lambda p: cut_between_messages(first(p, "*.arrow")),
        "body": lambda p: cut(first(p, "*.arrow"), 500),
    },
    "plain": {
        "absent-column": lambda p: edit_json(p / "state.json", _format_columns=["a", "gone"]),
        "no-columns": lambda p: edit_json(p / "state.json", _format_columns=[]),
        "no-data": lambda p: first(p, "*.arrow").unlink(),
        "no-info": lambda p: (p / "dataset_info.json").unlink(),
        "bom": lambda p: recode(p / "state.json", "utf-8-sig"),
        "renamed": lambda p: replace(p / "dataset_info.json", '"a"', '"z"'),
    },
    "built": {
        "boundary": lambda p: cut_between_messages(first(p, "*-train.arrow")),
        "no-shard": lambda p: first(p, "cache-*.arrow").unlink(),
    },
    "bpe/tokenizer.json": {"cut": cut, "bom": lambda p: recode(p, "utf-8-sig")},
    "safe": {
        "cut": lambda p: cut(p / "model.safetensors"),
        "utf-16": lambda p: recode(p / "config.json", "utf-16"),
    },
    "safe-shards": {"no-shard": lambda p: first(p, "model-*").unlink()},
    "pipeline": {
        "cut": lambda p: cut(p / "ner" / "model"),
        "no-model": lambda p: (p / "ner" / "model").unlink(),
        "no-strings": lambda p: (p / "vocab" / "strings.json").unlink(),
        "cut-vectors": lambda p: cut(p / "vocab" / "vectors"),
        "bom": lambda p: recode(p / "meta.json", "utf-8-sig"),
        "requirement": lambda p: edit_json(p / "meta.json", requirements=["absent-helper>=1"]),
    },
    "docs.spacy": {"cut": cut},
}
CONFIG_FAULTS = {
    "function": lambda p: replace(p / "config.cfg", r"spacy\.HashEmbedCNN\.v\d", "own.Embed.v1"),
    "factory": lambda p: replace(p / "config.cfg", 'factory = "ner"', 'factory = "own_ner"'),
    "training": lambda p: replace(p / "config.cfg", r"spacy\.ConsoleLogger\.v\d", "own.Log.v1"),
}


def _faults(writer, sample):
    has_config = sample == "pipeline" and not writer.startswith("spacy-2")
    return FAULTS.get(sample, {}) | (CONFIG_FAULTS if has_config else {})


def expected(writer, folder=FOLDER):
    """By sample, the digest of the value that its writer held."""
    with zipfile.ZipFile(folder / f"{writer}.zip") as archive:
        return json.loads(archive.read("expected.json"))


def cases(folder=FOLDER):
    for writer in sorted(path.stem for path in folder.glob("*.zip")):
        for sample in expected(writer, folder):
            yield f"{writer}/{sample}"
            yield from (f"{writer}/{sample}+{fault}" for fault in _faults(writer, sample))


def split(case):
    """The writer, the sample and the fault."""
    writer, _, rest = case.partition("/")
    return writer, *rest.partition("+")[::2]


def unpack(case, into, folder=FOLDER):
    """Returns the path of the sample, in a folder that is emptied first."""
    writer, sample, fault = split(case)
    shutil.rmtree(into, ignore_errors=True)
    with zipfile.ZipFile(folder / f"{writer}.zip") as archive:
        top = sample.partition("/")[0]
        archive.extractall(into, [n for n in archive.namelist() if n.partition("/")[0] == top])
    if fault:
        _faults(writer, sample)[fault](into / sample)
    return into / sample
