"""PEFT adapters: their settings, their keys, and real loads across two releases."""

import json
import shutil

import pytest
import safetensors.torch
import torch

import ckptdoctor
from ckptdoctor.formats import layouts
from ckptdoctor.libraries.peft import keys, settings

TARGET = "peft==0.12.0,torch==2.6.0,python==3.11,numpy==1.26,os=linux,device=cpu"
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
LAYER = "base_model.model.layers.0.q_proj"
SHARED = """
    import json, peft, torch, transformers

    def base():
        config = transformers.LlamaConfig(
            vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1,
            num_attention_heads=2, num_key_value_heads=2)
        return fill(transformers.LlamaForCausalLM(config), "")

    def fill(model, word):
        for name, weight in model.named_parameters():
            if word in name:
                wave = torch.sin(torch.arange(weight.numel()) * 0.7 + len(name))
                weight.data = wave.reshape(weight.shape) / 2
        return model.eval()

    def logits(model):
        return model.eval()(input_ids=torch.tensor([[3, 9, 4]])).logits[0, -1].tolist()
"""
SAVE = """
    targets = ["q_proj", "v_proj"]
    kinds = {
        "lora": peft.LoraConfig(r=2, target_modules=targets, rank_pattern={"v_proj": 4}),
        "dora": peft.LoraConfig(r=2, target_modules=targets, use_dora=True),
        "bias": peft.LoraConfig(r=2, target_modules=targets, lora_bias=True),
        "ia3": peft.IA3Config(target_modules=targets, feedforward_modules=[]),
        "lokr": peft.LoKrConfig(r=1, alpha=8, target_modules=targets),
        "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    }
    results = {}
    for name, config in kinds.items():
        model = fill(peft.get_peft_model(base(), config), "default")
        model.save_pretrained(name)
        results[name] = logits(model)
    print(json.dumps(results))
"""


def adapter(folder, tensors=None, **changes):
    folder.mkdir()
    config = {"peft_type": "LORA", "r": 2, "target_modules": ["q_proj"]} | changes
    (folder / CONFIG).write_text(json.dumps(config))
    if tensors is None:
        tensors = {
            f"{LAYER}.lora_A.weight": torch.ones(2, 8),
            f"{LAYER}.lora_B.weight": torch.ones(8, 2),
        }
    safetensors.torch.save_file(tensors, folder / WEIGHTS)
    return folder


def outcome(file):
    return file.verdict, sorted({finding.code for finding in file.findings})


def declared(folder, **options):
    return ckptdoctor.inspect(folder, target=TARGET, **options).files[0]


def changed(source, folder, rename=lambda key: key, **changes):
    shutil.copytree(source, folder)
    (folder / CONFIG).write_text(json.dumps(json.loads((source / CONFIG).read_text()) | changes))
    tensors = safetensors.torch.load_file(source / WEIGHTS)
    kept = {rename(key): value for key, value in tensors.items() if rename(key)}
    safetensors.torch.save_file(kept, folder / WEIGHTS)
    return folder


@pytest.fixture(scope="module")
def saved(new_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return folder, new_stack.run(SHARED + SAVE, cwd=folder)


def test_a_declared_target_leaves_a_healthy_adapter_open(tmp_path):
    file = declared(adapter(tmp_path / "a"))
    assert outcome(file) == ("unknown", ["not-checked"])
    assert file.loader == "peft.PeftModel.from_pretrained"


def test_an_adapter_without_weights(tmp_path):
    assert declared(adapter(tmp_path / "none", {})).verdict == "unusable"
    ungathered = adapter(tmp_path / "zero", {f"{LAYER}.lora_A.weight": torch.empty(0)})
    assert outcome(declared(ungathered)) == ("fails", ["not-checked", "weights-shape"])


@pytest.mark.parametrize("name", [CONFIG, WEIGHTS])
def test_a_missing_or_cut_file(tmp_path, name):
    folder = adapter(tmp_path / "a")
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    assert "truncated" in outcome(declared(folder))[1]
    (folder / name).unlink()
    assert declared(folder).findings[0].code == "part-missing"


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"peft_type": ["LORA"]}, "field-wrong"),
        ({"target_modules": [1]}, "field-doubtful"),
        ({"r": 10**12}, "limit-exceeded"),
    ],
)
def test_bad_settings_get_a_finding(tmp_path, changes, code):
    assert outcome(declared(adapter(tmp_path / "a", **changes)))[1] == [code]


def test_another_librarys_adapter_config_is_not_taken_for_pefts(tmp_path):
    (tmp_path / CONFIG).write_text('{"fine_tune_type": "lora"}')
    assert layouts.layout_of(str(tmp_path)) is None


@pytest.mark.parametrize(
    "key",
    [
        f"{LAYER}.lora_A.weight",
        f"module._orig_mod.{LAYER}.lora_A.weight",
        f"base_model.model.{LAYER}.lora_A.weight",
        "base_model.model._orig_mod.layers.0._checkpoint_wrapped_module.q_proj.lora_A.weight",
        "layers.0.q_proj.lora_A.weight",
        f"{LAYER}.lora_A.french.weight",
    ],
)
def test_a_key_is_traced_to_the_one_that_peft_saves(key):
    assert keys.as_saved([key]) == {key: f"{LAYER}.lora_A.weight"}


