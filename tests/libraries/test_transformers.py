import json
from collections import OrderedDict

import pytest
import safetensors.torch
import torch
from kit import without_rehearsals
from recorded.folders import samples

import ckptdoctor
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.libraries.transformers import registered_names

PLATFORM = "python==3.11,numpy==1.26,os=linux,device=cpu"


def codes(path, target):
    file = without_rehearsals(ckptdoctor.inspect(path, target=f"{target},{PLATFORM}").files[0])
    return file.verdict, sorted({finding.code for finding in file.findings})


def as_bin(folder):
    """The same weights, as `save_pretrained` wrote them before safetensors."""
    weights = {}
    for file in sorted(folder.glob("*.safetensors")):
        weights |= (shard := {k: v.clone() for k, v in safetensors.torch.load_file(file).items()})
        torch.save(OrderedDict(shard), folder / f"pytorch_{file.stem}.bin")
        file.unlink()
    for index in folder.glob("*.index.json"):
        samples.replace(index, r"(model-.*)\.safetensors", r"pytorch_\1.bin")
        index.rename(folder / "pytorch_model.bin.index.json")
    return weights


@pytest.mark.parametrize("name", ["safe", "safe-shards"])
def test_refused_pickles_become_safetensors(sample, name):
    weights = as_bin(folder := sample(f"transformers-5.24.1/{name}"))
    assert codes(folder, "transformers==4.51.3,torch==2.5.1") == ("loads", [])
    assert codes(folder, "transformers==4.52.1,torch==2.6.0") == ("loads", [])
    target = "transformers==4.52.1,torch==2.5.1"
    assert codes(folder, target) == ("fails", ["weights-refused"])

    outcomes = ckptdoctor.convert(folder, in_place=True, target=f"{target},{PLATFORM}")
    assert "refused" not in [outcome.status for outcome in outcomes]
    assert codes(folder, target) == ("loads", [])
    shards = {f.name: safetensors.torch.load_file(f) for f in folder.glob("*.safetensors")}
    found = {key: value for shard in shards.values() for key, value in shard.items()}
    assert found.keys() == weights.keys() and all(found[k].equal(weights[k]) for k in weights)
    if name == "safe-shards":
        index = json.loads((folder / "model.safetensors.index.json").read_text())
        assert index["weight_map"] == {key: file for file in shards for key in shards[file]}


def test_weight_files_get_their_own_verdicts_too(sample):
    folder = sample("transformers-5.24.1/safe+cut")
    torch.save({"step": 3}, folder / "optimizer.pt")
    files = ckptdoctor.inspect(folder, target=f"transformers==4.57.6,torch==2.9.0,{PLATFORM}").files
    verdicts = {file.path.removeprefix(str(folder))[1:]: file.verdict for file in files}
    assert verdicts == {"": "fails", "model.safetensors": "fails", "optimizer.pt": "loads"}


@pytest.mark.parametrize(
    ("version", "verdict"), [("4.41.0", "fails"), ("4.47.2", "unknown"), ("4.50.0", "loads")]
)
def test_a_model_type_between_releases_that_were_read(sample, version, verdict):
    folder = sample("transformers-5.24.1/recent")
    assert codes(folder, f"transformers=={version},torch==2.6.0")[0] == verdict


def test_a_model_with_its_own_code_is_not_judged(sample):
    folder = sample("transformers-5.24.1/safe")
    samples.edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "m.C"})
    assert codes(folder, "transformers==4.57.6,torch==2.6.0") == ("unknown", ["model-type"])


def test_model_types_are_read_from_source(tmp_path):
    (auto := tmp_path / "transformers" / "models" / "auto").mkdir(parents=True)
    (tmp_path / "transformers" / "__init__.py").write_text("raise SystemExit")
    assert registered_names.model_types(ModulePath(str(tmp_path / "elsewhere"))) is None
    (auto / "configuration_auto.py").write_text(
        'CONFIG_MAPPING_NAMES = OrderedDict([("one", "OneConfig")])\n'
        'CONFIG_MAPPING_NAMES.update({"two": "TwoConfig"})\n'
        'OTHER = {"three": 3}\n'
    )
    assert registered_names.model_types(ModulePath(str(tmp_path / "transformers"))) == {
        "one",
        "two",
    }
