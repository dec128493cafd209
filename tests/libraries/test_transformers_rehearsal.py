"""Models that two real releases of transformers saved, judged and converted for each other."""

import json
import shutil
import socket
from pathlib import Path

import pytest
import safetensors.torch
import torch
from kit import codes

import ckptdoctor

PRELUDE = """
import json, torch, transformers
SIZES = dict(vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=2,
             num_attention_heads=2, initializer_range=0.5)
DECODER = dict(SIZES, num_key_value_heads=2, max_position_embeddings=64, pad_token_id=0,
               bos_token_id=1, eos_token_id=2)
def logits(path):
    model = transformers.AutoModelForCausalLM.from_pretrained(path).eval()
    return model(torch.arange(3, 27)[None]).logits[0, -1].tolist()
"""
SAVE = """
SCALING = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
               original_max_position_embeddings=16)
LINEAR = dict(type="linear", factor=2.0)
torch.manual_seed(0)
found = {}
for name, kind, settings in [
    ("plain", "llama", DECODER),
    ("theta", "llama", dict(DECODER, rope_theta=50.0)),
    ("scaled", "llama", dict(DECODER, rope_theta=50.0, rope_scaling=SCALING)),
    ("linear", "gpt_neox", dict(SIZES, rotary_pct=0.5, rope_scaling=LINEAR)),
    ("yarn", "qwen2", dict(DECODER, rope_scaling=dict(type="yarn", factor=4.0))),
]:
    config = transformers.AutoConfig.for_model(kind, **settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(name)
    found[name] = logits(name)
transformers.BertModel(transformers.BertConfig(**SIZES)).save_pretrained("bert")
transformers.BertForMaskedLM(transformers.BertConfig(**SIZES)).save_pretrained("masked")
print(json.dumps(found))
"""


def saved_by(stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return folder, stack.run(PRELUDE + SAVE, folder)


@pytest.fixture(scope="module")
def new(new_stack, tmp_path_factory):
    return saved_by(new_stack, tmp_path_factory)


@pytest.fixture(scope="module")
def old(old_stack, tmp_path_factory):
    return saved_by(old_stack, tmp_path_factory)


@pytest.fixture(params=["old_stack", "new_stack"])
def stack(request):
    return request.getfixturevalue(request.param)


def real_logits(stack, paths):
    return stack.run(PRELUDE + f"print(json.dumps([logits(p) for p in {list(map(str, paths))}]))")


def copy_of(saved, name, weights=None, metadata=(("format", "pt"),), **settings):
    folder = Path(shutil.copytree(saved[0] / name, name))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    if weights:
        file = folder / "model.safetensors"
        tensors = {key: value.clone() for key, value in safetensors.torch.load_file(file).items()}
        safetensors.torch.save_file(weights(tensors), file, dict(metadata) or None)
    return folder


def test_rotary_settings_that_release_4_ignores_are_respelled(new, old_stack, new_stack):
    folder, wanted = new
    names = ["theta", "scaled", "linear"]
    for name in names:
        report = old_stack.inspect(folder / name)
        assert (report.verdict, codes(report)) == ("unusable", ["setting-ignored"])
        assert old_stack.convert(folder / name, name).report.verdict == "loads"
    got = real_logits(old_stack, [*names, *(folder / name for name in names)])
    for name, after, before in zip(names, got[:3], got[3:], strict=True):
        assert after == pytest.approx(wanted[name], abs=1e-3)
        assert before != pytest.approx(wanted[name], abs=1e-3)
    for name, again in zip(names, real_logits(new_stack, names), strict=True):
        assert again == pytest.approx(wanted[name], abs=1e-3)


def test_what_loads_computes_the_same(new, old, old_stack, new_stack):
    for (folder, wanted), stack, names in (
        (new, old_stack, ["plain"]),
        (old, new_stack, ["plain", "theta", "scaled", "linear"]),
    ):
        paths = [folder / name for name in names]
        assert [stack.inspect(path).verdict for path in paths] == ["loads"] * len(names)
        for name, got in zip(names, real_logits(stack, paths), strict=True):
            assert got == pytest.approx(wanted[name], abs=1e-3)


def test_a_scaling_that_one_release_lacks_is_never_dropped(new, old, old_stack, new_stack):
    assert old_stack.inspect(new[0] / "yarn").verdict == "unusable"
    assert old_stack.convert(new[0] / "yarn", "out").status == "refused"
    report = new_stack.inspect(old[0] / "yarn")
    assert (report.verdict, codes(report, "warning")) == ("unknown", ["setting-changed"])


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"position_embedding_type": "absolute", "my_note": 3}, "loads"),
        ({"position_embedding_type": "relative_key"}, "unusable"),
        ({"transformers_version": "99.0.0", "new_trick": 2}, "unknown"),
        ({"transformers_version": "99.0.0", "new_trick": None}, "loads"),
    ],
)
def test_a_setting_that_the_reader_lacks(old, new_stack, settings, verdict):
    report = new_stack.inspect(copy_of(old, "bert", **settings))
    assert report.verdict == verdict
    assert verdict == "loads" or list(settings)[-1] in report.findings[0].message


