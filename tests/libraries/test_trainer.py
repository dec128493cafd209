"""Checkpoints of transformers' Trainer: whether the run resumes, and real resumes."""

import json
import random
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import ckptdoctor

TRAINER = {"loader": "transformers.Trainer"}
TARGET = "transformers==4.57.6,torch==2.6.0,python==3.11,numpy==2.2,os=linux,device=cpu"
STATE = "trainer_state.json"
SHARED = """
    import json, numpy, torch, transformers

    SIZES = dict(vocab_size=32, hidden_size=16, num_hidden_layers=1, num_attention_heads=2)

    def train(output, steps, resume=None, kind="gpt2"):
        config = transformers.AutoConfig.for_model(kind, intermediate_size=16, **SIZES)
        model = transformers.AutoModelForCausalLM.from_config(config)
        arguments = transformers.TrainingArguments(
            output, max_steps=steps, save_steps=2, per_device_train_batch_size=2, report_to=[],
            disable_tqdm=True)
        rows = [{"input_ids": [3, 9, 4], "labels": [3, 9, 4]}] * 8
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        if not resume:
            numpy.random.seed(7)
        trainer.train(resume)
        steps = [float(state["step"]) for state in trainer.optimizer.state.values()]
        return [trainer.state.global_step, min(steps), numpy.random.random()]
"""


