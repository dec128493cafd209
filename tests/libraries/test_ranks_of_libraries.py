"""The folders of DeepSpeed and Megatron, with the names and keys that their sources give."""

import argparse

import pytest
import torch
from kit import NEW, convert, inspect

import ckptdoctor


def zero(folder, stage, size=3):
    folder.mkdir(parents=True)
    model = {"module": {"weight": torch.ones(2)}, "dp_world_size": size, "mp_world_size": 1}
    state = {"zero_stage": stage, "partition_count": size if stage == 3 else [size]}
    for rank in range(size):
        own = f"zero_pp_rank_{rank}_"
        torch.save(model, folder / f"{own * (stage == 3)}mp_rank_00_model_states.pt")
        torch.save(
            {"optimizer_state_dict": state}, folder / f"bf16_{own}mp_rank_00_optim_states.pt"
        )
    return folder


def megatron(folder, names, **sizes):
    arguments = argparse.Namespace(**{f"{k}_model_parallel_size": n for k, n in sizes.items()})
    for name in names:
        (folder / name).mkdir(parents=True)
        torch.save({"args": arguments, "model": {}}, folder / name / "model_optim_rng.pt")
    return folder


def errors(folder):
    return [(f.code, f.member) for f in inspect(folder).findings if f.severity == "error"]


@pytest.mark.parametrize("stage", [2, 3])
def test_a_whole_zero_checkpoint_is_pointed_to_its_tool(tmp_path, stage):
    file = inspect(zero(tmp_path / "run" / "global_step5", stage))
    assert (file.verdict, [f.code for f in file.findings]) == ("unknown", ["rank-own-tool"])
    outcome = convert(tmp_path / "run")
    assert outcome.status == "refused" and "zero_to_fp32.py" in outcome.reason
    copies = ckptdoctor.convert(tmp_path / "run", out_dir="copy", target=NEW)
    assert {outcome.status for outcome in copies} == {"copied"}


@pytest.mark.parametrize(
    ("stage", "name"),
    [
        (2, "bf16_zero_pp_rank_2_mp_rank_00_optim_states.pt"),
        (2, "mp_rank_00_model_states.pt"),
        (3, "zero_pp_rank_0_mp_rank_00_model_states.pt"),
        (3, "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"),
    ],
)
def test_a_missing_zero_rank_is_named(tmp_path, stage, name):
    (zero(tmp_path / "step", stage) / name).unlink()
    assert errors(tmp_path / "step") == [("rank-missing", name)]


@pytest.mark.parametrize(("stage", "expected"), [(2, []), (3, ["rank-missing"])])
def test_only_stage_3_needs_the_optimizer(tmp_path, stage, expected):
    for path in zero(tmp_path / "step", stage).glob("*optim*"):
        path.unlink()
    assert [code for code, _ in errors(tmp_path / "step")] == expected


def test_in_a_models_folder_only_a_missing_rank_counts(tmp_path):
    step = zero(tmp_path / "model" / "global_step5", 2)
    (tmp_path / "model" / "config.json").write_text('{"model_type": "bert"}')
    torch.save({"weight": torch.ones(2)}, tmp_path / "model" / "pytorch_model.bin")

    def codes():
        files = ckptdoctor.inspect(tmp_path / "model", target=NEW).files
        return [finding.code for file in files for finding in file.findings]

    assert not [code for code in codes() if code.startswith("rank-")]
    (step / "mp_rank_00_model_states.pt").unlink()
    assert "rank-missing" in codes()


def test_a_rank_of_a_larger_run_is_named(tmp_path):
    name = "bf16_zero_pp_rank_3_mp_rank_00_optim_states.pt"
    (zero(tmp_path / "old", 2, size=4) / name).rename(zero(tmp_path / "step", 2) / name)
    assert errors(tmp_path / "step") == [("rank-foreign", name)]


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["mp_rank_00", "mp_rank_01"], {"tensor": 2, "pipeline": 1}),
        (["mp_rank_00_000", "mp_rank_00_001"], {"tensor": 1, "pipeline": 2}),
        (["mp_rank_00_000", "mp_rank_00_001"], {"tensor": 1, "pipeline": 1, "expert": 2}),
        (["mp_rank_00_000", "mp_rank_00_001", "mp_rank_01_000", "mp_rank_01_001"], {}),
    ],
)
def test_megatron_ranks_are_counted(tmp_path, names, sizes):
    folder = megatron(tmp_path / "iter_0000100", names, **sizes)
    assert errors(folder) == []
    assert "tools/checkpoint/convert.py" in convert(folder).reason
    (folder / names[-1] / "model_optim_rng.pt").unlink()
    assert errors(folder) == [("rank-missing", f"{names[-1]}/model_optim_rng.pt")]
