"""Pipelines, models and schedulers of diffusers."""

import json
import shutil
import socket

import pytest
import torch
from kit import codes
from safetensors.torch import load_file, save_file

import ckptdoctor
from ckptdoctor.conversion.indexes import name_in_format

TARGET = "torch==2.6.0,python==3.12,diffusers==0.30.3"
STEM = "diffusion_pytorch_model"
UNET, SCHEDULER, INDEX = "unet/config.json", "scheduler/scheduler_config.json", "model_index.json"
WEIGHTS = f"unet/{STEM}.safetensors"
SAVE = """
    import diffusers as d

    blocks = dict(down_block_types=["DownBlock2D"] * 2, up_block_types=["UpBlock2D"] * 2)
    sizes = dict(block_out_channels=(8, 8), layers_per_block=1, norm_num_groups=4)
    unet = d.UNet2DModel(8, **sizes, **blocks)
    pipeline = d.DDPMPipeline(unet, d.DDPMScheduler())
    pipeline.save_pretrained("plain")
    pipeline.save_pretrained("variant", variant="fp16")
    pipeline.save_pretrained("variant_shards", variant="fp16", max_shard_size="20KB")
    pipeline.save_pretrained("pickled_shards", safe_serialization=False, max_shard_size="20KB")
    other = d.PNDMScheduler.from_config(pipeline.scheduler.config)
    d.DDPMPipeline(unet, other).save_pretrained("swapped")
"""
LOAD = """
    import json, os, diffusers, torch

    results = {}
    for name in os.listdir():
        try:
            variant = "fp16" if name.startswith("variant") else None
            unet = diffusers.DiffusionPipeline.from_pretrained(name, variant=variant).unet
            results[name] = round(unet(torch.ones(1, 3, 8, 8), 1).sample.sum().item(), 2)
        except Exception as error:
            results[name] = repr(error)
    print(json.dumps(results))
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def edit(name, **changes):
    return lambda folder: write(folder / name, json.loads((folder / name).read_text()) | changes)


def edit_weights(change):
    def run(folder):
        tensors = {key: value.clone() for key, value in load_file(folder / WEIGHTS).items()}
        save_file(change(tensors), folder / WEIGHTS, {"format": "pt"})

    return run


def with_early_attention_keys(tensors):
    for new, old in {
        "to_q": "query",
        "to_k": "key",
        "to_v": "value",
        "to_out.0": "proj_attn",
    }.items():
        tensors = {key.replace(new, old): value for key, value in tensors.items()}
    return tensors


def flatten(folder):
    for inner in ("unet", "scheduler"):
        for path in list((folder / inner).iterdir()):
            path.rename(folder / path.name)
        (folder / inner).rmdir()


# By name: the change to the plain pipeline, and its error in 2024.
CHANGES = {
    "flat": (flatten, None),
    "early_keys": (edit_weights(with_early_attention_keys), None),
    "left_out": (edit(INDEX, image_encoder=[None, None]), None),
    "no_pipeline_class": (edit(INDEX, _class_name="WanPipeline"), "diffusers-class"),
    "no_scheduler_class": (edit(INDEX, scheduler=["diffusers", "SCMScheduler"]), "diffusers-class"),
    "no_library": (edit(INDEX, unet=["ltx2", "LTX2Vocoder"]), "diffusers-class"),
    "no_component": (edit(INDEX, unet=[None, None]), "part-missing"),
    "no_config": (lambda folder: (folder / SCHEDULER).unlink(), "part-missing"),
    "no_weights": (lambda folder: (folder / WEIGHTS).unlink(), "part-missing"),
    "schedule": (edit(SCHEDULER, beta_schedule="laplace"), "diffusers-setting"),
    "channels": (edit(UNET, in_channels=4), "weights-shape"),
    "lost": (edit_weights(lambda tensors: dict(list(tensors.items())[1:])), "weights-missing"),
    "compiled": (
        edit_weights(lambda tensors: {f"_orig_mod.{key}": tensors[key] for key in tensors}),
        "weights-prefixed",
    ),
}
ERRORS = dict.fromkeys(("plain", "variant", "swapped")) | {
    "variant_shards": "diffusers-weights",
    "pickled_shards": "diffusers-weights",
    **{name: code for name, (_, code) in CHANGES.items()},
}
CURABLE = ("variant_shards", "pickled_shards", "compiled")


@pytest.fixture(scope="module")
def saved(tmp_path_factory, new_stack):
    top = tmp_path_factory.mktemp("diffusers")
    new_stack.run(SAVE, top)
    for name, (change, _) in CHANGES.items():
        change(shutil.copytree(top / "plain", top / name))
    return top


@pytest.fixture(scope="module")
def really(saved, old_stack):
    """What each pipeline computes in 2024, or its error. Those that convert cures come twice."""
    for name in CURABLE:
        outcome = old_stack.convert(saved / name, saved / f"{name}_converted")
        assert outcome.status == "converted", outcome.reason
    return old_stack.run(LOAD, saved)


@pytest.fixture
def plain(saved, tmp_path):
    return shutil.copytree(saved / "plain", tmp_path / "plain")


@pytest.fixture
def handmade(tmp_path):
    folder = tmp_path / "pipeline"
    parts = {"unet": ["diffusers", "UNet2DModel"], "scheduler": ["diffusers", "DDPMScheduler"]}
    write(folder / INDEX, {"_class_name": "DDPMPipeline", **parts})
    write(folder / UNET, {"_class_name": "UNet2DModel", "_diffusers_version": "0.30.3"})
    write(folder / SCHEDULER, {"_class_name": "DDPMScheduler"})
    save_file({"weight": torch.ones(2)}, folder / WEIGHTS, {"format": "pt"})
    return folder


def declared(path):
    return ckptdoctor.inspect(path, target=TARGET).files[0]


@pytest.mark.parametrize("name", ERRORS)
def test_the_verdict_is_what_happens(name, saved, really, old_stack):
    report = old_stack.inspect(saved / name)
    if ERRORS[name]:
        assert (report.verdict, codes(report)) == ("fails", [ERRORS[name]])
        assert isinstance(really[name], str)
    else:
        assert (report.verdict, really[name]) == ("loads", really["plain"])


@pytest.mark.parametrize("name", CURABLE)
def test_a_conversion_computes_the_same(name, saved, really, old_stack):
    assert old_stack.inspect(saved / f"{name}_converted").verdict == "loads"
    assert really[f"{name}_converted"] == really["plain"]


def test_a_later_release_leaves_missing_weights_empty(saved, new_stack):
    assert new_stack.inspect(saved / "lost").verdict == "unusable"
    for name in ("plain", "early_keys", "variant_shards"):
        assert new_stack.inspect(saved / name).verdict == "loads"


def test_an_ignored_setting_is_unknown_unless_it_is_neutral(plain, old_stack):
    assert json.loads((plain / UNET).read_text())["mid_block_type"] == "UNetMidBlock2D"
    assert old_stack.inspect(plain / "unet").verdict == "loads"
    edit(UNET, mid_block_type=None)(plain)
    report = old_stack.inspect(plain / "unet")
    assert (report.verdict, codes(report, "warning")) == ("unknown", ["diffusers-setting-ignored"])
    assert "mid_block_type" in report.findings[0].message


def test_a_scheduler_ignores_its_own_later_setting(tmp_path, old_stack):
    config = {"_class_name": "EulerDiscreteScheduler", "_diffusers_version": "0.35.2"}
    write(tmp_path / SCHEDULER, config | {"use_beta_sigmas": False, "skip_prk_steps": True})
    assert old_stack.inspect(tmp_path / "scheduler").verdict == "loads"
    write(tmp_path / SCHEDULER, config | {"use_beta_sigmas": True})
    [finding] = old_stack.inspect(tmp_path / "scheduler").findings
    assert "use_beta_sigmas" in finding.message and "use diffusers>=0.35.2" in finding.advice


def test_a_class_gets_the_name_that_the_reader_has(plain, old_stack):
    edit(INDEX, scheduler=["transformers", "TokenizersBackend"])(plain)
    write(plain / "scheduler/tokenizer.json", {})
    fixes = [fix for finding in old_stack.inspect(plain).findings for fix in finding.fixes]
    assert "PreTrainedTokenizerFast" in [getattr(fix, "cls", None) for fix in fixes]


@pytest.mark.parametrize(
    "change",
    [
        edit(INDEX, _class_name=["trap", "Trap"]),
        edit(INDEX, _class_name="Trap"),
        edit(INDEX, unet=["trap", "Trap"]),
        edit(INDEX, unet=["antigravity", "fly"]),
        edit(INDEX, unet=["diffusers", "utils"]),
        edit(UNET, encoder_name_or_path="trap", auto_map={"AutoModel": "trap.Trap"}),
    ],
)
def test_no_code_runs_and_no_connection_opens(change, plain, old_stack, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        code = f"open({str(tmp_path / 'ran')!r}, 'w'); import socket\n"
        code += f"socket.create_connection({server.getsockname()})"
        for name in ("trap.py", "unet/trap.py", "unet/antigravity.py", "diffusers.py"):
            (plain / name).write_text(code)
        change(plain)
        assert old_stack.inspect(plain).verdict != "loads"
        old_stack.convert(plain, tmp_path / "out")
        with pytest.raises(BlockingIOError):
            server.accept()
    assert not (tmp_path / "ran").exists()


def test_a_declared_target_knows_only_what_is_missing(handmade):
    assert declared(handmade).verdict == "unknown"
    (handmade / SCHEDULER).unlink()
    assert codes(declared(handmade)) == ["part-missing"]


def test_a_model_alone_is_not_taken_for_one_of_transformers(handmade):
    assert declared(handmade / "unet").loader == "diffusers"
    (handmade / WEIGHTS).rename(handmade / "unet/model.safetensors")
    assert declared(handmade / "unet").loader == "from_pretrained"


def test_a_loader_of_files_speaks_of_the_weights(handmade):
    report = ckptdoctor.inspect(handmade, target=TARGET, loader="safetensors.torch.load_file")
    assert {file.verdict for file in report.files} == {"loads"}


def test_one_call_reads_one_variant(handmade):
    shutil.copytree(handmade / "unet", handmade / "vae")
    edit(INDEX, vae=["diffusers", "AutoencoderKL"])(handmade)
    (handmade / WEIGHTS).rename(handmade / f"unet/{STEM}.fp16.safetensors")
    assert codes(declared(handmade)) == []
    assert "diffusers-variant" in codes(declared(handmade), "warning")
    (handmade / f"vae/{STEM}.safetensors").rename(handmade / f"vae/{STEM}.bf16.safetensors")
    assert codes(declared(handmade)) == ["diffusers-weights"]


def test_a_huge_count_is_refused_at_once(handmade):
    edit(UNET, layers_per_block=10**9)(handmade)
    assert "limit-exceeded" in codes(declared(handmade), "warning")


@pytest.mark.parametrize("name", [INDEX, UNET, SCHEDULER])
@pytest.mark.parametrize("text", ["", "[]", '{"a": ', '{"_class_name": 3, "unet": [1, 2]}'])
def test_bad_json_gets_a_finding(name, text, plain, old_stack):
    (plain / name).write_text(text)
    assert old_stack.inspect(plain).verdict != "loads"


def test_links_that_form_a_circle_end(handmade):
    edit(INDEX, one=["transformers", "T5Model"], two=["transformers", "T5Model"])(handmade)
    for name in ("one", "two"):
        (handmade / name).symlink_to(handmade)
    assert declared(handmade).verdict == "unknown"


@pytest.mark.parametrize(
    "ending",
    [
        ".{}",
        ".fp16.{}",
        "-00001-of-00002.{}",
        ".{}.index.json",
        ".{}.index.fp16.json",
        ".{}.fp16.index.json",
    ],
)
def test_weights_keep_their_stem_in_the_other_format(ending):
    flat, pickled = (STEM + ending.format(suffix) for suffix in ("safetensors", "bin"))
    assert (name_in_format(pickled, True), name_in_format(flat, False)) == (flat, pickled)
