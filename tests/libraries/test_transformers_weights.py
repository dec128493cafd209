"""Which weights each release of transformers finds in a folder, and which formats it takes."""

import json

import pytest
import safetensors.torch
import torch
from kit import without_rehearsals
from recorded.folders import samples

import ckptdoctor
from ckptdoctor.formats import layouts
from ckptdoctor.libraries.transformers import read

PLATFORM = "python==3.11,numpy==1.26,os=linux,device=cpu"
SINGLE, SHARDS = "transformers-5.24.1/safe", "transformers-5.24.1/safe-shards"
INDEX, FP16_INDEX = "model.safetensors.index.json", "model.safetensors.index.fp16.json"


def inspect(path, version, torch_version="2.6.0"):
    target = f"transformers=={version},torch=={torch_version},{PLATFORM}"
    return ckptdoctor.inspect(path, target=target)


def outcome(folder, version):
    file = without_rehearsals(inspect(folder, version).files[0])
    assert file.path == str(folder)
    return file.verdict, sorted({finding.code for finding in file.findings})


def as_variant(folder):
    """Renames the weights to what `save_pretrained(variant="fp16")` writes."""
    for file in list(folder.glob("*.safetensors")):
        file.rename(folder / file.name.replace("model", "model.fp16"))
    if (folder / INDEX).exists():
        samples.replace(folder / INDEX, '"model-', '"model.fp16-')
        (folder / INDEX).rename(folder / FP16_INDEX)
    return folder


@pytest.mark.parametrize("case", [SINGLE, SHARDS])
def test_a_folder_with_only_a_variant_needs_its_argument(sample, case):
    folder = as_variant(sample(case))
    assert outcome(folder, "4.27.4") == ("loads", ["weights-variant"])
    assert "variant='fp16'" in inspect(folder, "5.27.1").findings[1].advice[0]
    assert outcome(folder, "4.26.1") == ("fails", ["weights-name"])


def test_a_variant_lacks_a_shard_or_its_index(sample):
    folder = as_variant(sample(SHARDS))
    min(folder.glob("*.safetensors")).unlink()
    assert outcome(folder, "4.57.6") == ("fails", ["part-missing", "weights-variant"])
    (folder / FP16_INDEX).unlink()
    assert outcome(folder, "4.57.6") == ("fails", ["part-missing"])


def test_beside_plain_weights_a_variant_has_its_own_verdict(sample):
    folder = as_variant(sample(SHARDS))
    min(folder.glob("*.safetensors")).unlink()
    (sample(SINGLE) / "model.safetensors").rename(folder / "model.safetensors")
    verdicts = {file.path: file.verdict for file in inspect(folder, "4.57.6").files}
    assert outcome(folder, "5.27.1") == ("loads", [])
    assert verdicts[str(folder / FP16_INDEX)] == "fails"


def test_safetensors_are_not_offered_for_a_pickled_variant(sample):
    folder = sample(SINGLE)
    (folder / "model.safetensors").unlink()
    torch.save({"w": torch.ones(2)}, folder / "pytorch_model.fp16.bin")
    refusal = inspect(folder, "4.57.6", "2.5.1").findings[0]
    assert refusal.code == "weights-refused" and not refusal.fixes


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("model.safetensors", "4.51.3", ("loads", [])),
        ("own.safetensors", "4.52.1", ("loads", [])),
        ("own.safetensors", "4.51.3", ("unknown", ["weights-name"])),
        ("gone.safetensors", "4.52.1", ("fails", ["part-missing"])),
        ("gone.safetensors.index.json", "5.27.1", ("fails", ["part-missing"])),
        ("gone.safetensors", "4.51.3", ("loads", [])),
        ("pytorch_model.bin", "5.27.1", ("fails", ["weights-name"])),
        ("", "4.57.6", ("fails", ["weights-name"])),
        ("adapter_model.bin", "4.57.6", ("fails", ["weights-name"])),
        ("adapter_model.bin", "5.0.0", ("loads", [])),
        ("../outside.safetensors", "5.13.1", ("unknown", ["weights-name"])),
        ("../outside.safetensors", "5.14.0", ("fails", ["weights-name"])),
        (None, "5.27.1", ("loads", [])),
    ],
)
def test_a_config_names_its_weights(sample, name, version, expected):
    folder = sample(SINGLE)
    (folder / "own.safetensors").write_bytes((folder / "model.safetensors").read_bytes())
    torch.save({"w": torch.ones(2)}, folder / "adapter_model.bin")
    samples.edit_json(folder / "config.json", transformers_weights=name)
    assert outcome(folder, version) == expected


