"""`diff` of folders, settings and values."""

import json
import math
import sys

import jsonschema
import numpy
import pytest
import safetensors.torch
import torch
from kit import ROOT
from trees import model_folder, put

import ckptdoctor
from ckptdoctor import diff

SCHEMA = json.loads((ROOT / "ckptdoctor/report/schema.json").read_text())
LAYERS = {f"layers.{n}.{kind}": torch.ones(4) + n for n in (3, 31) for kind in ("weight", "bias")}
OLD_LLAMA = {
    "model_type": "llama", "hidden_size": 16, "num_attention_heads": 2, "torch_dtype": "float32",
    "rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 2.0}, "_name_or_path": "x",
    "transformers_version": "4.44.2",
}  # fmt: skip
NEW_LLAMA = {
    "model_type": "llama", "hidden_size": 16, "num_attention_heads": 2, "dtype": "float32",
    "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 500_000},
    "head_dim": 8, "mlp_bias": False, "pad_token_id": None, "transformers_version": "5.1.0",
}  # fmt: skip


def model(folder, config=None, weights=LAYERS, name="model.safetensors", config_name="config.json"):
    put(f"{folder}/{config_name}", json.dumps(config or {}))
    put(f"{folder}/{name}", safetensors.torch.save(weights))


def listed(first, second, **options):
    return [(d.kind, d.key) for d in diff(first, second, **options).differences]


def test_changes_come_largest_first_and_are_summed_up(cli):
    put("a.pt", LAYERS)
    put(
        "b.pt",
        LAYERS | {"layers.31.weight": torch.full((4,), 33.0), "layers.31.bias": torch.zeros(4)},
    )
    done = cli("diff", "a.pt", "b.pt", "--deep")
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "values: layers.31.bias: largest difference 32, relative 1",
        "values: layers.31.weight: largest difference 1, relative 0.0312",
        "2 equal, 2 changed, all under `layers.31`.",
        "4 tensors in both; 2 differences.",
    ]
    put("c.pt", LAYERS | {"layers.3.bias": torch.zeros(4), "layers.31.bias": torch.zeros(4)})
    assert diff("a.pt", "c.pt", deep=True).changed_under == "layers"


def test_nan_equals_nan_and_comes_first_where_it_is_new(doctor):
    put("a.pt", {"same": torch.tensor([math.nan]), "far": torch.zeros(1), "new": torch.ones(2)})
    changed = {"far": torch.tensor([1e9]), "new": torch.tensor([1, math.nan])}
    put("b.pt", {"same": torch.tensor([math.nan])} | changed)
    code, printed = doctor("diff a.pt b.pt --rtol 0.1")
    jsonschema.validate(printed, {"$ref": "#/$defs/diff", "$defs": SCHEMA["$defs"]})
    found = [
        (d["key"], d["largest"], d["relative"], d["not_finite"]) for d in printed["differences"]
    ]
    assert (code, printed["equal"], found) == (1, 1, [("new", 0, 0, 1), ("far", 1e9, None, 0)])


def test_tolerances_compare_across_dtypes(doctor, refused_usage):
    weights = {"w": torch.linspace(1, 2, 50)}
    model("a", {"torch_dtype": "float32"}, weights)
    model("b", {"dtype": "bfloat16"}, {"w": weights["w"].bfloat16()})
    assert listed("a", "b", deep=True) == [("setting", "config.json: dtype"), ("dtype", "w")]
    lines = ("--rtol 0.004", "--atol 0.004", "--rtol 0.001", "--atol 0")
    assert [doctor(f"diff a b {line}")[0] for line in lines] == [0, 0, 1, 1]
    for wrong in ("-1", "nan", "inf"):
        assert "--atol" in refused_usage(f"diff a b --atol {wrong}")


def test_without_a_tolerance_the_bits_count():
    put("a.pt", {"w": torch.tensor([0.0])})
    put("b.pt", {"w": torch.tensor([-0.0])})
    assert listed("a.pt", "b.pt", deep=True) == [("values", "w")]
    assert diff("a.pt", "b.pt", atol=0).is_same


def test_deep_still_works_without_numpy(monkeypatch):
    base = torch.arange(6.0).reshape(2, 3)
    put("a.pt", {"same": torch._neg_view(base.t()), "other": base})
    put("b.pt", {"same": -base.t().contiguous(), "other": base + 1})
    monkeypatch.setitem(sys.modules, "numpy", None)
    assert listed("a.pt", "b.pt", deep=True) == [("values", "other")]
    with pytest.raises(ckptdoctor.CkptDoctorError, match=r"--rtol needs numpy"):
        diff("a.pt", "b.pt", rtol=1)


def test_sharding_and_formats_make_no_difference():
    keys = list(LAYERS)
    shards = [{key: LAYERS[key] for key in some} for some in (keys[:1], keys[1:])]
    model_folder("sharded", *shards)
    model("whole")
    put("whole/pytorch_model.bin", {"stale": torch.ones(1)})
    put("file.pt", LAYERS)
    numpy.savez("arrays.npz", **LAYERS)
    for number, shard in enumerate(shards, 1):
        put(f"bare/model-0000{number}-of-00002.safetensors", safetensors.torch.save(shard))
    for other in (
        "whole/",
        "file.pt",
        "arrays.npz",
        "bare",
        "sharded/pytorch_model.bin.index.json",
    ):
        for found in (diff("sharded", other, deep=True), diff(other, "sharded", deep=True)):
            assert (found.is_same, found.equal) == (True, 4), other


def test_a_missing_shard_is_never_the_same(doctor, tmp_path):
    model_folder("m", {"a": torch.ones(1)}, {"b": torch.ones(1)})
    (tmp_path / "m/pytorch_model-00002-of-00002.bin").unlink()
    code, printed = doctor("diff m m")
    assert (code, printed["differences"][0]["key"]) == (3, "pytorch_model-00002-of-00002.bin")