def test_keys_that_only_look_misspelled():
    healthy = ["base_model.vera_A", "base_model.model.default.module.fc.lora_B.bias"]
    assert list(keys.as_saved(healthy).values()) == healthy
    assert keys.as_saved(["prompt_embeddings"]) == {"prompt_embeddings": "prompt_embeddings"}


def test_two_adapters_in_one_file_are_not_merged(tmp_path):
    tensors = {f"{LAYER}.lora_A.{name}.weight": torch.ones(2, 8) for name in ("one", "two")}
    folder = adapter(tmp_path / "a", tensors)
    assert ckptdoctor.convert(folder, tmp_path / "out", target=TARGET)[0].status == "refused"


def test_which_settings_are_neutral():
    assert settings.is_neutral("lora_bias", {"lora_bias": False})
    assert not settings.is_neutral("lora_bias", {"lora_bias": True})
    assert not settings.is_neutral("never_seen", {"never_seen": False})
    assert settings.is_neutral("qalora_group_size", {"qalora_group_size": 16})
    assert not settings.is_neutral("qalora_group_size", {"qalora_group_size": 16, "use_qalora": 1})


def test_verify_says_that_the_call_needs_a_base_model(tmp_path):
    folder = adapter(tmp_path / "a")
    result = ckptdoctor.convert(folder, tmp_path / "out", verify=True)[0]
    assert result.status == "refused" and "needs more than a path" in result.reason


def test_each_kind_loads_where_it_was_saved(saved, new_stack):
    folder, results = saved
    for name in results:
        file = new_stack.inspect(folder / name)
        assert outcome(file) == ("loads", []), name
        assert any("base model is not in the folder" in each.message for each in file.checked)


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("lora", {"r": 3}, ("fails", ["weights-shape"])),
        ("lora", {"rank_pattern": {}}, ("fails", ["weights-shape"])),
        ("lora", {"target_modules": ["query"]}, ("unusable", ["adapter-weights"])),
        ("lora", {"target_modules": ["q_proj"]}, ("unusable", ["adapter-weights"])),
        ("lora", {"target_modules": ".*_proj"}, ("loads", [])),
        ("lora", {"modules_to_save": ["lm_head"]}, ("unknown", ["adapter-weights"])),
        ("lora", {"use_dora": True}, ("unusable", ["adapter-weights"])),
        ("lora", {"never_seen": None}, ("loads", [])),
        ("lora", {"never_seen": 2}, ("unknown", ["adapter-setting-unknown"])),
        ("lora", {"peft_type": "NEVER_SEEN"}, ("fails", ["adapter-settings-refused"])),
        ("lora", {"task_type": "NEVER_SEEN"}, ("fails", ["adapter-settings-refused"])),
        ("dora", {"use_dora": False}, ("unusable", ["adapter-weights"])),
        ("bias", {"lora_bias": False}, ("unusable", ["adapter-weights"])),
        ("ia3", {"feedforward_modules": ["q_proj"]}, ("fails", ["weights-shape"])),
        ("lokr", {"r": 8}, ("unusable", ["adapter-weights"])),
        ("prompt", {"num_virtual_tokens": 4}, ("fails", ["weights-shape"])),
    ],
)
def test_weights_against_changed_settings(saved, new_stack, tmp_path, name, changes, expected):
    folder = changed(saved[0] / name, tmp_path / "a", **changes)
    assert outcome(new_stack.inspect(folder)) == expected


def test_a_module_that_a_setting_names_is_not_imported(saved, new_stack, tmp_path):
    changes = {"megatron_config": {"on": True}, "megatron_core": "this"}
    file = new_stack.inspect(changed(saved[0] / "lora", tmp_path / "a", **changes))
    assert file.verdict == "unknown" and "left-out" in file.findings[0].message


@pytest.mark.parametrize("name", ["bias", "lokr"])
def test_what_changes_the_results_is_never_converted(saved, old_stack, tmp_path, name):
    assert old_stack.inspect(saved[0] / name).verdict == "fails"
    assert old_stack.convert(saved[0] / name, tmp_path / "out").status == "refused"


def test_converted_adapters_compute_the_same_in_an_old_peft(saved, old_stack, new_stack, tmp_path):
    folder, results = saved
    inputs = {name: folder / name for name in ("dora", "ia3", "prompt")}
    renames = {
        "named": lambda key: key.replace(".weight", ".default.weight"),
        "compiled": lambda key: key.replace("base_model.model.", "base_model.model._orig_mod."),
        "bare": lambda key: key.removeprefix("base_model.model."),
    }
    for name, rename in renames.items():
        inputs[name] = changed(folder / "lora", tmp_path / name, rename)
        assert "adapter-keys" in outcome(old_stack.inspect(inputs[name]))[1]
    assert new_stack.inspect(inputs["named"]).verdict == "loads"
    (tmp_path / "out").mkdir()
    for name, path in inputs.items():
        result = old_stack.convert(path, tmp_path / "out" / name)
        assert (result.status, result.report.verdict) == ("converted", "loads"), result.reason
    load = f"""
    loaded = {{name: peft.PeftModel.from_pretrained(base(), name) for name in {list(inputs)}}}
    print(json.dumps({{name: logits(model) for name, model in loaded.items()}}))
    """
    for name, logits in old_stack.run(SHARED + load, cwd=tmp_path / "out").items():
        assert logits == pytest.approx(results.get(name, results["lora"]), abs=1e-4), name