def test_only_the_weights_that_a_release_reads_count(sample):
    folder = sample(SHARDS)
    (folder / INDEX).rename(folder / "own.safetensors.index.json")
    samples.edit_json(folder / "config.json", transformers_weights="own.safetensors.index.json")
    assert outcome(folder, "4.52.1") == ("loads", [])
    assert outcome(folder, "4.51.3") == ("fails", ["weights-name"])
    (folder / "model.safetensors").write_bytes(min(folder.glob("*.safetensors")).read_bytes()[:-9])
    assert outcome(folder, "4.52.1") == ("loads", [])
    assert "truncated" in outcome(folder, "4.51.3")[1]


def test_a_config_alone_can_make_a_folder_a_model(sample):
    folder = sample(SINGLE)
    (folder / "inner").mkdir()
    (folder / "model.safetensors").rename(folder / "inner" / "own.safetensors")
    names = {"config.json", "inner"}
    assert outcome(folder, "5.27.1") == ("fails", ["part-missing"])
    assert not layouts.layout_of(str(folder), {*names, "model.onnx"})
    samples.edit_json(folder / "config.json", transformers_weights="inner/own.safetensors")
    assert layouts.layout_of(str(folder), names)
    record = read.read(str(folder)).facts.record
    assert record.loaded_weight_files() == ("inner/own.safetensors",) and not record.flaws


def set_metadata(file, metadata):
    data = file.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end]) | {"__metadata__": metadata}
    encoded = json.dumps(
        {key: value for key, value in header.items() if value is not None}
    ).encode()
    file.write_bytes(len(encoded).to_bytes(8, "little") + encoded + data[end:])
    assert safetensors.torch.load(file.read_bytes())


@pytest.mark.parametrize(
    ("case", "metadata", "last_refusal", "first_load"),
    [
        (SINGLE, None, "4.47.1", "4.48.0"),
        (SINGLE, {}, "4.57.6", "5.0.0"),
        (SINGLE, {"other": "pt"}, "4.57.6", "5.0.0"),
        (SINGLE, {"format": "np"}, "4.57.6", "5.0.0"),
        (SHARDS, {"format": "torch"}, "4.57.6", "5.0.0"),
        (SINGLE, {"format": "mlx"}, "4.38.2", "4.39.0"),
        (SHARDS, {"format": "tf"}, "4.34.1", "4.35.0"),
        (SHARDS, {"format": "flax"}, "4.34.1", "4.35.0"),
    ],
)
def test_the_format_in_the_metadata(sample, case, metadata, last_refusal, first_load):
    folder = sample(case)
    set_metadata(max(folder.glob("*.safetensors")), metadata)
    assert outcome(folder, last_refusal) == ("fails", ["weights-refused"])
    assert outcome(folder, first_load) == ("loads", [])


@pytest.mark.parametrize("name", ["tf", "flax"])
def test_a_single_file_of_another_framework_is_converted(sample, name):
    folder = sample(SINGLE)
    set_metadata(folder / "model.safetensors", {"format": name})
    assert outcome(folder, "4.57.6") == ("unknown", ["weights-refused"])
    assert outcome(folder, "5.0.0") == ("loads", [])


@pytest.mark.parametrize(
    ("architectures", "first"),
    [
        (["EncoderDecoderModel"], "EncoderDecoderModel"),
        (["os.path"], "AutoModel"),
        (7, "AutoModel"),
    ],
)
def test_verify_asks_the_class_that_saved_the_model(sample, architectures, first):
    folder = sample(SINGLE)
    samples.edit_json(folder / "config.json", architectures=architectures)
    loaders = read.read(str(folder)).facts.record.trial.loaders
    assert loaders[0] == f"transformers.{first}.from_pretrained"
    assert loaders[-1] == "transformers.AutoModel.from_pretrained"