def test_a_tied_weight_that_safetensors_leaves_out():
    embedding = torch.ones(4)
    model("safe", weights={"embed": embedding})
    model_folder("tied", {"embed": embedding, "head": embedding})
    model_folder("untied", {"embed": embedding, "head": embedding.clone()})
    found = diff("tied", "safe", deep=True)
    assert (found.is_same, found.tied) == (True, {"head": "embed"})
    assert listed("untied", "safe") == [("only-first", "head")]
    assert listed("tied/pytorch_model.bin", "safe/model.safetensors") == [("only-first", "head")]


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({}, []),
        ({"head_dim": 4, "mlp_bias": True}, ["head_dim", "mlp_bias"]),
        ({"rope_parameters": {"rope_theta": 1e4}}, ["rope_theta", "rope_scaling"]),
        ({"rope_theta": 1.0}, ["rope_theta", "rope_scaling", "rope_parameters"]),
        ({"pad_token_id": 0, "note": math.nan}, ["pad_token_id", "note"]),
    ],
)
@pytest.mark.parametrize("inner", ["", "text_config"])
def test_settings_differ_apart_from_respellings(change, names, inner):
    for folder, config in (("old", OLD_LLAMA), ("new", NEW_LLAMA | change)):
        model(folder, {inner: config} if inner else config)
    start = f"config.json: {inner}." if inner else "config.json: "
    assert listed("old", "new") == [("setting", start + name) for name in names]
    assert diff("new", "new").is_same and diff("old", "new/model.safetensors").is_same


def test_null_is_a_setting_where_the_default_is_not():
    model("a", {"model_type": "mistral"})
    model("b", {"model_type": "mistral", "sliding_window": None})
    assert diff("a", "b").differences[0].detail == "absent against null"


def test_adapters():
    old = {"peft_type": "LORA", "r": 8, "target_modules": ["q", "v"]}
    new = old | {"target_modules": ["v", "q"], "use_dora": False, "peft_version": "0.18.0"}
    for folder, config in (("old", old), ("new", new), ("dora", new | {"use_dora": True})):
        model(folder, config, LAYERS, "adapter_model.safetensors", "adapter_config.json")
    assert diff("old", "new", deep=True).is_same
    assert listed("old", "dora") == [("setting", "adapter_config.json: use_dora")]


def test_trainer_checkpoints():
    for step in (1, 2):
        model(f"c{step}")
        put(f"c{step}/trainer_state.json", json.dumps({"global_step": step, "log_history": [step]}))
        put(f"c{step}/optimizer.pt", {"state": {0: {"exp_avg": torch.ones(2) * step}}})
    assert listed("c1", "c2", deep=True) == [
        ("setting", "trainer_state.json: global_step"),
        ("values", "optimizer.pt/state[0].exp_avg"),
    ]
    model("final")
    assert listed("c1", "final", deep=True) == [("only-first", "optimizer.pt")]
    assert diff("c1", "final/model.safetensors", deep=True).is_same


def test_pipelines(refused_usage):
    index = {
        "_class_name": "DDPMPipeline",
        "unet": ["diffusers", "UNet2DModel"],
        "scheduler": ["diffusers", "DDPMScheduler"],
    }
    for folder, number in (("a", 1), ("b", 2)):
        put(f"{folder}/model_index.json", json.dumps(index | {"_diffusers_version": f"0.{number}"}))
        weights = LAYERS | {"mid.weight": torch.ones(2) * number}
        config = {"_class_name": "UNet2DModel"} | ({"dropout": 0.0} if number == 2 else {})
        model(f"{folder}/unet", config, weights, "diffusion_pytorch_model.safetensors")
        put(f"{folder}/scheduler/scheduler_config.json", json.dumps({"beta_end": number}))
    assert listed("a", "b", deep=True) == [
        ("setting", "scheduler/scheduler_config.json: beta_end"),
        ("values", "unet/mid.weight"),
    ]
    put("file.pt", LAYERS)
    assert "name one of" in refused_usage("diff a file.pt")


def test_tokenizer_settings_and_pooling():
    flags = {"word_embedding_dimension": 4, "pooling_mode_mean_tokens": True}
    others = ("cls_token", "max_tokens", "mean_sqrt_len_tokens")
    flags |= {f"pooling_mode_{mode}": False for mode in others}
    poolings = [flags, *({"embedding_dimension": 4, "pooling_mode": m} for m in ("mean", "max"))]
    modules = [
        {"idx": 0, "name": "0", "path": "1_Pooling", "type": "sentence_transformers.Pooling"}
    ]
    for folder, pooling, end in zip("abc", poolings, ({"content": "x"}, "x", "y"), strict=True):
        model(folder)
        put(f"{folder}/modules.json", json.dumps(modules))
        put(f"{folder}/1_Pooling/config.json", json.dumps(pooling))
        put(f"{folder}/tokenizer_config.json", json.dumps({"eos_token": end}))
    assert diff("a", "b").is_same
    names = {key.rpartition(" ")[2] for _, key in listed("a", "c")}
    assert names == {"pooling_mode_mean_tokens", "pooling_mode_max_tokens", "eos_token"}


def test_plain_folders_are_paired_by_name(refused_usage):
    for path in ("a/net.pt", "a/ema.pt", "b/net.pt", "c/other.pt", "file.pt", "d/weights.pt"):
        put(path, LAYERS)
    put("d/tokenizer_config.json", "{}")
    assert listed("a", "b", deep=True) == [("only-first", "ema.pt")]
    assert diff("b", "c", deep=True).is_same and diff("d", "file.pt").is_same
    assert "several checkpoints" in refused_usage("diff a file.pt")