def checkpoint(folder):
    folder.mkdir()
    model = torch.nn.Linear(4, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    (folder / STATE).write_text('{"global_step": 1}')
    torch.save(optimizer.state_dict(), folder / "optimizer.pt")
    torch.save({"last_epoch": 1}, folder / "scheduler.pt")
    torch.save({"seed": 1}, folder / "training_args.bin")
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    torch.save(dict(zip(("python", "numpy", "cpu"), states, strict=True)), folder / "rng_state.pth")
    return folder


def declared(folder, **options):
    return ckptdoctor.inspect(folder, target=TARGET, **options).files[0]


def faults(file):
    return sorted({finding.code for finding in file.findings} - {"not-checked"})


def with_state(source, folder, without=(), **changes):
    shutil.copytree(source, folder)
    state = json.loads((source / STATE).read_text()) | changes
    (folder / STATE).write_text(json.dumps({k: v for k, v in state.items() if k not in without}))
    return folder


@pytest.fixture(scope="module")
def old(old_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    old_stack.run(
        SHARED + "    train('gpt2', 2); train('neox', 2, kind='gpt_neox'); print([])", cwd=folder
    )
    return folder


@pytest.fixture(scope="module")
def new(new_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    new_stack.run(SHARED + "    train('gpt2', 2); print([])", cwd=folder)
    return folder / "gpt2" / "checkpoint-2"


def test_without_the_loader_the_folder_is_its_model(tmp_path):
    folder = checkpoint(tmp_path / "a")
    (folder / STATE).write_text("{")
    (folder / "scheduler.pt").unlink()
    whole = declared(folder)
    (folder / STATE).unlink()
    (folder / "training_args.bin").unlink()
    model = declared(folder)
    assert (whole.findings, whole.loader) == (model.findings, "from_pretrained")
    assert whole.facts.record.title() == model.facts.record.title()


def test_a_declared_target_leaves_a_whole_checkpoint_open(tmp_path):
    file = declared(checkpoint(tmp_path / "a"), **TRAINER)
    assert (file.verdict, faults(file), file.loader) == ("unknown", [], "transformers.Trainer")


@pytest.mark.parametrize(
    ("names", "verdict", "code"),
    [
        (["scheduler.pt"], "unusable", "resume-incomplete"),
        ([STATE, "optimizer.pt", "scheduler.pt", "rng_state.pth"], "unusable", "resume-incomplete"),
        (["model.safetensors"], "fails", "resume-incomplete"),
        (["rng_state.pth"], "unknown", "random-state-missing"),
    ],
)
def test_missing_files_give_one_finding(tmp_path, names, verdict, code):
    folder = checkpoint(tmp_path / "a")
    for name in names:
        (folder / name).unlink()
    file = declared(folder, **TRAINER)
    assert (file.verdict, faults(file)) == (verdict, [code])


@pytest.mark.parametrize("name", [STATE, "optimizer.pt", "rng_state.pth"])
def test_a_cut_file_fails_the_resume(tmp_path, name):
    folder = checkpoint(tmp_path / "a")
    (folder / name).write_bytes((folder / name).read_bytes()[: (folder / name).stat().st_size // 2])
    file = declared(folder, **TRAINER)
    assert (file.verdict, file.findings[0].member) == ("fails", name)


@pytest.mark.parametrize("name", ["optimizer.pt", "rng_state.pth"])
def test_a_file_that_holds_something_else(tmp_path, name):
    folder = checkpoint(tmp_path / "a")
    torch.save([1, 2], folder / name)
    assert faults(declared(folder, **TRAINER)) == ["resume-incomplete"]


def test_a_rank_without_its_random_state(tmp_path):
    folder = checkpoint(tmp_path / "a")
    (folder / "rng_state.pth").rename(folder / "rng_state_1.pth")
    assert any("rng_state_0.pth" in each.message for each in declared(folder, **TRAINER).findings)
    shutil.copy(folder / "rng_state_1.pth", folder / "rng_state_0.pth")
    assert faults(declared(folder, **TRAINER)) == []


def test_verify_does_not_pass_a_model_load_off_as_a_resume(tmp_path):
    folder = checkpoint(tmp_path / "a")
    (folder / "config.json").unlink()
    result = ckptdoctor.convert(folder, tmp_path / "out", verify=True, **TRAINER)[0]
    assert result.status == "refused" and "needs more than a path" in result.reason


def test_a_checkpoint_resumes_where_it_was_saved(new, new_stack):
    file = new_stack.inspect(new, **TRAINER)
    assert (file.verdict, file.findings) == ("loads", ())


def test_deepspeed_is_unknown(new, new_stack, tmp_path):
    folder = with_state(new, tmp_path / "a")
    (folder / "optimizer.pt").unlink()
    (folder / "global_step2").mkdir()
    file = new_stack.inspect(folder, **TRAINER)
    assert (file.verdict, faults(file)) == ("unknown", [])


def test_a_missing_state_fails_in_a_new_trainer(new, new_stack, tmp_path):
    (with_state(new, tmp_path / "a") / STATE).unlink()
    assert new_stack.inspect(tmp_path / "a", **TRAINER).verdict == "fails"


def test_an_optimizer_of_another_model_or_grouping(new, new_stack, tmp_path):
    folder = with_state(new, tmp_path / "a")
    content = torch.load(new / "optimizer.pt")
    decayed, others = (group["params"] for group in content["param_groups"])
    others.append(decayed.pop())
    torch.save(content, folder / "optimizer.pt")
    assert faults(new_stack.inspect(folder, **TRAINER)) == ["optimizer-state"]
    others.pop()  # as if that weight were frozen
    torch.save(content, folder / "optimizer.pt")
    assert new_stack.inspect(folder, **TRAINER).verdict == "loads"
    shutil.copy(checkpoint(tmp_path / "b") / "optimizer.pt", folder)
    assert faults(new_stack.inspect(folder, **TRAINER)) == ["optimizer-state"]


def test_keys_that_only_from_pretrained_renames(old, old_stack, new_stack):
    folder = old / "neox" / "checkpoint-2"
    assert "resume-keys" in faults(new_stack.inspect(folder, **TRAINER))
    assert "resume-keys" not in faults(old_stack.inspect(folder, **TRAINER))


def test_a_field_in_use_is_dropped_only_if_another_says_the_same(new, old_stack, tmp_path):
    for best, status in (("run/checkpoint-2", "converted"), ("run/checkpoint-12", "refused")):
        changes = {"best_global_step": 2, "best_model_checkpoint": best}
        folder = with_state(new, tmp_path / status, **changes)
        assert old_stack.convert(folder, tmp_path / f"{status}-out", **TRAINER).status == status


@pytest.mark.parametrize("is_upgrade", [True, False])
def test_a_converted_checkpoint_resumes(old, new, old_stack, new_stack, tmp_path, is_upgrade):
    stack, folder = old_stack, new
    if is_upgrade:  # from a state as old as that of 2022
        without = ("train_batch_size", "stateful_callbacks", "save_steps")
        stack, folder = new_stack, with_state(old / "gpt2/checkpoint-2", tmp_path / "a", without)
    assert {"trainer-state", "weights-only"} <= set(faults(stack.inspect(folder, **TRAINER)))
    result = stack.convert(folder, tmp_path / "out", **TRAINER)
    assert (result.status, result.report.verdict) == ("converted", "loads"), result.reason
    state = json.loads((tmp_path / "out" / STATE).read_text())
    assert (state["train_batch_size"], state["save_steps"]) == (2, 2)
    resumed = stack.run(SHARED + "    print(json.dumps(train('more', 3, 'out')))", cwd=tmp_path)
    assert resumed == [3, 3, np.random.RandomState(7).random_sample()]