def test_a_number_is_respelled_for_a_stricter_release(old, new_stack):
    folder = copy_of(old, "plain", initializer_range=1)
    assert codes(new_stack.inspect(folder)) == ["config-refused"]
    assert new_stack.convert(folder, "out", verify=True).report.verdict == "loads"


def without(ending):
    return lambda tensors: {key: value for key, value in tensors.items() if ending not in key}


@pytest.mark.parametrize(
    ("changes", "verdict", "code"),
    [
        ({"vocab_size": 33}, "fails", "weights-shape"),
        ({"weights": lambda old: {key: torch.empty(0) for key in old}}, "fails", "weights-shape"),
        ({"num_hidden_layers": 3}, "unusable", "weights-missing"),
        ({"weights": without("1.attention.self.key.w")}, "unusable", "weights-missing"),
        ({"num_hidden_layers": 1}, "unusable", "weights-unused"),
        ({"architectures": ["BertForSequenceClassification"]}, "unusable", "weights-missing"),
        ({"hidden_act": "nonesuch"}, "fails", "config-refused"),
    ],
)
def test_weights_that_dont_suit_the_config(old, stack, changes, verdict, code):
    report = stack.inspect(copy_of(old, "bert", **changes))
    assert (report.verdict, codes(report)) == (verdict, [code])
    assert report.findings[0].evidence == "rehearsal"


def test_the_class_decides_which_heads_are_needed(old, stack):
    def by(name):
        return stack.inspect(old[0] / "masked", loader=name and f"transformers.{name}")

    assert "the weights suit BertForMaskedLM" in [check.message for check in by(None).checked]
    assert by("AutoModel").verdict == "loads"
    assert codes(by("AutoModelForTokenClassification")) == ["weights-missing"]
    assert codes(by("AutoModelForCTC")) == ["config-refused"]


def test_a_named_class_needs_no_known_model_type(old, old_stack):
    folder = copy_of(old, "bert", model_type="part-of-another")
    assert codes(old_stack.inspect(folder)) == ["model-type"]
    assert old_stack.inspect(folder, loader="transformers.BertModel").verdict == "loads"


def test_keys_under_another_program_s_module_are_renamed(new, old_stack):
    folder = copy_of(new, "plain", lambda old: {f"net.{key}": old[key] for key in old})
    assert codes(old_stack.inspect(folder)) == ["weights-missing"]
    assert old_stack.convert(folder, "out").report.verdict == "loads"
    assert real_logits(old_stack, ["out"])[0] == pytest.approx(new[1]["plain"], abs=1e-3)


def test_a_step_that_the_keys_lack_is_put_back(old, old_stack):
    def flattened(tensors):
        return {key.replace("encoder.layer.", "encoder."): tensors[key] for key in tensors}

    assert old_stack.convert(copy_of(old, "bert", flattened), "out").report.verdict == "loads"
    files = [Path(folder, "model.safetensors") for folder in ("out", old[0] / "bert")]
    got, wanted = map(safetensors.torch.load_file, files)
    assert got.keys() == wanted.keys() and all(got[key].equal(wanted[key]) for key in got)


def test_the_printed_command_cures_a_prefix_and_a_header_at_once(new, old_stack, cli):
    def compiled(tensors):
        return {f"_orig_mod.{key}": value for key, value in tensors.items()}

    folder = copy_of(new, "theta", compiled, metadata=())
    text = cli("inspect", folder, "--python", old_stack.python).stdout
    (command,) = (line for line in text.splitlines() if " convert " in line)
    assert text.count("with from_pretrained") == 1 and "1 file: 1 fails." in text
    assert cli(*command.partition("-m ckptdoctor ")[2].split()).returncode == 0
    assert real_logits(old_stack, [folder])[0] == pytest.approx(new[1]["theta"], abs=1e-3)


def test_a_folder_without_weights_fails(old, old_stack):
    (copy_of(old, "bert") / "model.safetensors").unlink()
    assert codes(old_stack.inspect("bert")) == ["part-missing"]


def test_a_file_that_the_call_doesnt_read_is_passed_over_unless_damaged(old, old_stack):
    folder = copy_of(old, "bert")
    torch.save(Path("args"), folder / "training_args.bin")
    report = ckptdoctor.inspect(folder, python=old_stack.python)
    assert report.verdict == "loads"
    assert [Path(each.path).name for each in report.passed_over] == ["training_args.bin"]
    outcomes = ckptdoctor.convert(folder, "out", python=old_stack.python)
    assert "refused" not in [outcome.status for outcome in outcomes]
    assert Path("out/training_args.bin").read_bytes() == (folder / "training_args.bin").read_bytes()
    (folder / "optimizer.pt").write_bytes((folder / "training_args.bin").read_bytes()[:300])
    assert ckptdoctor.inspect(folder, python=old_stack.python).verdict == "fails"


def test_a_folder_runs_no_code_and_opens_no_connection(old, stack, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        own_code = {"AutoConfig": "own.Config", "AutoModel": "someone/repository--own.Model"}
        folder = copy_of(old, "bert", auto_map=own_code, attn_implementation="someone/kernel")
        for name in ("own.py", "transformers.py", "torch.py", "sitecustomize.py"):
            (folder / name).write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
        monkeypatch.chdir(folder)
        report = stack.inspect(".")
        assert report.verdict == "unknown" and "someone/kernel" in report.findings[0].message
        assert "the weights suit BertModel" in [check.message for check in report.checked]
        hub.setblocking(False)
        with pytest.raises(BlockingIOError):
            hub.accept()
    assert not Path("../ran").exists()


def test_without_a_rehearsal_the_source_gives_the_same_verdicts(old, new, stack):
    faulty = [copy_of(old, "bert", num_hidden_layers=3), copy_of(new, "plain", vocab_size=33)]
    for folder in [
        *faulty,
        *(saved[0] / name for saved in (old, new) for name in ("theta", "masked")),
    ]:
        by_source, rehearsed = stack.inspect(folder, rehearsal=False), stack.inspect(folder)
        assert (by_source.verdict, codes(by_source)) == (rehearsed.verdict, codes(rehearsed))
        assert "rehearsal" not in [check.evidence for check in by_source.checked]


@pytest.mark.parametrize(("layers", "code"), [(10**9, "limit-exceeded"), (5000, "not-checked")])
def test_a_billion_layers_are_refused_without_a_rehearsal(layers, code):
    Path("m").mkdir()
    config = {"model_type": "llava", "text_config": {"num_hidden_layers": layers}}
    Path("m/config.json").write_text(json.dumps(config))
    safetensors.torch.save_file({"w": torch.ones(1)}, "m/model.safetensors", {"format": "pt"})
    report = ckptdoctor.inspect("m", target="transformers==4.57.6,torch==2.8.0").files[0]
    assert (report.verdict, [finding.code for finding in report.findings]) == ("unknown", [code])


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        ({}, "loads"),
        ({"original_max_position_embeddings": 16}, "unusable"),
        ({"mscale": 1.0, "mscale_all_dim": 0.5}, "unusable"),
        ({"truncate": False}, "unusable"),
    ],
)
def test_a_key_inside_the_scaling_that_release_4_ignores(new, old_stack, more, verdict):
    parameters = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 50.0} | more
    done = old_stack.convert(copy_of(new, "plain", rope_parameters=parameters), "out")
    assert done.report.verdict == verdict
    assert Path("out").exists() == (verdict == "loads")


def test_a_scaling_that_the_writer_took_otherwise(old, new_stack):
    scaling = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
    report = new_stack.inspect(copy_of(old, "plain", rope_scaling=scaling))
    assert (report.verdict, codes(report, "warning")) == ("unknown", ["setting-changed"])


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [({"best_loss": float("nan")}, "loads"), ({"quantization_config": {}}, "unknown")],
)
def test_odd_values_in_a_config(old, old_stack, settings, verdict):
    assert old_stack.inspect(copy_of(old, "plain", **settings)).verdict == verdict


def test_release_4_goes_by_the_keys_of_the_index(old, old_stack, new_stack):
    folder, shard = copy_of(old, "bert"), "model-00001-of-00001.safetensors"
    (folder / "model.safetensors").rename(folder / shard)
    *listed, _ = safetensors.torch.load_file(folder / shard)
    index = {"metadata": {}, "weight_map": dict.fromkeys(listed, shard)}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert old_stack.inspect(folder).verdict == "unknown"
    assert new_stack.inspect(folder).verdict == "loads"


def test_a_trainer_does_not_count_the_backup_as_a_checkpoint(new, old_stack):
    copy_of(new, "theta").rename("checkpoint-200")
    ckptdoctor.convert("checkpoint-200", in_place=True, python=old_stack.python)
    assert list(Path().glob("checkpoint-*")) == [Path("checkpoint-200")]
    assert Path("old-checkpoint-200.bak", "config.json").is_file()
